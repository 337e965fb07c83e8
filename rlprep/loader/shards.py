"""This module opens a published Parquet shard and reads its row groups as Arrow tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlprep.errors import InputError, RunError
from rlprep.loader.columns import NUMBERS, from_arrow, to_arrow
from rlprep.loader.pages import read_numbers
from rlprep.schemas.manifest import Shard
from rlprep.storage import Folder, is_outage

Path = tuple[str, ...]  # of a field in a Parquet schema
_ITEM = ("list", "element")
_DTYPES = NUMBERS | {pa.bool_(): np.dtype(bool)}


@contextmanager
def open_shard(folder: Folder, version: int, shard: Shard) -> Iterator["ShardFile"]:
    """Open a shard, check it against the manifest, and explain any failure to read it inside the `with` block."""
    with explaining(folder, version, shard), folder.open(shard.path) as source:
        if source.size() != shard.bytes:
            raise pa.ArrowInvalid(f"it has {source.size():,} bytes, and was published with {shard.bytes:,}")
        file = ShardFile(source, is_remote=not folder.is_local)
        if file.metadata.num_rows != shard.rows:
            raise pa.ArrowInvalid(f"it has {file.metadata.num_rows:,} rows, and was published with {shard.rows:,}")
        yield file


@contextmanager
def explaining(folder: Folder, version: int, shard: Shard) -> Iterator[None]:
    """Turn a failure to read a shard into a message for the user."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(
            f"the shard {folder.locate(shard.path)} of version {version} is missing.\n"
            "If later builds cleared that version, load again and raise output.keep_versions. If not, build again."
        ) from None
    except MemoryError:
        raise
    except (OSError, UnicodeDecodeError, pa.ArrowException) as error:
        if is_outage(error):
            raise RunError(
                f"cannot read {folder.locate(shard.path)}: {error}\nFix the storage, and try again."
            ) from None
        raise InputError(
            f"the shard {folder.locate(shard.path)} is damaged or cannot be read ({' '.join(str(error).split())}).\n"
            "Restore the file, or build the dataset again."
        ) from None


class ShardFile:
    """This is an open shard whose footer has been read."""

    def __init__(self, source: pa.NativeFile, is_remote: bool) -> None:
        self._source, self._is_remote = source, is_remote
        file = pq.ParquetFile(source)
        self.metadata, self.schema = file.metadata, file.schema_arrow
        self.leaves: dict[Path, int] = {tuple(path): leaf for leaf, path in enumerate(file.reader.column_paths)}

    def read(self, group: int, names: list[str]) -> pa.Table:
        """Read these columns of a row group with pyarrow alone, in their stored types."""
        # By name, pyarrow would also take "a.b" to mean the field b of a struct a.
        return self.read_leaves(group, [leaf for path, leaf in self.leaves.items() if path[0] in names]).select(names)

    def read_lean(self, group: int, names: list[str], rows: np.ndarray | None = None) -> pa.Table:
        """Read the same values as `read` in less time and memory. Repeated text stays dictionary-encoded.

        If the ascending numbers of some `rows` are given, the values in the other rows are undefined.
        """
        return _LeanRead(self, group, rows).table(names)

    def open_chunk(self, chunk: pq.ColumnChunkMetaData) -> pa.NativeFile:
        """Return a file that stands at the chunk's first page. A remote chunk is fetched in one request."""
        self._source.seek(chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset)
        if self._is_remote:
            return pa.BufferReader(self._source.read_buffer(chunk.total_compressed_size))
        return self._source

    def read_leaves(self, group: int, leaves: list[int], as_dictionary: list[int] | None = None) -> pa.Table:
        """Read a row group's Parquet leaf columns with pyarrow, verifying each page's checksum."""
        file = pq.ParquetFile(
            self._source,
            metadata=self.metadata,
            read_dictionary=as_dictionary,
            pre_buffer=self._is_remote,
            page_checksum_verification=True,
        )
        rows = file.reader.read_row_group(group, leaves, use_threads=False)
        if len(rows) != self.metadata.row_group(group).num_rows:
            raise pa.ArrowInvalid(f"row group {group} ends early")
        return rows


