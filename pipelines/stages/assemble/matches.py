"""Finds the step that each row of the reward log belongs to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.hashing import combine, hash_values, salt
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import LOWEST, Flags, Hashes, Ints, Segments, latest_before
from rlprep.pipelines.stages.stats import Stats


class Matches:
    """Holds a bucket's rewards in order of id and time, with their steps. Each array has one entry for each reward."""

    def __init__(self, rewards: EpisodeRows, steps: EpisodeRows, window: int | None, by_id_alone: bool) -> None:
        time, number = (rewards.values(name, LOWEST) for name in ("time", "number"))
        keys = [rewards.episode, time, rewards.values("time_ns", 0), number, rewards.values("reward")]
        order = np.lexsort(keys[::-1])
        _, self.time, self._nanos, self.number, self.reward = keys = [key[order] for key in keys]
        self.rows, self.steps = rewards.where(order), steps
        self.is_repeat = ~Segments(*keys).first

        zeros = np.zeros(len(order), np.int64)
        self.step = (
            latest_before(steps.episode, steps.number, self.rows.episode, zeros) if by_id_alone else self._match()
        )
        step_time = np.append(steps.values("time", LOWEST), LOWEST)[self.step]
        self.is_timed = (step_time != LOWEST) & (self.time != LOWEST)
        self.delay = np.where(self.is_timed, self.time - step_time, 0)
        self.has_step: Flags = (self.step >= 0) & (self.delay >= 0)
        self.in_window: Flags = self.has_step & (window is None or self.delay <= window)

    @cached_property
    def fingerprints(self) -> Hashes:
        hashes = hash_values(self.rows["id"], salt("reward")) + self._nanos.astype(np.uint64)
        return combine(combine(combine(hashes, self.time), self.number), (self.reward + 0.0).view(np.uint64))

    def _match(self) -> Ints:
        """A reward belongs to the step with its number or, without one, to the latest step at or before its time."""
        steps, episode, is_numbered = self.steps, self.rows.episode, self.number != LOWEST
        found = np.full(len(episode), -1)
        if is_numbered.any():
            by_number = latest_before(steps.episode, steps.number, episode, self.number)
            found = np.where(np.append(steps.number, 0)[by_number] == self.number, by_number, -1)
        if not is_numbered.all():
            timed = np.flatnonzero(steps.has("time"))
            by_time = latest_before(steps.episode[timed], steps.values("time", 0)[timed], episode, self.time)
            found = np.where(is_numbered, found, np.append(timed, -1)[by_time])
        return found


@dataclass(frozen=True)
class SettledRewards:
    matches: Matches | None  # None if there is no reward log
    outcome: Ints  # for each of its rows
    rejected: pa.Table  # the quarantine's rows
    stats: Stats
