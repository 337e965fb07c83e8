"""An episode as a format stores it, before it is laid out as rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.pipelines.sources.episodic.trees import Tree
from rlprep.schemas.spec import Columns
from rlprep.schemas.tables import RESERVED

# Columns that have a meaning for the stages, and no value on a closing row.
STEP_ROLES = frozenset({"action", "reward", "discount", "action_probability", "info"})
EMPTY_EPISODES = "Some episodes hold nothing, not even a first observation, and give no row."
_TAKEN = RESERVED | {*Columns.model_fields, "observation", "next_observation", "split", "ds", "last_reward"}


@dataclass
class Episode:
    """T actions, and T + 1 observations if the final one is known, else T.

    A Python list in `steps` or `metadata` holds free-form values, which may be absent or differ in shape.
    """

    id: str
    number: int  # in its file, from 0
    share: float  # how much of the piece has been read by its end
    observation: Tree
    action: Tree | None  # None if T is 0
    terminated: bool | np.ndarray  # of the episode, or of each step
    truncated: bool | np.ndarray
    steps: dict[str, Tree | list[Any]] = field(default_factory=dict)  # by column: T entries, or one per observation
    metadata: dict[str, Tree | list[Any]] = field(default_factory=dict)  # by column: one entry
    notices: list[str] = field(default_factory=list)


def step_column(name: str) -> str:
    """The column for a field of step metadata: its own name, unless that means something else here."""
    return f"step_{name}" if name in _TAKEN else name


def episode_column(name: str, steps: dict[str, Any]) -> str:
    while name in _TAKEN or name in steps:
        name = f"episode_{name}"
    return name


def step_metadata(fields: dict[str, Tree]) -> dict[str, Tree]:
    """Fields by column. A propensity and an info as text, which exports write, get their roles back."""
    columns = {}
    for name, tree in fields.items():
        if name == "action_probability" and isinstance(tree, np.ndarray) and tree.ndim == 1:
            columns[name] = pa.array(tree, from_pandas=True)  # NaN stands for none
        elif name == "info" and isinstance(tree, pa.StringArray):
            columns[name] = tree
        else:
            column = step_column(name)
            while column != name and column in fields:
                column = f"step_{column}"
            columns[column] = tree
    return columns
