"""Rewards that were logged apart from their steps."""

from collections import Counter
from functools import cached_property

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.hashing import combine, hash_values, mix, salt
from rlprep.pipelines.kernels.segments import LOWEST, Flags, Floats, Hashes, Ints, Segments
from rlprep.pipelines.stages.memory import Memory
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.rows import Fate, Rows
from rlprep.schemas.spec import microseconds


class RewardJoin:
    """Matches a bucket's rewards to its steps. What becomes of a reward then follows what becomes of its step."""

    def __init__(self, plan: Plan, columns: dict[str, pa.Array], episode: Ints, steps: Rows, memory: Memory) -> None:
        self._plan, self._steps = plan, steps
        unsorted = Rows(columns, np.arange(len(episode)), episode)
        time, number = (unsorted.values(name, LOWEST) for name in ("time", "number"))
        keys = [episode, time, unsorted.values("time_ns", 0), number, unsorted.values("reward")]
        order = np.lexsort(keys[::-1])
        self.rows = unsorted.where(order)
        _, self._time, self._nanos, self._number, self._reward = keys = [key[order] for key in keys]
        self._through = memory.standing.through[self.rows.episode]

        self.fate = np.full(len(order), -1)
        self._step = self._match()
        step_time = np.append(steps.values("time", LOWEST), LOWEST)[self._step]
        self._is_timed = (step_time != LOWEST) & (self._time != LOWEST)
        self._delay = np.where(self._is_timed, self._time - step_time, 0)
        self._has_step = (self._step >= 0) & (self._delay >= 0)
        self._in_window = self._has_step & (plan.window is None or self._delay <= plan.window)
        self._waits = self._step_may_come() if plan.day else np.zeros(len(order), bool)
        self._duplicate = ~Segments(*keys).first
        if plan.day:
            self._duplicate |= memory.has_seen(self.rows.episode, self.fingerprints)
            self._duplicate |= memory.has_seen(self.rows.episode, mix(self.fingerprints)) & ~self._has_step

    @cached_property
    def fingerprints(self) -> Hashes:
        hashes = hash_values(self.rows["id"], salt("reward")) + self._nanos.astype(np.uint64)
        return combine(combine(combine(hashes, self._time), self._number), (self._reward + 0.0).view(np.uint64))

    def settled(self) -> tuple[Ints, Hashes]:
        """The episode and the fingerprint of each row to remember.

        A row that had no step is marked, so that it still counts if it is sent again together with its step.
        """
        chosen = (self.fate != Fate.CARRIED_OUT) & (self.fate != Fate.DUPLICATE)
        return self.rows.episode[chosen], np.where(self._has_step, self.fingerprints, mix(self.fingerprints))[chosen]

    def combined(self) -> Floats:
        """Each step's reward from this log."""
        options = self._plan.spec.rewards
        totals = np.full(len(self._steps), float(options.default))
        used = np.flatnonzero(self._in_window & ~self._duplicate)
        used = used[np.argsort(self._step[used], kind="stable")]
        runs, rewards = Segments(self._step[used]), self._reward[used]
        if options.combine in ("sum", "max"):
            values = (np.add if options.combine == "sum" else np.maximum).reduceat(rewards, runs.starts)
        else:
            values = rewards[runs.starts if options.combine == "first" else runs.ends]
        totals[self._step[used][runs.starts]] = values
        return totals

    def settle(self, step_fates: np.ndarray, episode_fates: np.ndarray) -> None:
        """`episode_fates` is QUARANTINED or CARRIED_OUT for an id where that holds for all of its rows."""
        episode_fate = episode_fates[self.rows.episode]
        fate_of_step = np.where(self._has_step, np.append(step_fates, -1)[self._step], episode_fate)
        is_too_late = ~self._has_step & ~self._waits & (self._through != LOWEST) & (self._number <= self._through)
        outcomes = {
            Fate.DUPLICATE: self._duplicate,
            Fate.LATE: is_too_late,
            Fate.QUARANTINED: fate_of_step == Fate.QUARANTINED,
            Fate.CARRIED_OUT: (fate_of_step == Fate.CARRIED_OUT) | self._waits,
            Fate.JOINED: self._in_window,
        }
        self.fate = np.select(
            list(outcomes.values()), list(outcomes), np.where(self._has_step, Fate.LATE, Fate.UNMATCHED)
        )

    def unpaid(self) -> Flags:
        """The steps that no reward belongs to."""
        return np.bincount(self._step[self._in_window & ~self._duplicate], minlength=len(self._steps)) == 0

    def count_waiting(self) -> int:
        """Rows that are carried in the hope of a step."""
        return int((self._waits & ~self._has_step & (self.fate == Fate.CARRIED_OUT)).sum())

    def count_contested(self) -> int:
        """Joined rows that name no step, and that lie in the window of the step before theirs too."""
        steps, window = self._steps, self._plan.window
        at = np.flatnonzero((self.fate == Fate.JOINED) & (self._number == LOWEST) & self._is_timed)
        at = at[~steps.episodes.first[self._step[at]]]
        earlier = steps.values("time", LOWEST)[self._step[at] - 1]
        delays = (self._time[at] - earlier)[earlier != LOWEST]
        return len(delays) if window is None else int((delays <= window).sum())

    def delays(self) -> Counter[int]:
        seconds = self._delay[self._is_timed & self._has_step & np.isin(self.fate, (Fate.JOINED, Fate.LATE))] // 10**6
        return Counter({bits: int(count) for bits, count in enumerate(np.bincount(np.frexp(seconds)[1])) if count})

    def _step_may_come(self) -> Flags:
        """The recent rows whose step may be in a later day's input."""
        plan = self._plan
        patience = max(microseconds(plan.spec.episodes.grace), plan.window or 0)
        if plan.spec.episodes.continuing:
            is_numbered = self._number != LOWEST
            is_unplaced = np.where(is_numbered, (self._step < 0) & (self._number > self._through), ~self._in_window)
        else:
            is_unplaced = (self._through == LOWEST) & ~np.isin(self.rows.episode, self._steps.episode)
        return is_unplaced & (self._time >= plan.midnight - patience)

    def _match(self) -> Ints:
        steps, episode = self._steps, self.rows.episode
        if self._plan.layout.number is None:
            return _latest(steps.episode, steps.number, episode, np.zeros(len(episode), np.int64))
        is_numbered = self._number != LOWEST
        found = np.full(len(episode), -1)
        if is_numbered.any():
            by_number = _latest(steps.episode, steps.number, episode, self._number)
            found = np.where(np.append(steps.number, 0)[by_number] == self._number, by_number, -1)
        if not is_numbered.all():
            timed = np.flatnonzero(steps.has("time"))
            by_time = _latest(steps.episode[timed], steps.values("time", 0)[timed], episode, self._time)
            found = np.where(is_numbered, found, np.append(timed, -1)[by_time])
        return found


def _latest(step_episode: Ints, step_at: Ints, episode: Ints, at: Ints) -> Ints:
    """For each reward, the last step of its episode that is at or before it, or -1."""
    count = len(step_episode)
    order = np.lexsort((np.concatenate([step_at, at]), np.concatenate([step_episode, episode])))
    is_step: Flags = order < count
    before = np.maximum.accumulate(np.where(is_step, np.arange(len(order)), -1))
    found = np.empty(len(episode), np.int64)
    found[order[~is_step] - count] = np.append(order, -1)[before[~is_step]]
    return np.where(np.append(step_episode, -1)[found] == episode, found, -1)
