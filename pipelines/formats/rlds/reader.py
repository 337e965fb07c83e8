"""This module reads RLDS: a folder of features.json, dataset_info.json and TFRecord shards of whole episodes."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlprep.errors import InputError, listing
from rlprep.pipelines.codecs.damage import DamageError, entry, reading, whole_number
from rlprep.pipelines.codecs.tfrecord import parse_example, read_records
from rlprep.pipelines.formats.rlds.endings import FIELDS, Convention, LastStep, choose
from rlprep.pipelines.formats.rlds.features import Feature, features_of
from rlprep.pipelines.sources.base import File, Source
from rlprep.pipelines.sources.episodic import FORMATS
from rlprep.pipelines.sources.episodic.episode import EMPTY_EPISODES, Episode, episode_metadata, step_metadata
from rlprep.pipelines.sources.episodic.source import (
    EpisodeSplit,
    about,
    folder_of,
    id_prefixes,
    make_source,
    ranges,
    read_json,
)
from rlprep.pipelines.sources.episodic.trees import Deferred, Leaf, Tree, cut, grow, length, reshaped, squeezed
from rlprep.schemas.spec import Spec

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_SMALLEST_RECORD = 16
_ALWAYS_READ = {("mdp_id",), *(("steps", name) for name in (*FIELDS, "is_first"))}
_PADDED_REWARD = (
    "Some steps marked is_last have a reward, which counts as padding. If they are real steps, set episodes.last_step: "
    "real. To add the reward to the step before, set columns.reward: {reward: 1, last_reward: 1}."
)
_UNFINISHED = (
    "Some episodes end with a step of zeros that is not marked is_last, as envlogger writes an unfinished one. "
    "It gives only the final observation. If it is a real step, set episodes.last_step: real."
)
_RESTARTS = "Some episodes have is_first set on a later step. Each record is still read as one episode."
_SAMPLE_SHARDS, _SAMPLE_EPISODES, _SAMPLE_BYTES = 8, 64, 64 << 20


@dataclass(frozen=True)
class _Shard:
    path: str
    split: str
    count: int  # of episodes
    before: int  # episodes in the split's earlier shards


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
    input_splits: list[EpisodeSplit] = []
    notices, listed = [], set()
    for folder in folders:
        features, unread = _features(f"{folder}/features.json")
        if unread:
            notices.append(f"These features are of a kind that cannot be read, and are left out: {listing(unread)}.")
        with reading(f"{folder}/dataset_info.json"):
            info = read_json(f"{folder}/dataset_info.json")
            shards, builder = list(_shards(folder, info, sizes)), entry(info, "moduleName", str, "")
            stated = about(
                description=info.get("description"),
                citation=info.get("citation"),
                homepage=next(iter(entry(entry(info, "location", dict, {}), "urls", list, ())), None),
                license=entry(info, "redistributionInfo", dict, {}).get("license"),
            )
        total = sum(shard.count for shard in shards)
        convention, said = choose(folder, builder, total, partial(_sample, shards, features), spec)
        notices += said
        for shard in shards:
            listed.add(shard.path)
            for run, size in ranges([sizes[shard.path] / max(shard.count, 1)] * shard.count):
                read = partial(_episodes, shard, run, features, prefix_of(folder), convention)
                input_splits.append(
                    EpisodeSplit(shard.path, size, read, re.sub(r"\W", "_", shard.split, flags=re.ASCII))
                )
    if strays := [file.name for file in files if FORMATS["rlds"][1].search(file.path) and file.path not in listed]:
        notices.append(
            f"{len(strays):,} shards are in no dataset_info.json, as when a writer dies before it closes, "
            f"and are not read: {listing(strays, 5)}."
        )
    defaults = {"about": stated} if len(folders) == 1 else {}
    return make_source("rlds", input_splits, spec, defaults=defaults, notices=list(dict.fromkeys(notices)))


def _refuse_versions(folders: list[str]) -> None:
    """Refuse an input that holds two versions of one dataset, which would give most episodes twice."""
    parents = [posixpath.dirname(folder) for folder in folders if re.search(r"/\d+\.\d+\.\d+$", folder)]
    for parent in parents:
        if parents.count(parent) > 1:
            raise InputError(f"{parent} holds several versions of one dataset.\nName the folder of one version.")


def _features(path: str) -> tuple[list[Feature], list[str]]:
    with reading(path):
        stored = read_json(path)
        if entry(stored, "featuresDict", dict, None) is None:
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


def _shards(folder: str, info: dict[str, Any], sizes: dict[str, int]) -> Iterator[_Shard]:
    if entry(info, "fileFormat", str, "tfrecord") != "tfrecord":
        raise InputError(f'{folder} is stored as {info["fileFormat"]}.\nWrite it with file_format="tfrecord".')
    for split in entry(info, "splits", list, ()):
        counts, before = list(map(whole_number, entry(split, "shardLengths", list, ()))), 0
        for shard, count in enumerate(counts):
            path = f"{folder}/{_shard_name(entry(info, 'name', str), split, shard, len(counts))}"
            if path not in sizes:
                raise InputError(f"{path} is missing, though dataset_info.json lists it.\nCopy the dataset again.")
            if count * _SMALLEST_RECORD > sizes[path] or count < (sizes[path] > 0):
                raise InputError(
                    f"{path} is cut off or corrupt: its {sizes[path]:,} bytes should hold {count:,} episodes.\n"
                    "Copy the dataset again."
                )
            yield _Shard(path, split["name"], count, before)
            before += count


def _shard_name(dataset: str, split: dict[str, Any], shard: int, shards: int) -> str:
    digits = max(5, len(str(shards)))
    index, total = f"{shard:0{digits}}", f"{shards:0{digits}}"
    values = {
        "DATASET": dataset, "SPLIT": entry(split, "name", str), "FILEFORMAT": "tfrecord",
        "SHARD_INDEX": index, "NUM_SHARDS": total, "SHARD_X_OF_Y": f"{index}-of-{total}",
    }  # fmt: skip
    return re.sub(
        r"\{(\w+)\}", lambda found: entry(values, found[1]), entry(split, "filepathTemplate", str, "") or _TEMPLATE
    )


def _sample(shards: list[_Shard], features: list[Feature]) -> list[dict[str, Tree]]:
    """Return the actions, rewards and flags of the first episodes of shards that are spread over a dataset."""
    filled = [shard for shard in shards if shard.count]
    chosen = filled[:: -(-len(filled) // _SAMPLE_SHARDS) or 1]
    sample = []
    for shard in chosen:
        room = _SAMPLE_BYTES // len(chosen)
        run = range(min(shard.count, _SAMPLE_EPISODES // len(chosen)))
        for number, record in read_records(shard.path, run, shard.count):
            with reading(shard.path, f"episode {number}"):
                steps = _fields(record, features)["steps"]
                sample.append({name: steps[name] for name in FIELDS if name in steps})
            if (room := room - len(record)) < 0:
                break
    return [steps for steps in sample if length(steps)]


def _fields(record: bytes, features: list[Feature]) -> dict[str, Tree]:
    """Return a record's features as a tree. Only its id, actions, rewards and flags are decoded at once."""
    example = parse_example(record)
    flat = {each.path: each.decode(example) for each in features if each.path[:2] in _ALWAYS_READ}
    count = next(len(leaf) for path, leaf in flat.items() if path[0] == "steps")

    def checked(feature: Feature, entries: int) -> Leaf:
        leaf = flat[feature.path] if feature.path in flat else feature.decode(example)
        if len(leaf) != entries:
            raise DamageError("its features differ in their number of steps")
        return leaf

    sizes = {each: count if each.path[0] == "steps" else 1 for each in features}
    return grow(
        {
            each.path: checked(each, size) if each.path in flat else Deferred(size, checked, each, size)
            for each, size in sizes.items()
        }
    )


