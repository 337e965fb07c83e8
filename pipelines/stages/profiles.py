"""A profile describes the values of a numeric feature, in a form that merges exactly in any order."""

from dataclasses import dataclass

import numpy as np

from rlprep.pipelines.kernels.packed import Entries
from rlprep.pipelines.kernels.segments import Hashes, Ints, offsets_of
from rlprep.schemas.spec import Features

MOST_ENUM_VALUES = 10
_SAMPLE, _SMALLEST_SAMPLE, _ALL_SAMPLES = 10_000, 500, 4_000_000
_HIGH_HALF = np.uint64(0xFFFFFFFF00000000)


def normalized_spaces(options: Features) -> tuple[str, ...]:
    """Name the spaces whose features are normalized. Any method but `reagent` implies `normalize`."""
    if options.normalize == "states":
        return ("state",)
    return ("state", "action") if options.normalize or options.method != "reagent" else ()


def sample_size(features: int) -> int:
    """Return how many values to sample of each feature. More features only lower it, so no task keeps too few."""
    return min(max(_ALL_SAMPLES // max(features, 1), _SMALLEST_SAMPLE), _SAMPLE)


@dataclass(frozen=True)
class Profile:
    low: float
    high: float
    levels: frozenset[float] | None  # all of its values, while they are a few non-negative integers
    draws: Hashes  # the smallest of (half of the row's hash, the value's bits), in no order

    @property
    def sample(self) -> np.ndarray:
        """Return a uniform sample of the values, in a fixed order."""
        return np.sort(self.draws).astype(np.uint32).view(np.float32).astype(np.float64)

    def merged(self, other: "Profile", size: int) -> "Profile":
        levels = None if self.levels is None or other.levels is None else _few(self.levels | other.levels)
        draws = _smallest(np.concatenate([self.draws, other.draws]), size)
        return Profile(min(self.low, other.low), max(self.high, other.high), levels, draws)

    def cut_to(self, size: int) -> "Profile":
        return Profile(self.low, self.high, self.levels, _smallest(self.draws, size))


def profile(counts: Ints, entries: Entries, row_hashes: Hashes, names: dict[int, str]) -> dict[str, Profile]:
    """Return a profile for each key in `names` that the rows hold."""
    keys = entries["key"]
    totals = np.bincount(keys)
    draws = (row_hashes & _HIGH_HALF).repeat(counts)
    draws |= (entries["value"] + np.float32(0)).view(np.uint32)
    draws = draws.take(np.argsort(keys.astype(np.uint16) if len(totals) <= 2**16 else keys, kind="stable"))
    bounds = offsets_of(totals).tolist()
    held = [key for key in np.flatnonzero(totals).tolist() if key in names]
    profiles = {}
    for key in held:
        own = draws[bounds[key] : bounds[key + 1]]
        values = own.astype(np.uint32).view(np.float32)
        low, high = float(values.min()), float(values.max())
        levels = None
        if low >= 0 and low.is_integer() and high.is_integer() and (values == np.floor(values)).all():
            levels = _few(
                frozenset((low, high) if high - low <= 1 else np.unique(values)[: MOST_ENUM_VALUES + 1].tolist())
            )
        profiles[names[key]] = Profile(low, high, levels, _smallest(own, sample_size(len(held))))
    return profiles


def _smallest(draws: Hashes, size: int) -> Hashes:
    return (np.partition(draws, size)[:size] if len(draws) > size else draws).copy()


def _few(levels: frozenset[float]) -> frozenset[float] | None:
    return levels if len(levels) <= MOST_ENUM_VALUES else None
