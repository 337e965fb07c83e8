"""Other formats need actions of one shape, so an export pads each slate to the length of the dataset's longest."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from rlprep.loader.columns import to_arrow
from rlprep.loader.slates import FILLERS_BY_KIND
from rlprep.pipelines.exports import values
from rlprep.pipelines.kernels.segments import is_list, is_valid, lists, to_numpy, unlist

Table = dict[str, pa.Array]


class SlatePadding:
    """This rewrites the slates of the episodes table, and their rewards and propensities, as they are exported."""

    def __init__(self, kind: str, actions: Iterable[pa.Array], item_values: np.ndarray | None) -> None:
        """`actions` are all of the table's, and `item_values` holds the number to write for each item's id."""
        lengths = {length for column in actions for length in np.unique(unlist(column.flatten())[0]).tolist()}
        self._size, self._item_values = max(lengths | {1}), item_values
        self._fillers = FILLERS_BY_KIND[kind] | {"action_presence": 1}  # padding lacks no feature
        self.notices = [
            f"Slates of fewer than {self._size:,} items are padded: ids with -1, features and rewards with 0, and "
            "propensities with 1. A slate of text is a JSON list."
        ] * (lengths != {self._size})

    def __call__(self, table: Table) -> Table:
        return table | {name: self._padded(name, table[name]) for name in self._fillers if name in table}

    def _padded(self, name: str, episodes: pa.Array) -> pa.Array:
        steps, slates = unlist(episodes)
        counts, items = unlist(slates)
        if pa.types.is_string(items.type):
            return lists(pa.array(values.as_json(slates), pa.string()), steps)
        numbers = values.as_array(items) if is_list(items.type) else to_numpy(items, np.nan)
        if name == "action" and self._item_values is not None:
            numbers = self._item_values[numbers]
        padded = np.full((len(slates), self._size, *numbers.shape[1:]), self._fillers[name], numbers.dtype)
        padded[np.arange(self._size) < counts[:, None]] = numbers
        if slates.null_count:
            padded[~is_valid(slates)] = np.nan
        return lists(to_arrow(padded), steps)
