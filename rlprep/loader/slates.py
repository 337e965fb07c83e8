"""This module pads slates of unequal length to one size, so that a batch of them is an array with a mask."""

from typing import Any

import numpy as np

from rlprep.errors import InputError
from rlprep.loader.columns import Columns, Ragged, finish, length_mask

SLATE_KINDS = ("slate", "open_slate")
# What fills the places past a slate's end. A propensity of 1 leaves products and logarithms as they are.
FILLERS = {"action": -1, "next_action": -1, "action_index": -1, "slate_rewards": 0, "slate_probabilities": 1}
_MASKS = {"action": "slate_mask", "next_action": "next_slate_mask"}


def longest_slate(columns: Columns) -> int:
    """Return the length of the longest slate. It is at least 1, since a maximum over positions needs one."""
    return max((int(columns[name].lengths.max(initial=1)) for name in FILLERS if name in columns), default=1)


def padded_slates(name: str, column: Ragged, size: int) -> dict[str, Any]:
    """Return a column as [rows, size], and for the actions also their mask. Text is padded with None."""
    if (longest := column.lengths.max(initial=0)) > size:
        raise InputError(f"a slate has {longest} items, but slate_size is {size}.\nRaise slate_size, or leave it out.")
    values, mask = finish(column.values), length_mask(column.lengths, size)
    padded = np.full(mask.shape, None if values.dtype == object else FILLERS[name], values.dtype)
    padded[mask] = values
    if column.is_null.any():  # only propensities may be null
        padded[column.is_null] = np.nan
    return {name: padded} | ({_MASKS[name]: mask} if name in _MASKS else {})
