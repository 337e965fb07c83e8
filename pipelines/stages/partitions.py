"""Says how many buckets and shards there are, and which table and split each shard belongs to."""

import math
from dataclasses import dataclass

from rlprep.pipelines.stages.counts import Decoded

_BOOKKEEPING_BYTES = 120  # for each row, in the arrays that `assemble` works with
_REWARD_BYTES = 60


def working_bytes(rows: Decoded) -> int:
    """Estimate the memory that `assemble` needs for these rows."""
    return rows.step_bytes + rows.rewards * _REWARD_BYTES + (rows.steps + rows.rewards) * _BOOKKEEPING_BYTES


@dataclass(frozen=True)
class Target:
    """One split of one table is written as `count` shards, whose keys begin at `first_key`."""

    table: str  # transitions, episodes or quarantine, or a table that is kept for later days
    split: str  # for a table that is not published, the kind of its rows, such as steps or rewards
    first_key: int
    count: int


@dataclass(frozen=True)
class Partitions:
    buckets: int  # an episode's rows all go to one of these
    targets: list[Target]
    growth: float = 1.0  # how many times their usual size the tasks are
    room: float = math.inf  # past so many working bytes in all, the tasks would be too large

    @property
    def shards(self) -> int:
        return sum(target.count for target in self.targets)

    def target(self, table: str, split: str) -> Target:
        return next(each for each in self.targets if (each.table, each.split) == (table, split))

    def target_of(self, key: int) -> Target:
        return next(each for each in self.targets if key < each.first_key + each.count)
