"""This module pads slates of unequal length to one size, so that a batch of them is an array with a mask."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rlprep.errors import InputError
from rlprep.loader.columns import Columns, Ragged, finish, length_mask

# What fills the places past a slate's end. A propensity of 1 leaves products and logarithms as they are.
FILLERS = {"action": -1, "next_action": -1, "action_index": -1, "slate_rewards": 0, "slate_probabilities": 1}
_VECTORS = ("action", "action_presence", "raw_action", "next_action", "next_action_presence")
FILLERS_BY_KIND = {
    "slate": FILLERS,
    "open_slate": FILLERS,
    "feature_slate": FILLERS | dict.fromkeys(_VECTORS, 0) | {"action_id": -1},
}
_MASKS = {"action": "slate_mask", "next_action": "next_slate_mask"}


def longest_slate(columns: Columns, names: Iterable[str]) -> int:
    """Return the length of the longest slate. It is at least 1, since a maximum over positions needs one."""
    return max((int(columns[name].lengths.max(initial=1)) for name in names if name in columns), default=1)


def padded_slates(name: str, column: Ragged, size: int, filler: int) -> dict[str, Any]:
    """Return a column as [rows, size, ...], and for the actions also their mask. Text is padded with None."""
    if (longest := column.lengths.max(initial=0)) > size:
        raise InputError(f"a slate has {longest} items, but slate_size is {size}.\nRaise slate_size, or leave it out.")
    values, mask = finish(column.values), length_mask(column.lengths, size)
    padded = np.full(mask.shape + values.shape[1:], None if values.dtype == object else filler, values.dtype)
    padded[mask] = values
    if column.is_null.any():  # only propensities may be null
        padded[column.is_null] = np.nan
    return {name: padded} | ({_MASKS[name]: mask} if name in _MASKS else {})
