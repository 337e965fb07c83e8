"""A pass over the reward logs takes their rows from the build's tasks, and hands them back with what it has found."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.kernels.hashing import hash_values, ranges
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows, arrays_of
from rlprep.pipelines.kernels.segments import Hashes
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.blocks import Block, Keyed
from rlprep.pipelines.stages.job import Job, Work
from rlprep.pipelines.stages.marks import MARKS, MARKS_TABLE, routes
from rlprep.pipelines.stages.passes import Pass, Results
from rlprep.pipelines.stages.read import Task, read, stored_block
from rlprep.pipelines.stages.read.logs import REWARDS
from rlprep.pipelines.stages.stats import STATS, Stats
from rlprep.schemas.manifest import Shard


@dataclass(frozen=True)
class RewardPass(Pass):
    marks: list[Shard]  # of earlier days

    @property
    @abstractmethod
    def role(self) -> str:
        """Return the column by which rewards meet."""

    @abstractmethod
    def settled(
        self, job: Job, rewards: EpisodeRows, marks: Arrays, tables: dict[str, pa.Table]
    ) -> tuple[Arrays, Stats]:
        """Return the columns of a bucket's rewards that change."""

    def narrowed(self, work: Work) -> Work:
        tasks = [task for task in work.tasks if task.log != "steps"]
        return replace(work, tasks=[*tasks, *(Task(MARKS_TABLE, stored=[each]) for each in self.marks)], frame=None)

    def send(self, job: Job, task: Task, buckets: int) -> Iterator[Keyed]:
        if task.log == MARKS_TABLE:
            marks = stored_block(job.reading.folder, task.stored[0])
            yield from by_route(job, MARKS_TABLE, marks, marks["route"].to_numpy(), buckets)
            return
        for key, block in read(job.reading, replace(job.partitions, buckets=1), task):
            if key == STATS or blocks.kind_of(block) != "rewards":
                yield key, block
                continue
            rows = _rows_of(block)
            own = routes(rows.columns[self.role], self.role, rows.values("section", 0))
            yield from by_route(
                job, "rewards", block, np.where(rows.has(self.role), own, hash_values(rows["id"], 0)), buckets
            )

    def combine(self, job: Job, bucket: int, parts: Iterable[Block]) -> Iterator[Keyed]:
        packing = job.reading.packing
        tables = blocks.merge(packing, parts).tables
        if "rewards" in tables:
            rows, marks = _rows_of(tables["rewards"]), arrays_of(tables.get(MARKS_TABLE) or MARKS.empty_table())
            changed, stats = self.settled(job, rows, marks, tables)
            tables["rewards"] = pa.table(rows.columns | changed, REWARDS)
            yield STATS, stats
        for kind in tables.keys() & {"rewards", "rejected rewards"}:
            yield bucket, tables[kind].replace_schema_metadata(blocks.label(packing, kind))

    def applied(self, work: Work, results: Results, stats: Stats) -> Work:
        staged = [Task("rewards", staged=partial(results.load, number)) for number in sorted(results.written)]
        tasks = [task for task in work.tasks if task.log == "steps"]
        return replace(work, tasks=[*tasks, *staged, Task("rewards", counted=replace(stats, decoded=Stats().decoded))])


def by_route(job: Job, kind: str, table: pa.Table, route: Hashes, buckets: int) -> Iterator[Keyed]:
    label = blocks.label(job.reading.packing, kind)
    return blocks.cut(ranges(route, buckets), partial(take, table), table.nbytes / max(len(table), 1), label)


def _rows_of(table: pa.Table) -> EpisodeRows:
    return EpisodeRows.each_alone(arrays_of(table), np.arange(len(table)))
