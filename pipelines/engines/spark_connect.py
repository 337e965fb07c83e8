"""On Spark Connect, each stage is one query. It uses frames alone, since serverless clusters offer nothing else.

Such a cluster keeps neither a cache nor a shuffle between queries. So a task leaves its blocks in one file in the
build's scratch folder, and the next query reads those files and shuffles their blocks.
"""

import math
import pickle
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import pyarrow as pa

from rlprep.errors import InputError, RlprepError, require
from rlprep.pipelines.engines.base import Engine, Progress
from rlprep.pipelines.engines.spark_shared import Report, explained, raise_any, records_of, table_of
from rlprep.pipelines.sources.base import SPLIT_BYTES
from rlprep.pipelines.sources.chunking import regrouped
from rlprep.pipelines.sources.frame import FRAME, refuse_stream, sampled_schema
from rlprep.pipelines.sources.staged import Staged, stage
from rlprep.pipelines.stages.blocks import Block, Keyed, load
from rlprep.pipelines.stages.job import Fitted, Job, JobResult, Work
from rlprep.storage import Folder

pyspark = require("pyspark", "spark")

Batches = Iterator[pa.RecordBatch]
_SCHEMA = pa.schema({"key": pa.int64(), "value": pa.binary()})


class ConnectEngine(Engine):
    """Runs on the session of the frame that it is given, or else on the active one or the one at SPARK_REMOTE."""

    def __init__(self, workers: int | None = None) -> None:
        self._asked = workers

    @cached_property
    def session(self) -> Any:
        try:
            active = require("pyspark.sql.connect.session", "spark").SparkSession.getActiveSession()
            return active or require("pyspark.sql", "spark").SparkSession.builder.getOrCreate()
        except ImportError as error:
            raise InputError(f"Spark Connect lacks a package: {error}\nInstall pyspark[connect].") from None

    @property
    def workers(self) -> int:
        return self._asked or 1  # a server does not tell its size, and the input's size decides the tasks anyway

    def start(self) -> None:
        self.session  # noqa: B018

    def table(self, name: str, where: str | None = None) -> Any:
        return table_of(self.session, name, where)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except require("pyspark.errors", "spark").PySparkException as error:
            raise explained(error) from error

    def staged(self, data: Any, folder: Folder, scratch: str) -> Any:
        if not hasattr(data, "sparkSession"):
            return data
        self.session = data.sparkSession
        with self.explaining():
            refuse_stream(data)
            found = self._results(_mapped(data, _stage, folder, scratch, sampled_schema(data)))
        return Staged("Spark frame", FRAME, [file for files in found for file in files], is_ordered=True)

    def run(self, work: Work, progress: Progress) -> JobResult:
        job, tasks = work.job, list(map(pickle.dumps, work.tasks))
        stages, buckets = _Stages(job, work.scratch), job.partitions.buckets
        with self.explaining():
            read = self._report(_mapped(self._numbers(len(tasks)), stages.read, tasks), len(tasks))
            progress("read", len(tasks), len(tasks), read.stats.ledger.read)
            assembled = _Spilled()
            if job.has_room_for(read.stats):
                assembled = self._report(_mapped(self._shuffled(stages, read), stages.assemble), buckets)
                progress("assemble", buckets, buckets, assembled.stats.steps.total())
            stats = read.stats.add(assembled.stats)
            fitted = job.fit(stats)
            if fitted.halted or not assembled.shards:
                return JobResult(stats, fitted, [])
            written = self._results(_mapped(self._shuffled(stages, assembled), stages.write, fitted))
        raise_any(written)
        progress("write", len(written), len(written), None)
        return JobResult(stats, fitted, written)

    def _numbers(self, count: int) -> Any:
        return self.session.range(0, count, 1, max(count, 1))

    def _shuffled(self, stages: "_Stages", spilled: "_Spilled") -> Any:
        blocks = _mapped(self._numbers(len(spilled.files)), stages.load, sorted(spilled.files))
        return blocks.repartition(max(len(spilled.shards), 1), "key").sortWithinPartitions("key")

    def _report(self, reports: Any, tasks: int) -> "_Spilled":
        """Return the sum of the tasks' reports. The executors merge them first, so that the driver receives few."""
        total, mergers = _Spilled(), max(math.ceil(math.sqrt(tasks) / 4), 1)
        for part in self._results(_mapped(reports.repartition(mergers, "key"), _merge)):
            total.add(part)
        raise_any([total.error])
        return total

    def _results(self, query: Any) -> list[Any]:
        """Run a query and return its values in the order of their keys. Ctrl-C stops it on the server too."""
        session, tag = self.session, f"rlprep-{uuid.uuid4().hex}"
        session.addTag(tag)
        try:
            return [pickle.loads(row.value) for row in sorted(query.collect(), key=lambda row: row.key)]
        except BaseException as error:
            if not isinstance(error, Exception):
                with suppress(Exception):
                    session.interruptTag(tag)
            raise
        finally:
            session.removeTag(tag)


