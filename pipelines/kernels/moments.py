"""Measures packed features by key. Sums are integers and thus exact, so they do not depend on the order of the rows."""

import math
from typing import NamedTuple

import numpy as np

from rlprep.pipelines.kernels.packed import Entries
from rlprep.pipelines.kernels.segments import Ints, Segments

_CACHED = 1 << 15  # entries whose unpacked copy stays in the processor's cache
_FRACTION_BITS = 23
_FRACTION = np.uint64(2**_FRACTION_BITS - 1)
_UNIT_BITS = 149  # every float32 is a whole multiple of 2^-149


class Sums(NamedTuple):
    """These are the sums of some float32 values in units of 2^-149, and of their squares in the square of that."""

    total: int = 0
    squares: int = 0

    def merged(self, other: "Sums") -> "Sums":
        return Sums(self.total + other.total, self.squares + other.squares)

    def mean(self, count: int) -> float:
        return self.total / (count << _UNIT_BITS)

    def stddev(self, count: int) -> float:
        """Return the standard deviation over n. Only the variance is rounded, so a large mean does no harm."""
        return math.sqrt((count * self.squares - self.total**2) / (count**2 << 2 * _UNIT_BITS))


def extremes(entries: Entries, keys: int) -> tuple[Ints, np.ndarray, np.ndarray]:
    """Return the number of entries, the lowest value and the highest, for each of so many keys."""
    counts, low, high = np.zeros(keys, np.int64), np.full(keys, np.inf, np.float32), np.full(keys, -np.inf, np.float32)
    step = max(_CACHED, keys)
    for start in range(0, len(entries), step):
        part = entries[start : start + step]
        own, values = part["key"].astype(np.intp), part["value"].copy()
        counts += np.bincount(own, minlength=keys)
        # Few values lie beyond the bounds so far, and finding those is twice as fast as updating with all.
        (beyond,) = ((values < low.take(own, mode="wrap")) | (values > high.take(own, mode="wrap"))).nonzero()
        np.minimum.at(low, own[beyond], values[beyond])
        np.maximum.at(high, own[beyond], values[beyond])
    return counts, low + np.float32(0), high + np.float32(0)  # adding 0 turns -0 into 0


def exact_sums(entries: Entries) -> dict[int, Sums]:
    """Return the sums for each key. Values of one key, sign and exponent are added as integers, by their mantissas."""
    packed = np.ascontiguousarray(entries).view(np.uint64)
    ordered = packed << np.uint64(32) | packed >> np.uint64(32)  # the key, the sign, the exponent and the fraction
    ordered.sort()
    runs = Segments(ordered >> np.uint64(_FRACTION_BITS))
    labels = ordered[runs.starts] >> np.uint64(_FRACTION_BITS)
    fractions = np.bitwise_and(ordered, _FRACTION, out=ordered)
    squares = fractions * fractions  # each is summed in two halves, which cannot overflow
    halves = squares >> np.uint64(_FRACTION_BITS), np.bitwise_and(squares, _FRACTION, out=squares)
    totals = (np.add.reduceat(each, runs.starts).tolist() for each in (fractions, *halves))
    sums: dict[int, Sums] = {}
    for label, count, total, high, low in zip(labels.tolist(), runs.lengths.tolist(), *totals, strict=True):
        key, sign, exponent = label >> 9, -1 if label >> 8 & 1 else 1, label & 255
        one, shift = (1 << _FRACTION_BITS, exponent - 1) if exponent else (0, 0)  # the mantissa's leading bit
        squared = count * one * one + 2 * one * total + (high << _FRACTION_BITS) + low
        own = Sums(sign * (count * one + total) << shift, squared << 2 * shift)
        sums[key] = sums[key].merged(own) if key in sums else own
    return sums
