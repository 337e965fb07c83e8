"""Defines what `assemble` asks of a kind of log, and holds the discounting that all kinds share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.kernels.packed import unpack
from rlprep.pipelines.kernels.returns import episode_values, steps_within, window_sums
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Flags, Floats, Ints, Segments
from rlprep.pipelines.stages.assemble.linked import Linked
from rlprep.pipelines.stages.assemble.outcomes import Outcome, Outcomes
from rlprep.schemas.spec import Returns, microseconds


@dataclass(frozen=True)
class LogKind(ABC):
    layout: Layout
    returns: Returns
    actions: ActionSpace

    def closing_rows(self, rows: EpisodeRows) -> Flags:
        """Mark the rows that give an episode's final state, and are not steps."""
        return rows.episodes.last & ~rows.has("action")

    def faults(self, rows: EpisodeRows) -> dict[str, Flags]:
        """Mark the rows that only this kind of log sends to quarantine, by reason."""
        return {}

    def split_by_time(self, rows: EpisodeRows, cuts: list[int]) -> tuple[Ints, Flags]:
        """Return how many cuts lie before each row, and whether it is filtered for running across one."""
        first = np.searchsorted(cuts, rows.episodes.min(rows.values("time", HIGHEST)), "right")
        return first, first != np.searchsorted(cuts, rows.episodes.max(rows.values("time", LOWEST)), "right")

    def link(self, rows: EpisodeRows, rewards: Floats, is_open: Flags) -> Linked:
        """Link each step to the next. `is_open` marks the rows of episodes that go on in a later build."""
        if (overflows := rows.episodes.at_last(rows.number) - rows.number < 0).any():
            raise InputError(
                f"the sequence numbers of the episode {excerpt(rows['id'][int(overflows.argmax())].as_py())} "
                "lie further apart than int64 holds.\nFix the log."
            )
        return self._link(rows, rewards, is_open)

    @abstractmethod
    def _link(self, rows: EpisodeRows, rewards: Floats, is_open: Flags) -> Linked: ...

    def crosses_cut(self, linked: Linked, split: Ints) -> Flags:
        """Mark the steps whose sums take in a reward from another split."""
        return np.zeros(len(split), bool)

    def outcomes_by_id(self, rows: EpisodeRows, outcomes: Outcomes, ids: int) -> Ints:
        """For each id, return QUARANTINED or CARRIED_OUT if that is the outcome of its whole episode, and else -1."""
        by_id = np.full(ids, -1)
        for outcome in (Outcome.QUARANTINED, Outcome.CARRIED_OUT):
            by_id[rows.episode[outcomes.outcome[rows.index] == outcome]] = outcome
        return by_id

    @property
    def has_recurrence(self) -> bool:
        """Tell whether each value must equal the step's reward plus its discount times the next step's value."""
        return self.returns.horizon is None and self.returns.n_step == 1

    @property
    def tick(self) -> int:
        tick = self.returns.tick or 1
        return microseconds(tick) if isinstance(tick, str) else tick

    def clock_of(self, steps: EpisodeRows) -> tuple[Ints, int]:
        """Return each step's time on the clock that the horizon is measured by, and the length of a tick on it."""
        return (np.arange(len(steps)), 1) if self.returns.clock == "steps" else (steps.number, self.tick)

    def _factors(self, steps: EpisodeRows, gap: Ints) -> Floats:
        """Return what going on from each step to the next multiplies by."""
        gamma = self.returns.gamma
        by_clock = gamma if self.returns.clock == "steps" else np.power(gamma, gap / self.tick)
        return by_clock * steps.values("discount", 1.0)

    def _values(
        self, steps: EpisodeRows, runs: Segments, rewards: Floats, factor: Floats
    ) -> tuple[Floats, Ints, Flags]:
        """Return each step's value, how many steps that sums, and whether the episode fills the horizon."""
        horizon = self.returns.horizon
        if horizon is None:
            return episode_values(rewards, factor * ~runs.last), runs.remaining + 1, np.zeros(len(steps), bool)
        clock, tick = self.clock_of(steps)
        reach = steps_within(clock, runs.remaining, min(horizon * tick, HIGHEST))
        is_filled = runs.at_last(clock) - clock >= min((horizon - 1) * tick, HIGHEST)
        return window_sums(rewards, factor, reach)[0], reach, is_filled

    def _logs_next(self, steps: EpisodeRows) -> Flags:
        """Mark the steps that log the state which they led to."""
        if "next_state" in steps:
            return unpack(steps.columns["next_state"])[0].take(steps.index) > 0
        logged = [steps.has(f"next.{name}") for name in self.layout.logs_next if "state" not in steps]
        return np.logical_or.reduce([np.zeros(len(steps), bool), *logged])
