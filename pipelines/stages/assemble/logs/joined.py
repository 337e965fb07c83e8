"""The rows of a joined log already are transitions, and only need to be chained for their values."""

import numpy as np
import pyarrow as pa

from rlprep.pipelines.decode.layout import passed
from rlprep.pipelines.decode.scalars import integers
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import (
    Flags,
    Floats,
    Ints,
    Segments,
    as_float32,
    owners,
    sums,
    to_numpy,
    unlist,
)
from rlprep.pipelines.stages.assemble.linked import Linked
from rlprep.pipelines.stages.assemble.logs.base import LogKind

_TIMELINE = passed("reward_timeline")


class JoinedLog(LogKind):
    has_recurrence = False

    def closing_rows(self, rows: EpisodeRows) -> Flags:
        return np.zeros(len(rows), bool)

    def faults(self, rows: EpisodeRows) -> dict[str, Flags]:
        if "reward_timeline" not in self.layout.roles:
            return {}
        counts, ahead, rewards = _entries_of(rows.columns[_TIMELINE])
        return {"bad_reward": sums(~np.isfinite(as_float32(rewards)) | (ahead < 0), counts).take(rows.index) > 0}

    def _link(self, steps: EpisodeRows, rewards: Floats, is_open: Flags) -> Linked:
        terminated = self.actions.is_terminal(steps.columns).take(steps.index)
        to_next_row = np.where(steps.episodes.last, 1, np.roll(steps.number, -1) - steps.number)
        gap = np.where(steps.has("time_diff"), steps.values("time_diff", 0), to_next_row)
        breaks = steps.episodes.last | terminated | (gap != to_next_row)
        chains = Segments(np.cumsum(breaks) - breaks)
        factor = self._factors(steps, np.where(steps.has("time_diff") | ~steps.episodes.last, gap, self.tick))
        value, reach, is_filled = self._values(steps, chains, rewards, factor)
        ends_terminated = chains.at_last(terminated)
        complete = ends_terminated | is_filled
        if self.layout.number is None:
            value, complete = np.full(len(steps), np.nan), np.zeros(len(steps), bool)
        if "reward_timeline" in self.layout.roles:
            has_timeline, timeline_value, spans_horizon = self._timeline_values(steps)
            value = np.where(has_timeline, timeline_value, value)
            complete = np.where(has_timeline, ends_terminated | spans_horizon, complete)
        if self.layout.has_state:
            has_next = steps.has("next_state") & (~terminated | self._logs_next(steps))
        else:
            has_next = self._logs_next(steps) | (not self.layout.observations)
        return Linked(
            steps=steps,
            episodes=chains,
            follower=np.where(breaks, -1, np.roll(steps.index, -1)),
            from_follower=np.zeros(len(steps), bool),
            has_next=has_next,
            ends_terminated=ends_terminated,
            unflagged=np.zeros(len(steps), bool),
            step_reward=rewards,
            value=value,
            complete=complete,
            reach=reach,
            covered=(has_next | terminated).astype(np.int64),
            reward=rewards,
            discount=np.where(terminated, 0, factor),
            time_diff=gap,
            terminated=terminated,
            truncated=steps.values("truncated", False) & ~terminated,
            trusts_logged_next=True,
        )

    def _timeline_values(self, steps: EpisodeRows) -> tuple[Flags, Floats, Flags]:
        """Return which rows have a timeline, its value, and whether it fills the horizon. Its keys are gaps."""
        counts, ahead, rewards = _entries_of(steps[_TIMELINE])
        horizon, ticks = self.returns.horizon or np.inf, ahead / self.tick
        terms = np.where(ticks < horizon, rewards * np.power(self.returns.gamma, ticks), 0)
        return (
            counts > 0,
            sums(terms[np.lexsort((ahead, owners(counts)))], counts),
            sums(ticks >= horizon - 1, counts) > 0,
        )


def _entries_of(timelines: pa.Array) -> tuple[Ints, Ints, Floats]:
    """Return each timeline's length, and each entry's steps ahead (-1 if that is no integer) and reward."""
    counts, pairs = unlist(timelines)
    return counts, to_numpy(integers(pairs.field("key"), "reward_timeline"), -1), to_numpy(pairs.field("value"), np.nan)
