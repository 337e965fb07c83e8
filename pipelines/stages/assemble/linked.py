"""Defines the result of linking steps, which is the same for every kind of log."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.packed import count_keys
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import Flags, Floats, Ints, Segments
from rlprep.pipelines.stages.counts import Endings, Remarks
from rlprep.pipelines.stages.stats import Stats


@dataclass(frozen=True)
class Linked:
    """Steps that know their successor, their discount and their value. Each array has one entry for each step."""

    steps: EpisodeRows
    episodes: Segments  # in a joined log, the chains
    follower: Ints  # the next row of the episode, as a place in the bucket; -1 if there is none
    from_follower: Flags  # the next state is that row's state, and not this row's logged next state
    has_next: Flags  # the next state is known
    ends_terminated: Flags  # how the step's episode ends
    unflagged: Flags
    step_reward: Floats
    value: Floats  # NaN where a joined log gives none
    complete: Flags
    reach: Ints  # steps within the horizon, this one included
    covered: Ints  # steps that the transition covers; 0 if the step makes none
    reward: Floats
    discount: Floats
    time_diff: Ints
    terminated: Flags
    truncated: Flags
    trusts_logged_next: bool = False  # a row's own next observation counts before that of the row that follows


@dataclass(frozen=True)
class Steps:
    """Holds linked steps along with their split, and says which of them this build publishes."""

    linked: Linked
    ids: pa.Array  # the bucket's
    split: Ints
    step_index: Ints
    chosen: Flags  # the step is due, and not filtered
    has_ended: Flags  # its whole episode is due


def count_steps(steps: Steps, splits: list[str], feature_spaces: tuple[str, ...]) -> Stats:
    """Count the chosen steps by split, how their episodes ended, and what about them deserves a notice."""
    linked, rows, chosen = steps.linked, steps.linked.steps, steps.chosen
    ends = linked.episodes.last & steps.has_ended
    at = np.flatnonzero(chosen & linked.episodes.last & linked.has_next & ~linked.ends_terminated)
    closing = EpisodeRows.each_alone(rows.columns, linked.follower[at])
    ends_empty = np.where(linked.from_follower[at], closing.is_empty("state"), rows.where(at).is_empty("next_state"))
    return Stats(
        steps=count_keys(steps.split[chosen], splits),
        transitions=count_keys(steps.split[chosen & (linked.covered > 0)], splits),
        endings=Endings(
            terminated=(ends & linked.ends_terminated).sum(),
            truncated=(ends & ~linked.ends_terminated).sum(),
            unflagged=(ends & linked.unflagged).sum(),
        ),
        remarks=Remarks(
            broken_chains=(ends & ~rows.episodes.last & ~linked.terminated).sum(),
            flagged_twice=(ends & rows.values("terminated", False) & rows.values("truncated", False)).sum(),
            stateless_steps=(chosen & ~rows.has("state")).sum() if "state" in rows else 0,
            empty_final_states=ends_empty.sum(),
            empty_actions=(chosen & rows.is_empty("action")).sum() if "action" in feature_spaces else 0,
        ),
    )
