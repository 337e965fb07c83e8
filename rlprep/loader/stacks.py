"""This module gives a row for each step, with the states that led to it and the actions that follow from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlprep.loader.actions import ActionForm
from rlprep.loader.batch import Batch
from rlprep.loader.batches import Picker, TableRows
from rlprep.loader.columns import Columns, Ragged, take

ADDED = {"step_index", "history_mask", "chunk_mask"}
_CHUNKED = {"action", "action_presence", "raw_action", "action_index", "action_id"}


@dataclass(frozen=True, eq=False)
class Stacks(TableRows):
    """Each row has `history` states, of which its own is the last, and `chunk` actions, of which it is the first."""

    states: frozenset[str]
    history: int
    chunk: int

    @cached_property
    def counts(self) -> np.ndarray:
        return np.array(self.table.map(lambda group: group["length"].sum(), ["length"]), int)

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "history": self.history, "chunk": self.chunk}

    def picker(self, pool: Columns) -> Picker:
        edges = np.append(0, np.cumsum(pool["length"]))

        def pick(steps: np.ndarray) -> Columns:
            episodes = np.searchsorted(edges, steps, side="right") - 1
            return self._cut(pool, episodes, steps - edges[episodes])

        return pick

    def _cut(self, pool: Columns, episodes: np.ndarray, step: np.ndarray) -> Columns:
        """Return the rows' columns. The entries of a stacked column lie end to end."""
        own, last = step[:, None], pool["length"][episodes, None] - 1
        past, coming = own + np.arange(1 - self.history, 1), own + np.arange(self.chunk)
        places = dict.fromkeys(_CHUNKED, np.minimum(coming, last)) | dict.fromkeys(self.states, np.maximum(past, 0))
        cut: Columns = {}
        for name, column in pool.items():
            if isinstance(column, Ragged):
                cut[name] = take(column.values, (column.starts[episodes, None] + places.get(name, own)).ravel())
            else:
                cut[name] = take(column, episodes)
        for name in cut.keys() & {"terminated", "truncated"}:
            cut[name] &= step == last[:, 0]
        return cut | {"step_index": step, "history_mask": past >= 0, "chunk_mask": coming <= last}


@dataclass(frozen=True)
class StackForm:
    """Calling this with the columns that `Stacks` has picked returns their batch."""

    actions: ActionForm
    states: frozenset[str]

    def __call__(self, rows: Columns) -> Batch:
        actions, shaped = self.actions.sized_for(rows), dict[str, Any]()
        for name, column in rows.items():
            values = actions({name: column})
            if name in self.states or name in _CHUNKED:
                values = _folded(values, rows["history_mask" if name in self.states else "chunk_mask"].shape)
            shaped.update(values.items())
        return Batch._of(shaped)


def _folded(values: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(values, Batch):
        return Batch._of({name: _folded(child, shape) for name, child in values.items()})
    return values.reshape(shape + values.shape[1:])
