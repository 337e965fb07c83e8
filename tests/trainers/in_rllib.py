"""Reads each export with the real RLlib, and trains on the vectors. .ci/trainers runs this in RLlib's environment.

No Ray cluster is started, since one contacts cloud metadata addresses and Ray's usage server even with reporting off.
So pyarrow reads the files, and the rest is Ray's and RLlib's own code: blocks, episodes, connectors and the learner.
"""

import os
import sys
from pathlib import Path

os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # is read on import

import numpy as np
import pyarrow.parquet as pq
import ray
from gymnasium.spaces import Box, Discrete
from ray.data.block import BlockAccessor
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.marwil import MARWILConfig
from ray.rllib.offline.offline_prelearner import OfflinePreLearner

from tests.trainers import logs

FOLDER = Path(sys.argv[1])
VECTORS = Box(-np.inf, np.inf, (3,), np.float32)
CASES = {
    "discrete": (MARWILConfig, VECTORS, Discrete(4)),
    "continuous": (BCConfig, VECTORS, Box(-1, 1, (2,), np.float32)),
    "pixels": (BCConfig, Box(0, 255, (42, 42, 3), np.uint8), Discrete(4)),
}


def no_cluster(*arguments, **options):
    raise AssertionError("this check must not start a Ray cluster")


ray.init = no_cluster
for name, (algorithm, *spaces) in CASES.items():
    path = FOLDER / f"{name}-rllib/train"
    config = algorithm().environment(observation_space=spaces[0], action_space=spaces[1])
    config = config.offline_data(input_=str(path), dataset_num_iters_per_learner=1)
    modules = config.get_multi_rl_module_spec(spaces={"default_policy": tuple(spaces)})
    config = config.rl_module(rl_module_spec=modules)
    reader = OfflinePreLearner(config=config, spaces=tuple(spaces))
    rows = BlockAccessor.for_block(pq.read_table(path)).to_batch_format("numpy")
    episodes = reader._map_to_episodes(rows)["episodes"]
    found = [
        logs.row(each.observations[0], each.actions[0], each.rewards[0], each.observations[1], *flags)
        for each in episodes
        for flags in [(each.is_terminated, each.is_truncated)]
    ]
    assert sorted(found) == logs.transitions(name), name
    assert episodes[0].observations[0] in spaces[0], name
    batch = reader(rows)
    assert batch["default_policy/obs"].shape[1:] == spaces[0].shape, name
    if name == "pixels":
        continue  # RLlib's default model needs a connector that turns pixels into floats
    learner = config.learner_class(config=config, module_spec=modules)
    learner.build()
    loss = learner.update(episodes=episodes)["default_policy"]["total_loss"]
    assert np.isfinite(loss.peek() if hasattr(loss, "peek") else loss), name
print(f"RLlib {ray.__version__}: passed")
