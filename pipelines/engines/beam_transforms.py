"""Expresses a build as PTransforms, with two GroupByKeys for the blocks and a combiner for the statistics."""

import hmac
import pickle
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.metrics import Metrics

from rlprep.errors import RlprepError
from rlprep.pipelines.stages.blocks import Block, Keyed, dump, load
from rlprep.pipelines.stages.job import Fitted, Job, JobResult, Work
from rlprep.pipelines.stages.stats import STATS, Stats
from rlprep.pipelines.stages.write import Written
from rlprep.storage import Folder

_MERGERS = 16  # of statistics, before the last merge
_BLOCK = tuple[int, bytes]

# By mailbox. Only tasks that run in the launcher's own process find theirs.
listeners: dict[str, Callable[[str, int], None]] = {}


@dataclass(frozen=True)
class Mailbox:
    """Beam returns no value, so tasks leave the result or their error in the build's scratch folder.

    A letter is signed with a key that only this pipeline holds, so that no other file there is ever unpickled.
    """

    folder: Folder
    scratch: str
    name: str = field(default_factory=lambda: secrets.token_hex(8))
    key: bytes = field(default_factory=secrets.token_bytes, repr=False)

    def post(self, subject: str, value: object) -> None:
        letter = pickle.dumps(value)
        self.folder.write(self._path(subject), hmac.digest(self.key, letter, "sha256") + letter)

    def take(self, subject: str) -> Any:
        """Return what a task has posted under this subject, or None."""
        if not self.folder.info(self._path(subject)).is_file:
            return None
        data = self.folder.read(self._path(subject))
        is_ours = hmac.compare_digest(data[:32], hmac.digest(self.key, data[32:], "sha256"))
        return pickle.loads(data[32:]) if is_ours else None

    @contextmanager
    def keeping_errors(self) -> Iterator[None]:
        """Runners rewrite an exception, or keep only its text."""
        try:
            yield
        except RlprepError as error:
            self.post("error", error)
            raise

    def tell_done(self, stage: str, rows: int) -> None:
        Metrics.counter("rlprep.progress", stage).inc(rows)
        if listener := listeners.get(self.name):
            listener(stage, rows)

    def _path(self, subject: str) -> str:
        return f"{self.scratch}/{self.name}-{subject}"


class Build(beam.PTransform):
    """Applied to a pipeline, this gives the `Shard` of each file that it writes. The files are not yet published."""

    def __init__(self, work: Work, mailbox: Mailbox) -> None:
        super().__init__("rlprep")
        self._tasks, self._stages = work.tasks, _Stages(work.job, mailbox)

    def expand(self, pipeline: Any) -> Any:
        stages = self._stages
        tasks = pipeline | "Tasks" >> beam.Create(list(map(pickle.dumps, self._tasks))).with_output_types(bytes)
        buckets, read_stats = tasks | "Read" >> _Exchange(stages.read)
        read_stats = read_stats | "Merge what was read" >> beam.CombineGlobally(_MergeStats()).with_fanout(_MERGERS)
        has_room = beam.pvalue.AsSingleton(read_stats | "Check the room" >> beam.Map(stages.job.has_room_for))
        shards, assemble_stats = buckets | "Assemble" >> _Exchange(stages.assemble, has_room)
        stats = (
            (read_stats, assemble_stats)
            | "All statistics" >> beam.Flatten()
            | "Merge statistics" >> beam.CombineGlobally(_MergeStats()).with_fanout(_MERGERS)
        )
        fitted = beam.pvalue.AsSingleton(stats | "Fit" >> beam.Map(stages.fit))
        written = shards | "Write" >> beam.FlatMap(stages.write, fitted)
        _ = stats | "Report" >> beam.Map(stages.report, fitted, beam.pvalue.AsList(written))
        return written | "Shards" >> beam.Map(lambda each: each.shard)


