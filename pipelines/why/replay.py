"""This plans a run as its build did, and takes one id's rows through the read and assemble stages."""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.decode.columns import wanted_by
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.engines import open_engine
from rlprep.pipelines.incremental.days import stale_days
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.planning.plan import Plan, plan_build
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.sources.base import Source, Wanted
from rlprep.pipelines.stages.assemble.bucket import SEEN_TABLE
from rlprep.pipelines.stages.blocks import Block
from rlprep.pipelines.stages.job import Job, Work
from rlprep.pipelines.stages.pass_job import after_passes
from rlprep.pipelines.stages.read import Task
from rlprep.pipelines.stages.read.logs import Log, StepLog
from rlprep.pipelines.stages.reward_passes.base import RewardPass
from rlprep.pipelines.stages.stats import STATS, Stats
from rlprep.pipelines.why import parquet
from rlprep.pipelines.why.asked import Asked
from rlprep.pipelines.why.keys import KeyedScreen, Keys, keys_of
from rlprep.pipelines.why.logs import FoundLogs, NoReplayError
from rlprep.pipelines.why.narrowing import narrowed, own_rows
from rlprep.pipelines.why.rows import STEPS, Row, as_carried
from rlprep.pipelines.why.stored import StoredRows
from rlprep.pipelines.why.witness import Witness
from rlprep.schemas.manifest import Run
from rlprep.schemas.spec import Spec, listed
from rlprep.storage import Folder
from rlprep.transform.stored import Fit, parse_fit


def replayed_rows(stored: StoredRows, run: Run, found: FoundLogs) -> list[Row]:
    """Return the id's rows as this run decided them. They are returned only if the dataset bears them out."""
    with _replaying(stored, run, found) as replay:
        rows = replay.rows()
    if rows is not None:
        return rows
    if run.day in stale_days(stored.manifest):
        raise NoReplayError("an earlier day has been built again since, so the build cannot be repeated")
    inputs = [
        "the log",
        *["a lookup table"] * bool(found.spec.lookups),
        *["the transform"] * bool(found.spec.input.transform),
    ]
    raise NoReplayError(
        f"{' or '.join(inputs)} has changed since the build: the rows no longer give what the dataset holds of this id"
    )


def replayed_keys(stored: StoredRows, run: Run, found: FoundLogs) -> Keys:
    """Return the keys by which reward logs are joined to the id's steps in this run's log."""
    with _replaying(stored, run, found) as replay:
        return replay.keys()


@contextmanager
def _replaying(stored: StoredRows, run: Run, found: FoundLogs) -> Iterator["_Replay"]:
    try:
        with tempfile.TemporaryDirectory(prefix="rlprep-why-") as scratch:
            yield _Replay(stored, run, found, Folder(scratch))
    except InputError as error:
        raise NoReplayError(f"the log cannot be read as the build read it: {str(error).splitlines()[0]}") from None


