"""RLDS: a TFDS folder of features.json, dataset_info.json and TFRecord shards, with an episode in each record."""

import posixpath
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from rlprep.errors import InputError, listing
from rlprep.pipelines.sources.base import File, Source
from rlprep.pipelines.sources.episodic.damage import reading
from rlprep.pipelines.sources.episodic.episode import EMPTY_EPISODES, Episode, episode_column, step_metadata
from rlprep.pipelines.sources.episodic.source import (
    EpisodePiece,
    about,
    folder_of,
    id_prefixes,
    make_source,
    ranges,
    read_json,
)
from rlprep.pipelines.sources.episodic.tfds_features import Feature, features_of
from rlprep.pipelines.sources.episodic.tfrecord import parse_example, read_records
from rlprep.pipelines.sources.episodic.trees import Tree, cut, grow, leaves, length, squeezed
from rlprep.schemas.spec import Spec

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_SMALLEST_RECORD = 16
_PADDED_REWARD = (
    "Some steps marked is_last have a reward, which RLDS defines as padding, so it is not counted. "
    "To add it to the step before, set columns.reward: {reward: 1, last_reward: 1}."
)


def open_source(files: list[File], spec: Spec) -> Source:
    prefix_of = id_prefixes(files)
    sizes = {file.path: file.size for file in files}
    folders = sorted(
        folder_of(file)
        for file in files
        if file.path.endswith("/features.json") and f"{folder_of(file)}/dataset_info.json" in sizes
    )
    if not folders:
        raise InputError(
            "TFRecord shards can be read only with their features.json and dataset_info.json.\n"
            "Name the folder that holds those."
        )
    _refuse_versions(folders)
    pieces: list[EpisodePiece] = []
    notices = []
    for folder in folders:
        features, unread = _features(f"{folder}/features.json")
        if unread:
            notices.append(f"These features are of a kind that cannot be read, and are left out: {listing(unread)}.")
        with reading(f"{folder}/dataset_info.json"):
            info = read_json(f"{folder}/dataset_info.json")
            pieces += _pieces(folder, info, sizes, features, prefix_of(folder))
            stated = about(
                description=info.get("description"),
                citation=info.get("citation"),
                homepage=next(iter(info.get("location", {}).get("urls", ())), None),
                license=info.get("redistributionInfo", {}).get("license"),
            )
    defaults = {"about": stated} if len(folders) == 1 else {}
    return make_source("rlds", pieces, spec, defaults=defaults, notices=list(dict.fromkeys(notices)))


def _refuse_versions(folders: list[str]) -> None:
    """Two versions of a dataset would give most episodes twice."""
    parents = [posixpath.dirname(folder) for folder in folders if re.search(r"/\d+\.\d+\.\d+$", folder)]
    for parent in parents:
        if parents.count(parent) > 1:
            raise InputError(f"{parent} holds several versions of one dataset.\nName the folder of one version.")


def _features(path: str) -> tuple[list[Feature], list[str]]:
    with reading(path):
        stored = read_json(path)
        if "featuresDict" not in stored:
            raise InputError(f"{path} is not in the form that TFDS has written since 4.5.\nSave it with a newer TFDS.")
        found = list(features_of(stored))
    features = [feature for feature in found if isinstance(feature, Feature)]
    for name in ("observation", "action"):
        if not any(feature.path[:2] == ("steps", name) and feature.sequences for feature in features):
            raise InputError(f'{path} has no "steps" with an {name} that can be read.\nName an RLDS dataset.')
    unread = [item for item in found if not isinstance(item, Feature)]
    if parts := ["/".join(item) for item in unread if item[:2] == ("steps", "action")]:
        raise InputError(f'{path}: "{parts[0]}" is of a kind that cannot be read.\nStore it as a tensor.')
    return features, ["/".join(item) for item in unread]


