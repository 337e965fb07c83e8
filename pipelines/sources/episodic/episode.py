"""This module defines an episode as a format's reader gives it, and names the columns for its metadata."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.pipelines.sources.episodic.trees import Tree, decoded
from rlprep.schemas.spec import Columns
from rlprep.schemas.tables import RESERVED

# Columns that have a meaning for the stages, and no value on a closing row.
STEP_ROLES = frozenset({"action", "reward", "discount", "action_probability", "info"})
EMPTY_EPISODES = "Some episodes hold nothing, not even a first observation, and give no row."
LARGE_METADATA = "large_metadata"  # the one column of episode metadata that only the first step holds
_TAKEN = RESERVED | {
    *Columns.model_fields,
    "observation",
    "next_observation",
    "split",
    "ds",
    "last_reward",
    LARGE_METADATA,
}


@dataclass
class Episode:
    """An episode has T actions, and T + 1 observations if the final one is known, or else T.

    A Python list in `steps` or `metadata` holds free-form values, which may be absent or differ in shape.
    """

    id: str
    number: int  # in its file, from 0
    share: float  # how much of the input split has been read by its end
    observation: Tree
    action: Tree | None  # None if T is 0
    terminated: bool | np.ndarray  # of the episode, or of each step
    truncated: bool | np.ndarray
    steps: dict[str, Tree | list[Any]] = field(default_factory=dict)  # by column: T entries, or one per observation
    metadata: dict[str, Tree | list[Any]] = field(default_factory=dict)  # by column: one entry
    notices: list[str] = field(default_factory=list)
    filler: int = 0  # as in `Chunk`
    file: str = ""  # that holds it, where the input split is a folder


def column_for(name: str, prefix: str, siblings: Container[str], taken: Container[str] = ()) -> str:
    """Return the column for a field of metadata: its own name, unless that means something else here."""
    column = name
    while column in _TAKEN or column in taken or (column != name and column in siblings):
        column = f"{prefix}_{column}"
    return column


def episode_metadata(fields: dict[str, Any], steps: Container[str]) -> dict[str, Any]:
    """Return the fields of episode metadata by column."""
    return {column_for(name, "episode", fields, steps): value for name, value in fields.items()}


def step_metadata(fields: dict[str, Tree]) -> dict[str, Tree]:
    """Return the fields of step metadata by column. A propensity or a text info from an export gets its role back."""
    columns = {}
    for name, stored in fields.items():
        tree = decoded(stored) if name in STEP_ROLES else stored
        if name == "action_probability" and isinstance(tree, np.ndarray) and tree.ndim == 1:
            columns[name] = pa.array(tree, from_pandas=True)  # NaN stands for none
        elif name == "info" and isinstance(tree, pa.StringArray):
            columns[name] = tree
        else:
            columns[column_for(name, "step", fields)] = tree
    return columns
