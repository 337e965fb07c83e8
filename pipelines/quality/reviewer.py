"""A build's last step before the commit. With the checks off, it only refuses a build that has failed a gate."""

from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.stages.gates import refuse_if_failed
from rlprep.pipelines.stages.job import Job, JobResult
from rlprep.schemas.manifest import Run


class Reviewer:
    def __init__(self, build: FullBuild, publication: Publication) -> None:
        self._build, self._publication = build, publication

    def watching(self, job: Job) -> Job:
        """Return the job with an observer that measures what `review` needs."""
        return job

    def review(self, job: Job, result: JobResult, run: Run) -> Run:
        """Return the run with its warnings and files, or raise `GateError` if it may not be published."""
        refuse_if_failed(result.fitted.verdicts)
        return run
