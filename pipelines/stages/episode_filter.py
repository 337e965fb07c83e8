"""Defines a test of whole episodes, such as `episodes.filter`. This class keeps them all."""

from dataclasses import dataclass

import numpy as np

from rlprep.pipelines.decode.columns import Columns
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows
from rlprep.pipelines.kernels.segments import Flags


@dataclass(frozen=True)
class EpisodeFilter:
    def reads(self) -> list[str]:
        """Return the names of the prepared columns that the test needs."""
        return []

    def decode(self, columns: Columns) -> Arrays:
        """Return what each row must bring along for the test, under names that begin with "filter."."""
        return {}

    def keeps(self, rows: EpisodeRows) -> Flags:
        """Mark the rows of the episodes that pass. `rows` are distinct and in order, and include closing rows."""
        return np.ones(len(rows), bool)
