"""This module runs a whole build: it opens the input, plans, runs the job, judges the result and publishes it."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from rlprep.errors import InputError, RlprepError, RunError
from rlprep.pipelines.engines import open_engine
from rlprep.pipelines.engines.base import Engine, Progress
from rlprep.pipelines.incremental.days import parse_days
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.incremental.same_dataset import check_dated
from rlprep.pipelines.planning.applied_keys import without_applied_keys
from rlprep.pipelines.planning.plan import Plan, plan_build
from rlprep.pipelines.planning.specs import SpecLike, load_spec, with_defaults
from rlprep.pipelines.publishing.basis import basis_of
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.publishing.erasures import Erasures
from rlprep.pipelines.publishing.manifests import next_manifest, run_of
from rlprep.pipelines.publishing.mirror import refresh_mirror
from rlprep.pipelines.publishing.notices import notices_of
from rlprep.pipelines.quality import prepare_checks
from rlprep.pipelines.quality.reviewer import open_reviewer
from rlprep.pipelines.sources.base import File
from rlprep.pipelines.sources.changes import Watch
from rlprep.pipelines.sources.logs import Logs
from rlprep.pipelines.sources.memory import open_data
from rlprep.pipelines.stages.job import Job, JobResult
from rlprep.pipelines.stages.pass_job import after_passes
from rlprep.schemas.manifest import Manifest, Run
from rlprep.schemas.spec import Spec
from rlprep.storage import Folder


@dataclass(frozen=True)
class BuildResult:
    """This describes what a build published. For a range of days, the counts are those of the last day."""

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
    frame, a Beam PCollection, or a list of dicts or of trajectories. `date` is a day, or "FIRST..LAST".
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
    """Yield the manifest and the counts after each day, or after the one full build."""
    if not spec.output.path:
        raise InputError("there is nowhere to put the dataset.\nGive --output DIR, or set output.path in the spec.")
    if data is None and not spec.input.path:
        raise InputError("there is nothing to read.\nGive --input LOGS, or set input.path in the spec.")
    chosen = [None] if date is None else parse_days(date)
    if date is not None:
        check_dated(spec)
    if data is not None and len(chosen) > 1:
        raise InputError("data holds the rows of one day, and date is a range.\nCall build for each day.")
    prepare_checks(spec)
    runner = open_engine(engine, workers, data) if isinstance(engine, str) else engine
    try:
        for day in chosen:
            publication = Publication(Folder(spec.output.path))
            try:
                built = _build_one(spec, data, day, runner, publication, progress, skip_if_done=len(chosen) > 1)
            except (OSError, RlprepError):
                publication.check_race()  # the winner of a race clears this build's files
                raise
            finally:
                publication.abandon()
            yield built
    except OSError as error:
        raise RunError(
            f"the storage failed: {error}\nThe dataset is as it was. Fix that, then run the build again."
        ) from error
    finally:
        if runner is not engine:
            runner.close()


def _build_one(
    spec: Spec,
    data: Any,
    day: datetime.date | None,
    engine: Engine,
    publication: Publication,
    progress: Progress,
    skip_if_done: bool,
) -> tuple[Manifest, Run]:
    erasures = _erasures_of(publication)
    spec = erasures.renamed(without_applied_keys(spec) if data is None else spec)
    logs = Logs.find(spec, day, has_data=data is not None)
    watch = Watch(logs.files)
    if data is not None:
        publication.begin()
        data = engine.staged(data, publication.folder, publication.scratch)
    with watch.explaining():
        source = logs.open_steps(spec) if data is None else open_data(data, spec)
        spec = with_defaults(spec, source.defaults)
        source, rewards = logs.with_lookups(source, spec), logs.open_rewards(spec)
    watch.narrow([each for log in (source, *source.lookups.values(), *rewards) for each in log.input_splits])

    kind = _kind_of_build(spec, day, publication, logs.files)
    if skip_if_done and publication.previous and (done := kind.done()):
        refresh_mirror(publication.folder)
        return publication.previous, done
    with watch.explaining():
        plan = plan_build(kind, source, rewards, publication, engine.workers)
    reviewer = open_reviewer(kind, publication)
    publication.begin()
    with watch.unchanged():
        job, result = _run(engine, plan, reviewer.watching(erasures.screened(plan.work.job)), progress)
    result = erasures.censored(result)
    run = run_of(publication, job, result.stats, [*plan.notices, *notices_of(kind, job, result)])
    run = kind.recorded(replace(run, basis=basis_of(logs, job)), result.stats)
    run = reviewer.review(job, result, erasures.recorded(run, job, result))
    work = replace(plan.work, job=job)
    kind, run = kind.widened(work, result.fitted.fit, run, lambda each: engine.run(each, lambda *_: None))
    manifest = erasures.stored(next_manifest(publication, kind, job, result, run), result)
    publication.folder.write(manifest.transform, result.fitted.fit.to_json())
    publication.commit(manifest, spec.output.keep_versions)
    return manifest, manifest.latest


def _erasures_of(publication: Publication) -> Erasures:
    if not (publication.previous and publication.previous.forgotten):
        return Erasures()
    from rlprep.pipelines.erasure.later_builds import PastErasures

    return PastErasures(publication)


def _kind_of_build(spec: Spec, day: datetime.date | None, publication: Publication, files: list[File]) -> FullBuild:
    if day is None:
        return FullBuild(spec, publication.previous)
    from rlprep.pipelines.incremental.dated import DatedBuild

    return DatedBuild.open(spec, publication.previous, day, publication.folder, files)


def _run(engine: Engine, plan: Plan, job: Job, progress: Progress) -> tuple[Job, JobResult]:
    """Run the job. It runs again if the log is far larger than its sample suggested, or if the increment asks."""
    work = after_passes(replace(plan.work, job=job), plan.passes, lambda each: engine.run(each, lambda *_: None))
    job, result = work.job, engine.run(work, progress)
    if not job.has_room_for(result.stats):
        work = plan.resized(work, result.stats.decoded)
        job, result = work.job, engine.run(work, progress)
    increment = job.episodes.increment.second_try(result.stats)
    if increment is None or any(verdict.failure for verdict in result.fitted.verdicts):
        return job, result
    job = replace(job, episodes=replace(job.episodes, increment=increment))
    return job, engine.run(replace(work, job=job), progress)
