"""A reviewer decides whether a finished build may be published."""

from pkgutil import resolve_name

from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.stages.gates import refuse_if_failed
from rlprep.pipelines.stages.job import Job, JobResult
from rlprep.schemas.manifest import Run


class Reviewer:
    """This reviewer serves a build with its checks off, and applies only the gates that always hold."""

    def __init__(self, build: FullBuild, publication: Publication) -> None:
        self._build, self._publication = build, publication

    def watching(self, job: Job) -> Job:
        """Return the job with an observer that measures what `review` needs."""
        return job

    def review(self, job: Job, result: JobResult, run: Run) -> Run:
        """Return the run with its warnings and files, or raise `GateError` if it may not be published."""
        refuse_if_failed(result.fitted.verdicts)
        return run


def open_reviewer(build: FullBuild, publication: Publication) -> Reviewer:
    """Return the reviewer that the spec asks for. A build with its checks off imports none of them."""
    kind = resolve_name("rlprep.pipelines.quality.review:FullReviewer") if build.spec.checks.enabled else Reviewer
    return kind(build, publication)
