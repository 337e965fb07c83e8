"""This module reads the episodes table as batches of steps, under the names that transitions have."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rlprep.loader.actions import ActionForm
from rlprep.loader.batches import Picker, TableRows
from rlprep.loader.columns import Columns, Ragged, take
from rlprep.loader.table import Table


@dataclass(frozen=True, eq=False)
class EpisodeSteps(TableRows):
    """Each row is a step, so a batch's size does not depend on the length of the episodes."""

    @classmethod
    def of(cls, table: Table, names: list[str], form: ActionForm) -> Self:
        return cls(table, list(dict.fromkeys([*names, "length"])), form)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.array(self.table.map(lambda group: group["length"].sum(), ["length"]), int)

    def picker(self, pool: Columns) -> Picker:
        edges = np.append(0, np.cumsum(pool["length"]))

        def pick(steps: np.ndarray) -> Columns:
            episodes = np.searchsorted(edges, steps, side="right") - 1
            index, is_last = steps - edges[episodes], steps + 1 == edges[episodes + 1]

            def entries(column: Ragged, places: np.ndarray) -> np.ndarray:
                return take(column.values, take(column.starts, episodes) + places)

            picked = {name: entries(column, index) for name, column in pool.items() if isinstance(column, Ragged)}
            gaps = entries(pool["sequence_number"], index + ~is_last) - picked["sequence_number"]
            picked |= {"step_index": index, "time_diff": np.where(is_last, 1, gaps)}
            picked |= {name: take(pool[name], episodes) & is_last for name in ("terminated", "truncated")}
            return ({"mdp_id": take(pool["mdp_id"], episodes)} if "mdp_id" in pool else {}) | picked

        return pick
