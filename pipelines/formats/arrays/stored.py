"""This module defines an array in an open file, whatever the file's format, and converts its entries to Arrow."""

import math
from abc import ABC, abstractmethod

import numpy as np
import pyarrow as pa

from rlprep.pipelines.codecs.damage import library_decoding
from rlprep.pipelines.sources.episodic.trees import nest

_USUAL_TEXT_BYTES = 256  # of a value whose length the file does not state


class StoredArray(ABC):
    """A stored array is read a few entries at a time, in order."""

    shape: tuple[int, ...]
    dtype: np.dtype
    can_skip: bool = True  # reading may begin anywhere at no cost, so tasks can share the array
    is_pickled: bool = False

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """Return some entries of the first axis."""

    @property
    def entry_bytes(self) -> int:
        return math.prod(self.shape[1:]) * (_USUAL_TEXT_BYTES if self.dtype.hasobject else self.dtype.itemsize)


def has_arrow_type(dtype: np.dtype) -> bool:
    if dtype.names:
        return all(has_arrow_type(dtype[name].base) for name in dtype.names)
    if dtype.kind == "O":
        held = _held_by(dtype)
        return held in (str, bytes) or (isinstance(held, np.dtype) and held.kind in "biuf")
    return dtype.kind in "SUMm" or (dtype.kind in "biuf" and dtype.itemsize <= 8)


def _held_by(dtype: np.dtype) -> object:
    """Return what the values of varying length in an HDF5 array hold, which h5py notes in their type."""
    return dtype.metadata.get("vlen") if dtype.metadata else None


def as_column(entries: np.ndarray) -> pa.Array:
    """Return a value for each entry. Further axes become fixed-size lists, and a record becomes a struct."""
    flat = entries.reshape(-1)
    if names := entries.dtype.names:
        return nest(pa.StructArray.from_arrays([as_column(flat[name]) for name in names], names), entries.shape)
    with library_decoding():
        values = _values(flat if flat.dtype.isnative else flat.astype(flat.dtype.newbyteorder("=")))
    return nest(values, entries.shape)


def _values(flat: np.ndarray) -> pa.Array:
    held = _held_by(flat.dtype)
    if isinstance(held, np.dtype):
        own = held.newbyteorder("=")
        return pa.array([each.astype(own) for each in flat], pa.list_(pa.from_numpy_dtype(own)))
    if flat.dtype.kind in "SO":
        values = pa.array(flat.tolist(), pa.binary())
        try:
            return values.cast(pa.string())
        except pa.ArrowInvalid:
            return values
    if flat.dtype.kind in "Mm" and np.datetime_data(flat.dtype) not in [(unit, 1) for unit in ("s", "ms", "us", "ns")]:
        return pa.array(flat.astype(f"{flat.dtype.kind}8[us]"))
    return pa.array(flat if flat.flags.aligned else flat.copy())
