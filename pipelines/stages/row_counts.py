"""Where several tasks share a file, this pass counts its rows, so that each task knows at which `_row` it begins."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from rlprep.pipelines.stages.blocks import Keyed
from rlprep.pipelines.stages.job import Job, Work
from rlprep.pipelines.stages.passes import Pass, Results
from rlprep.pipelines.stages.read import Task
from rlprep.pipelines.stages.stats import STATS, Stats


@dataclass(frozen=True)
class RowCounts(Pass):
    followed: frozenset[int]  # the input splits after which their file goes on

    @classmethod
    def needed_by(cls, work: Work) -> list[Pass]:
        preparations = {name: log.preparation for name, log in work.job.reading.logs.items()}
        numbered = [
            (number, (task.log, each.path))
            for task in work.tasks
            for number, each in task.input_splits
            if "_row" in preparations[task.log].order_columns and (preparations[task.log].unnest or not each.knows_rows)
        ]
        followed = frozenset(number for (number, file), (_, following) in pairwise(numbered) if file == following)
        has_frame = work.frame is not None and "_row" in preparations["steps"].order_columns
        return [cls(followed)] if followed or has_frame else []

    def narrowed(self, work: Work) -> Work:
        own = ((task.log, each) for task in work.tasks for each in task.input_splits if each[0] in self.followed)
        return replace(work, tasks=[Task(log, [each]) for log, each in own])

    def buckets(self, work: Work) -> int:
        return 1

    def send(self, job: Job, task: Task, buckets: int) -> Iterator[Keyed]:
        for number, input_split in task.input_splits:
            chunks = replace(job.reading.logs[task.log].preparation, steps=()).chunks(input_split, lambda _: False)
            yield STATS, Stats(extents={number: sum(len(each.positions) + len(each.unreadable) for each in chunks)})

    def applied(self, work: Work, results: Results, stats: Stats) -> Work:
        first_rows = Counter[int]()
        for number, count in sorted(stats.extents.items()):
            first_rows[number + 1] = first_rows[number] + count
        return replace(work, job=replace(work.job, reading=replace(work.job.reading, first_rows=dict(first_rows))))
