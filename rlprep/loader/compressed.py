"""This module holds an array compressed in memory, for data that is far larger decoded than it is in Parquet."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

_BLOCK_BYTES = 32 << 10  # picking a row decompresses its whole block
_CODEC = "zstd"


@dataclass(frozen=True, slots=True)
class _Block:
    data: bytes
    size: int  # in bytes, once decompressed
    dtype: np.dtype
    objects: np.ndarray | None  # if the array holds objects, `data` has their places in this one
    is_summed: bool  # `data` has each number's difference from the one before, which suits the starts of lists
    shift: int = 0  # is added to each number


class Lazy(ABC):
    """This is an array whose rows are decoded only when they are taken."""

    @abstractmethod
    def ranges(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Return these runs of rows, end to end."""


@dataclass(frozen=True, eq=False)
class Compressed(Lazy):
    """This array is held in compressed blocks. Block i has the rows from edges[i] up to edges[i + 1]."""

    blocks: list[_Block]
    edges: np.ndarray
    row_shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        stored, objects = _numbered(array) if array.dtype == object else (array, None)
        edges = np.append(np.arange(0, len(array), max(_BLOCK_BYTES // (stored[:1].nbytes or 1), 1)), len(array))
        ascends = array.dtype == np.int64 and array.ndim == 1 and bool((array[1:] >= array[:-1]).all())
        if ascends:
            stored = np.diff(array, prepend=0)
            stored[edges[:-1]] = array[edges[:-1]]
        parts = (stored[start:stop].tobytes() for start, stop in pairwise(edges.tolist()))
        blocks = [
            _Block(pa.compress(part, _CODEC, asbytes=True), len(part), stored.dtype, objects, ascends) for part in parts
        ]
        return cls(blocks, edges, array.shape[1:], array.dtype)

    @classmethod
    def concatenate(cls, parts: Sequence["np.ndarray | Compressed"]) -> Self:
        packed = [part if isinstance(part, Compressed) else cls.of(part) for part in parts]
        edges = np.cumsum(np.concatenate([[0], *(np.diff(part.edges) for part in packed)]))
        dtype = np.result_type(*(part.dtype for part in packed))
        return cls([block for part in packed for block in part.blocks], edges, packed[0].row_shape, dtype)

    def __len__(self) -> int:
        return int(self.edges[-1])

    def __add__(self, shift: int) -> Self:
        return replace(self, blocks=[replace(block, shift=block.shift + shift) for block in self.blocks])

    def ranges(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Return these runs of rows, end to end. Runs that follow each other in one block decompress it once."""
        taken, filled = np.empty((lengths.sum(), *self.row_shape), self.dtype), 0
        stops = starts + lengths
        if len(starts) > 1:  # join the runs that touch, as the inner lists of a nested list do
            is_gap = starts[1:] != stops[:-1]
            starts, stops = starts[np.append(True, is_gap)], stops[np.append(is_gap, True)]
        homes = self.edges.searchsorted(starts, "right") - 1
        decompress = lru_cache(1)(self._decompress)
        for home, start, stop in zip(homes.tolist(), starts.tolist(), stops.tolist(), strict=True):
            while start < stop:
                edge = int(self.edges[home])
                values = decompress(home)[start - edge : stop - edge]
                taken[filled : filled + len(values)] = values
                home, start, filled = home + 1, start + len(values), filled + len(values)
        return taken

    def _decompress(self, number: int) -> np.ndarray:
        block = self.blocks[number]
        stored = np.frombuffer(pa.decompress(block.data, block.size, _CODEC), block.dtype).reshape(-1, *self.row_shape)
        if block.objects is not None:
            return block.objects[stored]
        numbers = stored.cumsum() if block.is_summed else stored
        return numbers + block.shift if block.shift else numbers


def _numbered(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each entry's place among the distinct objects of an array, and those objects."""
    places: dict[Any, int] = {}
    numbers = np.array([places.setdefault(item, len(places)) for item in array.flat], np.int32)
    return numbers.reshape(array.shape), np.fromiter(places, object, len(places))