class _Replay:
    def __init__(self, stored: StoredRows, run: Run, found: FoundLogs, scratch: Folder) -> None:
        self._stored, self._run, self._logs, self._scratch = stored, run, found.logs, scratch
        self._asked, self._manifest, self._spec = stored.asked, stored.manifest, _as_settled(found.spec, run)
        self._day = date.fromisoformat(run.day) if run.day else None
        self._is_as_built = not found.is_touched and run.day not in stale_days(stored.manifest)

    def rows(self) -> list[Row] | None:
        spec, stored, day = self._spec, self._stored, self._run.day
        source, found, is_absent = self._search()
        day_before = stored.of_day(str(self._day - timedelta(days=1))) if self._day else []
        is_absent = is_absent and not any(row.outcome == "carried_out" for row in day_before)
        if is_absent and parquet.lack_rewards(self._logs.open_rewards(spec), spec, self._asked):
            if self._is_as_built:
                stored.note_absent(day)
            if not stored.of_day(day):
                return []
        plan, filtered = self._plan(source), list[dict[str, Any]]()
        work = self._after_passes(plan, filtered)
        for is_light in self._readings(work.job.reading.logs[STEPS], found):
            rows = self._outcomes(plan, work, self._tasks(work, found, is_light), list(filtered))
            if stored.agree_with(day, rows):
                return as_carried(rows, stored.of_day(day))
        return None

    def keys(self) -> Keys:
        source, found, is_absent = self._search()
        if is_absent:
            return {}
        plan, filtered = self._plan(source), list[dict[str, Any]]()
        of_steps = [each for each in plan.passes if not isinstance(each, RewardPass)]
        work = self._after_passes(replace(plan, passes=of_steps), [])
        log = work.job.reading.logs[STEPS]
        assert isinstance(log, StepLog)
        job = _with_logs(work.job, lambda each: narrowed(each, self._asked, filtered))
        tasks = self._tasks(work, found, self._readings(log, found)[0])
        parts, _ = _read(job, self._asked, [task for task in tasks if task.log == STEPS and task.input_splits])
        return keys_of(log, parts, filtered, self._asked)

    def _search(self) -> tuple[Source, dict[int, parquet.Found], bool]:
        """Open the main log. Also return what a search finds in it, and whether that rules out a row with the id."""
        spec, inferred = self._spec, self._manifest.inferred
        source = self._logs.with_lookups(self._logs.open_steps(spec), spec)
        found = parquet.search(source.input_splits, spec, Layout.from_json(inferred), self._asked) if inferred else {}
        is_searched = len(found) == len(source.input_splits)
        return source, found, is_searched and not any(len(each.positions) for each in found.values())

    def _plan(self, source: Source) -> Plan:
        manifest, folder, spec = self._manifest, self._stored.folder, self._spec
        build = FullBuild(spec, manifest)
        if self._day:
            from rlprep.pipelines.incremental.dated import DatedBuild

            build = DatedBuild.open(spec, replace(manifest, spec=spec.model_dump(mode="json")), self._day, folder, [])
        build = replace(build, fit=self._fixed_fit())
        plan = plan_build(build, source, self._logs.open_rewards(spec), Publication(self._scratch), 1)
        job, increment = plan.work.job, plan.work.job.episodes.increment
        holding = replace(increment, holds=True)
        was_noticed = any(notice in self._run.notices for notice in holding.notices())
        if self._run.basis.get("holds", was_noticed):  # the first release left only the notice
            job = replace(job, episodes=replace(job.episodes, increment=holding))
        if manifest.forgotten:
            from rlprep.pipelines.why.forgotten import screened

            job = screened(folder, job)
        return replace(plan, work=replace(plan.work, job=replace(job, reading=replace(job.reading, folder=folder))))

    def _fixed_fit(self) -> Fit | None:
        """Return as much of the transform as was fixed when the run began. Later days only append to it."""
        manifest, basis = self._manifest, self._run.basis
        earlier = [run for run in manifest.runs if (run.day or "") < (self._run.day or "")]
        was_fixed = manifest.spec["features"]["from"] or any(any(run.transitions.values()) for run in earlier)
        if not (was_fixed or basis.get("fitted") or basis.get("actions")):
            return None
        fit = parse_fit(self._stored.folder.read(manifest.transform), manifest.transform)
        if not basis:
            return fit
        return replace(
            fit,
            state_features=fit.state_features if "state" in basis["fitted"] else None,
            action_features=fit.action_features if "action" in basis["fitted"] else None,
            actions=(fit.actions or [])[: basis["actions"]] or None,
        )

    def _after_passes(self, plan: Plan, filtered: list[dict[str, Any]]) -> Work:
        """Run the build's passes. They read whole logs, since a key or an event may be shared with any other id."""
        if not plan.passes:
            return plan.work

        def watched(log: Log) -> Log:
            return log if log.name == STEPS else narrowed(log, self._asked, filtered, keeps_others=True)

        planned, engine = plan.work.job, open_engine("local", 1)
        job = self._noting_forgotten(_with_logs(planned, watched), filtered, "rewards")
        job = replace(job, reading=replace(job.reading, screen=KeyedScreen(job.reading.screen)))
        work = after_passes(replace(plan.work, job=job), plan.passes, lambda each: engine.run(each, lambda *_: None))
        logs = {**planned.reading.logs, STEPS: work.job.reading.logs[STEPS]}
        reading = replace(work.job.reading, logs=logs, screen=planned.reading.screen)
        return replace(work, job=replace(work.job, reading=reading))

    def _noting_forgotten(self, job: Job, filtered: list[dict[str, Any]], *logs: str) -> Job:
        if not self._manifest.forgotten:
            return job
        from rlprep.pipelines.why.forgotten import noting

        return noting(job, self._asked, filtered, logs)

    def _readings(self, log: Log, found: dict[int, parquet.Found]) -> list[Wanted]:
        """List the columns to read of every row, for each attempt.

        States and possible actions are most of a log, and decide the outcome of few rows. So the first attempt reads
        them only for those rows. If that overlooks a fault or a final state, the dataset will not bear it out.
        """
        spec, names = self._spec, list(log.columns)
        if self._day or not found or self._asked.is_cut or spec.episodes.autoreset:
            return [_every]
        for name in {*listed(spec.columns.state_features), *listed(spec.columns.possible_actions)} & {*names}:
            names.remove(name)  # once, so that it stays if another role has it too
        return [log.preparation.wanted(wanted_by(names)), _every]

    def _tasks(self, work: Work, found: dict[int, parquet.Found], is_light: Wanted) -> list[Task]:
        """Return the tasks, with the input splits that were searched narrowed to the id's rows."""
        if not found:
            return work.tasks
        at_fault = [row.sequence_number or 0 for row in self._stored.of_day(self._run.day) if row.at_fault]
        telling = parquet.telling_numbers(found.values(), at_fault)
        own = [
            Task(task.log, [(at, parquet.FoundSplit.of(each, found[at], telling, is_light) if at in found else each)])
            for task in work.tasks
            for at, each in task.input_splits
            if at not in found or len(found[at].positions)
        ]
        return own + [replace(task, input_splits=()) for task in work.tasks if not task.input_splits]

    def _outcomes(self, plan: Plan, work: Work, tasks: list[Task], filtered: list[dict[str, Any]]) -> list[Row]:
        job = _with_logs(work.job, lambda log: narrowed(log, self._asked, filtered))
        job = self._noting_forgotten(job, filtered, STEPS, "rewards")
        seen = [task for task in tasks if any(shard.table == SEEN_TABLE for shard in task.stored)]
        parts, stats = _read(job, self._asked, [task for task in tasks if not any(task is each for each in seen)])
        parts += _read(job, self._asked, seen)[0] if parts else []
        log_of = {at: task.log for task in plan.work.tasks for at, _ in task.input_splits}
        witness = Witness(job, self._asked, job.located(stats), log_of, self._run.day)
        for _ in replace(job, observer=witness).assemble(0, parts):
            pass
        return witness.rows(filtered)


