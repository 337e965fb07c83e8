"""What an engine is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlprep.pipelines.stages.job import Job
from rlprep.pipelines.stages.read import Task
from rlprep.pipelines.stages.stats import Stats
from rlprep.pipelines.stages.write import Fitted, Written

# The stage, its tasks done and in all, and the rows that it has handled so far, if the engine knows.
Progress = Callable[[str, int, int, int | None], None]


@dataclass(frozen=True)
class Work:
    job: Job
    tasks: list[Task]
    size: int  # of the rows once they are read, in bytes, roughly
    scratch: str  # a folder below the dataset's that is cleared after the build
    frame: Any = None  # a Spark frame of steps, read as piece 0


@dataclass(frozen=True)
class Outcome:
    stats: Stats
    fitted: Fitted
    written: list[Written]


class Engine(ABC):
    @property
    @abstractmethod
    def workers(self) -> int:
        """How many tasks can run at once."""

    @abstractmethod
    def run(self, work: Work, progress: Progress) -> Outcome:
        """Raises a task's `RlprepError` as it is, and `RunError` for any other failure of a task."""

    def expect(self, size: int) -> None:  # noqa: B027
        """Get ready for an input of this many bytes, while the work is being planned."""

    def close(self) -> None:  # noqa: B027
        """Release what the engine started."""
