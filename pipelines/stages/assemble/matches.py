"""Finds the step that each row of a reward log belongs to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.pipelines.kernels.hashing import combine, hash_values, salt
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import (
    HIGHEST,
    LOWEST,
    Flags,
    Hashes,
    Ints,
    Segments,
    latest_before,
    pick,
    to_numpy,
)
from rlprep.pipelines.stages.read.logs import step_key
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.spec import Rewards, microseconds


@dataclass(frozen=True)
class MatchRules:
    """Holds the rules of one section under `rewards`."""

    section: int
    window: int | None  # how many microseconds after its step a reward still counts
    default: float
    combine: str
    is_required: bool
    pays_last_step: bool
    by_key: bool  # a pass has given each row the id and the number of the row that has its key
    by_id_alone: bool  # each id has one step

    @classmethod
    def of(cls, own: Rewards, section: int, by_id_alone: bool) -> "MatchRules":
        window = microseconds(own.window) if own.window else None
        return cls(
            section, window, own.default, own.combine, own.required, own.scope == "episode", bool(own.key), by_id_alone
        )

    @property
    def needs_time(self) -> bool:
        return self.window is not None or self.combine in ("first", "last")


class Matches:
    """Holds one log's rewards in order of id and time, with their steps. Each array has one entry for each reward."""

    def __init__(self, rules: MatchRules, rewards: EpisodeRows, steps: EpisodeRows) -> None:
        time, number = (rewards.values(name, LOWEST) for name in ("time", "number"))
        keys = [
            rewards.episode,
            rewards.has("event"),
            time,
            rewards.values("time_ns", 0),
            number,
            rewards.values("reward"),
        ]
        order = np.lexsort([others := rewards.values("others", 0), *keys[::-1]])
        _, has_event, self.time, self._nanos, self.number, self.reward = keys = [key[order] for key in keys]
        self.rules, self.rows, self.steps = rules, rewards.where(order), steps
        self.is_repeat = (~Segments(*keys).first & ~has_event) | self.rows.values("is_repeat", False)
        self.differs = self.is_repeat & ~has_event & ~Segments(*keys).first & Segments(others[order]).first

        self.step = self._own_step()
        times = np.append(steps.values("time", LOWEST), LOWEST)
        begins = times[self.step]
        if rules.pays_last_step:  # a reward may come at any time during its episode
            begins = np.append(steps.episodes.min(steps.values("time", HIGHEST)), LOWEST)[self.step]
            self.step = np.append(steps.episodes.spread(steps.episodes.ends), -1)[self.step]
        self.is_timed = (times[self.step] != LOWEST) & (self.time != LOWEST)
        self.delay = np.where(self.is_timed, np.maximum(self.time - times[self.step], 0), 0)
        is_early = self.is_timed & (self.time < begins) & (rules.window is not None or not rules.pays_last_step)
        self.has_step: Flags = (self.step >= 0) & ~is_early
        self.in_window: Flags = self.has_step & (rules.window is None or self.delay <= rules.window)

    @cached_property
    def fingerprints(self) -> Hashes:
        section = salt("reward", self.rules.section) if self.rules.section else salt("reward")
        hashes = hash_values(self.rows["id"], section) + self._nanos.astype(np.uint64)
        return combine(combine(combine(hashes, self.time), self.number), (self.reward + 0.0).view(np.uint64))

    def _own_step(self) -> Ints:
        """A reward belongs to the step with its number or, without one, to the latest step at or before its time."""
        rules, steps, episode, is_numbered = self.rules, self.steps, self.rows.episode, self.number != LOWEST
        if rules.by_id_alone or (rules.pays_last_step and not rules.by_key):
            return latest_before(steps.episode, steps.number, episode, np.full(len(episode), HIGHEST))
        found = np.full(len(episode), -1)
        if is_numbered.any():
            by_number = latest_before(steps.episode, steps.number, episode, self.number)
            fits = np.append(steps.number, 0)[by_number] == self.number
            if rules.by_key:  # the number may be that of a closing row which repeats its last step's key
                keys = pick(steps.columns[step_key(rules.section)], np.append(steps.index, -1)[by_number])
                fits = to_numpy(pc.equal(keys, self.rows["key"]), False)
            found = np.where(fits, by_number, -1)
        if not is_numbered.all():
            timed = np.flatnonzero(steps.has("time"))
            by_time = latest_before(steps.episode[timed], steps.values("time", 0)[timed], episode, self.time)
            found = np.where(is_numbered, found, np.append(timed, -1)[by_time])
        return found


@dataclass(frozen=True)
class SettledRewards:
    logs: list[tuple[Matches, Ints]]  # for each reward log, its rows and their outcomes
    rejected: pa.Table  # the quarantine's rows
    stats: Stats
