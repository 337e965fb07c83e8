"""This module handles the files of d3rlpy 1, which use D4RL's array names and have end flags of their own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlprep.errors import InputError
from rlprep.pipelines.codecs.damage import entry
from rlprep.pipelines.formats.hdf5 import Stored, read_array, read_flags
from rlprep.pipelines.sources.episodic.episode import Episode
from rlprep.pipelines.sources.episodic.trees import cut, length, reshaped
from rlprep.schemas.spec import Spec

KEYS = frozenset({"episode_terminals", "discrete_action", "version", "create_mask", "mask_size"})


@dataclass(frozen=True)
class Dump:
    """A dump holds what a d3rlpy 1 file says about its episodes, beyond the arrays that D4RL has too."""

    ends: np.ndarray  # for each row, whether an episode ends there
    is_discrete: bool | None
    has_closing_rows: bool
    notices: list[str]


def refuse_version_2(path: str, arrays: dict[str, Any]) -> None:
    if {"num_episodes", "columns"} <= arrays.keys() or {"actions_0", "terminated_0"} <= arrays.keys():
        raise InputError(
            f"{path} was written by d3rlpy 2, and only the files of d3rlpy 1 can be read.\n"
            "Load it with d3rlpy, and pass its episodes to rlprep.build as trajectories (see docs/formats.md)."
        )


def dump_of(path: str, arrays: dict[str, Any], terminals: np.ndarray, spec: Spec) -> Dump | None:
    """Return what a d3rlpy 1 file says about its episodes, or None if the file has none of d3rlpy's own arrays."""
    if not {"episode_terminals", "discrete_action"} & arrays.keys():
        return None
    ends, notices, is_discrete = terminals, [], None
    if "episode_terminals" in arrays:
        ends = reshaped(read_flags(arrays, "episode_terminals"), len(terminals))
    if count := int((terminals & ~ends).sum()):
        notices.append(f"{path} has {count:,} rows with terminals but not episode_terminals. Each ends an episode.")
    if "discrete_action" in arrays:
        is_discrete = bool(reshaped(read_array(entry(arrays, "discrete_action", Stored))))
    has_closing_rows = spec.episodes.last_step == "padding"
    if spec.episodes.last_step == "auto" and is_discrete is not None and "version" not in arrays:
        has_closing_rows = True
        notices.append(
            f"{path} has no version, as d3rlpy 1.0.0 and earlier write it. So in its {len(terminals):,} rows each "
            "reward belongs to the row before, and an episode's last row gives only the final observation. "
            "If each reward is on its action's row, set episodes.last_step: real."
        )
    return Dump(ends | terminals, is_discrete, has_closing_rows, notices)


def with_closing_row(episode: Episode) -> Episode:
    """Return an episode of d3rlpy 1.0.0 or earlier with its rewards moved up a row and its last action dropped.

    In those files a row holds the reward that led to its observation, and the last row's action was never taken.
    """
    count = length(episode.observation) - 1
    steps = {name: cut(tree, 1, None) if name == "reward" else tree for name, tree in episode.steps.items()}
    return replace(episode, action=cut(episode.action, 0, count) if count else None, steps=steps)
