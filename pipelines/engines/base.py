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
        """How many tasks can run at once."""

    @abstractmethod
    def run(self, work: Work, progress: Progress) -> JobResult:
        """Raises a task's `RlprepError` as it is, and `RunError` for any other failure of a task."""

    def expect(self, size: int) -> None:  # noqa: B027
        """Get ready for an input of this many bytes, while the work is being planned."""

    def close(self) -> None:  # noqa: B027
        """Release what the engine started."""
