"""Works on runs of rows that lie end to end, such as episodes or the items of lists."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rlprep.arrays import decoded, take

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Hashes = NDArray[np.uint64]

LOWEST, HIGHEST = -(2**63), 2**63 - 1


class Segments:
    """Finds the runs of equal keys. A reduction, such as `min`, gives each row its own run's result."""

    def __init__(self, *keys: NDArray[Any]) -> None:
        self.first = np.ones(len(keys[0]), bool)
        self.first[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
        self.starts = np.flatnonzero(self.first)
        self.lengths = np.diff(self.starts, append=len(self.first))
        self.ends = self.starts + self.lengths - 1

    @cached_property
    def last(self) -> Flags:
        return np.roll(self.first, -1)

    @cached_property
    def place(self) -> Ints:
        """Return each row's position in its run, from 0."""
        return np.arange(len(self.first)) - self.spread(self.starts)

    @cached_property
    def remaining(self) -> Ints:
        """Return how many rows follow each row in its run."""
        return self.spread(self.ends) - np.arange(len(self.first))

    def spread(self, per_run: NDArray[Any]) -> NDArray[Any]:
        return per_run.repeat(self.lengths)

    def any(self, values: Flags) -> Flags:
        return self.spread(np.logical_or.reduceat(values, self.starts))

    def min(self, values: NDArray[Any]) -> NDArray[Any]:
        return self.spread(np.minimum.reduceat(values, self.starts))

    def max(self, values: NDArray[Any]) -> NDArray[Any]:
        return self.spread(np.maximum.reduceat(values, self.starts))

    def count(self, values: Flags) -> Ints:
        return self.spread(np.add.reduceat(values, self.starts, dtype=np.int64))

    def at_last(self, values: NDArray[Any]) -> NDArray[Any]:
        return self.spread(values[self.ends])


def offsets_of(counts: NDArray[Any]) -> Ints:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def places(counts: Ints) -> Ints:
    """Return the numbers from 0 to count - 1, for each count in turn."""
    offsets = offsets_of(counts)
    return np.arange(offsets[-1]) - offsets[:-1].repeat(counts)


def owners(counts: Ints) -> Ints:
    """Return the row that each item belongs to, given each row's number of items."""
    return np.arange(len(counts)).repeat(counts)


def sums(values: NDArray[Any], counts: Ints) -> NDArray[Any]:
    """Return the sum of each row's items, which is 0 where it has none."""
    totals = np.zeros(len(counts), np.int64 if values.dtype == bool else values.dtype)
    filled = counts > 0
    totals[filled] = np.add.reduceat(values, offsets_of(counts)[:-1][filled], dtype=totals.dtype)
    return totals


def to_numpy(array: pa.Array, fill: Any = None) -> NDArray[Any]:
    """Convert an array to NumPy, with `fill` in place of nulls."""
    return (array.fill_null(fill) if array.null_count else array).to_numpy(zero_copy_only=False)


def is_valid(array: pa.Array) -> Flags:
    return to_numpy(array.is_valid()) if array.null_count else np.ones(len(array), bool)


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def unlist(array: pa.Array) -> tuple[Ints, pa.Array]:
    """Return how many items each row of a list or map has, and those items."""
    if pa.types.is_map(array.type):
        array = array.view(pa.list_(array.type.field(0)))
    return to_numpy(array.value_lengths(), 0).astype(np.int64), array.flatten()


def lists(items: pa.Array, counts: Ints, valid: Flags | None = None) -> pa.Array:
    mask = None if valid is None or valid.all() else pa.array(~valid)
    return pa.ListArray.from_arrays(pa.array(offsets_of(counts), pa.int32()), items, mask=mask)


def pick(array: pa.Array, index: Ints) -> pa.Array:
    """Return the rows at `index`, and null where it is negative."""
    return take(array, pa.array(index, mask=index < 0))


def ranks(text: pa.Array) -> Ints:
    """Return numbers that sort as these strings do, and are equal where they are."""
    encoded = text.dictionary_encode()
    return to_numpy(pc.rank(encoded.dictionary)).astype(np.int64)[to_numpy(encoded.indices)]


def matches(text: pa.Array, pattern: str) -> Flags:
    """Mark the strings in which a regular expression finds a match."""
    return to_numpy(pc.match_substring_regex(text, pattern), False)


def as_float32(values: NDArray[Any]) -> NDArray[np.float32]:
    """Round numbers as they are stored, where one that is too large becomes infinite."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def latest_before(groups: Ints, times: Ints, asked_groups: Ints, asked_times: Ints) -> Ints:
    """For each pair that is asked about, find the last row of its group at or before its time, or -1."""
    count = len(groups)
    order = np.lexsort((np.concatenate([times, asked_times]), np.concatenate([groups, asked_groups])))
    is_row: Flags = order < count
    before = np.maximum.accumulate(np.where(is_row, np.arange(len(order)), -1))
    found = np.empty(len(asked_groups), np.int64)
    found[order[~is_row] - count] = np.append(order, -1)[before[~is_row]]
    return np.where(np.append(groups, -1)[found] == asked_groups, found, -1)


def plain(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return one array, without the encodings that say nothing about its values."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return decoded(array)
