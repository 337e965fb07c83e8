"""Shows a pass to an engine as a job, so that every engine can run one."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from rlprep.pipelines.stages.blocks import Block, Keyed
from rlprep.pipelines.stages.job import Fitted, Job, JobResult, Work
from rlprep.pipelines.stages.partitions import Partitions, Target
from rlprep.pipelines.stages.passes import Pass, Results
from rlprep.pipelines.stages.quarantine import Origins
from rlprep.pipelines.stages.read import Task
from rlprep.pipelines.stages.stats import STATS, Stats
from rlprep.pipelines.stages.write import Written
from rlprep.schemas.manifest import Shard
from rlprep.transform.stored import Fit


def after_passes(work: Work, passes: Iterable[Pass], run: Callable[[Work], JobResult]) -> Work:
    """Run the passes in turn, and return the work that is left for the build."""
    for each in passes:
        own, job = each.narrowed(work), work.job
        buckets, parts = each.buckets(own), own.frame.rdd.getNumPartitions() if own.frame is not None else 0
        results = Results(
            job.writing.folder, f"{work.scratch}/{uuid.uuid4().hex[:8]}", max(len(job.origins) + parts, buckets)
        )
        partitions = Partitions(buckets, [Target("results", "", 0, results.count)])
        as_job = _PassJob(**vars(replace(job, partitions=partitions)), own=each, build=job, results=results)
        done = run(replace(own, job=as_job, is_pass=True))
        written = frozenset(int(file.shard.split) for file in done.written)
        work = each.applied(work, replace(results, written=written), done.stats)
    return work


@dataclass(frozen=True)
class _PassJob(Job):
    own: Pass
    build: Job
    results: Results

    def read(self, task: Task) -> Iterator[Keyed]:
        return _with_stats(self.own.send(self.build, task, self.partitions.buckets), self.partitions.buckets)

    def assemble(self, bucket: int, blocks: Iterable[Block]) -> Iterator[Keyed]:
        return _with_stats(self.own.combine(self.build, bucket, blocks), self.results.count)

    def fit(self, stats: Stats) -> Fitted:
        return Fitted(Fit(), Origins([], [], np.zeros(0, np.int64)), [], halted=False)

    def write(self, fitted: Fitted, shard: int, blocks: Iterable[Block]) -> Written:
        self.results.store(shard, blocks)
        return Written(Shard("results", str(shard), None, self.results.path(shard), 0, 0, ""))


def _with_stats(keyed: Iterator[Keyed], count: int) -> Iterator[Keyed]:
    """Yield the blocks and then exactly one `Stats`, as engines expect of a task."""
    stats = Stats()
    for key, block in keyed:
        if key == STATS:
            stats.add(block)
        elif len(block):
            yield key % count, block
    yield STATS, stats
