"""Defines a test of whole episodes, such as `episodes.filter`. This class keeps them all."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rlprep.pipelines.decode.columns import Columns
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows
from rlprep.pipelines.kernels.segments import Flags
from rlprep.pipelines.stages.stats import Stats

FILTER_COLUMN = "filter."  # begins the name of each column that rows bring along for the test


@dataclass(frozen=True)
class EpisodeFilter:
    def reads(self) -> list[str]:
        """Return the names of the prepared columns that the test needs."""
        return []

    def decode(self, columns: Columns) -> Arrays:
        """Return what each row must bring along for the test, each under a name with `FILTER_COLUMN`."""
        return {}

    def keeps(self, rows: EpisodeRows, due: Callable[[EpisodeRows], Flags]) -> tuple[Flags, Stats]:
        """Mark the rows of the episodes that pass. `rows` are distinct and in order, and include closing rows."""
        return np.ones(len(rows), bool), Stats()

    def notices(self, counts: Counter[str], is_dated: bool) -> list[str]:
        """Return what the user should know, given `Stats.prepared` of the whole build, or raise `InputError`."""
        return []
