"""A build as an engine sees it.

    for task in tasks:            (bucket, block), ... = job.read(task)
    for each bucket:              (shard, block), ...  = job.assemble(bucket, its blocks)
    once:                         fitted               = job.fit(merge_stats(all blocks under the key STATS))
    for each shard:               written              = job.write(fitted, shard, its blocks)

Each call is a pure function of its arguments, whatever the order of the blocks, so any of them may be retried.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rlprep.pipelines.sources.base import Piece
from rlprep.pipelines.stages.assemble import assemble
from rlprep.pipelines.stages.blocks import Block, Keyed
from rlprep.pipelines.stages.fit import fit
from rlprep.pipelines.stages.gates import failed_gates, must_hold
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.quarantine import Origins
from rlprep.pipelines.stages.read import Task, read
from rlprep.pipelines.stages.stats import Stats
from rlprep.pipelines.stages.write import Fitted, Written, write


@dataclass(frozen=True)
class Origin:
    """What is needed of a piece to turn a position in it into one in its file."""

    path: str
    unit: str
    continues: bool

    @classmethod
    def of(cls, piece: Piece) -> "Origin":
        return cls(piece.path, piece.unit, piece.continues)


@dataclass(frozen=True)
class Job:
    plan: Plan
    origins: list[Origin]  # by piece number

    @property
    def shards(self) -> int:
        """Shard keys run from 0 to this, and bucket keys from 0 to `plan.buckets`."""
        return sum(target.count for target in self.plan.targets)

    def read(self, task: Task) -> Iterator[Keyed]:
        return read(self.plan, task)

    def assemble(self, bucket: int, blocks: Iterable[Block]) -> Iterator[Keyed]:
        return assemble(self.plan, bucket, blocks)

    def fit(self, stats: Stats) -> Fitted:
        before = np.zeros(len(self.origins), np.int64)
        for number, origin in enumerate(self.origins):
            if origin.continues:
                before[number] = before[number - 1] + stats.extents.get(number - 1, 0)
        origins = Origins([each.path for each in self.origins], [each.unit for each in self.origins], before)
        fitted = fit(self.plan, stats)
        return Fitted(fitted, origins, bool(failed_gates(self.plan, stats)) or must_hold(self.plan, stats))

    def write(self, fitted: Fitted, shard: int, blocks: Iterable[Block]) -> Written:
        """Not to be called if `fitted.halted`."""
        return write(self.plan, fitted, shard, blocks)