class _LeanRead:
    """This reads one row group, taking vectors and images from their pages and all other leaves from pyarrow."""

    def __init__(self, file: ShardFile, group: int, rows: np.ndarray | None) -> None:
        self._file, self._group, self._rows = file, group, rows
        self._metadata = file.metadata.row_group(group)
        self._vectors: dict[Path, pa.Array] = {}  # by the path of the outermost fixed-size list
        self._offsets: dict[Path, np.ndarray] = {}  # by the path of a list of steps that holds such vectors
        self._done: set[int] = set()  # the leaves of those vectors

    def table(self, names: list[str]) -> pa.Table:
        kinds = {name: self._file.schema.field(name).type for name in names}
        for name, kind in kinds.items():
            self._read_vectors(kind, (name,))
        leaves = [leaf for path, leaf in self._file.leaves.items() if path[0] in kinds and leaf not in self._done]
        rest = self._file.read_leaves(self._group, leaves, list(filter(self._is_repeated_text, leaves)))
        others = dict(zip(rest.column_names, rest.columns, strict=True))
        return pa.table({name: self._join(kind, (name,), others.get(name)) for name, kind in kinds.items()})

    def _is_repeated_text(self, leaf: int) -> bool:
        chunk = self._metadata.column(leaf)
        return bool(chunk.has_dictionary_page and chunk.physical_type == "BYTE_ARRAY")

    def _read_vectors(self, kind: pa.DataType, path: Path) -> None:
        """Decode each fixed-size list of numbers at or below `path`, as far as `read_numbers` can."""
        if pa.types.is_struct(kind):
            for field in kind:
                self._read_vectors(field.type, (*path, field.name))
        elif pa.types.is_list(kind) and len(path) == 1 and self._step_offsets:
            self._read_vectors(kind.value_type, path + _ITEM)
        elif pa.types.is_fixed_size_list(kind):
            self._read_vector(kind, path)

    def _read_vector(self, kind: pa.DataType, path: Path) -> None:
        sizes: list[int] = []
        while pa.types.is_fixed_size_list(kind):
            sizes.append(kind.list_size)
            kind = kind.value_type
        leaf, width = self._file.leaves.get(path + _ITEM * len(sizes)), int(np.prod(sizes))
        if leaf is None or kind not in _DTYPES or not width:
            return
        chunk, is_per_step = self._metadata.column(leaf), pa.types.is_list(self._file.schema.field(path[0]).type)
        layouts = self._step_offsets if is_per_step else [np.arange(self._metadata.num_rows + 1)]
        offsets = next((each for each in layouts if each[-1] * width == chunk.num_values), None)
        if offsets is None:
            return

        def is_wanted(start: int, stop: int) -> bool:
            if self._rows is None:
                return True
            first, last = offsets.searchsorted([start // width, (stop - 1) // width], "right") - 1
            return bool(self._rows.searchsorted(first) < self._rows.searchsorted(last, "right"))

        level = self._file.metadata.schema.column(leaf).max_definition_level
        numbers = read_numbers(self._file.open_chunk(chunk), chunk, level, _DTYPES[kind], is_wanted)
        if numbers is not None:
            self._vectors[path], self._offsets[path[:1]] = to_arrow(numbers.reshape(-1, *sizes)), offsets
            self._done.add(leaf)

    @cached_property
    def _step_offsets(self) -> list[np.ndarray]:
        """Return the two sets of offsets that a list in the episodes table can have, or none for another table.

        Such a list has an entry for each step, and a list of states has one more where the final state is known.
        """
        if ("has_final_state",) not in self._file.leaves:
            return []
        episodes = self._file.read(self._group, ["length", "has_final_state"])
        steps, has_final_state = (np.asarray(from_arrow(column.chunk(0))) for column in episodes.columns)
        return [np.append(0, np.cumsum(lengths)) for lengths in (steps, steps + has_final_state)]

    def _join(self, kind: pa.DataType, path: Path, rest: pa.Array | pa.ChunkedArray | None) -> pa.Array:
        """Put the vectors at or below `path` in their places among the `rest`, which pyarrow has read."""
        if path in self._vectors:
            return self._vectors[path]
        if not any(known[: len(path)] == path for known in self._vectors):
            return rest
        rest = rest.combine_chunks() if isinstance(rest, pa.ChunkedArray) else rest
        if pa.types.is_list(kind):
            steps = self._join(kind.value_type, path + _ITEM, None if rest is None else rest.values)
            return pa.ListArray.from_arrays(to_arrow(self._offsets[path].astype(np.int32)), steps)
        fields = {} if rest is None else dict(zip(rest.type.names, rest.flatten(), strict=True))
        children = [self._join(field.type, (*path, field.name), fields.get(field.name)) for field in kind]
        return pa.StructArray.from_arrays(children, kind.names)
