"""Takes out the episodes that fail a test as a whole."""

from collections.abc import Callable

import numpy as np

from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import Flags
from rlprep.pipelines.stages.assemble.outcomes import Decided, Outcome
from rlprep.pipelines.stages.episode_filter import EpisodeFilter
from rlprep.pipelines.stages.stats import Stats


def drop_unwanted(
    test: EpisodeFilter, rows: EpisodeRows, due: Callable[[EpisodeRows], Flags]
) -> tuple[Flags, Decided, Stats]:
    """Mark the rows of the episodes that pass. One that fails is carried until it is due, since it may yet pass."""
    is_wanted, stats = test.keeps(rows, due)
    others = rows.where(~is_wanted)
    return is_wanted, Decided(others.index, np.where(due(others), Outcome.FILTERED, Outcome.CARRIED_OUT)), stats
