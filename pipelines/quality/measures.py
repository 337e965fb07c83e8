"""These classes store what a build measured, for `check`, for `report` and for the next build's test of drift."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import orjson
from pydantic import TypeAdapter, ValidationError

from rlprep.errors import InputError
from rlprep.pipelines.stages.gates import Verdict
from rlprep.schemas.manifest import Run
from rlprep.storage import Folder


@dataclass(frozen=True)
class Histogram:
    """This counts values in equal bins from `low` to `high`. With `whole`, each bin is one integer."""

    low: float
    high: float
    counts: list[int]
    whole: bool


@dataclass(frozen=True)
class Distribution:
    """This summarizes a sample of some numbers."""

    size: int
    points: list[float]  # evenly spaced quantiles
    histogram: Histogram


@dataclass(frozen=True)
class Quantity:
    """This describes one quantity, such as the reward. All fields but `sample` are exact over all rows."""

    count: int
    low: float
    high: float
    mean: float
    deviation: float
    sample: Distribution


@dataclass(frozen=True)
class FeatureMeasures:
    space: str  # state or action
    name: str
    type: str | None
    presence: float  # over all rows
    categories: dict[str, int]  # over all rows too
    raw: Distribution | None
    normalized: Histogram | None
    lists: int = 0  # the rows that hold it as a list, of which each category's count is a share

    @property
    def title(self) -> str:
        return self.name if self.space == "state" else f"action.{self.name}"


@dataclass(frozen=True)
class Weights:
    """This describes the importance weights, 1 / (propensity * possible actions), of the steps that had a choice."""

    count: int
    mean: float
    effective: float  # (sum of weights)^2 / sum of squares
    certain: int  # steps whose propensity is 1


@dataclass(frozen=True)
class Position:
    """This describes one position of the slates. A mean is None if that number is not logged by position."""

    shown: int  # steps whose slate reaches it
    reward: float | None
    propensity: float | None


@dataclass(frozen=True)
class Shift:
    """This says how far one measure has moved since an earlier build."""

    what: str
    how: str
    distance: float  # from 0, the same, to 1, nothing in common
    limit: float  # what is too far, given the sizes of both samples


@dataclass(frozen=True)
class Measures:
    steps: int
    episodes: int
    sampled: int  # steps behind the features' distributions
    quantities: dict[str, Quantity]  # length, reward, return, value, propensity and slate, where there are any
    actions: dict[str, tuple[int, int]]  # discrete, in id order: the steps that took it, and those that could
    weights: Weights | None
    features: list[FeatureMeasures]
    leaks: list[str]
    reward_delays: list[int]  # at n: the rewards that took under 2^n seconds, and at least half of that
    quarantined: list[dict[str, Any]]
    baseline: str | None = None  # what `drift` compares with
    drift: list[Shift] = field(default_factory=list)  # the furthest first
    verdicts: list[Verdict] = field(default_factory=list)
    positions: list[Position] = field(default_factory=list)
    ids: dict[str, tuple[int, int, int]] = field(default_factory=dict)  # by column: length, known ids, unseen entries
    newcomers: list[str] = field(default_factory=list)  # the actions, features and values that this build appended
    effective_episodes: tuple[float, int] | None = None  # for a uniform policy, and of how many

    def to_json(self) -> bytes:
        return orjson.dumps(self)


@cache
def _reader() -> TypeAdapter[Measures]:
    return TypeAdapter(Measures)


def read_measures(folder: Folder, run: Run) -> Measures | None:
    """Return the measures that a run stored, or None if its checks were disabled."""
    if "measures" not in run.files:
        return None
    try:
        return _reader().validate_json(folder.read(run.files["measures"]))
    except (FileNotFoundError, ValidationError):
        raise InputError(
            f"{folder.locate(run.files['measures'])} is missing or damaged.\nRestore it, or build again."
        ) from None
