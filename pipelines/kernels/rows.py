"""Keeps rows in episode order by sorting and filtering an index, so that the heavy columns need not move."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.kernels.packed import entries_by_row
from rlprep.pipelines.kernels.segments import Flags, Ints, Segments, is_valid, to_numpy

Arrays = dict[str, pa.Array]


@dataclass(frozen=True)
class EpisodeRows:
    """Holds the rows of a table that `index` chooses and orders. `episode` numbers the id of each."""

    columns: Arrays
    index: Ints
    episode: Ints

    @classmethod
    def each_alone(cls, columns: Arrays, index: Ints) -> "EpisodeRows":
        """Return these rows for a use that needs no episodes."""
        return cls(columns, index, index)

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> pa.Array:
        return take(self.columns[name], self.index)

    def values(self, name: str, fill: Any = None) -> np.ndarray:
        """Return a column for NumPy, with `fill` where a value or the whole column is missing."""
        return to_numpy(self.columns[name], fill).take(self.index) if name in self else np.full(len(self), fill)

    def has(self, name: str) -> Flags:
        return is_valid(self.columns[name]).take(self.index) if name in self else np.zeros(len(self), bool)

    def is_empty(self, name: str) -> Flags:
        """Mark the rows whose packed features were logged, with none present."""
        return self.has(name) & (name in self and entries_by_row(self.columns[name])[0].take(self.index) == 0)

    def where(self, chosen: Flags | Ints) -> "EpisodeRows":
        if chosen.dtype == bool and chosen.all():
            return self
        return EpisodeRows(self.columns, self.index[chosen], self.episode[chosen])

    @cached_property
    def episodes(self) -> Segments:
        return Segments(self.episode)

    @cached_property
    def number(self) -> Ints:
        return self.values("number")

    @cached_property
    def has_end_flag(self) -> Flags:
        return self.values("terminated", False) | self.values("truncated", False)


def arrays_of(table: pa.Table) -> Arrays:
    """Return each column of a table as one array."""
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the table with the schema's columns, which are null where the table lacks them."""
    have = set(table.column_names)
    columns = [table[each.name] if each.name in have else pa.nulls(len(table), each.type) for each in schema]
    return pa.Table.from_arrays(columns, schema=schema)
