"""A pass is a small job that an engine runs before the build, for work that needs an exchange of its own.

Its tasks send blocks by bucket, as the read stage does. Each bucket is combined into blocks for numbered results, and
each result becomes a file in the build's scratch folder, which the tasks of a later pass or of the build load.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from rlprep.pipelines.stages.blocks import Block, Keyed, dump, load
from rlprep.pipelines.stages.stats import Stats
from rlprep.storage import Folder, open_file

if TYPE_CHECKING:
    from rlprep.pipelines.stages.job import Job, Work
    from rlprep.pipelines.stages.read import Task

_LENGTH_BYTES = 8


@dataclass(frozen=True)
class Results:
    """Locates the files that a pass has left. A result number stands for the file `number % count`."""

    folder: Folder
    directory: str
    count: int
    written: frozenset[int] = frozenset()  # the files that got a block

    def path(self, number: int) -> str:
        return f"{self.directory}/{number % self.count}.blocks"

    def store(self, number: int, blocks: Iterable[Block]) -> None:
        parts = (part for data in map(dump, blocks) for part in (len(data).to_bytes(_LENGTH_BYTES, "little"), data))
        self.folder.write_parts(self.path(number), parts)

    def load(self, number: int) -> Iterator[pa.Table]:
        """Yield a result's blocks with their metadata, in no fixed order."""
        if number % self.count in self.written:
            with open_file(self.folder.locate(self.path(number))) as file:
                while length := file.read(_LENGTH_BYTES):
                    yield load(file.read_buffer(int.from_bytes(length, "little")))


class Pass(ABC):
    """Each method is given the build's own work or job, as the earlier passes have left it."""

    @abstractmethod
    def narrowed(self, work: "Work") -> "Work":
        """Return the work with the tasks and the `size` of this pass. Its `frame` is read as the log "steps"."""

    def buckets(self, work: "Work") -> int:
        """Return into how many buckets `send` divides its blocks, given the narrowed work."""
        return work.job.partitions.buckets

    @abstractmethod
    def send(self, job: "Job", task: "Task", buckets: int) -> Iterator[Keyed]:
        """Yield blocks under their bucket, and perhaps one `Stats` under the key STATS."""

    def combine(self, job: "Job", bucket: int, blocks: Iterable[Block]) -> Iterator[Keyed]:
        """Yield blocks under a result number, such as that of an input split, and perhaps one `Stats`."""
        return ((bucket, block) for block in blocks)

    @abstractmethod
    def applied(self, work: "Work", results: Results, stats: Stats) -> "Work":
        """Return the work that goes on from this pass. `stats` is the sum of what its tasks yielded."""
