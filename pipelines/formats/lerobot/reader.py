"""This module reads LeRobot datasets. Every row is a real step, and no final observation is stored."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.errors import InputError, counted, listing
from rlprep.pipelines.codecs.damage import DamageError, reading
from rlprep.pipelines.formats.lerobot.footage import Frames
from rlprep.pipelines.formats.lerobot.metadata import (
    INFO,
    Info,
    Listed,
    read_episodes,
    read_info,
    read_tasks,
    splits_of,
)
from rlprep.pipelines.formats.lerobot.roles import DONE, REWARD, TRUNCATED, Roles
from rlprep.pipelines.formats.lerobot.steps import DataFile
from rlprep.pipelines.sources.base import File, Source
from rlprep.pipelines.sources.episodic.episode import EMPTY_EPISODES, Episode, step_metadata
from rlprep.pipelines.sources.episodic.selection import Selection, how_to_leave_out
from rlprep.pipelines.sources.episodic.source import EpisodeSplit, id_prefixes, make_source, ranges
from rlprep.pipelines.sources.episodic.trees import Deferred, Tree, decoded, grow
from rlprep.schemas.spec import Spec
from rlprep.storage import open_file

_DONE = (
    "An episode whose last row has next.done counts as terminated. Many recorders also set it where an episode was "
    "only cut short. To count all as truncated, set columns.terminated: null."
)
_MANY_PIXEL_BYTES = 1e9
_PIXELS_PER_BYTE = 20  # a low guess for video, which keeps a task's decoded rows within its memory


@dataclass(frozen=True)
class _Dataset:
    info: Info
    roles: Roles
    tasks: dict[int, str]
    prefix: str
    notes_endings: bool


def open_source(files: list[File], spec: Spec) -> Source | None:
    sizes, prefix_of = {file.path: file.size for file in files}, id_prefixes(files)
    roots = [path.removesuffix(f"/{INFO}") for path in sizes if path.endswith(f"/{INFO}")]
    infos = [info for root in roots if (info := read_info(root))]
    if not infos:
        return None
    columns = {"state_features": Roles.of(infos[0]).state}
    selection = Selection.of(spec, {"observations": ["observation"]} | columns)
    input_splits, notices, pixel_bytes = list[EpisodeSplit](), list[str](), 0
    for info in infos:
        notes_endings = "terminated" not in spec.columns.model_fields_set
        dataset = _Dataset(info, Roles.of(info), read_tasks(info, sizes), prefix_of(info.root), notes_endings)
        episodes = read_episodes(info, sizes)
        cameras = [name for name in info.videos if selection.uses(("observation", *dataset.roles.observed[name]))]
        _check_present(dataset, episodes, cameras, sizes)
        splits = splits_of(info, episodes) or {}
        if not splits and isinstance(stated := info.stored.get("splits"), dict) and len(stated) > 1:
            notices.append(f"The splits of {info.root} are not used: they do not hold every episode exactly once.")
        splits = splits if len(set(splits.values())) > 1 or len(infos) > 1 else {}
        input_splits += _input_splits(dataset, episodes, splits, cameras, sizes, selection.keeps_encoding)
        notices += _unlisted(info, episodes, sizes)
        frame_bytes = sum(math.prod(info.features[name].shape) for name in cameras)
        pixel_bytes += frame_bytes * sum(each.length for each in episodes)
    if pixel_bytes > _MANY_PIXEL_BYTES and "images" not in spec.output.model_fields_set:
        # The build's own notices come only at its end, which may be hours away.
        logging.getLogger("rlprep").warning(
            "notice: the videos decode to %.0f GB of pixels, and each transition holds two frames. "
            "To keep them at their size, set output.images: encoded.",
            pixel_bytes / 1e9,
        )
    if {each.split for each in input_splits} <= {"train", None}:
        input_splits = [replace(each, split=None) for each in input_splits]
    robots = list(map(_robot, infos))
    robot = {key: value for key, value in robots[0].items() if all(each[key] == value for each in robots)}
    defaults: dict[str, dict[str, Any]] = {"columns": columns, "about": {"robot": robot}}
    return make_source("lerobot", input_splits, spec, defaults=defaults, notices=notices)


def _robot(info: Info) -> dict[str, Any]:
    """Return what an export needs to describe the same robot."""
    names = {name: each.names for name, each in info.features.items() if each.names and not each.is_camera}
    stills = [name for name, each in info.features.items() if each.dtype == "image"]
    return {"fps": info.fps, "type": info.robot_type, "names": names, "stills": stills}


def _check_present(dataset: _Dataset, episodes: list[Listed], cameras: list[str], sizes: Mapping[str, int]) -> None:
    for episode in filter(lambda each: each.length, episodes):
        for camera, path in [(None, episode.data), *((name, episode.footage[name].path) for name in cameras)]:
            if path not in sizes:
                without = how_to_leave_out(("observation", *dataset.roles.observed[camera])) if camera else ""
                raise InputError(
                    f"{path} is missing, though the metadata lists it for episode {episode.index}.\n"
                    f"Copy the whole dataset again. {without}".rstrip()
                )


def _unlisted(info: Info, episodes: list[Listed], sizes: Mapping[str, int]) -> list[str]:
    listed, inside = {each.data for each in episodes}, re.escape(info.root) + r"/data/.*\.parquet"
    strays = [path.removeprefix(f"{info.root}/") for path in sizes if path not in listed and re.fullmatch(inside, path)]
    notice = f"These files of {info.root} hold no episode that its metadata lists, and are not read: "
    return [f"{notice}{listing(strays, 5)}."] if strays else []


def _input_splits(
    dataset: _Dataset,
    episodes: list[Listed],
    splits: Mapping[int, str],
    cameras: list[str],
    sizes: Mapping[str, int],
    keeps_encoding: bool,
) -> Iterator[EpisodeSplit]:
    """Yield runs of the episodes in each data file. Each episode weighs its share of the files that it needs."""
    steps_in: dict[str, int] = {}
    in_file: dict[str, list[int]] = {}
    for each in episodes:
        in_file.setdefault(each.data, []).append(each.index)
        for path in (each.data, *(each.footage[name].path for name in cameras)):
            steps_in[path] = steps_in.get(path, 0) + each.length

    def weight(episode: Listed) -> float:
        own, *videos = (
            sizes.get(path, 0) * episode.length / max(steps_in[path], 1)
            for path in (episode.data, *(episode.footage[name].path for name in cameras))
        )
        return own + sum(videos) * (1 if keeps_encoding else _PIXELS_PER_BYTE)

    counted_files: set[str] = set()
    for (path, split), group in groupby(episodes, lambda each: (each.data, splits.get(each.index))):
        own = list(group)
        for run, size in ranges(list(map(weight, own))):
            expected = None if path in counted_files else in_file[path]
            counted_files.add(path)
            yield EpisodeSplit(path, size, partial(_episodes, dataset, own[run.start : run.stop], expected), split)


def _episodes(dataset: _Dataset, run: list[Listed], expected: list[int] | None) -> Iterator[Episode]:
    """Yield episodes of one file. Its first run is given all that it should hold, and reports any other rows."""
    path, notices = run[0].data, []
    if not any(each.length for each in run):
        yield from (Episode("", each.index, 1.0, {}, None, False, False, notices=[EMPTY_EPISODES]) for each in run)
        return
    with open_file(path) as source:
        with reading(path):
            file = DataFile(source, dataset.info.shares_files)
        if expected and (others := file.rows_not_of(expected)):
            notices = [f"{path} has {counted(others, 'row')} of episodes that the metadata omits, which are not read."]
        total, done = sum(each.length for each in run), 0
        for listed in run:
            done += listed.length
            with reading(path, f"episode {listed.index}"):
                episode = _episode(dataset, file, listed, done / total)
            yield replace(episode, notices=[*episode.notices, *notices])


def _episode(dataset: _Dataset, file: DataFile, listed: Listed, share: float) -> Episode:
    info, roles, rows = dataset.info, dataset.roles, file.rows_of(listed)
    name = f"{dataset.prefix}{listed.index}"
    if not len(rows):
        return Episode(name, listed.index, share, {}, None, False, False, notices=[EMPTY_EPISODES])
    stamps = file.numbers("timestamp", rows)

    def leaf(key: str) -> Tree:
        if info.features[key].dtype == "video":
            return Frames(listed.footage[key], stamps, info.fps, info.features[key].depth, f"episode {listed.index}")
        return Deferred(len(rows), file.leaf, key, info.features[key], rows)

    def ends_with(flag: str) -> bool:
        """Some recorders set a flag on every row from the first success on, so only the last row counts."""
        return flag in info.features and bool(file.numbers(flag, rows)[-1])

    observation = grow({path: leaf(key) for key, path in roles.observed.items()})
    action = decoded(grow({path: leaf(key) for key, path in roles.action.items()}))
    steps: dict[str, Any] = {"reward": file.numbers(REWARD, rows)} if REWARD in info.features else {}
    metadata = {key: leaf(key) for key in roles.metadata} | {"timestamp": stamps}
    steps |= step_metadata(metadata | {"task": _tasks(dataset, file.numbers("task_index", rows))})
    terminated = ends_with(DONE) and not ends_with(TRUNCATED)
    notices = [_DONE] if terminated and dataset.notes_endings and TRUNCATED not in info.features else []
    return Episode(name, listed.index, share, observation, action, terminated, not terminated, steps, notices=notices)


def _tasks(dataset: _Dataset, indices: np.ndarray) -> pa.Array:
    used, places = np.unique(indices, return_inverse=True)
    if unknown := [index for index in used.tolist() if index not in dataset.tasks]:
        raise DamageError(f"it has the task_index {unknown[0]}, which the list of tasks lacks")
    return take(pa.array([dataset.tasks[index] for index in used.tolist()], pa.string()), places)
