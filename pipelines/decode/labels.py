"""This finds the distinct names among a map's keys or a column's values, so that each is looked up only once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rlprep.arrays import take
from rlprep.pipelines.kernels.segments import Ints, places, to_numpy
from rlprep.transform.values import text_of

_LARGEST_TABLE = 1 << 20


@dataclass(frozen=True)
class Labels:
    """This gives a name to each of many items. An item has `names[i]` if its code is `slots[i]`."""

    names: list[str]
    slots: Ints  # ascending
    codes: NDArray[Any]

    @classmethod
    def of(cls, values: pa.Array) -> "Labels":
        """Label each of these values, none of which is null, with its own text."""
        if pa.types.is_dictionary(values.type):
            used = _by_table(values.indices) or _by_hash(values.indices)
            return cls(_texts(take(values.dictionary, used[0])), *used[1:])
        distinct, slots, codes = _by_table(values) or _by_hash(values)
        return cls(_texts(distinct), slots, codes)

    @classmethod
    def by_place(cls, counts: Ints) -> "Labels":
        """Label the items of lists of these lengths with their places in them."""
        longest = counts.max(initial=0)
        return cls(list(map(str, range(longest))), np.arange(longest), places(counts))

    def spread(self, per_name: NDArray[Any]) -> NDArray[Any]:
        """Return a value for each item, given one for each name."""
        table = np.zeros(self.slots.max(initial=-1) + 1, per_name.dtype)
        table[self.slots] = per_name
        return table.take(self.codes)


def _by_table(values: pa.Array) -> tuple[pa.Array, Ints, NDArray[Any]] | None:
    """Let small integers be their own codes, which is three times as fast as hashing them. Return None for others."""
    if not pa.types.is_signed_integer(values.type) or not len(values):
        return None
    codes = to_numpy(values).astype(np.int64, copy=False)
    largest = int(codes.view(np.uint64).max())  # a negative number is a very large one here
    if largest >= min(_LARGEST_TABLE, 16 * len(codes) + 256):
        return None
    is_used = np.zeros(largest + 1, bool)
    is_used[codes] = True
    slots = np.flatnonzero(is_used)
    return pa.array(slots), slots, codes


def _by_hash(values: pa.Array) -> tuple[pa.Array, Ints, NDArray[Any]]:
    encoded = pc.dictionary_encode(values)
    return encoded.dictionary, np.arange(len(encoded.dictionary)), to_numpy(encoded.indices)


def _texts(distinct: pa.Array) -> list[str]:
    if pa.types.is_integer(distinct.type) or (distinct.type == pa.string() and not distinct.null_count):
        return list(map(str, distinct.to_pylist()))
    return [text_of(value) or "" for value in distinct.to_pylist()]
