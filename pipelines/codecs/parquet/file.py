"""Writes a Parquet file whose tensors are encoded here. The other columns and the footer come from pyarrow."""

import io
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlprep import thrift
from rlprep.pipelines.codecs.parquet.pages import LEVELS, Pages, Part, Tensors, tensor_pages, tensors_in
from rlprep.pipelines.kernels.segments import is_list
from rlprep.schemas.images import CLIP_DATA, CLIPS, ImageKind
from rlprep.schemas.tables import encode_schema
from rlprep.thrift import I32, I64, LIST, STRUCT, Struct

_MAGIC = b"PAR1"
# These are field numbers in parquet.thrift: of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_SCHEMA, _ROWS, _ROW_GROUPS = 2, 3, 4  # a RowGroup counts its rows under the same number
_COLUMNS, _GROUP_BYTES, _GROUP_OFFSET, _GROUP_COMPRESSED, _ORDINAL = 1, 2, 5, 6, 7
_CHUNK_OFFSET, _METADATA = 2, 3
_TYPE, _ENCODINGS, _PATH, _CODEC, _VALUES, _BYTES, _COMPRESSED = range(1, 8)
_DATA_OFFSET, _DICTIONARY_OFFSET = 9, 11
_OF_COLUMN = {*range(1, 10), 11, 12, 13, 16}  # any other field, such as a Bloom filter's, may point into the file


def to_parquet(groups: Iterable[pa.Table], compression: str) -> Iterator[Part]:
    """Yield the bytes of a file that has a row group for each table. There must be at least one table."""
    return spliced_file(groups, compression) if _can_splice(compression) else plain_file(groups, compression)


def plain_file(groups: Iterable[pa.Table], compression: str) -> Iterator[Part]:
    """Write the file through pyarrow alone, which takes over twice as long."""
    sink, writer = pa.BufferOutputStream(), None
    for table in groups:
        writer = writer or _open_writer(sink, table.schema, table.schema, compression)
        writer.write_table(table, row_group_size=len(table))
    assert writer
    writer.close()
    yield sink.getvalue()


def spliced_file(groups: Iterable[pa.Table], compression: str) -> Iterator[Part]:
    """Let pyarrow write a draft of each row group without its tensors, and put rlprep's own pages in their places."""
    yield _MAGIC
    position, described = len(_MAGIC), list[Struct]()
    for table in groups:
        found = {each.name: tensors_in(each, table[each.name].chunk(0)) for each in table.schema}
        tensors = {name: each for name, each in found.items() if each}
        if not described:  # a draft with no row gives the file's schema and the order of its columns
            footer = _draft(table[:0], table.schema, compression)[1]
            chunks = _items(_items(footer, _ROW_GROUPS)[0], _COLUMNS)
        draft, own_footer = _draft(table.drop_columns(list(tensors)), None, compression)
        group = _items(own_footer, _ROW_GROUPS)[0] | {_ROWS: (I64, len(table))}
        others = iter(_items(group, _COLUMNS))
        group[_COLUMNS] = LIST, (STRUCT, [dict(each) if _name(each) in tensors else next(others) for each in chunks])
        position = yield from _spliced(draft, group, tensors, compression, position)
        described.append(group)
    yield _ending(footer, described)


def edited_file(
    data: pa.Buffer, schema: pa.Schema, changed: Collection[int], rows_of: Callable[[int], pa.Table], compression: str
) -> Iterator[Part]:
    """Yield a file in which the `changed` row groups hold what `rows_of` returns. A row must be left.

    The other row groups are copied without being decoded, if this writer would have laid them out alike.
    """
    count = pq.read_metadata(pa.BufferReader(data)).num_row_groups
    if len(changed) == count or not _can_copy(footer := _footer(data), schema, compression):
        yield from to_parquet(filter(len, map(rows_of, range(count))), compression)
        return
    yield _MAGIC
    position, described = len(_MAGIC), []
    for number, group in enumerate(_items(footer, _ROW_GROUPS)):
        source = data
        if number in changed:
            if not len(table := rows_of(number)):
                continue
            source = pa.py_buffer(b"".join(spliced_file([table], compression)))
            (group,) = _items(_footer(source), _ROW_GROUPS)
        position = yield from _spliced(source, group, {}, compression, position)
        described.append(group)
    yield _ending(footer, described)


def _can_copy(footer: Struct, schema: pa.Schema, compression: str) -> bool:
    is_movable = all(_can_move(chunk) for group in _items(footer, _ROW_GROUPS) for chunk in _items(group, _COLUMNS))
    is_alike = _draft(schema.empty_table(), schema, compression)[1][_SCHEMA] == footer[_SCHEMA]
    return is_movable and is_alike and _can_splice(compression)


def _ending(footer: Struct, groups: list[Struct]) -> bytes:
    rows = sum(group[_ROWS][1] for group in groups)
    encoded = thrift.encode(footer | {_ROWS: (I64, rows), _ROW_GROUPS: (LIST, (STRUCT, groups))})
    return encoded + len(encoded).to_bytes(4, "little") + _MAGIC


def _footer(file: pa.Buffer) -> Struct:
    size = int.from_bytes(file[-8:-4].to_pybytes(), "little")
    footer: Struct = thrift.decode(io.BytesIO(file[-8 - size : -8].to_pybytes()))
    return footer


def _can_move(chunk: Struct) -> bool:
    return not (chunk.keys() - {_CHUNK_OFFSET, _METADATA} or chunk[_METADATA][1].keys() - _OF_COLUMN)