class _Exchange(beam.PTransform):
    """Run a stage. Gives its blocks grouped by key, and its statistics."""

    def __init__(self, stage: Callable[..., Iterator[Any]], *side_inputs: Any) -> None:
        super().__init__()
        self._stage, self._side_inputs = stage, side_inputs

    def expand(self, inputs: Any) -> Any:
        outputs = inputs | "Run" >> beam.FlatMap(self._stage, *self._side_inputs).with_outputs("stats", main="blocks")
        blocks = outputs.blocks | "Blocks" >> beam.Map(lambda block: block).with_output_types(_BLOCK)
        return blocks | beam.GroupByKey(), outputs.stats


class _MergeStats(beam.CombineFn):
    def create_accumulator(self) -> Any:
        return Stats()

    def add_input(self, total: Any, part: Any) -> Any:
        return total.add(part)

    def merge_accumulators(self, totals: Any) -> Any:
        merged = Stats()
        for total in totals:
            merged.add(total)
        return merged

    def extract_output(self, total: Any) -> Any:
        return total


@dataclass(frozen=True)
class _Stages:
    """These methods run on the workers."""

    job: Job
    mailbox: Mailbox

    def read(self, task: bytes) -> Iterator[Any]:
        yield from self._tagged("read", lambda: self.job.read(pickle.loads(task)), lambda stats: stats.ledger.read)

    def assemble(self, bucket: tuple[int, Iterable[bytes]], has_room: bool) -> Iterator[Any]:
        if has_room:
            yield from self._tagged(
                "assemble", lambda: self.job.assemble(*_opened(*bucket)), lambda stats: stats.steps.total()
            )

    def fit(self, stats: Stats) -> Fitted:
        with self.mailbox.keeping_errors():
            return self.job.fit(stats)

    def write(self, shard: tuple[int, Iterable[bytes]], fitted: Fitted) -> Iterator[Written]:
        if not fitted.halted:
            with self.mailbox.keeping_errors():
                written = self.job.write(fitted, *_opened(*shard))
            self.mailbox.tell_done("write", written.shard.rows * (written.shard.table == "transitions"))
            yield written

    def report(self, stats: Stats, fitted: Fitted, written: list[Written]) -> None:
        """The metrics come from the merged statistics, so a task that ran twice counts once."""
        counted = {
            "ledger": vars(stats.ledger),
            "reward_ledger": vars(stats.reward_ledger),
            "quarantine": stats.quarantine,
        }
        for kind, counts in counted.items():
            for name, count in counts.items():
                Metrics.counter(f"rlprep.{kind}", name).inc(int(count))
        self.mailbox.post("result", JobResult(stats, fitted, list(written)))

    def _tagged(self, stage: str, run: Callable[[], Iterator[Keyed]], rows: Callable[[Stats], int]) -> Iterator[Any]:
        with self.mailbox.keeping_errors():
            for key, block in run():
                if key == STATS:
                    self.mailbox.tell_done(stage, int(rows(block)))
                    yield beam.pvalue.TaggedOutput("stats", block)
                else:
                    yield int(key), _packed(block)


def _packed(block: Block) -> bytes:
    """Compress a block to under half, since the runner in process holds it three times and Dataflow bills by the byte.

    A block is words of 8 bytes. Their first bytes together, then their second and so on, compress thrice as fast.
    """
    planes = np.frombuffer(dump(block), np.uint8).reshape(-1, 8).T.ravel()
    return len(planes).to_bytes(8) + pa.Codec("zstd", 1).compress(planes, asbytes=True)


def _unpacked(packed: bytes) -> Block:
    planes = pa.decompress(memoryview(packed)[8:], int.from_bytes(packed[:8]), "zstd")
    return load(pa.py_buffer(np.stack(list(np.frombuffer(planes, np.uint8).reshape(8, -1)), axis=1)))


def _opened(key: int, blocks: Iterable[bytes]) -> tuple[int, Iterator[Block]]:
    return key, map(_unpacked, blocks)
