"""This module exports to RLDS: a TFDS folder of TFRecord shards, with an episode in each record."""

import json
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlprep.pipelines.codecs.tfrecord import framed, serialize_example
from rlprep.pipelines.exports import shards
from rlprep.pipelines.exports.episodes import Episode, Export
from rlprep.pipelines.sources.episodic.trees import Tree, leaves

HOLDS_BYTES = True
_CLASSES = "tensorflow_datasets.core.features"
_COMPRESSED_FROM = 256  # values in one step's tensor


def write(export: Export, folder: Path) -> None:
    name = re.sub(r"[^a-z0-9]+", "_", export.name.lower()).strip("_")
    name = name if re.match("[a-z]", name) else f"rlprep_{name}"
    splits = [_write_split(episodes, folder, name, split) for split, episodes in export.splits()]
    about = export.about
    info: dict[str, Any] = {"name": name, "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}
    info |= {key: about[key] for key in ("description", "citation") if key in about}
    if "homepage" in about:
        info["location"] = {"urls": [about["homepage"]]}
    if "license" in about:
        info["redistributionInfo"] = {"license": about["license"]}
    if "supervised_keys" in about:
        info["supervisedKeys"] = {"tuple": {"items": [{"featureKey": key} for key in about["supervised_keys"]]}}
    (folder / "dataset_info.json").write_text(json.dumps(info, indent=2))


def _write_split(episodes: Iterator[Episode], folder: Path, name: str, split: str) -> dict[str, Any]:
    def records() -> Iterator[bytes]:
        for number, episode in enumerate(episodes):
            fields = _fields(episode)
            if number == 0:
                (folder / "features.json").write_text(json.dumps(_describe_episode(fields), indent=2))
            yield serialize_example({"/".join(path): _encode(array) for path, array in leaves(fields)})

    paths: list[Path] = []
    lengths, size = [], 0
    for shard in shards.by_size(records(), len, shards.SHARD_BYTES):
        paths.append(folder / str(len(paths)))
        lengths.append(0)
        with paths[-1].open("wb") as file:
            for record in shard:
                file.writelines(framed(record))
                lengths[-1] += 1
                size += len(record)
    shards.number_shards(paths, f"{name}-{split}.tfrecord-{{}}")
    return {
        "name": split,
        "numBytes": str(size),
        "shardLengths": [str(length) for length in lengths],
        "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
    }


def _fields(episode: Episode) -> dict[str, Tree]:
    """Return an episode's features for T + 1 steps. The last has the final observation and flags, and padding."""
    count = len(episode.action)
    discount = episode.discount
    if discount is None:
        discount = np.ones(count, np.float32)
        discount[-1] = not episode.terminated
    acted = {"action": episode.action, "discount": discount} | (
        {} if episode.reward is None else {"reward": episode.reward}
    )
    is_last = np.arange(count + 1) == count
    steps = {
        "observation": episode.observation,
        "is_first": np.arange(count + 1) == 0,
        "is_last": is_last,
        "is_terminal": is_last & episode.terminated,
        **_padded(acted, repeat=False),
    }
    # Metadata repeats, so that a filter on it keeps the last step with the others.
    steps |= {f"step_{key}" if key in steps else key: tree for key, tree in _padded(episode.steps, repeat=True).items()}
    metadata = {"episode_steps" if key == "steps" else key: tree for key, tree in episode.metadata.items()}
    return {"steps": steps, "mdp_id": np.array([episode.id], object), **metadata}


def _padded(tree: Tree, repeat: bool) -> Tree:
    if isinstance(tree, dict):
        return {name: _padded(branch, repeat) for name, branch in tree.items()}
    return np.concatenate([tree, tree[-1:] if repeat else np.full_like(tree[-1:], "" if tree.dtype == object else 0)])


def _encoding(array: np.ndarray) -> str:
    if array.dtype != object and array.dtype.kind != "f" and math.prod(array.shape[1:]) >= _COMPRESSED_FROM:
        return "zlib"
    # An Example's own lists hold only float32 and int64.
    return "bytes" if array.dtype in (np.float64, np.uint64) else "none"


def _encode(array: np.ndarray) -> np.ndarray | list[bytes]:
    if array.dtype == object:
        return [value.encode() if isinstance(value, str) else value for value in array]
    match _encoding(array):
        case "zlib":
            return [zlib.compress(step.tobytes(), 1) for step in array]
        case "bytes":
            return [step.tobytes() for step in array]
    return array


def _describe_episode(fields: dict[str, Tree]) -> dict[str, Any]:
    described = _describe(fields)
    features = described["featuresDict"]["features"]
    sequence = {"feature": features["steps"], "length": "-1"}
    features["steps"] = {"pythonClassName": f"{_CLASSES}.dataset_feature.Dataset", "sequence": sequence}
    return described


def _describe(tree: Tree) -> dict[str, Any]:
    if isinstance(tree, dict):
        features = {name: _describe(branch) for name, branch in tree.items()}
        return {"pythonClassName": f"{_CLASSES}.features_dict.FeaturesDict", "featuresDict": {"features": features}}
    if isinstance(tree[0], str):
        return {"pythonClassName": f"{_CLASSES}.text_feature.Text", "text": {}}
    tensor = {
        "dtype": "string" if tree.dtype == object else tree.dtype.name,
        "encoding": _encoding(tree),
        "shape": {"dimensions": [str(size) for size in tree.shape[1:]]},
    }
    return {"pythonClassName": f"{_CLASSES}.tensor_feature.Tensor", "tensor": tensor}
