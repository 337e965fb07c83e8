"""Defines how the tasks keep out the rows that a dataset has forgotten. This class is for one that has none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.segments import Flags
from rlprep.pipelines.stages.stats import Stats

if TYPE_CHECKING:
    from rlprep.pipelines.stages.assemble.bucket import Bucket
    from rlprep.pipelines.stages.read.logged import LoggedRows


@dataclass(frozen=True)
class Screen:
    def lines(self, texts: Sequence[str]) -> Sequence[str | None]:
        """Return what the quarantine may store of these unreadable lines."""
        return texts

    def decoded(self, log: str, table: pa.Table, is_bad: Flags, parts: list["LoggedRows"]) -> tuple[pa.Table, Flags]:
        """Return the rows of these parts as they go on, and mark those that are filtered at once."""
        return table, np.zeros(len(table), bool)

    def sifted(self, bucket: "Bucket") -> tuple["Bucket", Stats]:
        """Return the episodes that are assembled, and the counts of the others."""
        return bucket, Stats()

    def unlearned(self, stats: Stats) -> Stats:
        """Return a bucket's statistics without what no transform may learn."""
        return stats
