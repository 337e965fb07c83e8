"""A target says which rows of a dataset's files belong to the episodes that are being forgotten."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.erasure.hashes import HashSet
from rlprep.pipelines.kernels.segments import Flags, is_list, plain, sums, to_numpy, unlist


def strings(values: set[str] | list[str]) -> pa.Array:
    return pa.array(sorted(values), pa.string())


def among(texts: pa.Array, values: pa.Array) -> Flags:
    """Mark the strings that are among these values."""
    if not len(values):
        return np.zeros(len(texts), bool)
    if len(values) > len(texts):  # the second argument is the one that is put into a hash table
        values = keep(values, pc.is_in(values, texts))
    return to_numpy(pc.is_in(texts, values), False)


def items_of(column: pa.Array, name: str) -> pa.Array:
    """Return a kept column's values as text. Those of its lists, at any depth, lie end to end."""
    column = plain(column)
    return items_of(column.flatten(), name) if is_list(column.type) else scalars.texts(column, name)


def rows_with(column: pa.Array, marked: Flags) -> Flags:
    """Mark the rows of which an item is marked, given a flag for each of `items_of`."""
    column = plain(column)
    if not is_list(column.type):
        return marked
    counts, items = unlist(column)
    return sums(rows_with(items, marked), counts) > 0


@dataclass(frozen=True)
class Target:
    is_cut: bool  # a logged id names a stream, and its episodes are named <stream>#<number>
    logged: pa.Array = field(default_factory=lambda: strings([]))  # ids as they were logged
    episodes: pa.Array = field(default_factory=lambda: strings([]))  # ids as they are published
    remembered: HashSet | None = None  # further episodes, in which later builds have met a forgotten value

    def names(self, ids: pa.Array) -> Flags:
        """Mark the published ids of the forgotten episodes."""
        found = among(ids, self.episodes)
        if self.is_cut and len(self.logged):
            found = found | among(streams_of(ids), self.logged)
        return found | self.remembered.has(ids) if self.remembered else found


def streams_of(ids: pa.Array) -> pa.Array:
    return pc.list_element(pc.split_pattern(ids, "#", max_splits=1, reverse=True), 0)
