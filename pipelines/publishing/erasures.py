"""Defines what a build asks about a dataset's erasures, and answers it for a dataset that has had none."""

from rlprep.pipelines.stages.job import Job, JobResult
from rlprep.schemas.manifest import Manifest, Run
from rlprep.schemas.spec import Spec


class Erasures:
    def renamed(self, spec: Spec) -> Spec:
        """Return the spec with the placeholders that forgotten features and actions have got."""
        return spec

    def screened(self, job: Job) -> Job:
        """Return the job that filters the forgotten rows."""
        return job

    def censored(self, result: JobResult) -> JobResult:
        """Return the result with a transform that may be stored."""
        return result

    def recorded(self, run: Run, job: Job, result: JobResult) -> Run:
        """Return the run as it may be stored and shown in a report."""
        return run

    def stored(self, manifest: Manifest, result: JobResult) -> Manifest:
        """Return the manifest that hands the erasures on to the next version."""
        return manifest
