"""This lays rows of the episodes table out as transitions, so that a dataset without those can be compared too."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import is_list, offsets_of, owners, pick, places, to_numpy, unlist


def transitions_of(episodes: Arrays, states: Collection[str]) -> Arrays:
    """Return a row for each step that makes a transition. `states` names the lists that also hold a final state.

    A last step that makes none shows in the row before it: in `next_action`, the next state and `total_reward`.
    """
    lengths, has_final, terminated = (to_numpy(episodes[name]) for name in ("length", "has_final_state", "terminated"))
    counts = lengths - ~(terminated | has_final)
    episode, place = owners(counts), places(counts)
    is_last = place == counts[episode] - 1
    columns = {"mdp_id": take(episodes["mdp_id"], episode), "step_index": pa.array(place)}
    for name, column in episodes.items():
        if is_list(column.type):
            entries, items = unlist(column)
            at = offsets_of(entries)[episode] + place
            columns[name] = take(items, at)
            if name in states or name in ("action", "action_presence"):
                columns[f"next_{name}"] = pick(items, np.where(place + 1 < entries[episode], at + 1, -1))
    if "reward" in columns:
        columns["reward"] = columns["reward"].cast(pa.float32())
        columns["total_reward"] = pick(episodes["total_reward"], np.where(is_last, episode, -1))
    ends = terminated[episode]
    return columns | {"terminated": pa.array(is_last & ends), "truncated": pa.array(is_last & ~ends)}
