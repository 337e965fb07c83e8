"""A table deletes rows of a data file by their positions or by their values, and this module tells which they are."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rlprep.pipelines.sources.tables.columns import Column


@dataclass(frozen=True)
class DeletedPositions:
    """This holds a compressed bit for each row of a file, which is small enough to travel with a task."""

    bits: bytes = b""

    def adding(self, positions: NDArray[np.int64]) -> "DeletedPositions":
        """Return a copy in which these positions, counted from 0, are deleted too."""
        if not len(positions):
            return self
        flags = self.flags(int(positions.max()) + 1)
        flags[positions] = True
        return DeletedPositions(zlib.compress(np.packbits(flags).tobytes(), 1))

    def flags(self, rows: int) -> NDArray[np.bool_]:
        """Mark the deleted rows, in an array of at least this length."""
        flags = np.unpackbits(np.frombuffer(zlib.decompress(self.bits) if self.bits else b"", np.uint8))
        return np.pad(flags, (0, max(rows - len(flags), 0))).view(bool)


@dataclass(frozen=True)
class EqualityDeletes:
    """These Iceberg files list keys. A row is deleted if it equals one of their rows in all the key columns."""

    keys: tuple[Column, ...]  # a key within a struct is that struct, with no other field
    paths: tuple[str, ...]


class KeySet:
    """This is a set of keys of several columns, in which a null equals a null."""

    def __init__(self, columns: Sequence[pa.Array]) -> None:
        # Each column refines the numbering of the distinct rows so far, which so never outgrows an integer.
        self._levels: list[tuple[pa.Array, pa.Array]] = []
        numbers = np.zeros(len(columns[0]), np.int64)
        for column in map(_leaf, columns):
            values = pc.unique(column)
            pairs = pa.array(numbers * len(values) + _places(column, values))
            self._levels.append((values, pc.unique(pairs)))
            numbers = _places(pairs, self._levels[-1][1])

    def holds(self, columns: Sequence[pa.Array]) -> NDArray[np.bool_]:
        numbers = np.zeros(len(columns[0]), np.int64)
        for column, (values, pairs) in zip(map(_leaf, columns), self._levels, strict=True):
            places = _places(column, values)
            is_known = (numbers >= 0) & (places >= 0)
            numbers = _places(pa.array(np.where(is_known, numbers * len(values) + places, -1)), pairs)
        return numbers >= 0


def _leaf(column: pa.Array) -> pa.Array:
    return _leaf(column.flatten()[0]) if pa.types.is_struct(column.type) else column


def _places(column: pa.Array, values: pa.Array) -> NDArray[np.int64]:
    return np.asarray(pc.index_in(column, value_set=values, skip_nulls=False).fill_null(-1), np.int64)
