"""The embedded engine: a pool of processes that exchange blocks through files."""

import gc
import os
import pickle
import signal
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import loky
import pyarrow as pa

from rlprep.errors import RunError
from rlprep.pipelines.engines.base import Engine, Outcome, Progress, Work
from rlprep.pipelines.stages.blocks import Keyed
from rlprep.pipelines.stages.job import Job
from rlprep.pipelines.stages.stats import STATS, Stats
from rlprep.pipelines.stages.write import Fitted, Written

Result = TypeVar("Result")
Span = tuple[str, int, int]  # a spill file, an offset and a length
Spilled = tuple[list[tuple[int, Span]], bytes]  # where each block lies, and the task's statistics

_WORTH_A_POOL = 16 << 20  # bytes; less is done before the workers would have started
_WORKER_SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # One allocator for Arrow and NumPy, which keeps what a task frees for the next: fresh pages cost more than copies.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_THRESHOLD_": str(256 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}


class LocalEngine(Engine):
    def __init__(self, workers: int | None = None) -> None:
        self._asked = workers
        self._pool: Executor | None = None

    @property
    def workers(self) -> int:
        return self._asked or loky.cpu_count()

    def run(self, work: Work, progress: Progress) -> Outcome:
        job, stats = work.job, Stats()
        if self._pool is None and self.workers > 1 and (self._asked or work.size > _WORTH_A_POOL):
            self._pool = loky.ProcessPoolExecutor(
                self.workers, initializer=_start_worker, initargs=(os.getpid(),), env=_WORKER_SETTINGS
            )

        def exchange(
            stage: str, calls: list[Callable[[], Spilled]], counted: Callable[[], int]
        ) -> dict[int, list[Span]]:
            spans = defaultdict(list)
            for done, (placed, own) in enumerate(self._results(calls), 1):
                for key, span in placed:
                    spans[key].append(span)
                stats.add(pickle.loads(own))
                progress(stage, done, len(calls), counted())
            return spans

        with _scratch(work) as folder:
            reads = [
                partial(_spill, folder / f"read-{at}", partial(job.read, task)) for at, task in enumerate(work.tasks)
            ]
            buckets = exchange("read", list(reads), lambda: stats.ledger["read"])
            assembles = [
                partial(_spill, folder / f"bucket-{key}", partial(_assemble, job, key, spans))
                for key, spans in _largest_first(buckets)
            ]
            shards = exchange("assemble", list(assembles), stats.steps.total)
            for file in folder.glob("read-*"):
                file.unlink()

            fitted, written = job.fit(stats), []
            writes = [] if fitted.halted else [partial(_write, job, fitted, *shard) for shard in _largest_first(shards)]
            rows = 0
            for result in self._results(writes):
                written.append(result)
                rows += result.shard.rows * (result.shard.table == "transitions")
                progress("write", len(written), len(writes), rows)
        return Outcome(stats, fitted, written)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)  # type: ignore[call-arg]
            self._pool = None

    def _results(self, calls: Iterable[Callable[[], Result]]) -> Iterator[Result]:
        if self._pool is None:
            yield from (call() for call in calls)
            return
        try:
            for future in as_completed([self._pool.submit(call) for call in calls]):
                yield future.result()
        except BaseException as error:
            self.close()  # before the scratch folder is cleared under the other workers
            if isinstance(error, loky.BrokenProcessPool):
                raise RunError("a worker died, most likely for lack of memory.\nRun with fewer --workers.") from None
            raise


def _start_worker(driver: int) -> None:
    """Leave Ctrl-C to the driver, and end with it even if it is killed."""

    def follow() -> None:
        while os.getppid() == driver:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()
    gc.set_threshold(200_000)  # parsed JSON is many containers and no cycle


@contextmanager
def _scratch(work: Work) -> Iterator[Path]:
    """Beside the output, whose disk must hold that much anyway, while /tmp is often small or in memory."""
    folder, parent = work.job.plan.folder, None
    if folder.is_local:
        parent = Path(folder.path(work.scratch))
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="rlprep-", dir=parent, ignore_cleanup_errors=True) as path:
        yield Path(path)


def _largest_first(spans: dict[int, list[Span]]) -> list[tuple[int, list[Span]]]:
    return sorted(spans.items(), key=lambda item: -sum(length for *_, length in item[1]))


def _spill(path: Path, stage: Callable[[], Iterator[Keyed]]) -> Spilled:
    placed, stats = [], b""
    with path.open("wb") as file:
        for key, block in stage():
            if key == STATS:
                stats = bytes(block)
            else:
                placed.append((key, (str(path), file.tell(), file.write(block))))
    return placed, stats


def _load(spans: list[Span]) -> Iterator[Any]:
    for path, offset, length in spans:
        with pa.memory_map(path) as file:
            file.seek(offset)
            yield file.read_buffer(length)


def _assemble(job: Job, key: int, spans: list[Span]) -> Iterator[Keyed]:
    return job.assemble(key, _load(spans))


def _write(job: Job, fitted: Fitted, key: int, spans: list[Span]) -> Written:
    return job.write(fitted, key, _load(spans))
