"""This module exports to Minari's format: an HDF5 dataset for each split, with images stored losslessly."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.exports.episodes import Episode, Export
from rlprep.pipelines.formats.hdf5 import h5py
from rlprep.pipelines.sources.episodic.trees import Path as TreePath
from rlprep.pipelines.sources.episodic.trees import Tree, leaves

HOLDS_BYTES = False
_NO_REWARD = "steps have no reward, which Minari requires, so 0 is written"
_COMPRESSED_FROM = 1 << 16  # bytes in one array
_LARGEST_ATTRIBUTE = 60_000  # bytes; HDF5 allows 64 KiB with its header


class _Spaces:
    """This class derives Gymnasium spaces that hold all written values. Numbers get the whole range of their type."""

    def __init__(self) -> None:
        self._example: dict[str, Tree] = {}
        self._characters: dict[TreePath, set[str]] = defaultdict(set)
        self._longest: dict[TreePath, int] = defaultdict(lambda: 1)

    def add(self, trees: dict[str, Tree]) -> None:
        self._example = self._example or trees
        for path, array in leaves(trees):
            if array.dtype == object:
                self._characters[path].update("".join(array))
                self._longest[path] = max(self._longest[path], *map(len, array))

    def of(self, name: str) -> dict[str, Any]:
        return self._space(self._example[name], (name,))

    def _space(self, tree: Tree, path: TreePath) -> dict[str, Any]:
        if isinstance(tree, dict):
            parts = {_key(name): self._space(branch, (*path, name)) for name, branch in tree.items()}
            return {"type": "Dict", "subspaces": parts}
        if tree.dtype == object:
            charset = "".join(sorted(self._characters[path]))
            return {"type": "Text", "min_length": 0, "max_length": self._longest[path], "charset": charset}
        limits: tuple[float, float] = (-np.inf, np.inf) if tree.dtype.kind == "f" else (0, 1)
        if tree.dtype.kind in "iu":
            limits = np.iinfo(tree.dtype).min, np.iinfo(tree.dtype).max
        low, high = (np.full(tree.shape[1:], limit, tree.dtype).tolist() for limit in limits)
        return {"type": "Box", "dtype": tree.dtype.name, "shape": tree.shape[1:], "low": low, "high": high}


def write(export: Export, folder: Path) -> None:
    spaces, totals, longest = _Spaces(), {}, 0
    for split, episodes in export.splits():
        data = folder / f"{split}-v0" / "data"
        data.mkdir(parents=True)
        count = steps = 0
        with h5py.File(data / "main_data.hdf5", "w", track_order=True) as file:
            for episode in episodes:
                _write_episode(export, file.create_group(f"episode_{count}"), count, episode)
                spaces.add({"observations": episode.observation, "actions": episode.action})
                count, steps, has_rewards = count + 1, steps + len(episode.action), episode.reward is not None
                longest = max(longest, len(episode.action))
        totals[split] = {"total_episodes": count, "total_steps": steps, "has_rewards": has_rewards}

    action_space = spaces.of("actions")
    if export.action_values is not None:
        start, end = int(export.action_values.min()), int(export.action_values.max())
        action_space = {"type": "Discrete", "dtype": "int64", "start": start, "n": end - start + 1}
    both = {"observation_space": json.dumps(spaces.of("observations")), "action_space": json.dumps(action_space)}
    environment: dict[str, Any] = {
        "id": "SpacesOnly-v0",
        "entry_point": "rlprep.spaces_only:SpacesOnly",
        "kwargs": both,
    }
    environment |= {"max_episode_steps": longest, "disable_env_checker": True, "additional_wrappers": []}
    for split, counted in totals.items():
        data = folder / f"{split}-v0" / "data"
        metadata = {
            "dataset_id": f"{split}-v0",
            "split": split,
            "data_format": "hdf5",
            "jpeg_encoding": False,
            "minari_version": "0.5.4",
            "dataset_size": round((data / "main_data.hdf5").stat().st_size / 1e6, 1),
            **both,
            "env_spec": json.dumps(environment),
            "action_names": export.manifest.actions,
        }
        (data / "metadata.json").write_text(json.dumps(metadata | counted | export.about))


def _write_episode(export: Export, group: Any, number: int, episode: Episode) -> None:
    count = len(episode.action)
    export.counts[_NO_REWARD] += count * (episode.reward is None)
    rewards = np.zeros(count) if episode.reward is None else episode.reward
    is_last = np.arange(count) == count - 1
    arrays = {
        "observations": episode.observation,
        "actions": episode.action,
        "rewards": rewards,
        "terminations": is_last & episode.terminated,
        "truncations": is_last & (not episode.terminated),
    }
    group.create_group("infos")
    infos = episode.steps | ({} if episode.discount is None else {"discount": episode.discount})
    # Minari's infos start with the reset's. The first step's stands in for it.
    with_reset = [(path, np.concatenate([array[:1], array])) for path, array in leaves(infos, ("infos",))]
    attributes = {"mdp_id": episode.id, "id": number, "total_steps": count, "rewards_sum": rewards.sum()}
    try:
        for path, array in [*leaves(arrays), *with_reset]:
            dtype = h5py.string_dtype() if array.dtype == object else None
            compression = {"compression": "gzip", "compression_opts": 1} if _compresses(array) else {}
            group.create_dataset("/".join(map(_key, path)), data=array, dtype=dtype, **compression)
        for path, array in leaves(episode.metadata):
            name = "/".join(map(_key, path))
            if array.nbytes > _LARGEST_ATTRIBUTE:
                export.counts[f"episodes have a value of {name} that is too large for Minari's metadata"] += 1
            else:
                attributes[f"episode_{name}" if name in attributes else name] = array[0]
        group.attrs.update(attributes)
    except ValueError as error:  # text with a zero byte
        raise InputError(
            f"episode {excerpt(episode.id)} cannot be stored in HDF5: {error}.\nExport it to rlds."
        ) from None


def _compresses(array: np.ndarray) -> bool:
    return array.dtype.kind in "biu" and array.nbytes >= _COMPRESSED_FROM


def _key(name: str) -> str:
    return name.replace("/", "_")  # HDF5 would make a group of it
