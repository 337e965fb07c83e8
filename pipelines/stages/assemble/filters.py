"""Takes out the episodes that fail a test as a whole, or that have lost a row."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import Flags, Ints
from rlprep.pipelines.stages.assemble.faults import quarantine
from rlprep.pipelines.stages.assemble.outcomes import Decided, Outcome
from rlprep.pipelines.stages.quarantine import SOUND
from rlprep.schemas.tables import REASONS

_UNREADABLE = REASONS.index("unreadable")


def unwanted_episodes(rows: EpisodeRows, passes: Flags, lacks_required: Flags) -> Flags:
    """For each id, tell whether its episode fails `episodes.filter` or lacks a reward that is required."""
    is_unwanted = lacks_required.copy()
    is_unwanted[rows.episode[~passes]] = True
    return is_unwanted


def drop_episodes(
    rows: EpisodeRows, is_unwanted: Flags, due: Callable[[EpisodeRows], Flags]
) -> tuple[EpisodeRows, Decided]:
    """Keep the other episodes. An unwanted one is carried until it is due, since it may yet pass."""
    is_dropped = is_unwanted[rows.episode]
    others = rows.where(is_dropped)
    return rows.where(~is_dropped), Decided(others.index, np.where(due(others), Outcome.FILTERED, Outcome.CARRIED_OUT))


def drop_spoiled(
    sound: EpisodeRows, rows: EpisodeRows, with_repeats: EpisodeRows, faults: Ints, is_spoiled: Flags
) -> tuple[EpisodeRows, list[Decided]]:
    """Quarantine the episodes that have lost an unreadable row, at once, since no later day would know of it."""
    if not is_spoiled.any():
        return sound, []
    own = is_spoiled[rows.episode]
    rows, with_repeats = rows.where(own), with_repeats.where(is_spoiled[with_repeats.episode])
    at_fault = rows.index[faults[own] != SOUND]
    _, taken = quarantine(rows, with_repeats, np.minimum(faults[own], _UNREADABLE), np.ones(len(rows), bool))
    taken = [replace(each, at_fault=each.at_fault & np.isin(each.index, at_fault)) for each in taken]
    return sound.where(~is_spoiled[sound.episode]), taken
