"""Links logs that have one row for each step: of episodes, of single decisions, or of episodes that never end."""

import numpy as np

from rlprep.arrays import take
from rlprep.pipelines.decode.layout import passed
from rlprep.pipelines.kernels.returns import window_sums
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import (
    LOWEST,
    Flags,
    Floats,
    Ints,
    Segments,
)
from rlprep.pipelines.stages.assemble.linked import Linked
from rlprep.pipelines.stages.assemble.logs.base import LogKind
from rlprep.pipelines.stages.assemble.outcomes import Outcomes


class EpisodeLog(LogKind):
    def _link(self, rows: EpisodeRows, rewards: Floats, is_open: Flags) -> Linked:
        """Work out the fields of `Linked`, which explains each of them."""
        is_step = ~self.closing_rows(rows)
        steps = rows.where(is_step)
        episodes, here = steps.episodes, np.flatnonzero(is_step)
        has_follower = ~rows.episodes.last[here]
        after = here + has_follower
        is_closed = episodes.last & has_follower

        terminated, unflagged = self._endings(rows, episodes, here, after)
        logs_next = self._logs_next(steps)
        prefers_logged = logs_next & rows.is_empty("state")[after]  # to a closing row whose state is empty
        from_follower = has_follower & (~episodes.last | (self._has_state(rows)[after] & ~prefers_logged))
        has_next = from_follower | logs_next
        step_reward = rewards[here] + np.where(is_closed, rewards[after], 0)
        gap = np.where(has_follower, rows.number[after] - steps.number, 1)
        factor = self._factors(steps, np.where(has_follower, gap, self.tick))
        value, reach, is_filled = self._values(steps, episodes, step_reward, factor)

        transitions_left = episodes.remaining + (terminated | episodes.at_last(has_next))
        covered = np.minimum(transitions_left, self.returns.n_step)
        reward, discount = (
            (step_reward, factor) if self.returns.n_step == 1 else window_sums(step_reward, factor, covered)
        )
        end = np.arange(len(steps)) + np.maximum(covered - 1, 0)
        reaches_last = covered == transitions_left
        return Linked(
            steps=steps,
            episodes=episodes,
            follower=np.where(has_follower, rows.index[after], -1),
            from_follower=from_follower,
            has_next=has_next,
            ends_terminated=terminated & ~is_open[here],
            unflagged=unflagged,
            step_reward=step_reward,
            value=value,
            complete=terminated | is_filled,
            reach=reach,
            covered=covered,
            reward=reward,
            discount=np.where(reaches_last & terminated, 0, discount),
            time_diff=steps.number[end] + gap[end] - steps.number,
            terminated=reaches_last & terminated,
            truncated=reaches_last & ~terminated & ~is_open[here],
        )

    def _endings(self, rows: EpisodeRows, episodes: Segments, here: Ints, after: Ints) -> tuple[Flags, Flags]:
        """Return whether each step's episode terminated, and whether `episodes.unflagged` had to say so."""
        last, closing = here[episodes.ends], after[episodes.ends]
        terminated, truncated = (
            rows.values(name, False)[np.stack([last, closing])].any(axis=0) for name in ("terminated", "truncated")
        )
        is_stuck = np.zeros(len(last), bool)
        if "possible" in rows:
            is_stuck = (closing != last) & self.actions.allows_nothing(
                take(rows.columns["possible"], rows.index[closing])
            )
        unflagged = ~(terminated | truncated | is_stuck)
        terminated |= (is_stuck & ~truncated) | (unflagged & (self.layout.unflagged == "terminated"))
        return episodes.spread(terminated), episodes.spread(unflagged)

    def _has_state(self, rows: EpisodeRows) -> Flags:
        """Mark the rows that would give a final state if they closed an episode."""
        parts = [passed(name) for name in self.layout.observations]
        return np.logical_or.reduce(
            [rows.has(name) for name in (["state"] if "state" in rows else parts)] or [rows.has("id")]
        )


class BanditLog(EpisodeLog):
    """Each row is an episode of one step, which terminates."""

    def _endings(self, rows: EpisodeRows, episodes: Segments, here: Ints, after: Ints) -> tuple[Flags, Flags]:
        return np.ones(len(here), bool), np.zeros(len(here), bool)


class ContinuingLog(EpisodeLog):
    """An id, such as a user, never ends. So its steps are placed and settled one by one, and not as a whole."""

    def split_by_time(self, rows: EpisodeRows, cuts: list[int]) -> tuple[Ints, Flags]:
        return np.searchsorted(cuts, rows.values("time", LOWEST), "right"), np.zeros(len(rows), bool)

    def crosses_cut(self, linked: Linked, split: Ints) -> Flags:
        changes = np.cumsum(np.diff(split, prepend=split[:1]) != 0)
        return changes[np.arange(len(split)) + np.maximum(linked.reach, linked.covered) - 1] != changes

    def outcomes_by_id(self, rows: EpisodeRows, outcomes: Outcomes, ids: int) -> Ints:
        return np.full(ids, -1)


class ContinuingBanditLog(BanditLog, ContinuingLog):
    """This is a bandit log whose spec also sets `episodes.continuing`."""
