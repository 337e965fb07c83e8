"""This package measures the data in the tasks, judges those measures, and shows them in a report."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rlprep.schemas.spec import Spec


def prepare_checks(spec: "Spec") -> None:
    """If the checks are on, start importing Great Expectations in another process, so that it is ready in time."""
    if spec.checks.enabled:
        from rlprep.pipelines.quality.expectations.suite_process import SUITE_PROCESS

        SUITE_PROCESS.start()
