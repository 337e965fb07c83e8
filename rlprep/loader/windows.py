"""This module cuts episodes into windows, which are runs of consecutive steps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rlprep.loader.batches import Picker, TableRows
from rlprep.loader.columns import Columns, Ragged, take


@dataclass(frozen=True, eq=False)
class Windows(TableRows):
    """Windows start every `stride` steps, until one reaches the episode's end. That one may be short."""

    states: frozenset[str]  # the columns that also hold the state after the last step
    length: int
    stride: int
    drop_short: bool
    returns_to_go: bool
    shown: frozenset[str]  # the columns that the batches have, of those that are read

    @cached_property
    def counts(self) -> np.ndarray:
        return np.array(self.table.map(lambda group: self._count(group["length"]).sum(), ["length"]), int)

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "length": self.length, "stride": self.stride, "drop_short": self.drop_short}

    def picker(self, pool: Columns) -> Picker:
        edges = np.append(0, np.cumsum(self._count(pool["length"])))
        returns = {"returns_to_go": _returns_to_go(pool["reward"])} if self.returns_to_go else {}
        pool = {name: column for name, column in pool.items() if name in self.shown} | returns

        def pick(windows: np.ndarray) -> Columns:
            episodes = np.searchsorted(edges, windows, side="right") - 1
            return self._cut(pool, episodes, (windows - edges[episodes]) * self.stride)

        return pick

    def _count(self, steps: np.ndarray) -> np.ndarray:
        """Return the number of windows in episodes of these lengths."""
        if self.drop_short:
            return np.maximum((steps - self.length) // self.stride + 1, 0)
        to_reach_the_end = -(-np.maximum(steps - self.length, 0) // self.stride) + 1
        return np.minimum(to_reach_the_end, -(-steps // self.stride))

    def _cut(self, pool: Columns, episodes: np.ndarray, start: np.ndarray) -> Columns:
        steps_left = pool["length"][episodes] - start
        is_last = steps_left <= self.length
        cut: Columns = {"window_start": start}
        for name, column in pool.items():
            if isinstance(column, Ragged):
                lengths = np.minimum(column.lengths[episodes] - start, self.length + (name in self.states))
                view = Ragged(column.values, column.starts[episodes] + start, lengths, column.is_null[episodes])
                cut[name] = take(view, np.arange(len(episodes)))
            else:
                cut[name] = take(column, episodes)
        cut["length"] = np.minimum(steps_left, self.length)
        ends = np.cumsum(cut["length"])
        places = np.arange(ends[-1]) + np.repeat(start - ends + cut["length"], cut["length"])
        cut["step_index"] = Ragged(places, ends - cut["length"], cut["length"], np.zeros(len(ends), bool))
        for name in cut.keys() & {"terminated", "truncated"}:
            cut[name] &= is_last
        if "has_final_state" in cut:
            cut["has_final_state"] |= ~is_last
        return cut


def _returns_to_go(rewards: Ragged) -> Ragged:
    """Sum each episode's rewards from its end. One running sum over all episodes would lose small rewards."""
    rewards = take(rewards, np.arange(len(rewards.lengths)))
    sums = np.empty(len(rewards.values))
    by_length = np.argsort(rewards.lengths)
    for alike in np.split(by_length, np.flatnonzero(np.diff(rewards.lengths[by_length])) + 1):
        backwards = rewards.starts[alike, None] + np.arange(rewards.lengths[alike[0]])[::-1]
        sums[backwards] = rewards.values[backwards].cumsum(axis=1)
    return replace(rewards, values=sums)