@cache
def _can_splice(compression: str) -> bool:
    """Try splicing on a small file, since another version of pyarrow may lay its files out in another way."""
    numbers = pa.array(np.arange(6, dtype=np.float32))
    columns = {"vector": pa.FixedSizeListArray.from_arrays(numbers, 3), "text": pa.array(["a", "b"])}
    table = pa.table(columns, pa.schema([pa.field(name, each.type, False) for name, each in columns.items()]))
    try:
        data = pa.py_buffer(b"".join(spliced_file([table, table], compression)))
        found = pq.ParquetFile(data, page_checksum_verification=True).read(use_threads=False)
        return bool(found.equals(pa.concat_tables([table, table])))
    except (LookupError, ValueError, OSError):
        return False


def _draft(table: pa.Table, schema: pa.Schema | None, compression: str) -> tuple[pa.Buffer, Struct]:
    """Return a file of one row group, and its footer."""
    sink = pa.BufferOutputStream()
    with _open_writer(sink, table.schema, schema, compression) as writer:
        writer.write_table(table, row_group_size=len(table) or None)
    draft = sink.getvalue()
    return draft, _footer(draft)


def _open_writer(sink: pa.NativeFile, draft: pa.Schema, schema: pa.Schema | None, compression: str) -> pq.ParquetWriter:
    leaves = {path: kind for each in draft for path, kind in _leaves(each.name, each.type)}
    codecs: Any = compression
    levels: Any = LEVELS.get(compression)
    if CLIP_DATA in leaves:  # the loader reads single clips out of these pages
        codecs = dict.fromkeys(leaves, compression) | {CLIP_DATA: "none"}
        levels = levels and dict.fromkeys(leaves.keys() - {CLIP_DATA}, levels)
    writer = pq.ParquetWriter(
        sink,
        draft,
        compression=codecs,
        compression_level=levels,
        write_statistics=False,  # of no use on shuffled rows
        use_dictionary=[path for path, kind in leaves.items() if path != "mdp_id" and _is_repetitive(path, kind)],
        data_page_version="1.0",  # the loader reads these pages itself, and pyarrow 27 would write version 2
        write_page_index=False,
        write_page_checksum=True,
        store_schema=False,
    )
    if schema:
        writer.add_key_value_metadata({"ARROW:schema": encode_schema(schema)})
    return writer


def _leaves(path: str, kind: pa.DataType) -> list[tuple[str, pa.DataType]]:
    """Return the Parquet path and the type of each leaf of a column."""
    if is_list(kind):
        return _leaves(f"{path}.list.element", kind.value_type)
    if pa.types.is_struct(kind):
        return [leaf for field in kind for leaf in _leaves(f"{path}.{field.name}", field.type)]
    return [(path, kind)]


def _is_repetitive(path: str, kind: pa.DataType) -> bool:
    """A dictionary makes integers and strings smaller and quicker, except for the keys of images, which all differ."""
    is_key = path == f"{CLIPS}.list.element.key" or ImageKind.named(path.rpartition(".")[2])
    return bool(pa.types.is_integer(kind) or pa.types.is_string(kind)) and not is_key


def _spliced(
    draft: pa.Buffer, group: Struct, tensors: dict[str, Tensors], compression: str, position: int
) -> Generator[Part, None, int]:
    """Yield a row group's bytes, which begin at `position`, and return where they end. `group` is corrected to fit."""
    start, uncompressed = position, 0
    for chunk in _items(group, _COLUMNS):
        column: Struct = chunk[_METADATA][1]
        if not _can_move(chunk):
            raise ValueError("pyarrow wrote a field whose place in the file cannot be moved")
        if (name := _name(chunk)) in tensors:
            pages = tensor_pages(tensors[name], compression)
            yield from pages.parts
            column = _described(column, pages, position)
        else:
            old = column.get(_DICTIONARY_OFFSET, column[_DATA_OFFSET])[1]
            yield draft.slice(old, column[_COMPRESSED][1])
            for offset in column.keys() & {_DATA_OFFSET, _DICTIONARY_OFFSET}:
                column[offset] = I64, column[offset][1] + position - old
        chunk |= {_CHUNK_OFFSET: (I64, 0), _METADATA: (STRUCT, column)}
        position += column[_COMPRESSED][1]
        uncompressed += column[_BYTES][1]
    group.pop(_ORDINAL, None)
    group |= {
        _GROUP_BYTES: (I64, uncompressed),
        _GROUP_OFFSET: (I64, start),
        _GROUP_COMPRESSED: (I64, position - start),
    }
    return position


def _described(draft: Struct, pages: Pages, position: int) -> Struct:
    return {key: draft[key] for key in (_TYPE, _PATH, _CODEC)} | {
        _ENCODINGS: (LIST, (I32, pages.encodings)),
        _VALUES: (I64, pages.values),
        _BYTES: (I64, pages.uncompressed_bytes),
        _COMPRESSED: (I64, sum(map(len, pages.parts))),
        _DATA_OFFSET: (I64, position + pages.dictionary_bytes),
        **({_DICTIONARY_OFFSET: (I64, position)} if pages.dictionary_bytes else {}),
    }


def _name(chunk: Struct) -> str:
    """Return the name of the top-level column that a column chunk belongs to."""
    return str(_items(chunk[_METADATA][1], _PATH)[0].decode())


def _items(struct: Struct, number: int) -> list:
    items: list = struct[number][1][1]
    return items
