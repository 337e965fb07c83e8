"""This pass joins a large table to the log's keys in the engine's exchange, and leaves each input split its rows."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.decode.columns import wanted_by
from rlprep.pipelines.kernels.hashing import hash_values, ranges
from rlprep.pipelines.kernels.rows import arrays_of
from rlprep.pipelines.kernels.segments import Ints, plain, to_numpy
from rlprep.pipelines.sources.base import InputSplit
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.blocks import Block, Keyed
from rlprep.pipelines.stages.job import Job, Work
from rlprep.pipelines.stages.lookups.held import Partial
from rlprep.pipelines.stages.lookups.index import Asked
from rlprep.pipelines.stages.lookups.steps import LookupStep
from rlprep.pipelines.stages.lookups.table import FIELD, in_schema
from rlprep.pipelines.stages.passes import Pass, Results
from rlprep.pipelines.stages.read import Task
from rlprep.pipelines.stages.stats import Stats

_BUCKET_BYTES = 32 << 20
_BUFFER_BYTES = 32 << 20
_TABLE = "lookup"  # the log of the tasks that read the table


@dataclass(frozen=True)
class LookupPass(Pass):
    place: int  # of its step, in the main log's preparation
    table_tasks: list[list[tuple[int, InputSplit]]]

    def narrowed(self, work: Work) -> Work:
        held = self._held(work.job)
        tasks = [Task(_TABLE, own) for own in self.table_tasks]
        tasks += [task for task in work.tasks if task.log == "steps" and not task.stored]
        is_native = work.reads_natively and all(each.is_native for each in held.table.input_splits)
        # The table's rows wait twice: as they were read, and as they were found. The keys are far less than the log.
        return replace(work, tasks=tasks, size=2 * held.size + work.size // 4, reads_natively=is_native)

    def buckets(self, work: Work) -> int:
        return math.ceil(work.size / 2 / _BUCKET_BYTES)

    def send(self, job: Job, task: Task, buckets: int) -> Iterator[Keyed]:
        waiting: list[pa.Table] = []
        size = 0
        for table in self._table_rows(job, task) if task.log == _TABLE else self._keys(job, task):
            waiting.append(table)
            if (size := size + table.nbytes) > _BUFFER_BYTES:
                yield from _by_key(waiting, buckets)
                waiting, size = [], 0
        yield from _by_key(waiting, buckets)

    def combine(self, job: Job, bucket: int, blocks: Iterable[Block]) -> Iterator[Keyed]:
        held, fields = self._held(job), self._step(job).fields
        parts: dict[bool, list[pa.Table]] = {True: [], False: []}
        for block in blocks:
            parts["asker" in block.column_names].append(block)
        rows = pa.concat_tables(parts.pop(False) or [held.schema.empty_table()]).combine_chunks()
        index = held.table.indexed(rows)
        if not parts[True]:
            return
        keys, times, askers = arrays_of(pa.concat_tables(parts.pop(True))).values()
        asked, askers = Asked(keys, to_numpy(times)), to_numpy(askers)
        found = index.find(asked)
        askers_of_rows, chosen = np.divmod(np.unique((askers * len(rows) + found)[found >= 0]), max(len(rows), 1))
        rows = rows.select(["key", "time", *(FIELD + name for name in fields)])
        yield from _cut(askers_of_rows, rows, chosen)
        yield from _cut(askers, pa.table({"answered": asked.hashes()}), np.arange(len(askers)))

    def applied(self, work: Work, results: Results, stats: Stats) -> Work:
        reading = work.job.reading
        log, held = reading.logs["steps"], replace(self._held(work.job), results=results, held=None)
        steps = list(log.preparation.steps)
        steps[self.place] = replace(self._step(work.job), held=held)
        log = replace(log, preparation=replace(log.preparation, steps=tuple(steps)))
        return replace(work, job=replace(work.job, reading=replace(reading, logs={**reading.logs, "steps": log})))

    def _step(self, job: Job) -> LookupStep:
        step = job.reading.logs["steps"].preparation.steps[self.place]
        assert isinstance(step, LookupStep)
        return step

    def _held(self, job: Job) -> Partial:
        held = self._step(job).held
        assert isinstance(held, Partial)
        return held

    def _table_rows(self, job: Job, task: Task) -> Iterator[pa.Table]:
        held = self._held(job)
        return (in_schema(chunk, held.schema) for number, _ in task.input_splits for chunk in held.table.chunks(number))

    def _keys(self, job: Job, task: Task) -> Iterator[pa.Table]:
        step, preparation = self._step(job), job.reading.logs["steps"].preparation
        before = replace(preparation, steps=preparation.steps[: self.place])
        for number, input_split in task.input_splits:
            for rows in before.rows(job.reading.placed(number, input_split), wanted_by(step.reads())):
                if len(rows.positions):
                    with rows.located():
                        asked = step.asked(rows.columns).distinct()
                    yield pa.table({"key": asked.keys, "time": asked.times, "asker": np.full(len(asked.keys), number)})


def _by_key(tables: list[pa.Table], buckets: int) -> Iterator[Keyed]:
    if tables:
        table = pa.concat_tables(tables).combine_chunks()
        yield from _cut(ranges(hash_values(plain(table["key"]), 0), buckets), table, np.arange(len(table)))


def _cut(keys: Ints, table: pa.Table, rows: Ints) -> Iterator[Keyed]:
    """Cut some rows of a table into blocks, given the key of each."""
    return blocks.cut(keys, lambda index: take(table, rows[index]), table.nbytes / max(len(table), 1), {})
