"""Sparse rows as one binary value each, so that moving a row is one copy however many entries it has."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlprep.pipelines.kernels.segments import Flags, Ints, offsets_of

ENTRY = np.dtype([("key", "<u4"), ("value", "<f4")])  # the key is a place in a `Vocabulary`
Entries = NDArray[np.void]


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
    """How many entries each row has, and the entries, without a copy."""
    _, offsets_buffer, data = array.buffers()
    if not len(array) or not data:
        return np.zeros(len(array), np.int64), np.empty(0, ENTRY)
    offsets = np.frombuffer(offsets_buffer, np.int64, len(array) + 1, array.offset * 8) // ENTRY.itemsize
    return np.diff(offsets), np.frombuffer(data, ENTRY, offsets[-1] - offsets[0], offsets[0] * ENTRY.itemsize)
