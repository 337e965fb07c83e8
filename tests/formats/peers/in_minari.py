import os
from pathlib import Path

import minari
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer


def _space(value):
    if isinstance(value, dict):
        return spaces.Dict({name: _space(part) for name, part in value.items()})
    if isinstance(value, tuple):
        return spaces.Tuple(map(_space, value))
    if isinstance(value, list):
        return spaces.Text(100)
    if value.dtype == np.int64:
        return spaces.Discrete(5) if value.ndim == 1 else spaces.MultiDiscrete(np.full(value.shape[1:], 5))
    low, high = (0, 255) if value.dtype == np.uint8 else (-np.inf, np.inf)
    return spaces.Box(low, high, value.shape[1:], value.dtype)


def write(path, episodes, data_format, jpeg=False):
    os.environ["MINARI_DATASETS_PATH"] = str(Path(path).parent)
    buffers = []
    for number, each in enumerate(episodes):
        is_last = np.arange(len(each["rews"])) == len(each["rews"]) - 1
        buffers.append(
            EpisodeBuffer(
                seed=2**64 - 1 - number if number % 2 else number,
                observations=each["obs"],
                actions=each["acts"],
                rewards=each["rews"],
                terminations=is_last & each["terminated"],
                truncations=is_last & (not each["terminated"]),
                infos=each.get("infos", {}),
            )
        )
    observation_space, action_space = _space(episodes[0]["obs"]), _space(episodes[0]["acts"])
    minari.create_dataset_from_buffers(
        Path(path).name,
        buffers,
        observation_space=observation_space,
        action_space=action_space,
        data_format=data_format,
        jpeg_encoding=jpeg,
    )


def _load(path):
    os.environ["MINARI_DATASETS_PATH"] = str(Path(path).parent)
    return minari.load_dataset(Path(path).name)


def _step(tree, at):
    return {name: _step(part, at) for name, part in tree.items()} if isinstance(tree, dict) else tree[at]


def read(path):
    dataset, episodes = _load(path), []
    for each in dataset:
        assert all(_step(each.observations, at) in dataset.observation_space for at in range(len(each) + 1))
        assert all(action in dataset.action_space for action in each.actions)
        assert each.terminations[-1] != each.truncations[-1]
        episode = {"obs": each.observations, "acts": each.actions, "rews": each.rewards, "infos": each.infos}
        episodes.append(episode | {"terminated": bool(each.terminations[-1])})
    assert dataset.total_steps == sum(len(each["rews"]) for each in episodes)
    assert Path(path).name in minari.list_local_datasets()
    keys = ("description", "homepage", "citation", "license", "supervised_keys")
    return episodes, {key: dataset.storage.metadata.get(key) for key in keys}


def iterate(path):
    for _ in _load(path):
        pass
