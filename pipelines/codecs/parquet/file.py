"""A Parquet file whose vector columns are encoded here, and whose other columns and footer come from pyarrow."""

import io
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlprep import thrift
from rlprep.pipelines.codecs.parquet.pages import CODEC, LEVEL, PLAIN, RLE, Pages, is_plain_vector, vector_pages
from rlprep.pipelines.kernels.segments import is_list
from rlprep.schemas.tables import encode_schema
from rlprep.thrift import I32, I64, LIST, STRUCT, Struct

_MAGIC = b"PAR1"
# Field numbers in parquet.thrift: of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_ROW_GROUPS = 4
_COLUMNS, _GROUP_BYTES, _GROUP_OFFSET, _GROUP_COMPRESSED = 1, 2, 5, 6
_CHUNK_OFFSET, _METADATA = 2, 3
_TYPE, _ENCODINGS, _PATH, _CODEC, _VALUES, _BYTES, _COMPRESSED, _DATA_OFFSET, _DICTIONARY_OFFSET = (
    1,
    2,
    3,
    4,
    5,
    6,
    7,
    9,
    11,
)


def to_parquet(groups: Iterable[pa.Table]) -> tuple[pa.Buffer, int]:
    """The file, with a row group for each table, and its number of rows. There is at least one table."""
    sink, writer, rows = pa.BufferOutputStream(), None, 0
    vectors: list[dict[str, Pages]] = []
    for table in groups:
        own = {each.name: vector_pages(table[each.name].chunk(0)) for each in table.schema if is_plain_vector(each)}
        draft = _with_empty_lists(table, own)
        writer = writer or _open_writer(sink, draft.schema, table.schema)
        writer.write_table(draft, row_group_size=len(draft))
        vectors.append(own)
        rows += len(table)
    assert writer
    writer.close()
    return _spliced(sink.getvalue(), vectors) if vectors[0] else sink.getvalue(), rows


def _with_empty_lists(table: pa.Table, names: Iterable[str]) -> pa.Table:
    """Parquet describes a list and a fixed-size list alike, so these hold the vectors' places."""
    for name in names:
        place, items = table.schema.get_field_index(name), pa.nulls(0, table[name].type.value_type)
        empty = pa.ListArray.from_arrays(np.zeros(len(table) + 1, np.int32), items)
        table = table.set_column(place, table.field(place).with_type(empty.type), empty)
    return table


def _open_writer(sink: pa.NativeFile, draft: pa.Schema, schema: pa.Schema) -> pq.ParquetWriter:
    writer = pq.ParquetWriter(
        sink,
        draft,
        compression=CODEC,
        compression_level=LEVEL,
        write_statistics=False,  # of no use on shuffled rows
        use_dictionary=[path for each in schema if each.name != "mdp_id" for path in _repetitive(each.name, each.type)],
        write_page_index=False,
        write_page_checksum=True,
        store_schema=False,
    )
    writer.add_key_value_metadata({"ARROW:schema": encode_schema(schema)})
    return writer


def _repetitive(path: str, kind: pa.DataType) -> list[str]:
    """The paths of the integers and strings in a column, which a dictionary makes smaller and quicker."""
    if is_list(kind):
        return _repetitive(f"{path}.list.element", kind.value_type)
    if pa.types.is_struct(kind):
        return [leaf for field in kind for leaf in _repetitive(f"{path}.{field.name}", field.type)]
    return [path] if pa.types.is_integer(kind) or pa.types.is_string(kind) else []


def _spliced(draft: pa.Buffer, vectors: list[dict[str, Pages]]) -> pa.Buffer:
    """The draft's column chunks in order, with the vectors' pages in their places, under a footer that says so."""
    footer_bytes = int.from_bytes(draft[-8:-4].to_pybytes(), "little")
    footer: Struct = thrift.decode(io.BytesIO(draft[-8 - footer_bytes : -8].to_pybytes()))
    parts: list[bytes | pa.Buffer] = [_MAGIC]
    position = len(_MAGIC)
    for group, own in zip(_items(footer, _ROW_GROUPS), vectors, strict=True):
        start, uncompressed = position, 0
        for chunk in _items(group, _COLUMNS):
            column: Struct = chunk[_METADATA][1]
            if pages := own.get(_items(column, _PATH)[0].decode()):
                parts += pages.parts
                column = _described(column, pages, position)
            else:
                old = column.get(_DICTIONARY_OFFSET, column[_DATA_OFFSET])[1]
                parts.append(draft.slice(old, column[_COMPRESSED][1]))
                for offset in column.keys() & {_DATA_OFFSET, _DICTIONARY_OFFSET}:
                    column[offset] = I64, column[offset][1] + position - old
            chunk |= {_CHUNK_OFFSET: (I64, 0), _METADATA: (STRUCT, column)}
            position += column[_COMPRESSED][1]
            uncompressed += column[_BYTES][1]
        group |= {
            _GROUP_BYTES: (I64, uncompressed),
            _GROUP_OFFSET: (I64, start),
            _GROUP_COMPRESSED: (I64, position - start),
        }
    encoded = thrift.encode(footer)
    return pa.py_buffer(b"".join([*parts, encoded, len(encoded).to_bytes(4, "little"), _MAGIC]))


def _described(draft: Struct, pages: Pages, position: int) -> Struct:
    return {key: draft[key] for key in (_TYPE, _PATH, _CODEC)} | {
        _ENCODINGS: (LIST, (I32, [PLAIN, RLE])),
        _VALUES: (I64, pages.values),
        _BYTES: (I64, pages.uncompressed_bytes),
        _COMPRESSED: (I64, sum(map(len, pages.parts))),
        _DATA_OFFSET: (I64, position),
    }


def _items(struct: Struct, number: int) -> list:
    items: list = struct[number][1][1]
    return items
