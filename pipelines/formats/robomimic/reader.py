"""This module reads robomimic's files, which hold a group `data/demo_N` for each episode."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError, listing
from rlprep.pipelines.codecs.damage import DamageError, entry, library_decoding, reading
from rlprep.pipelines.formats.hdf5 import (
    Stored,
    attributes,
    deferred,
    h5py,
    member,
    names_by_file,
    open_hdf5,
    read_flags,
    read_leaf,
)
from rlprep.pipelines.sources.base import File, Source
from rlprep.pipelines.sources.episodic.episode import Episode, episode_metadata, step_metadata
from rlprep.pipelines.sources.episodic.known_layouts import wants_plain_arrays
from rlprep.pipelines.sources.episodic.source import EpisodeSplit, id_prefixes, make_source, ranges
from rlprep.pipelines.sources.episodic.trees import Deferred, Leaf, Path, Tree, decoded, grow, leaves, length, reshaped
from rlprep.schemas.spec import Spec

_DEMO = re.compile(r"demo_([0-9]{1,18})")
_SPLITS = ("train", "valid")
_ALL_DONE = (
    "Every demo ends with dones set, and so counts as terminated. robomimic's done_mode 1 and 2 also set it where a "
    "demo was only cut short. To count all as truncated, set columns.terminated: null."
)


@dataclass(frozen=True)
class _Index:
    """An index lists what one file holds."""

    demos: list[str]  # in order of their numbers
    masks: dict[str, frozenset[str]]
    are_all_done: bool
    notices: list[str]

    def split_of(self, demo: str) -> str | None:
        own = [name for name in _SPLITS if demo in self.masks.get(name, ())]
        return own[0] if len(own) == 1 else "test" if not own and demo in self.masks.get("test", ()) else None


def open_source(files: list[File], spec: Spec) -> Source | None:
    if wants_plain_arrays(spec, ["data"]):
        return None
    names = names_by_file(files)
    indexes = {file: index for file, own in names.items() if "data" in own and (index := _index(file.path))}
    if not indexes:
        return None
    notices = [notice for index in indexes.values() for notice in index.notices]
    if others := [file.name for file in names if file not in indexes]:
        notices.append(f"These files are not robomimic's, and are not read: {listing(others, 5)}.")
    if all(index.are_all_done for index in indexes.values()) and "terminated" not in spec.columns.model_fields_set:
        notices.append(_ALL_DONE)
    prefix_of, input_splits = id_prefixes(files), []
    mask_names = sorted({name for index in indexes.values() for name in index.masks})
    for file, index in indexes.items():
        for split in dict.fromkeys(map(index.split_of, index.demos)):
            demos = [demo for demo in index.demos if index.split_of(demo) == split]
            for run, size in ranges([file.size / len(index.demos)] * len(demos)):
                own = demos[run.start : run.stop]
                masks = {name: index.masks.get(name, frozenset()).intersection(own) for name in mask_names}
                read = partial(_episodes, file.path, prefix_of(file.path), own, masks)
                input_splits.append(EpisodeSplit(file.path, size, read, split))
    return make_source("robomimic", input_splits, spec, notices=notices)


def _index(path: str) -> _Index | None:
    with open_hdf5(path) as file, reading(path):
        with library_decoding():
            data = file["data"]
            names = list(data) if isinstance(data, h5py.Group) else []
        demos = sorted(filter(_DEMO.fullmatch, names), key=_number_of)
        if not demos or not isinstance(first := member(data.id, demos[0]), dict) or "actions" not in first:
            return None
        stored = member(file.id, "mask")
        masks = {".".join(name): _demos_in(each) for name, each in leaves(stored if isinstance(stored, dict) else {})}
        are_all_done = all(_ends_done({"dones": member(file.id, f"data/{demo}/dones")}) for demo in demos)
    notices = []
    if others := sorted(set(names).difference(demos)):
        notices.append(f"These entries of data in {path} are not demos, and are not read: {listing(others, 5)}.")
    if absent := sorted(frozenset().union(*masks.values()).difference(demos)):
        notices.append(f"The masks of {path} name demos that it does not hold: {listing(absent, 5)}.")
    return _Index(demos, masks, are_all_done, notices)


def _number_of(demo: str) -> int:
    return int(demo.removeprefix("demo_"))


def _demos_in(mask: Stored) -> frozenset[str]:
    return frozenset(map(str, read_leaf(mask).tolist() if mask.shape else ()))


def _ends_done(arrays: dict[str, Any]) -> bool:
    """`dones` marks success, which may hold on several rows. So only the last row says how a demo ended."""
    return arrays.get("dones") is not None and bool(read_flags(arrays, "dones")[-1:].any())


def _episodes(path: str, prefix: str, demos: list[str], masks: dict[str, frozenset[str]]) -> Iterator[Episode]:
    with open_hdf5(path) as file:
        for done, demo in enumerate(demos, 1):
            with reading(path, demo):
                arrays = member(file.id, f"data/{demo}")
                action = decoded(deferred(entry(arrays, "actions")))
                terminated, count = _ends_done(arrays), length(action)
                observation = _observation(f"{path}, {demo}", arrays, count)
                del arrays["actions"]
                steps: dict[str, Tree] = {}
                if "rewards" in arrays:
                    steps["reward"] = reshaped(read_leaf(entry(arrays, "rewards", Stored)), -1)
                    del arrays["rewards"]
                by_step = {name: each for name, each in leaves(arrays) if each.shape[:1] == (count,)}
                steps |= step_metadata(deferred(grow(by_step)))
                with library_decoding():
                    group = file["data"][demo]
                stated = attributes(group, frozenset({"num_samples"}))
            fields: dict[str, Any] = {name: [value] for name, value in stated.items()}
            if masks:
                fields["mask"] = {name: np.array([demo in members]) for name, members in masks.items()}
            unread = ["/".join(name) for name, _ in leaves(arrays) if name not in by_step]
            notices = [f"Arrays without an entry for each step are not read: {listing(unread, 5)}."] * bool(unread)
            yield Episode(
                f"{prefix}{demo}", _number_of(demo), done / len(demos), observation, action if count else None,
                terminated, not terminated, steps, episode_metadata(fields, steps), notices,
            )  # fmt: skip


def _observation(place: str, arrays: dict[str, Any], count: int) -> Tree:
    """Take a demo's observations out of its arrays. A file of raw demonstrations has only the simulator's states."""
    stored, following = arrays.pop("obs", None), arrays.pop("next_obs", None)
    if not stored and "states" not in arrays:
        raise InputError(f"{place} has neither obs nor states.\nWrite it with robomimic's dataset_states_to_obs.py.")
    if not stored or not following or not count:
        return deferred(stored or arrays.pop("states"))
    finals = dict(leaves(following))
    parts = dict(leaves(deferred(stored)))
    return grow({name: Deferred(len(part) + 1, _closed, name, part, finals.get(name)) for name, part in parts.items()})


def _closed(name: Path, part: Deferred, following: Stored | None) -> Leaf:
    """Return a part of the observations, followed by the last entry of the same part of `next_obs`."""
    values = part.decode()
    final = None
    if following is not None and following.shape[:1] == (len(part),):
        final = read_leaf(following, range(len(part) - 1, len(part)))
    if isinstance(values, np.ndarray) and isinstance(final, np.ndarray) and values.shape[1:] == final.shape[1:]:
        return np.concatenate([values, final])
    if isinstance(values, pa.Array) and isinstance(final, pa.Array) and values.type == final.type:
        return pa.concat_arrays([values, final])
    raise DamageError(f"{'/'.join(('next_obs', *name))} is absent, or does not have the shape that it has in obs")
