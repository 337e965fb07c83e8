"""Everything that a task needs to know, settled before the first one starts."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import pyarrow as pa

from rlprep.pipelines.decode.layout import Layout, Tokens
from rlprep.pipelines.decode.rewards import RewardColumns
from rlprep.pipelines.decode.steps import StepDecoder
from rlprep.schemas.spec import Spec, microseconds
from rlprep.storage import Folder
from rlprep.transform.stored import Fit
from rlprep.transform.values import fold

ROW_GROUP_BYTES = 16 << 20  # decoded; the loader's unit of memory


@dataclass(frozen=True)
class Target:
    """A partition of the output, written as `count` shards whose keys begin at `first_key`."""

    table: str  # transitions, episodes, quarantine, carry or memory
    split: str  # for the last three, the log: steps or rewards
    first_key: int
    count: int


@dataclass(frozen=True)
class Plan:
    spec: Spec
    layout: Layout
    tokens: Tokens  # the sample's, with which every vocabulary begins
    fixed: Fit  # what an earlier day or `features.from` has settled
    splits: list[str]  # train first
    source_splits: bool  # rows come with their split
    rewards: RewardColumns | None
    reads_time: bool
    needs_time: bool  # a step without a timestamp cannot be placed
    step_schema: pa.Schema
    buckets: int
    targets: list[Target]
    folder: Folder
    directory: str  # this build's own, below `folder`
    growth: float = 1.0  # how many times the usual size the tasks are
    day: date | None = None
    is_fitted: bool = False  # by an earlier day
    may_hold: bool = False  # no earlier day has published, and the spec leaves something to fit
    hold: bool = False  # carry everything, since no train row has fixed the transform yet

    def target(self, table: str, split: str) -> Target:
        return next(each for each in self.targets if (each.table, each.split) == (table, split))

    def target_of(self, key: int) -> Target:
        return next(each for each in self.targets if key < each.first_key + each.count)

    def decoder(self) -> StepDecoder:
        only = {"state": self.known_names("state"), "action": self.known_names("action")}
        return StepDecoder(self.spec, self.layout, self.tokens, only, self.reads_time)

    def known_names(self, space: str) -> set[str] | None:
        """The features of a space, if they do not depend on the data."""
        fixed = self.fixed.state_features if space == "state" else self.fixed.action_features
        if fixed is not None:
            return {feature.name for feature in fixed}
        return set(self.spec.features.names) if space == "state" and self.spec.features.names else None

    @property
    def action_names(self) -> list[str] | None:
        """The discrete actions, if they do not depend on the data."""
        return self.spec.actions.names or self.fixed.actions

    @property
    def has_reward(self) -> bool:
        return bool(self.layout.reward or self.rewards)

    @property
    def is_bandit(self) -> bool:
        return self.layout.number is None and not self.spec.episodes.joined

    @cached_property
    def kept_time(self) -> str | None:
        """The steps' column that carries the timestamp as it was logged. Repeats may differ in it."""
        name = fold(self.layout.roles.get("timestamp", ""))
        kept = (each for each in self.layout.carried if fold(each.name) == name and not pa.types.is_nested(each.type))
        return next((f"carried.{each.name}" for each in kept), None)

    @cached_property
    def tick(self) -> int:
        tick = self.spec.returns.tick or 1
        return microseconds(tick) if isinstance(tick, str) else tick

    @cached_property
    def window(self) -> int | None:
        return microseconds(self.spec.rewards.window) if self.rewards and self.spec.rewards.window else None

    @cached_property
    def midnight(self) -> int:
        """The end of the day, in UTC microseconds."""
        assert self.day
        return ((self.day - date(1970, 1, 1)).days + 1) * microseconds("1d")

    @cached_property
    def memory_days(self) -> int:
        return -(-microseconds(self.spec.episodes.memory) // microseconds("1d"))
