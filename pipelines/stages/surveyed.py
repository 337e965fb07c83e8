"""This holds what the tasks learn of `train` for the statistics and the id vocabularies. It merges in any order."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from rlprep.pipelines.kernels.moments import Sums
from rlprep.pipelines.stages.samples import StepSample

if TYPE_CHECKING:
    from rlprep.pipelines.kernels.ids import IdCounts

SAMPLED_STEPS = 5000
FeatureKey = tuple[str, str]  # a space and a name


class Extent(NamedTuple):
    """This says how many values a numeric feature has, and between which bounds they lie."""

    size: int
    low: float
    high: float

    def merged(self, other: "Extent") -> "Extent":
        return Extent(self.size + other.size, min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True)
class Surveyed:
    extents: dict[FeatureKey, Extent] = field(default_factory=dict)
    sums: dict[FeatureKey, Sums] = field(default_factory=dict)  # only where `features.method` needs them
    sample: StepSample = field(default_factory=StepSample)
    ids: dict[str, "IdCounts"] = field(default_factory=dict)
    levels: frozenset[tuple[str, str, float]] = frozenset()  # the values that a fixed ENUM lacks, by space and name

    def merged(self, other: "Surveyed") -> "Surveyed":
        return Surveyed(
            _merged(self.extents, other.extents),
            _merged(self.sums, other.sums),
            self.sample.merged(other.sample, SAMPLED_STEPS),
            _merged(self.ids, other.ids),
            self.levels | other.levels,
        )


def _merged(mine: dict[Any, Any], theirs: dict[Any, Any]) -> dict[Any, Any]:
    if not mine or not theirs:
        return mine or theirs
    return mine | {key: mine[key].merged(value) if key in mine else value for key, value in theirs.items()}
