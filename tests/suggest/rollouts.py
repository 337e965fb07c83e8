"""Real rollouts of Gymnasium's environments, and the ways in which people save them."""

from dataclasses import dataclass
from functools import cache

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd

MODES = {"next": gym.vector.AutoresetMode.NEXT_STEP, "same": gym.vector.AutoresetMode.SAME_STEP}
LIMITS = {"Pendulum-v1": 30, "MountainCar-v0": 30, "CartPole-v1": 25, "Taxi-v4": 30, "Acrobot-v1": 30}


@dataclass
class Rollout:
    arrays: dict  # [steps, ...], or [steps, environments, ...]
    is_vector: bool
    episodes: list  # the return and length of each, as the environment reported them
    unfinished: list  # the same, for those that were running when the logging stopped
    time_outs: int

    def expected(self):
        every = [*self.episodes, *self.unfinished]
        return sorted(total for total, _ in every), sorted(length for _, length in every)

    def pick(self, **names):
        """The arrays under other names, as in pick(state="obs")."""
        return {name: self.arrays[own] for name, own in names.items()}

    def frame(self, **names):
        """A table with a column for each coordinate. A name may show where its number goes, as in s{}."""
        arrays, columns = self.pick(**names), {}
        steps, envs = self.arrays["reward"].shape if self.is_vector else (len(self.arrays["reward"]), 1)
        for name, array in arrays.items():
            flat = array.reshape(steps * envs, -1)
            pattern = name if "{}" in name or array.ndim == 1 + self.is_vector else name + "_{}"
            columns |= {pattern.format(place): values for place, values in enumerate(flat.T)}
        return pd.DataFrame(columns)


def _make(name):
    env = gym.make(name, max_episode_steps=LIMITS.get(name))
    return gym.wrappers.FlattenObservation(env) if name == "Blackjack-v1" else env


@cache
def single(name, steps=300, seed=0):
    env = gym.wrappers.RecordEpisodeStatistics(_make(name))
    env.action_space.seed(seed)
    obs, rows, episodes, t = env.reset(seed=seed)[0], [], [], 0
    for _ in range(steps):
        action = env.action_space.sample()
        following, reward, terminated, truncated, info = env.step(action)
        row = {"obs": obs, "action": action, "reward": float(reward), "next_obs": following}
        rows.append(row | {"terminated": terminated, "truncated": truncated, "episode": len(episodes), "t": t})
        obs, t = following, t + 1
        if terminated or truncated:
            episodes.append((info["episode"]["r"], info["episode"]["l"]))
            obs, t = env.reset()[0], 0
    return _rollout(rows, False, episodes, [(env.episode_returns, t)] if t else [])


@cache
def vector(name, mode, steps=150, envs=3, seed=0):
    def make():
        return gym.wrappers.RecordEpisodeStatistics(_make(name), buffer_length=10**6)

    env = gym.vector.SyncVectorEnv([make] * envs, autoreset_mode=MODES[mode])
    env.action_space.seed(seed)
    obs, rows, counts = env.reset(seed=seed)[0], [], np.zeros(envs, int)
    for step in range(steps):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        row = {"obs": obs, "action": action, "reward": reward, "next_obs": following, "episode": counts}
        rows.append(
            row | {"terminated": terminated, "truncated": truncated, "env": np.arange(envs), "t": [step] * envs}
        )
        obs, counts = following, counts + (terminated | truncated)
    episodes = [pair for own in env.envs for pair in zip(own.return_queue, own.length_queue, strict=True)]
    running = [own for own, ended in zip(env.envs, terminated | truncated, strict=True) if not ended]
    return _rollout(
        rows, True, episodes, [(own.episode_returns, own.episode_lengths) for own in running if own.episode_lengths]
    )


def _rollout(rows, is_vector, episodes, unfinished):
    arrays = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    arrays["done"] = arrays["terminated"] | arrays["truncated"]
    arrays["timeout"] = arrays["truncated"] & ~arrays["terminated"]
    return Rollout(arrays, is_vector, episodes, unfinished, int(arrays["timeout"].sum()))


def save(rollout, path, **names):
    if path.suffix == ".csv":
        envs = {"env_id": "env"} if rollout.is_vector and "env" not in names.values() else {}
        rollout.frame(**envs, **names).to_csv(path, index=False)
    elif path.suffix == ".npz":
        np.savez(path, **rollout.pick(**names))
    else:
        with h5py.File(path, "w") as file:
            for name, array in rollout.pick(**names).items():
                file[name] = array
    return path
