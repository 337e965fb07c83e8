import numpy as np
import pyarrow as pa

import rlprep

BOTH = ["transitions", "episodes"]


def built(path, data, tables=("transitions",), split="train", **spec):
    spec = {"output": {"path": path, "tables": list(tables)}, "checks": {"enabled": False}} | spec
    rlprep.build(spec, data, workers=1)
    return rlprep.load(path, split)


def values(found):
    return {name: each.value for name, each in found.estimates.items()}


def coin_flips(lengths, seed=0, **columns):
    """Episodes in which a fair coin chooses between the actions 0 and 1, and the action is the reward."""
    lengths = np.asarray(lengths)
    episode = np.repeat(np.arange(len(lengths)), lengths)
    number = np.arange(len(episode)) - (np.cumsum(lengths) - lengths)[episode]
    action = np.random.default_rng(seed).integers(2, size=len(episode))
    log = {"mdp_id": episode, "sequence_number": number, "state_features": number[:, None] * 1.0, "action": action}
    log |= {"reward": action * 1.0, "action_probability": 0.5} | columns
    state = pa.FixedSizeListArray.from_arrays(log.pop("state_features").ravel(), 1)
    return pa.table(
        {name: np.broadcast_to(each, len(episode)) for name, each in log.items()} | {"state_features": state}
    )


def always(*row):
    return lambda batch: np.tile(row, (len(batch), 1))
