"""This module makes a table of any rows of another, in any order, without reading them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep import arrays
from rlprep.loader import table as tables
from rlprep.loader.columns import Columns, to_arrow
from rlprep.loader.table import Group, Table

_GROUPS_IN_A_POOL = 4


@dataclass(frozen=True, eq=False)
class ChosenRows(Table):
    """A group of this table is a run of `rows`, which are row numbers in `source`."""

    source: Table
    rows: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return choose, (self.source, self.rows)

    def fingerprint(self) -> str:
        return hashlib.sha256(self.source.fingerprint().encode() + self.rows.astype("<i8").tobytes()).hexdigest()[:16]

    def sliced(self, chosen: slice) -> Table:
        return choose(self.source, self.rows[chosen])

    @cached_property
    def in_any_order(self) -> Table:
        return choose(self.source, np.sort(self.rows))

    def take(self, rows: np.ndarray, names: list[str]) -> Columns:
        return super().take(rows, names) if self.is_small else self.source.take(self.rows[rows], names)

    def _read_pool(self, numbers: Sequence[int], names: list[str]) -> Columns:
        if self.source.is_small:
            self.source.read(range(len(self.source.groups)), names)  # once, and not in each decoding thread
        return super()._read_pool(numbers, names)

    def _decode(self, group: Group, names: list[str], wanted: np.ndarray | None = None) -> Columns:
        return self.source.take(self.rows[group.rows.start : group.rows.stop], names)

    def _read_arrow(self, group: Group, names: list[str]) -> pa.Table:
        rows, source = self.rows[group.rows.start : group.rows.stop], self.source
        homes = np.searchsorted(source.edges, rows, side="right") - 1
        parts = [
            arrays.take(source._read_arrow(source.groups[at], names), to_arrow(rows[homes == at] - source.edges[at]))
            for at in np.unique(homes).tolist()
        ]
        return arrays.take(pa.concat_tables(parts), to_arrow(np.argsort(np.argsort(homes, kind="stable"))))


def choose(table: Table, rows: np.ndarray) -> Table:
    """Return the table of these rows, which may repeat."""
    if isinstance(table, ChosenRows):
        return choose(table.source, table.rows[rows])
    homes = np.searchsorted(table.edges, rows, side="right") - 1
    sizes = np.array([group.bytes / len(group.rows) for group in table.groups])[homes]
    runs = (np.cumsum(sizes) - sizes) // (tables.POOL_BYTES / _GROUPS_IN_A_POOL)
    edges = [*np.flatnonzero(np.diff(runs, prepend=-1)).tolist(), len(rows)]
    groups = [
        replace(table.groups[homes[start]], rows=range(start, stop), bytes=int(sizes[start:stop].sum()) + 1)
        for start, stop in pairwise(edges)
    ]
    return ChosenRows(table.folder, table.version, table.schema, groups, table, rows)


def row_numbers(index: Any, count: int) -> np.ndarray:
    """Return the episodes that an array of numbers or of flags picks among `count`, as NumPy would."""
    index = np.asarray(index)
    if index.ndim != 1 or (index.size and index.dtype.kind not in "biu"):
        raise IndexError(f"episodes are picked by a list of integers or flags, not by {index.dtype}{list(index.shape)}")
    if index.dtype == bool:
        if len(index) != count:
            raise IndexError(f"there are {len(index):,} flags for {count:,} episodes")
        return np.flatnonzero(index)
    if len(outside := index[(index >= count) | (index < -count)]):
        raise IndexError(f"there is no episode {outside[0]} among {count:,}")
    return index.astype(np.int64) % max(count, 1)
