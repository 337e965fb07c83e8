"""This module handles one day of episodes that never end, whose steps are published as their values become final."""

import numpy as np
import pyarrow as pa

from rlprep.pipelines.incremental.history import Day, DayHistory
from rlprep.pipelines.incremental.seen import Progress
from rlprep.pipelines.kernels.returns import steps_within
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Flags, Ints, offsets_of
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.assemble.increment import Settled
from rlprep.pipelines.stages.assemble.linked import Linked
from rlprep.pipelines.stages.assemble.matches import Matches
from rlprep.pipelines.stages.assemble.outcomes import Outcome
from rlprep.schemas.spec import microseconds


class ContinuingHistory(DayHistory):
    """This history publishes an episode step by step, and carries only the steps that are not yet due."""

    carried_progress = ("through", "offset", "placed")  # since a slow episode outlasts its seen rows

    def __init__(self, bucket: Bucket, day: Day) -> None:
        super().__init__(bucket, day)
        self.publishes_open_episodes = not day.holds

    def may_quarantine(self, rows: EpisodeRows) -> Flags:
        """Mark the rows that may be quarantined today, since a bad row cannot wait for an end that never comes."""
        return self.episodes_due(rows) | (self.publishes_open_episodes & rows.episodes.any(rows.has("action")))

    def steps_due(self, linked: Linked) -> Flags:
        """Mark the steps that are due, because the rows that fill their horizon and n-step window are old enough."""
        day, steps, episodes, returns = self._day, linked.steps, linked.episodes, self._day.log.returns
        assert returns.horizon
        clock, tick = day.log.clock_of(steps)
        # The first step past which nothing can fall inside the horizon.
        filling = steps_within(clock, episodes.remaining, min(returns.horizon * tick - 1, HIGHEST))
        needed = np.maximum(filling, returns.n_step)
        cutoff = day.midnight - microseconds(day.options.grace) - (day.window or 0)
        recent_before = offsets_of(steps.values("time", HIGHEST) >= cutoff)
        last_needed = np.arange(len(steps)) + np.minimum(needed, episodes.remaining)
        is_old = recent_before[last_needed + 1] == episodes.spread(recent_before[episodes.starts])
        return (needed <= episodes.remaining) & is_old

    def _lacks_step(self, matches: Matches) -> Flags:
        is_ahead = (matches.step < 0) & (matches.number > self.through[matches.rows.episode])
        return np.where(matches.number != LOWEST, is_ahead, ~matches.in_window)

    def _reached(self, finished: EpisodeRows, settled: Settled) -> dict[str, Ints]:
        episode, is_step = finished.episode, finished.has("action")
        is_lost = settled.outcomes.outcome[finished.index] == Outcome.QUARANTINED
        marks = {
            "through": np.where(is_step & ~is_lost, finished.number, self.through[episode]),
            "offset": self.offset[episode] + finished.episodes.count(is_step),
            "spoiled": np.where(is_lost, finished.number, LOWEST),
            "reason": settled.outcomes.reason[finished.index],
            "placed": settled.placed[episode],
        }
        rows = EpisodeRows(
            {name: pa.array(values) for name, values in marks.items()}, np.arange(len(finished)), episode
        )
        return vars(Progress.of(len(self._bucket.ids), rows))
