"""An engine runs a job's tasks and moves their blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from rlprep.pipelines.stages.job import JobResult, Work

# The stage, its tasks done and in all, and the rows that it has handled so far, if the engine knows.
Progress = Callable[[str, int, int, int | None], None]


class Engine(ABC):
    @property
    @abstractmethod
    def workers(self) -> int:
        """Return how many tasks can run at once."""

    @abstractmethod
    def run(self, work: Work, progress: Progress) -> JobResult:
        """Run the job. Raise a task's `RlprepError` as it is, and `RunError` for any other failure of a task."""

    def close(self) -> None:  # noqa: B027
        """Release what the engine started."""
