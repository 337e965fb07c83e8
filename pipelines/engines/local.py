"""The embedded engine: a pool of processes that exchange blocks through files."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import as_completed
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import loky

from rlprep.errors import RunError
from rlprep.pipelines.engines.base import Engine, Progress
from rlprep.pipelines.engines.spill import drain, spill
from rlprep.pipelines.engines.worker import SETTINGS, start_worker
from rlprep.pipelines.stages.job import Fitted, Job, JobResult, Work
from rlprep.pipelines.stages.read import Task
from rlprep.pipelines.stages.stats import Stats
from rlprep.pipelines.stages.write import Written

Result = TypeVar("Result")
Spilled = tuple[Counter[int], bytes]

_WORTH_A_POOL = 24 << 20  # bytes; less is done before the workers would have started


class LocalEngine(Engine):
    def __init__(self, workers: int | None = None) -> None:
        self._asked = workers
        self._pool: loky.ProcessPoolExecutor | None = None

    @property
    def workers(self) -> int:
        return self._asked or loky.cpu_count()

    def expect(self, size: int) -> None:
        if self._pool is None and self.workers > 1 and (self._asked or size > _WORTH_A_POOL):
            self._pool = loky.ProcessPoolExecutor(
                self.workers, initializer=start_worker, initargs=(os.getpid(),), env=SETTINGS
            )
            self._pool.submit(int)  # starts the workers, which then import while the driver plans

    def run(self, work: Work, progress: Progress) -> JobResult:
        job, stats = work.job, Stats()
        self.expect(work.size)

        def exchange(stage: str, calls: list[partial[Spilled]], rows: Callable[[], int]) -> list[int]:
            """The keys, with the largest first so that it does not hold up the end."""
            sizes: Counter[int] = Counter()
            for done, (own_sizes, own_stats) in enumerate(self._results(calls), 1):
                sizes.update(own_sizes)
                stats.add(pickle.loads(own_stats))
                progress(stage, done, len(calls), rows())
            return [key for key, _ in sizes.most_common()]

        with _scratch(work) as (buckets, shards):
            keys = exchange(
                "read", [partial(_read, job, task, buckets) for task in work.tasks], lambda: stats.ledger.read
            )
            keys = exchange(
                "assemble", [partial(_assemble, job, key, buckets, shards) for key in keys], stats.steps.total
            )
            fitted, written, rows = job.fit(stats), [], 0
            writes = [] if fitted.halted else [partial(_write, job, fitted, key, shards) for key in keys]
            for result in self._results(writes):
                written.append(result)
                rows += result.shard.rows * (result.shard.table == "transitions")
                progress("write", len(written), len(writes), rows)
        return JobResult(stats, fitted, written)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
            self._pool = None

    def _results(self, calls: Iterable[Callable[[], Result]]) -> Iterator[Result]:
        if self._pool is None:
            yield from (call() for call in calls)
            return
        try:
            # Through a generator, so that no list holds on to the results that have been handed over.
            for future in as_completed(self._pool.submit(call) for call in calls):
                yield future.result()
        except BaseException as error:
            self.close()  # before the scratch folder is cleared under the other workers
            if isinstance(error, loky.BrokenProcessPool):
                raise RunError("a worker died, most likely for lack of memory.\nRun with fewer --workers.") from None
            raise


@contextmanager
def _scratch(work: Work) -> Iterator[tuple[Path, Path]]:
    """Beside the output, whose disk must hold that much anyway, while /tmp is often small or in memory."""
    folder, parent = work.job.writing.folder, None
    if folder.is_local:
        parent = Path(folder.path(work.scratch))
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="rlprep-", dir=parent, ignore_cleanup_errors=True) as path:
        exchanges = Path(path, "buckets"), Path(path, "shards")
        for exchange in exchanges:
            exchange.mkdir()
        yield exchanges


def _read(job: Job, task: Task, buckets: Path) -> Spilled:
    return spill(buckets, job.read(task))


def _assemble(job: Job, key: int, buckets: Path, shards: Path) -> Spilled:
    return spill(shards, job.assemble(key, drain(buckets, key)))


def _write(job: Job, fitted: Fitted, key: int, shards: Path) -> Written:
    return job.write(fitted, key, drain(shards, key))