def _episodes(
    shard: _Shard, run: range, features: list[Feature], prefix: str, convention: Convention
) -> Iterator[Episode]:
    for number, record in read_records(shard.path, run, shard.count):
        share = (number + 1 - run.start) / len(run)
        with reading(shard.path, f"episode {number}"):
            fields = _fields(record, features)
            has_id = getattr(fields.get("mdp_id"), "type", None) == "string"
            name = prefix + (fields.pop("mdp_id")[0].as_py() if has_id else f"{shard.split}/{shard.before + number}")
            if length(fields["steps"]):
                last_step = convention.last_step(fields["steps"], f"{shard.path}, episode {number}")
                episode = _episode(name, number, share, fields, last_step)
            else:
                episode = Episode(name, number, share, {}, None, False, False, notices=[EMPTY_EPISODES])
        yield episode


def _episode(name: str, number: int, share: float, fields: dict[str, Tree], last_step: LastStep) -> Episode:
    steps = fields.pop("steps")
    rows = length(steps)
    is_first, is_last, is_terminal = (
        reshaped(steps.pop(key, np.zeros(rows)), rows) != 0 for key in ("is_first", "is_last", "is_terminal")
    )
    notices = [_RESTARTS] if (is_first[1:] & ~is_last[:-1]).any() else []
    notices += [_UNFINISHED] if last_step is LastStep.FINAL_OBSERVATION and not is_last[-1] else []
    if filler := int(last_step is LastStep.FILLER and rows > 1):
        is_terminal[-2] |= is_terminal[-1]
        rows -= 1
        steps, is_last, is_terminal = cut(steps, 0, rows), is_last[:rows], is_terminal[:rows]
    count = rows - (last_step is LastStep.FINAL_OBSERVATION)
    observation, action = steps.pop("observation"), steps.pop("action")
    numbers = {key: squeezed(steps.pop(key)) for key in ("reward", "discount") if key in steps}
    columns = numbers | step_metadata(steps)
    columns |= {key: cut(columns[key], 0, count) for key in (*numbers, "info", "action_probability") if key in columns}
    if isinstance(reward := numbers.get("reward"), np.ndarray) and reward.ndim == 1:
        columns["last_reward"] = np.zeros(rows)
        columns["last_reward"][count:] = reward[count:]
        notices += [_PADDED_REWARD] if np.nan_to_num(reward[count:]).any() else []
    metadata = episode_metadata(fields, columns)
    is_last[-1] = True
    action = cut(action, 0, count) if count else None
    truncated = is_last & ~is_terminal
    return Episode(name, number, share, observation, action, is_terminal, truncated, columns, metadata, notices, filler)
