"""Some rows of a published table, read one Parquet row group at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlprep import arrays
from rlprep.errors import InputError, RunError, listing, require
from rlprep.loader.columns import Columns, concatenate, from_arrow, take
from rlprep.schemas.manifest import Shard
from rlprep.storage import Folder, is_outage

# Rows are shuffled within a pool of about this size. One pool is in use while the next is read.
POOL_BYTES = 64 * 2**20
SMALL_BYTES = 256 * 2**20
_MOST_DECODERS = 4
_FOOTER_READERS = 16


@dataclass(frozen=True)
class Group:
    shard: Shard
    number: int
    rows: range  # those that are selected
    bytes: int  # once decoded, roughly


@dataclass(frozen=True, eq=False)
class Table:
    folder: Folder
    version: int
    schema: pa.Schema
    groups: list[Group]
    _held: dict[str, Any] = field(default_factory=dict, init=False)

    @classmethod
    def open(cls, folder: Folder, version: int, schema: pa.Schema, shards: list[Shard]) -> Self:
        """Reads every footer, so that a missing or cut-off shard shows before training starts."""
        least_row_bytes = sum(_fixed_bytes(column.type) for column in schema)

        def groups_of(shard: Shard) -> list[Group]:
            with _open_shard(folder, version, shard) as file:
                found = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
                return [
                    Group(shard, number, range(rows), max(group.total_byte_size, rows * least_row_bytes))
                    for number, group in enumerate(found)
                    if (rows := group.num_rows)
                ]

        by_shard = _in_threads(groups_of, shards, _FOOTER_READERS)
        return cls(folder, version, schema, [group for groups in by_shard for group in groups])

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.folder, self.version, self.schema, self.groups)

    def __len__(self) -> int:
        return int(self.edges[-1])

    @cached_property
    def edges(self) -> np.ndarray:
        """Group i holds the rows from edges[i] up to edges[i + 1]."""
        return np.cumsum([0, *(len(group.rows) for group in self.groups)])

    @cached_property
    def is_small(self) -> bool:
        """It is shuffled as one pool, and stays in memory once read."""
        return sum(group.bytes for group in self.groups) <= SMALL_BYTES

    def sliced(self, chosen: slice) -> "Table":
        rows, groups = range(len(self))[chosen], self.groups
        if rows == range(len(self)):
            return self
        if rows.step < 0:
            groups = [replace(group, rows=group.rows[::-1]) for group in reversed(groups)]
            rows = range(len(self) - 1 - rows.start, len(self) - 1 - rows.stop, -rows.step)
        kept, edge = [], 0
        for group in groups:
            start = rows.start - edge if rows.start >= edge else (rows.start - edge) % rows.step
            if inside := group.rows[start : max(rows.stop - edge, 0) : rows.step]:
                kept.append(replace(group, rows=inside))
            edge += len(group.rows)
        return replace(self, groups=kept)

    def names(self, columns: Sequence[str] | None) -> list[str]:
        """The columns asked for, or all."""
        if columns is None:
            return self.schema.names
        names = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
        if not names or not set(names) <= set(self.schema.names):
            unknown = listing(repr(name) for name in names if name not in self.schema.names)
            cause = f"{self.folder} has no column {unknown}" if names else "columns is empty"
            raise InputError(f"{cause}.\nChoose among: {listing(self.schema.names, 60)}.")
        return names

    def read(self, numbers: Sequence[int], names: list[str]) -> Columns:
        """These groups, end to end. The result may be shared: `take` from it."""
        if not (self.is_small and list(numbers) == list(range(len(self.groups)))):
            return concatenate(self.map(lambda _, columns: columns, numbers, names))
        if missing := [name for name in names if name not in self._held]:
            self._held.update(concatenate(self.map(lambda _, columns: columns, numbers, missing)))
        return {name: self._held[name] for name in names}

    def map(self, use: Callable[[int, Columns], Any], numbers: Sequence[int], names: list[str]) -> list[Any]:
        """What `use` makes of each group, given its number and its columns."""

        def decode(number: int) -> Any:
            rows = self._read_arrow(self.groups[number], names)
            return use(number, {name: concatenate(list(map(from_arrow, rows[name].chunks))) for name in names})

        return _in_threads(decode, numbers, min(pa.cpu_count(), _MOST_DECODERS))

    def take(self, rows: np.ndarray, names: list[str]) -> Columns:
        if self.is_small:
            return take(self.read(range(len(self.groups)), names), rows)
        homes = np.searchsorted(self.edges, rows, side="right") - 1

        def pick(number: int, columns: Columns) -> Columns:
            return take(columns, rows[homes == number] - self.edges[number])

        by_group = concatenate(self.map(pick, np.unique(homes).tolist(), names))
        return take(by_group, np.argsort(np.argsort(homes, kind="stable")))

    def to_arrow(self, columns: Sequence[str] | None = None) -> pa.Table:
        names = self.names(columns)
        parts = _in_threads(lambda group: self._read_arrow(group, names), self.groups, pa.cpu_count())
        return pa.concat_tables(parts) if parts else self.schema.empty_table().select(names)

    def to_hf(self, columns: Sequence[str] | None = None) -> Any:
        datasets = require("datasets", "hf")
        # Without a fingerprint, datasets would make one by hashing every row.
        fingerprint = datasets.fingerprint.Hasher.hash((str(self.folder), repr(self.groups), self.names(columns)))
        return datasets.Dataset(self.to_arrow(columns), fingerprint=fingerprint)

    def _read_arrow(self, group: Group, names: list[str]) -> pa.Table:
        with _open_shard(self.folder, self.version, group.shard) as file:
            # By name, pyarrow would also take "a.b" to mean the field b of a struct a.
            leaves = [leaf for leaf, path in enumerate(file.reader.column_paths) if path[0] in names]
            rows = file.reader.read_row_group(group.number, leaves, use_threads=False).select(names)
            if len(rows) != file.metadata.row_group(group.number).num_rows:
                raise pa.ArrowInvalid(f"row group {group.number} ends early")
        if group.rows.step == 1:
            return rows.slice(group.rows.start, len(group.rows))
        index = np.array(group.rows, np.int64)  # Arrow's own conversion of it would import pandas
        return arrays.take(rows, pa.Array.from_buffers(pa.int64(), len(index), [None, pa.py_buffer(index)]))


@contextmanager
def _open_shard(folder: Folder, version: int, shard: Shard) -> Iterator[pq.ParquetFile]:
    try:
        with folder.open(shard.path) as source:
            if source.size() != shard.bytes:
                raise pa.ArrowInvalid(f"it has {source.size():,} bytes, and was published with {shard.bytes:,}")
            file = pq.ParquetFile(source, pre_buffer=not folder.is_local, page_checksum_verification=True)
            if file.metadata.num_rows != shard.rows:
                raise pa.ArrowInvalid(f"it has {file.metadata.num_rows:,} rows, and was published with {shard.rows:,}")
            yield file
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
                f"cannot read {folder.locate(shard.path)}: {error}\nMend the storage, and try again."
            ) from None
        raise InputError(
            f"the shard {folder.locate(shard.path)} is damaged or cannot be read ({' '.join(str(error).split())}).\n"
            "Restore the file, or build the dataset again."
        ) from None


def _fixed_bytes(kind: pa.DataType) -> int:
    """What a value takes in NumPy at least. Parquet's own figure counts a flag as one bit."""
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size * _fixed_bytes(kind.value_type)
    return math.ceil(kind.bit_width / 8) if pa.types.is_primitive(kind) and not pa.types.is_null(kind) else 64


def _in_threads(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    with ThreadPoolExecutor(threads, "rlprep-read") as executor:
        return list(executor.map(function, items))
