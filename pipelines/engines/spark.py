"""On Spark, blocks pass through two of its shuffles, and only statistics reach the driver."""

import math
import pickle
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import loky
import pyarrow as pa

from rlprep.errors import RlprepError, require
from rlprep.pipelines.decode.columns import wanted_by
from rlprep.pipelines.engines.base import Engine, Progress
from rlprep.pipelines.engines.spark_shared import Record, Report, explained, raise_any, records_of, table_of
from rlprep.pipelines.sources.frame import FRAME, PartitionSplit, narrowed, sampled_schema
from rlprep.pipelines.stages.blocks import Block, load
from rlprep.pipelines.stages.job import Job, JobResult, Origin, Work
from rlprep.pipelines.stages.read import Task
from rlprep.pipelines.stages.write import Written

require("py4j", "spark")  # pyspark-client, which Airflow's provider brings, is a pyspark without it
pyspark = require("pyspark", "spark")

from py4j.protocol import Py4JError  # noqa: E402

from rlprep.pipelines.engines import spark_session  # noqa: E402

News = dict[tuple[str, int], int | RlprepError]  # the rows or the error of each task, by stage and number

_MOST_MERGERS = 32  # of reports; the driver receives one from each
_POLL_SECONDS = 0.2
# Spark keeps these by thread. With them, cancelling the caller's job group cancels the build.
_OF_THE_CALLER = ("spark.jobGroup.id", "spark.job.interruptOnCancel", "spark.job.tags", "spark.scheduler.pool")


class SparkEngine(Engine):
    """Runs on the Spark that the caller or spark-submit has started, or else on a local one of its own."""

    def __init__(self, workers: int | None = None) -> None:
        self._asked = workers
        self._is_given = spark_session.is_given()
        self._started = ExitStack()

    @cached_property
    def context(self) -> Any:
        opened = spark_session.given_context() if self._is_given else spark_session.local_context(self.workers)
        return self._started.enter_context(opened)

    @property
    def workers(self) -> int:
        return self._asked or (self.context.defaultParallelism if self._is_given else loky.cpu_count())

    def run(self, work: Work, progress: Progress) -> JobResult:
        with self.explaining():
            return _Run(self.context, work, progress).result()

    def explaining(self) -> AbstractContextManager[None]:
        return explaining_failures()

    def start(self) -> None:
        self.context  # noqa: B018

    def table(self, name: str, where: str | None = None) -> Any:
        """Return a table of Spark's catalog as a frame, with only the rows that meet the SQL condition `where`."""
        self.start()  # the session must find it started
        return table_of(pyspark.sql.SparkSession.builder.getOrCreate(), name, where)

    def close(self) -> None:
        vars(self).pop("context", None)
        self._started.close()


class _Latest(pyspark.AccumulatorParam):  # type: ignore[name-defined]
    def zero(self, _: News) -> News:
        return {}

    def addInPlace(self, news: News, more: News) -> News:
        news.update(more)
        return news