@dataclass
class _Spilled(Report):
    """This report also names the files of blocks. A file of a task that ran twice is in no report, and is not read."""

    files: list[str] = field(default_factory=list)

    def add(self, other: Any) -> None:
        super().add(other)
        self.files += other.files


@dataclass(frozen=True)
class _Stages:
    """These methods run on the executors."""

    job: Job
    scratch: str

    def read(self, tasks: list[bytes], numbers: Batches) -> Batches:
        for number in _each_number(numbers):
            yield _record(number, self._spill(self.job.read(pickle.loads(tasks[number]))))

    def load(self, files: list[str], numbers: Batches) -> Batches:
        for number in _each_number(numbers):
            with self.job.writing.folder.open(files[number]) as file:
                yield from pa.ipc.open_stream(file)

    def assemble(self, records: Batches) -> Batches:
        for bucket, blocks in _by_key(records):
            yield _record(bucket, self._spill(self.job.assemble(bucket, blocks)))

    def write(self, fitted: Fitted, records: Batches) -> Batches:
        for shard, blocks in _by_key(records):
            try:
                yield _record(shard, self.job.write(fitted, shard, blocks))
            except RlprepError as error:
                yield _record(shard, error)

    def _spill(self, keyed: Iterator[Keyed]) -> _Spilled:
        report = _Spilled(files=[f"{self.scratch}/blocks/{uuid.uuid4().hex}"])

        def parts() -> Iterator[pa.Buffer]:
            yield _SCHEMA.serialize()
            for key, (_, block) in records_of(keyed, report):
                report.shards.add(key)
                yield pa.record_batch([[key], [block]], _SCHEMA).serialize()

        self.job.writing.folder.write_parts(report.files[0], parts())
        return report


def _mapped(frame: Any, function: Callable[..., Batches], *arguments: Any) -> Any:
    return frame.mapInArrow(partial(function, *arguments), "key long, value binary")


def _record(key: int, value: object) -> pa.RecordBatch:
    return pa.record_batch([[key], [pickle.dumps(value)]], _SCHEMA)


def _each_number(numbers: Batches) -> Iterator[int]:
    return (number for batch in numbers for number in batch["id"].to_pylist())


def _by_key(records: Batches) -> Iterator[tuple[int, Iterator[Block]]]:
    pairs = (pair for batch in records for pair in zip(batch["key"].to_pylist(), batch["value"], strict=True))
    for key, alike in groupby(pairs, lambda pair: pair[0]):
        yield key, (load(block.as_py()) for _, block in alike)


def _merge(reports: Batches) -> Batches:
    total = _Spilled()
    for batch in reports:
        for report in batch["value"]:
            total.add(pickle.loads(report.as_py()))
    yield _record(0, total)


def _stage(folder: Folder, scratch: str, schema: pa.Schema, batches: Batches) -> Batches:
    files = [stage(part.cast(schema), folder, scratch) for part in regrouped(batches, SPLIT_BYTES) if len(part)]
    yield _record(pyspark.TaskContext.get().partitionId(), files)
