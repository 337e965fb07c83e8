"""An engine sees a build as these calls.

    for task in tasks:            (bucket, block), ... = job.read(task)
    once:                         go on only if job.has_room_for(the sum of those tasks' statistics)
    for each bucket:              (shard, block), ...  = job.assemble(bucket, its blocks)
    once:                         fitted               = job.fit(the sum of all statistics)
    for each shard:               written              = job.write(fitted, shard, its blocks)

A task's statistics come along with its blocks, under the key STATS.
Each call is a pure function of its arguments, whatever the order of the blocks, so any of them may be retried.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.pipelines.sources.base import InputSplit
from rlprep.pipelines.stages.assemble import EpisodeRules, assemble, empty_rows
from rlprep.pipelines.stages.assemble.observer import Observer
from rlprep.pipelines.stages.blocks import Block, Keyed
from rlprep.pipelines.stages.fit import FitRules, fit
from rlprep.pipelines.stages.gates import Gates, Verdict
from rlprep.pipelines.stages.partitions import Partitions, working_bytes
from rlprep.pipelines.stages.quarantine import Origins, describe, locate_examples
from rlprep.pipelines.stages.read import ReadRules, Task, read
from rlprep.pipelines.stages.stats import Stats
from rlprep.pipelines.stages.write import WriteRules, Written, dense_schema, write
from rlprep.transform.stored import Fit


@dataclass(frozen=True)
class Origin:
    """Holds what is needed to turn a position in an input split into a position in its file."""

    path: str
    unit: str
    continues: bool

    @classmethod
    def of(cls, input_split: InputSplit) -> "Origin":
        return cls(input_split.path, input_split.unit, input_split.continues)


@dataclass(frozen=True)
class Fitted:
    """Holds what the driver works out from the merged statistics, and the write stage needs."""

    fit: Fit
    origins: Origins
    verdicts: list[Verdict]
    halted: bool  # a gate has failed or the job must run again, so nothing is written


@dataclass(frozen=True)
class Job:
    reading: ReadRules
    episodes: EpisodeRules
    fitting: FitRules
    writing: WriteRules
    gates: Gates
    partitions: Partitions
    origins: list[Origin]  # by input split number
    observer: Observer = field(default_factory=Observer, kw_only=True)

    def read(self, task: Task) -> Iterator[Keyed]:
        return read(self.reading, self.partitions, task)

    def has_room_for(self, stats: Stats) -> bool:
        """Tell whether the rows that were read fit the buckets and shards. If not, the job is sized and run again."""
        return working_bytes(stats.decoded) <= self.partitions.room

    def assemble(self, bucket: int, blocks: Iterable[Block]) -> Iterator[Keyed]:
        return assemble(self.episodes, self.partitions, self.observer, bucket, blocks)

    def located(self, stats: Stats) -> Origins:
        """Return what turns a position in an input split into one in its file, given the read stage's statistics."""
        before = np.zeros(len(self.origins), np.int64)
        for number, origin in enumerate(self.origins):
            if origin.continues:
                before[number] = before[number - 1] + stats.extents.get(number - 1, 0)
        return Origins([each.path for each in self.origins], [each.unit for each in self.origins], before)

    def fit(self, stats: Stats) -> Fitted:
        origins = self.located(stats)
        if not self.has_room_for(stats):
            return Fitted(Fit(), origins, [], halted=True)
        transform, verdicts = fit(self.fitting, stats), self.gates.evaluate(stats)
        if failed := next((each for each in verdicts if each.failure), None):
            examples = list(map(describe, locate_examples(stats, origins)[:10]))
            verdicts = [replace(each, examples=examples) if each is failed else each for each in verdicts]
        return Fitted(transform, origins, verdicts, bool(failed or self.episodes.increment.second_try(stats)))

    def write(self, fitted: Fitted, shard: int, blocks: Iterable[Block]) -> Written:
        """Write one file. This is not to be called if `fitted.halted`."""
        return write(
            self.writing, self.observer, fitted.fit, fitted.origins, self.partitions.target_of(shard), shard, blocks
        )

    def schemas(self, transform: Fit) -> dict[str, pa.Schema]:
        """Return the schema of each published table, which is fixed even if the table gets no row."""
        tables = self.episodes.output.tables
        return {name: dense_schema(self.writing, transform, name, empty_rows(self.episodes, name)) for name in tables}


@dataclass(frozen=True)
class Work:
    """An engine is given this to run."""

    job: Job
    tasks: list[Task]
    size: int  # of the rows once they are read, in bytes, roughly
    scratch: str  # a folder below the dataset's that is cleared after the build
    frame: Any = None  # a Spark frame of steps, which the engine reads beside the tasks
    reads_natively: bool = False  # reading spends its time in Arrow and NumPy, so that threads can share it
    is_pass: bool = False  # it prepares for the build (see `passes.py`)


@dataclass(frozen=True)
class JobResult:
    """An engine returns this when the job has ended."""

    stats: Stats
    fitted: Fitted
    written: list[Written]