def _every(_: str) -> bool:
    return True


def _as_settled(spec: Spec, run: Run) -> Spec:
    """Return the spec with how the run took episodes to end, since a later day may have inferred otherwise."""
    episodes = spec.episodes.model_copy(update={"unflagged": run.basis.get("unflagged", spec.episodes.unflagged)})
    return spec.model_copy(update={"episodes": episodes})


def _with_logs(job: Job, change: Callable[[Log], Log]) -> Job:
    return replace(
        job, reading=replace(job.reading, logs={name: change(log) for name, log in job.reading.logs.items()})
    )


def _read(job: Job, asked: Asked, tasks: list[Task]) -> tuple[list[Block], Stats]:
    """Run the read stage into one bucket, and keep the id's rows."""
    job = replace(job, partitions=replace(job.partitions, buckets=1))

    def read(task: Task) -> list[Any]:
        keyed = (
            (key, each if key == STATS else own_rows(each, asked, job.reading.packing)) for key, each in job.read(task)
        )
        return [(key, each) for key, each in keyed if key == STATS or len(each)]

    is_native = all(each.is_native for task in tasks for _, each in task.input_splits)
    with ThreadPoolExecutor(pa.cpu_count() if is_native else 1, "rlprep-why") as pool:
        results = [pair for own in pool.map(read, tasks) for pair in own]
    return [each for key, each in results if key != STATS], Stats().add(
        *(each for key, each in results if key == STATS)
    )
