"""Packs each sparse row into one binary value, so that moving it is one copy however many entries it has."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlprep.pipelines.kernels.segments import Flags, Ints, is_list, offsets_of, sums, unlist

ENTRY = np.dtype([("key", "<u4"), ("value", "<f4")])  # the key is a place in a `Vocabulary`
Entries = NDArray[np.void]
Name = TypeVar("Name")
_CACHED_KEYS = 1 << 16  # NumPy counts a wider copy of the keys, and this much of it stays in the processor's cache


def entries_of(keys: NDArray[np.integer], values: NDArray[np.floating] | float) -> Entries:
    entries = np.empty(len(keys), ENTRY)
    entries["key"] = keys
    with np.errstate(over="ignore"):
        entries["value"] = values
    return entries


def pack(counts: Ints, entries: Entries, valid: Flags) -> pa.Array:
    validity = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [validity, pa.py_buffer(offsets_of(counts) * ENTRY.itemsize), pa.py_buffer(entries.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(counts), buffers)


def unpack(array: pa.Array) -> tuple[Ints, Entries]:
    """Return how many entries each row has, and the entries, without a copy."""
    _, offsets_buffer, data = array.buffers()
    if not len(array) or not data:
        return np.zeros(len(array), np.int64), np.empty(0, ENTRY)
    offsets = np.frombuffer(offsets_buffer, np.int64, len(array) + 1, array.offset * 8) // ENTRY.itemsize
    return np.diff(offsets), np.frombuffer(data, ENTRY, offsets[-1] - offsets[0], offsets[0] * ENTRY.itemsize)


def entries_in(array: pa.Array) -> tuple[Ints, Entries]:
    """Unpack an array that may hold lists of packed rows, such as candidates, each of which then counts as a row."""
    return unpack(unlist(array)[1] if is_list(array.type) else array)


def entries_by_row(array: pa.Array) -> tuple[Ints, Entries]:
    """Unpack such an array, with the entries of a whole list counted as its row's."""
    counts, entries = entries_in(array)
    return sums(counts, unlist(array)[0]) if is_list(array.type) else counts, entries


def rows_with(array: pa.Array, marked: Flags) -> Flags:
    """Mark the rows of such an array that hold a marked entry."""
    if not marked.any():
        return np.zeros(len(array), bool)
    found = sums(marked, entries_in(array)[0])
    return (sums(found, unlist(array)[0]) if is_list(array.type) else found) > 0


def count_keys(keys: NDArray[np.integer], names: Sequence[Name]) -> Counter[Name]:
    """Count how often each name occurs, where a key is a place in `names`."""
    totals = np.zeros(len(names), np.int64)
    step = max(_CACHED_KEYS, len(names))
    for start in range(0, len(keys), step):
        totals += np.bincount(keys[start : start + step], minlength=len(names))
    return Counter({names[key]: int(totals[key]) for key in np.flatnonzero(totals).tolist()})
