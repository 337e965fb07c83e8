"""This module handles the files of d3rlpy 1, which use D4RL's array names and have end flags of their own."""

from collections.abc import Collection
from typing import Any

import numpy as np

from rlprep.pipelines.codecs.damage import entry
from rlprep.pipelines.formats.flat_arrays import REQUIRED, Dump
from rlprep.pipelines.formats.hdf5 import Stored, read_array, read_flags
from rlprep.pipelines.sources.episodic.trees import reshaped
from rlprep.schemas.spec import Spec

_KEYS = frozenset({"episode_terminals", "discrete_action", "version", "create_mask", "mask_size"})


def is_dump(names: Collection[str]) -> bool:
    return "episode_terminals" in names or "discrete_action" in names


def is_d4rl(names: Collection[str]) -> bool:
    return all(name in names for name in REQUIRED) and not is_dump(names)


def dump_of(path: str, arrays: dict[str, Any], terminals: np.ndarray, spec: Spec) -> Dump | None:
    """Return what a d3rlpy 1 file says about its episodes, or None if the file has none of d3rlpy's own arrays."""
    if not is_dump(arrays):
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
    return Dump(ends | terminals, is_discrete, has_closing_rows, _KEYS, notices)
