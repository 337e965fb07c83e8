"""A spread keeps the numbers with the smallest hashes, so spreads merge in any order and all engines agree."""

from dataclasses import dataclass, field

import numpy as np

from rlprep.pipelines.kernels.segments import Floats, Hashes
from rlprep.pipelines.stages.samples import smallest

_DRAWS = 4000
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Spread:
    """This holds exact totals of some numbers, and a sample of them."""

    count: int = 0
    low: float = np.inf
    high: float = -np.inf
    total: float = 0.0
    squares: float = 0.0
    hashes: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))
    values: Floats = field(default_factory=lambda: np.zeros(0, np.float64))

    @classmethod
    def of(cls, values: Floats, hashes: Hashes) -> "Spread":
        """Measure these values, without those that float32 cannot hold, which are null or fail a gate of their own."""
        if not len(values):
            return cls()
        low, high = float(values.min()), float(values.max())
        if not -_LARGEST <= low <= high <= _LARGEST:
            is_finite = np.abs(values) <= _LARGEST
            return cls.of(values[is_finite], hashes[is_finite])
        total, squares, drawn = float(values.sum()), float((values * values).sum()), smallest(hashes, _DRAWS)
        return cls(len(values), low, high, total, squares, hashes[drawn], values[drawn])

    def merged(self, other: "Spread") -> "Spread":
        hashes = np.concatenate([self.hashes, other.hashes])
        drawn = smallest(hashes, _DRAWS)
        return Spread(
            self.count + other.count,
            min(self.low, other.low),
            max(self.high, other.high),
            self.total + other.total,
            self.squares + other.squares,
            hashes[drawn],
            np.concatenate([self.values, other.values])[drawn],
        )
