"""A build from end to end: open the input, plan, run, check, publish."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from rlprep.errors import InputError, RlprepError, RunError
from rlprep.pipelines import days
from rlprep.pipelines.engines import open_engine
from rlprep.pipelines.engines.base import Engine, Outcome, Progress, Work
from rlprep.pipelines.manifests import next_manifest, run_of
from rlprep.pipelines.mirror import refresh_mirror
from rlprep.pipelines.notices import check_roles_met, notices_of
from rlprep.pipelines.planning import History, Inputs, plan_work
from rlprep.pipelines.publish import Publication
from rlprep.pipelines.quality.review import review
from rlprep.pipelines.quality.user_suite import UserSuite
from rlprep.pipelines.sources.changes import Watch
from rlprep.pipelines.sources.logs import Logs
from rlprep.pipelines.sources.memory import open_data
from rlprep.pipelines.specs import SpecLike, load_spec, with_defaults
from rlprep.pipelines.stages.gates import check_ledgers, failed_gates, must_hold
from rlprep.pipelines.value_notices import value_notices
from rlprep.schemas.manifest import Manifest, Run
from rlprep.schemas.spec import Spec
from rlprep.storage import Folder


@dataclass(frozen=True)
class BuildResult:
    """What a build published. For a range of days, the counts are those of the last."""

    path: str
    version: int
    day: str | None
    ledger: dict[str, int]
    reward_ledger: dict[str, int] | None
    quarantine: dict[str, int]
    warnings: list[dict[str, str]]
    notices: list[str]


def build(
    spec: SpecLike = None,
    data: Any = None,
    engine: str | Engine = "local",
    *,
    date: str | datetime.date | None = None,
    workers: int | None = None,
) -> BuildResult:
    """Build the dataset that a spec describes, and publish it.

    `spec` is a file, a dict or a `Spec`. `data` stands in for `input.path`: an Arrow table, a pandas or Spark
    frame, or a list of dicts or of trajectories. `date` is a day, or "FIRST..LAST".
    Raises `GateError`, `InputError` or `RunError`, and then has published nothing.
    """
    loaded = load_spec(spec)
    *_, (manifest, run) = build_each(loaded, data, engine, date, workers, lambda *_: None)
    counts = (run.ledger, run.reward_ledger, run.quarantine, run.warnings, run.notices)
    return BuildResult(loaded.output.path or "", manifest.version, run.day, *counts)


def build_each(
    spec: Spec,
    data: Any,
    engine: str | Engine,
    date: str | datetime.date | None,
    workers: int | None,
    progress: Progress,
) -> Iterator[tuple[Manifest, Run]]:
    """The dataset and the day's counts, after each day or after the one build."""
    if not spec.output.path:
        raise InputError("there is nowhere to put the dataset.\nGive --output DIR, or set output.path in the spec.")
    if data is None and not spec.input.path:
        raise InputError("there is nothing to read.\nGive --input LOGS, or set input.path in the spec.")
    chosen = [None] if date is None else days.parse_days(date)
    if date is not None:
        days.check_dated(spec)
    if data is not None and len(chosen) > 1:
        raise InputError("data holds the rows of one day, and date is a range.\nCall build for each day.")
    if hasattr(data, "sparkSession") and engine == "local":
        engine = "spark"  # the local engine would have to collect the frame
    runner = open_engine(engine, workers) if isinstance(engine, str) else engine
    try:
        for day in chosen:
            yield _Build(spec, data, day, Folder(spec.output.path)).run(runner, progress, skip_if_done=len(chosen) > 1)
    except OSError as error:
        raise RunError(
            f"the storage failed: {error}\nThe dataset is as it was. Mend that, then run the build again."
        ) from error
    finally:
        if runner is not engine:
            runner.close()


class _Build:
    def __init__(self, spec: Spec, data: Any, day: datetime.date | None, folder: Folder) -> None:
        self._spec, self._data, self._day = spec, data, day
        self._publication = Publication(folder)

    def run(self, engine: Engine, progress: Progress, skip_if_done: bool) -> tuple[Manifest, Run]:
        publication, previous = self._publication, self._publication.previous
        logs = Logs.find(self._spec, self._day, has_data=self._data is not None)
        watch = Watch(logs.files)
        with watch.explaining():
            inputs = self._open(logs)
        watch.narrow([*inputs.steps.pieces, *(inputs.rewards.pieces if inputs.rewards else ())])
        history, digest = History(), None
        if self._day:
            history = days.history_for(self._day, inputs.spec, publication.folder, previous)
            runs = {run.day: run for run in previous.runs} if previous else {}
            digest = days.input_digest(inputs.spec, logs.files, runs.get(str(self._day - datetime.timedelta(days=1))))
            if skip_if_done and previous and (done := runs.get(str(self._day))) and done.inputs == digest:
                refresh_mirror(publication.folder)
                return previous, done
        engine.expect(sum(piece.size for piece in inputs.steps.pieces))
        with watch.explaining():
            work, notices = plan_work(inputs, history, publication, engine.workers)
        checks = inputs.spec.checks
        suite = UserSuite.read(checks.suite) if checks.enabled and checks.suite else None
        try:
            publication.begin()
            if suite:
                suite.share(work.job.plan)
            with watch.unchanged():
                work, outcome = self._compute(engine, work, progress)
            plan = work.job.plan
            notices = [
                *inputs.notices,
                *notices,
                *notices_of(plan, outcome.stats, outcome.fitted.fit),
                *value_notices(outcome),
            ]
            run = review(publication, plan, outcome, run_of(publication, plan, outcome.stats, notices, digest), suite)
            manifest = next_manifest(publication, plan, outcome, run)
            publication.folder.write(manifest.transform, outcome.fitted.fit.to_json())
            publication.commit(manifest, plan.spec.output.keep_versions)
        except (OSError, RlprepError):
            publication.check_race()  # the winner of a race clears this build's files
            raise
        finally:
            publication.abandon()
        return manifest, manifest.latest

    def _open(self, logs: Logs) -> Inputs:
        source = logs.open_steps(self._spec) if self._data is None else open_data(self._data, self._spec)
        spec = with_defaults(self._spec, source.defaults)
        return Inputs(spec, source, logs.open_rewards(spec))

    def _compute(self, engine: Engine, work: Work, progress: Progress) -> tuple[Work, Outcome]:
        outcome = engine.run(work, progress)
        if must_hold(work.job.plan, outcome.stats) and not failed_gates(work.job.plan, outcome.stats):
            work = replace(work, job=replace(work.job, plan=replace(work.job.plan, hold=True)))
            outcome = engine.run(work, progress)
        check_ledgers(outcome.stats)
        check_roles_met(work.job.plan, outcome.stats)
        return work, outcome
