"""This module reads a published table one Parquet row group at a time, within a bounded amount of memory."""

import hashlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from rlprep import arrays
from rlprep.errors import InputError, listing, require
from rlprep.loader.columns import Columns, compress, concatenate, from_arrow, take, to_arrow
from rlprep.loader.shards import open_shard
from rlprep.schemas.manifest import Shard
from rlprep.storage import Folder

# These two sizes and `Group.bytes` decide the order of the rows. A change would break the positions that users saved.
POOL_BYTES = 64 * 2**20  # rows are shuffled within a pool of about this size; one is in use while the next is read
SMALL_BYTES = 256 * 2**20  # a table up to this size is one pool
# These two only bound memory. Decoded, a pool may take this much, or this multiple of its estimate if that is more.
ROOM_BYTES = 160 * 2**20
_LEAST_GROWTH = 1.25
_MOST_DECODERS = 4
_FOOTER_READERS = 16


@dataclass(frozen=True)
class Group:
    """This names a row group of a shard, and those of its rows that belong to the table."""

    shard: Shard
    number: int
    rows: range  # those that are selected
    bytes: int  # estimated from the footer; repetitive text and lists decode to far more


@dataclass(frozen=True, eq=False)
class Table:
    """A table is a list of row groups. Slicing it selects rows without reading any."""

    folder: Folder
    version: int
    schema: pa.Schema
    groups: list[Group]
    _held: dict[str, Any] = field(default_factory=dict, init=False)

    @classmethod
    def open(cls, folder: Folder, version: int, schema: pa.Schema, shards: list[Shard]) -> Self:
        """Read every shard's footer, so that a missing or cut-off shard shows before training starts."""
        least_row_bytes = sum(_fixed_bytes(column.type) for column in schema)

        def groups_of(shard: Shard) -> list[Group]:
            with open_shard(folder, version, shard) as file:
                found = [file.metadata.row_group(number) for number in range(file.metadata.num_row_groups)]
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
        """Return the borders of the groups: group i holds the rows from edges[i] up to edges[i + 1]."""
        return np.cumsum([0, *(len(group.rows) for group in self.groups)])

    @cached_property
    def is_small(self) -> bool:
        """Say whether the table is shuffled as one pool, and stays in memory once it has been read."""
        return sum(group.bytes for group in self.groups) <= SMALL_BYTES

    @cached_property
    def in_any_order(self) -> "Table":
        """Return the same rows in the order that is quickest to read."""
        return self

    def fingerprint(self) -> str:
        """Return a digest of which rows these are."""
        layout = [(group.shard.checksum, group.number, group.rows) for group in self.groups]
        return hashlib.sha256(repr(layout).encode()).hexdigest()[:16]

    def with_rows(self, choose: Callable[["Table"], "Table"]) -> "Table":
        """Return the table of the rows that `choose` picks. It is given them as they are stored."""
        return choose(self)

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
        """Check and return the names of the columns that the user asked for, or else of all columns."""
        if columns is None:
            return self.schema.names
        names = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
        if not names or not set(names) <= set(self.schema.names):
            unknown = listing(repr(name) for name in names if name not in self.schema.names)
            cause = f"{self.folder} has no column {unknown}" if names else "columns is empty"
            raise InputError(f"{cause}.\nChoose among: {listing(self.schema.names, 60)}.")
        return names

    def read(self, numbers: Sequence[int], names: list[str]) -> Columns:
        """Return the rows of these groups, end to end. The result may be shared, so only `take` from it."""
        if not (self.is_small and list(numbers) == list(range(len(self.groups)))):
            return self._read_pool(numbers, names)
        if missing := [name for name in names if name not in self._held]:
            self._held.update(self._read_pool(numbers, missing))
        return {name: self._held[name] for name in names}

    def map(self, use: Callable[[Columns], Any], names: list[str]) -> list[Any]:
        """Return what `use` makes of these columns of each group."""
        return _decode_in_threads(lambda group: use(self._decode(group, names)), self.groups)

    def take(self, rows: np.ndarray, names: list[str]) -> Columns:
        """Return these rows, in this order. Of a streamed table, only what they need is decoded."""
        if self.is_small:
            return take(self.read(range(len(self.groups)), names), rows)
        homes = np.searchsorted(self.edges, rows, side="right") - 1

        def pick(number: int) -> Columns:
            group, places = self.groups[number], rows[homes == number] - self.edges[number]
            return take(self._decode(group, names, np.sort(group.rows.start + places * group.rows.step)), places)

        by_group = concatenate(_decode_in_threads(pick, np.unique(homes).tolist()))
        return take(by_group, np.argsort(np.argsort(homes, kind="stable")))

    def to_arrow(self, columns: Sequence[str] | None = None) -> pa.Table:
        names = self.names(columns)
        parts = _in_threads(lambda group: self._read_arrow(group, names), self.groups, pa.cpu_count())
        return pa.concat_tables(parts) if parts else self.schema.empty_table().select(names)

    def to_hf(self, columns: Sequence[str] | None = None) -> Any:
        datasets = require("datasets", "hf")
        # Without a fingerprint, datasets would make one by hashing every row.
        fingerprint = datasets.fingerprint.Hasher.hash((str(self.folder), self.fingerprint(), self.names(columns)))
        return datasets.Dataset(self.to_arrow(columns), fingerprint=fingerprint)

    def _read_pool(self, numbers: Sequence[int], names: list[str]) -> Columns:
        """Decode groups and join them. One that turns out larger than its share of the room is kept compressed."""
        groups = [self.groups[number] for number in numbers]
        growth = max(ROOM_BYTES / sum(group.bytes for group in groups), _LEAST_GROWTH)

        def decode(group: Group) -> Columns:
            return compress(self._decode(group, names), growth * group.bytes, len(group.rows))

        return concatenate(_decode_in_threads(decode, groups))

    def _decode(self, group: Group, names: list[str], wanted: np.ndarray | None = None) -> Columns:
        with open_shard(self.folder, self.version, group.shard) as file:
            rows = _selected(file.read_lean(group.number, names, wanted), group.rows)
        return {name: concatenate(list(map(from_arrow, rows[name].chunks))) for name in names}

    def _read_arrow(self, group: Group, names: list[str]) -> pa.Table:
        with open_shard(self.folder, self.version, group.shard) as file:
            return _selected(file.read(group.number, names), group.rows)


def _selected(table: pa.Table, rows: range) -> pa.Table:
    if rows.step == 1:
        return table.slice(rows.start, len(rows))
    return arrays.take(table, to_arrow(np.array(rows, np.int64)))


def _fixed_bytes(kind: pa.DataType) -> int:
    """Return the least that a value takes in NumPy. Parquet's own figure counts a flag as one bit."""
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size * _fixed_bytes(kind.value_type)
    return math.ceil(kind.bit_width / 8) if pa.types.is_primitive(kind) and not pa.types.is_null(kind) else 64


def _in_threads(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    with ThreadPoolExecutor(threads, "rlprep-read") as executor:
        return list(executor.map(function, items))


def _decode_in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return _in_threads(function, items, min(pa.cpu_count(), _MOST_DECODERS))
