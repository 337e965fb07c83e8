"""The local engine runs a build in threads if it fits in memory, and else in a pool of processes."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

import loky

from rlprep.errors import RunError
from rlprep.pipelines.engines.base import Engine, Progress
from rlprep.pipelines.engines.exchange import Exchange, Memory, Sent
from rlprep.pipelines.engines.worker import SETTINGS, start_worker
from rlprep.pipelines.stages.job import Fitted, Job, JobResult, Work
from rlprep.pipelines.stages.read import Task
from rlprep.pipelines.stages.stats import Stats
from rlprep.pipelines.stages.write import Written
from rlprep.tuning import release_memory

Result = TypeVar("Result")

MEMORY_BYTES = 1 << 30  # the budget for blocks that wait between the stages
_WORTH_PROCESSES = 24 << 20  # bytes; less is done before the workers would have started


class LocalEngine(Engine):
    def __init__(self, workers: int | None = None) -> None:
        self._asked = workers
        self._pool: loky.ProcessPoolExecutor | None = None

    @property
    def workers(self) -> int:
        return self._asked or loky.cpu_count()

    def run(self, work: Work, progress: Progress) -> JobResult:
        job, stats = work.job, Stats()

        def run_stage(stage: str, calls: list[partial[Sent]], rows: Callable[[], int]) -> list[int]:
            """Return the keys that got blocks, with the largest first so that it does not hold up the end."""
            sizes: Counter[int] = Counter()
            for done, (own_sizes, own_stats) in enumerate(_results(executor, calls), 1):
                sizes.update(own_sizes)
                stats.add(own_stats)
                progress(stage, done, len(calls), rows())
            return [key for key, _ in sizes.most_common()]

        with _scratch(work) as scratch, self._executor(work) as (executor, memory):
            buckets, shards = Exchange(scratch / "buckets", memory), Exchange(scratch / "shards", memory)
            reads = [partial(_read, job, task, buckets) for task in work.tasks]
            keys = run_stage("read", reads, lambda: stats.ledger.read)
            assemblies = [partial(_assemble, job, key, buckets, shards) for key in keys if job.has_room_for(stats)]
            keys = run_stage("assemble", assemblies, stats.steps.total)
            fitted, written, rows = job.fit(stats), [], 0
            writes = [] if fitted.halted else [partial(_write, job, fitted, key, shards) for key in keys]
            for result in _results(executor, writes):
                written.append(result)
                rows += result.shard.rows * (result.shard.table == "transitions")
                progress("write", len(written), len(writes), rows)
        return JobResult(stats, fitted, written)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
            self._pool = None

    @contextmanager
    def _executor(self, work: Work) -> Iterator[tuple[Executor | None, Memory | None]]:
        """Choose what runs the tasks, and stop them all on an error, before their scratch folder is cleared.

        Threads share blocks without a copy. Processes are faster where blocks would spill anyway, and where reading
        holds Python's global lock.
        """
        fits = work.size <= MEMORY_BYTES
        memory = Memory(MEMORY_BYTES if fits else 0)
        if self.workers > 1 and fits and work.reads_natively:
            self.close()  # the idle workers of a pass hold memory that the threads will need
            release_memory()
            threads = ThreadPoolExecutor(self.workers, "rlprep")
            try:
                yield threads, memory
            finally:
                memory.close()
                threads.shutdown(cancel_futures=True)
        elif self.workers > 1 and (self._asked or work.size > _WORTH_PROCESSES):
            try:
                yield self._processes(), None
            except BaseException as error:
                self.close()
                if isinstance(error, loky.BrokenProcessPool):
                    raise RunError(
                        "a worker died, most likely for lack of memory.\nRun with fewer --workers."
                    ) from None
                raise
        else:
            yield None, memory

    def _processes(self) -> loky.ProcessPoolExecutor:
        """Return the pool, which is kept for the next day of a backfill."""
        release_memory()  # planning, or a try in threads, may have left much
        self._pool = self._pool or loky.ProcessPoolExecutor(
            self.workers, initializer=start_worker, initargs=(os.getpid(),), env=SETTINGS
        )
        return self._pool


def _results(executor: Executor | None, calls: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    if executor is None:
        return (call() for call in calls)
    done: SimpleQueue[Future[Result]] = SimpleQueue()

    def submit_all() -> None:
        try:
            for call in calls:
                executor.submit(call).add_done_callback(done.put)
        except Exception as error:  # the pool has broken, or has been shut down
            failed: Future[Result] = Future()
            failed.set_exception(error)
            done.put(failed)

    # Ctrl-C raises in this thread at any point. Were it holding a future's lock just then, the pool could never end.
    Thread(target=submit_all, daemon=True).start()
    return (done.get().result() for _ in calls)


@contextmanager
def _scratch(work: Work) -> Iterator[Path]:
    """Make a folder beside the output, whose disk must hold that much anyway, while /tmp is often small."""
    folder, parent = work.job.writing.folder, None
    if folder.is_local:
        parent = Path(folder.path(work.scratch))
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="rlprep-", dir=parent, ignore_cleanup_errors=True) as path:
        yield Path(path)


def _read(job: Job, task: Task, buckets: Exchange) -> Sent:
    return buckets.send(job.read(task))


def _assemble(job: Job, key: int, buckets: Exchange, shards: Exchange) -> Sent:
    return shards.send(job.assemble(key, buckets.receive(key)))


def _write(job: Job, fitted: Fitted, key: int, shards: Exchange) -> Written:
    return job.write(fitted, key, shards.receive(key))
