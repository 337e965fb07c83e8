"""An engine runs a job's tasks and moves their blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from rlprep.pipelines.stages.job import JobResult, Work
from rlprep.storage import Folder

# The stage, its tasks done and in all, and the rows that it has handled so far, if the engine knows.
Progress = Callable[[str, int, int, int | None], None]


class Engine(ABC):
    @property
    @abstractmethod
    def workers(self) -> int:
        """Return how many tasks can run at once."""

    def staged(self, data: Any, folder: Folder, scratch: str) -> Any:
        """Return the caller's data as planning can read it. What only the engine reaches is written below `scratch`."""
        return data

    @abstractmethod
    def run(self, work: Work, progress: Progress) -> JobResult:
        """Run the job. Raise a task's `RlprepError` as it is, and `RunError` for any other failure of a task."""

    def close(self) -> None:  # noqa: B027
        """Release what the engine started."""