@dataclass(frozen=True)
class _Stages:
    """These methods run on the executors."""

    job: Any  # a broadcast
    news: Any  # an accumulator, for progress and for stopping early

    @property
    def mergers(self) -> range:
        """Return the partitions of the second shuffle that hold reports. The first shuffle has as many."""
        job = self.job.value
        return range(
            job.partitions.shards,
            job.partitions.shards + min(math.ceil(math.sqrt(job.partitions.buckets) / 4), _MOST_MERGERS),
        )

    def read(self, numbered: tuple[int, Task]) -> Iterator[Record]:
        (number, task), job, report = numbered, self.job.value, Report()
        yield from records_of(job.read(task), report)
        self.news.add({("read", number): report.error or report.stats.ledger.read})
        yield job.partitions.buckets + number % len(self.mergers), (True, pickle.dumps(report))

    def read_partition(
        self, first_task: int, schema: pa.Schema, batches: Iterator[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        partition = pyspark.TaskContext.get().partitionId()
        input_split = len(self.job.value.origins) + partition, PartitionSplit(FRAME, 0, partition, batches, schema)
        for key, (is_report, block) in self.read((first_task + partition, Task("steps", [input_split]))):
            yield pa.record_batch({"key": [key], "is_report": [is_report], "block": [block]})

    def assemble(self, bucket: int, records: Iterable[Record]) -> Iterator[Record]:
        report = Report()
        if bucket >= self.job.value.partitions.buckets:  # the driver has had the readers' reports
            return
        if blocks := _blocks(records, report):
            for record in records_of(self.job.value.assemble(bucket, blocks), report):
                report.shards.add(record[0])
                yield record
        self.news.add({("assemble", bucket): report.error or report.stats.steps.total()})
        yield self.mergers[bucket % len(self.mergers)], (True, pickle.dumps(report))

    def write(self, fitted: Any, records: Iterator[Record]) -> Iterator[Written | RlprepError]:
        first = next(records)
        shard, blocks = first[0], (load(block) for _, (_, block) in chain([first], records))
        try:
            written = self.job.value.write(fitted.value, shard, blocks)
        except RlprepError as error:
            self.news.add({("write", shard): error})
            yield error
        else:
            self.news.add({("write", shard): written.shard.rows * (written.shard.table == "transitions")})
            yield written


def _blocks(records: Iterable[Record], report: Report) -> Iterator[Block] | None:
    """Return the blocks among the records, or None if there is none. The reports among them are added to `report`."""

    def sifted() -> Iterator[Block]:
        for _, (is_report, block) in records:
            if is_report:
                report.add(pickle.loads(block))
            else:
                yield load(block)

    blocks = sifted()
    first = next(blocks, None)
    return None if first is None else chain([first], blocks)


def _merge(records: Iterable[Record]) -> list[Report]:
    report = Report()
    _blocks(records, report)
    return [report]


class _Run:
    """These methods run on the driver."""

    def __init__(self, context: Any, work: Work, progress: Progress) -> None:
        self._context, self._work, self._progress = context, work, progress
        self._stages = _Stages(context.broadcast(work.job), context.accumulator({}, _Latest()))
        self._shown: dict[str, int] = {}

    def result(self) -> JobResult:
        stages, buckets = self._stages, self._work.job.partitions.buckets
        job, read = self._read()
        report, readers = Report(), range(buckets, buckets + len(stages.mergers))
        by_bucket = read.partitionBy(readers.stop, int)
        self._add_reports(report, by_bucket, readers, {"read": read.getNumPartitions()})
        # Each later job finds the shuffle's files in place, so nothing is read or assembled twice.
        shuffled = by_bucket.mapPartitionsWithIndex(stages.assemble).partitionBy(stages.mergers.stop, int)
        if job.has_room_for(report.stats):
            self._add_reports(report, shuffled, stages.mergers, {"assemble": buckets})
        fitted = job.fit(report.stats)
        if fitted.halted or not report.shards:
            return JobResult(report.stats, fitted, [])

        write = partial(stages.write, self._context.broadcast(fitted))
        written = self._results(shuffled, write, sorted(report.shards), {"write": len(report.shards)})
        raise_any(written)
        return JobResult(report.stats, fitted, written)

    def _add_reports(self, total: Report, shuffled: Any, partitions: range, tasks: dict[str, int]) -> None:
        for part in self._results(shuffled, _merge, partitions, tasks):
            total.add(part)
        if total.error:
            raise total.error

    def _read(self) -> tuple[Job, Any]:
        """Return the job, with an input split for each partition of a frame, and the records of the first stage."""
        job, tasks, frame = self._work.job, self._work.tasks, self._work.frame
        read = self._context.parallelize(list(enumerate(tasks)), max(len(tasks), 1)).flatMap(self._stages.read)
        if frame is None:
            return job, read
        log = job.reading.logs["steps"]
        frame = narrowed(frame, log.preparation.wanted(wanted_by(log.columns)))
        read_partition = partial(self._stages.read_partition, len(tasks), sampled_schema(frame))
        rows = frame.mapInArrow(read_partition, "key long, is_report boolean, block binary").rdd
        origins = [Origin(FRAME, "row", continues=number > 0) for number in range(rows.getNumPartitions())]
        records = rows.map(lambda row: (row.key, (row.is_report, bytes(row.block))))
        # The frame comes first, so that its partitions keep their numbers.
        return replace(job, origins=[*job.origins, *origins]), records.union(read) if tasks else records

    def _results(self, rdd: Any, each: Callable[..., Any], partitions: Iterable[int], totals: dict[str, int]) -> Any:
        """Run a job in another thread, so that this one can show progress, and cancel it on an error or Ctrl-C."""
        context, tag = self._context, f"rlprep-{uuid.uuid4().hex}"
        inherited = {key: context.getLocalProperty(key) for key in _OF_THE_CALLER}

        def run() -> Any:
            for key, value in inherited.items():
                context.setLocalProperty(key, value)
            context.addJobTag(tag)
            context.setJobDescription(f"rlprep: {' and '.join(totals)}")
            return context.runJob(rdd, each, list(partitions))

        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(run)
            try:
                while wait([running], _POLL_SECONDS).not_done:
                    self._follow(totals)
                self._follow(totals)
                return running.result()
            finally:
                while not running.done():
                    context.cancelJobsWithTag(tag)
                    wait([running], _POLL_SECONDS)

    def _follow(self, totals: dict[str, int]) -> None:
        news = self._stages.news.value.copy()
        raise_any(news.values())
        done = Counter(stage for stage, _ in news)
        for stage, total in totals.items():
            if done[stage] != self._shown.get(stage, 0):
                self._shown[stage] = done[stage]
                self._progress(stage, done[stage], total, sum(rows for (its, _), rows in news.items() if its == stage))


@contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except (Py4JError, pyspark.errors.PySparkException) as error:
        raise explained(error) from error