def _pieces(
    folder: str, info: dict[str, Any], sizes: dict[str, int], features: list[Feature], prefix: str
) -> Iterator[EpisodePiece]:
    if info.get("fileFormat", "tfrecord") != "tfrecord":
        raise InputError(f'{folder} is stored as {info["fileFormat"]}.\nWrite it with file_format="tfrecord".')
    for split in info.get("splits", ()):
        counts, before = [int(count) for count in split.get("shardLengths", ())], 0
        for shard, count in enumerate(counts):
            path = f"{folder}/{_shard_name(info['name'], split, shard, len(counts))}"
            if path not in sizes:
                raise InputError(f"{path} is missing, though dataset_info.json lists it.\nCopy the dataset again.")
            if count * _SMALLEST_RECORD > sizes[path] or (sizes[path] and count < 1):
                raise InputError(
                    f"{path} is cut off or corrupt: its {sizes[path]:,} bytes should hold {count:,} episodes.\n"
                    "Copy the dataset again."
                )
            for run, size in ranges([sizes[path] / max(count, 1)] * count):
                read = partial(_episodes, path, run, count, features, prefix, split["name"], before)
                yield EpisodePiece(path, size, read, re.sub(r"\W", "_", split["name"], flags=re.ASCII))
            before += count


def _shard_name(dataset: str, split: dict[str, Any], shard: int, shards: int) -> str:
    digits = max(5, len(str(shards)))
    index, total = f"{shard:0{digits}}", f"{shards:0{digits}}"
    values = {
        "DATASET": dataset, "SPLIT": split["name"], "FILEFORMAT": "tfrecord",
        "SHARD_INDEX": index, "NUM_SHARDS": total, "SHARD_X_OF_Y": f"{index}-of-{total}",
    }  # fmt: skip
    return re.sub(r"\{(\w+)\}", lambda found: values[found[1]], split.get("filepathTemplate") or _TEMPLATE)


def _episodes(
    path: str, run: range, total: int, features: list[Feature], prefix: str, split: str, before: int
) -> Iterator[Episode]:
    for number, record in read_records(path, run, total):
        with reading(path, f"episode {number}"):
            example = parse_example(record)
            fields = grow({feature.path: feature.decode(example) for feature in features})
            has_id = getattr(fields.get("mdp_id"), "type", None) == "string"
            name = fields.pop("mdp_id")[0].as_py() if has_id else f"{split}/{before + number}"
            episode = _episode(prefix + name, number, (number + 1 - run.start) / len(run), fields)
        yield episode


def _episode(name: str, number: int, share: float, fields: dict[str, Tree]) -> Episode:
    steps = fields.pop("steps")
    rows = length(steps["observation"])
    if any(len(leaf) != rows for _, leaf in leaves(steps)) or any(len(leaf) != 1 for _, leaf in leaves(fields)):
        raise ValueError("its features differ in their number of steps")
    if not rows:
        return Episode(name, number, share, {}, None, False, False, notices=[EMPTY_EPISODES])
    is_terminal, is_last = (np.reshape(steps.pop(key, [False] * rows), rows) != 0 for key in ("is_terminal", "is_last"))
    steps.pop("is_first", None)
    observation, action = steps.pop("observation"), steps.pop("action")
    numbers = {key: squeezed(steps.pop(key)) for key in ("reward", "discount") if key in steps}

    # Where is_last is never set, every step is real and the final observation is unknown.
    count, notices = rows - int(is_last[-1]), []
    columns = numbers | step_metadata(steps)
    columns |= {key: cut(columns[key], 0, count) for key in (*numbers, "info", "action_probability") if key in columns}
    if isinstance(reward := numbers.get("reward"), np.ndarray) and reward.ndim == 1:
        columns["last_reward"] = np.zeros(rows)
        columns["last_reward"][count:] = reward[count:]
        notices = [_PADDED_REWARD] if np.nan_to_num(reward[count:]).any() else []
    metadata = {episode_column(key, columns): tree for key, tree in fields.items()}
    is_last[-1] = True
    action = cut(action, 0, count) if count else None
    truncated = is_last & ~is_terminal
    return Episode(name, number, share, observation, action, is_terminal, truncated, columns, metadata, notices)
