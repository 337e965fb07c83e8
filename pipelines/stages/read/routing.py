"""A router tells the read stage which rows do not simply go to the bucket of their id. This one knows of none."""

from dataclasses import dataclass, field
from typing import ClassVar

import pyarrow as pa

from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import Hashes, Ints
from rlprep.pipelines.sources.base import InputSplit


@dataclass(frozen=True)
class Router:
    reports_unreadable: ClassVar[bool] = False  # `assemble` must know where each unreadable row lay

    # If so, those reports go to one bucket by their id. Otherwise every bucket gets them.
    knows_ids_of_unreadable: bool = field(default=False, kw_only=True)

    def routes(self, columns: Arrays) -> tuple[Hashes, Arrays] | None:
        """Return the hash that chooses each step's bucket and any columns to add, or None to go by the id."""
        return None

    def unreadable(self, input_split: InputSplit, numbers: Ints) -> list[pa.Table]:
        """Return what `assemble` is told of the unreadable rows with these numbers."""
        return []
