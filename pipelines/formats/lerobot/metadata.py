"""This module reads a LeRobot dataset's `meta` folder, which says what each episode holds and where its files are."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlprep.errors import InputError, excerpt
from rlprep.images.video import Depth
from rlprep.pipelines.codecs.damage import DamageError, entry, library_decoding, reading, whole_number
from rlprep.pipelines.sources.episodic.source import read_json
from rlprep.storage import open_file

INFO = "meta/info.json"
_VERSIONS = ("v2.0", "v2.1", "v3.0")
_DEPTH_DEFAULTS = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}


@dataclass(frozen=True)
class Feature:
    dtype: str
    shape: tuple[int, ...]
    names: Any
    depth: Depth | None

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("video", "image")


@dataclass(frozen=True)
class Footage:
    """This says where one camera's frames of one episode are: a file, and the seconds in it."""

    path: str
    start: float = 0.0
    stop: float = math.inf


@dataclass(frozen=True)
class Listed:
    """This is an episode as the metadata lists it."""

    index: int
    length: int
    data: str
    footage: dict[str, Footage]


@dataclass(frozen=True)
class Info:
    root: str
    shares_files: bool  # as in v3; before that, each episode has its own
    fps: float
    robot_type: str | None
    features: dict[str, Feature]
    stored: dict[str, Any]

    @property
    def videos(self) -> list[str]:
        return [name for name, feature in self.features.items() if feature.dtype == "video"]

    def path(self, key: str, **values: Any) -> str:
        """Fill in one of the templates for paths. `str.format` would let the file reach into Python's objects."""

        def filled(found: re.Match[str]) -> str:
            return str(entry(values, found[1])).zfill(int(found[2] or 0))

        with reading(f"{self.root}/{INFO}"):
            return self.root + "/" + re.sub(r"\{(\w+)(?::(0\d{1,2})?d)?\}", filled, entry(self.stored, key, str))


def read_info(root: str) -> Info | None:
    """Return what info.json says, or None if it is another program's."""
    path = f"{root}/{INFO}"
    stored = read_json(path)
    if not isinstance(stored, dict) or "codebase_version" not in stored:
        return None
    if (version := stored["codebase_version"]) not in _VERSIONS:
        raise InputError(
            f"{root} is a LeRobot dataset of version {excerpt(version)}, and only {', '.join(_VERSIONS)} are read.\n"
            "Convert it with LeRobot's own script."
        )
    with reading(path):
        if not 0 < (fps := entry(stored, "fps", int | float)) < math.inf:
            raise DamageError(f'"fps" is {fps}')
        features = {name: _feature(each) for name, each in entry(stored, "features", dict).items()}
        return Info(root, version == "v3.0", fps, entry(stored, "robot_type", str | None, None), features, stored)


def _feature(stored: Any) -> Feature:
    dtype, shape = entry(stored, "dtype", str), tuple(map(whole_number, entry(stored, "shape", list)))
    told = entry(stored, "info", dict | None, None) or {}
    depth = None
    # Earlier releases could mark a depth map too, but stored it as any other video.
    if told.get("is_depth_map") and told.get("video.pix_fmt") == "gray12le":
        depth = Depth(*(entry(told, f"video.{key}", int | float, usual) for key, usual in _DEPTH_DEFAULTS.items()))
        if not 0 <= depth.least < depth.most < math.inf or not (depth.least + depth.shift > 0 or not depth[3]):
            raise DamageError(f"it has the depth range {depth.least} to {depth.most}, shifted by {depth.shift}")
    return Feature(dtype, shape, stored.get("names"), depth)


def read_tasks(info: Info, files: Mapping[str, int]) -> dict[int, str]:
    """Return the text of each task by its index."""
    path = _present(f"{info.root}/meta/tasks.{'parquet' if info.shares_files else 'jsonl'}", files)
    with reading(path):
        rows = _parquet_rows(path) if info.shares_files else _json_rows(path)
        # The text is the index of a pandas frame, which had no name before lerobot 0.5.
        return {
            entry(row, "task_index", int): entry(row, "task" if "task" in row else "__index_level_0__", str)
            for row in rows
        }


def read_episodes(info: Info, files: Mapping[str, int]) -> list[Listed]:
    """Return the episodes in the order of their indices."""
    if info.shares_files:
        paths = [path for path in files if path.startswith(f"{info.root}/meta/episodes/") and path.endswith(".parquet")]
    else:
        paths = [_present(f"{info.root}/meta/episodes.jsonl", files)]
    episodes: list[Listed] = []
    for path in paths:
        with reading(path):
            rows = _parquet_rows(path) if info.shares_files else _json_rows(path)
            episodes += (_listed(info, row) for row in rows)
    with reading(f"{info.root}/meta"):
        if repeated := [index for index, count in Counter(each.index for each in episodes).items() if count > 1]:
            raise DamageError(f"it lists episode {repeated[0]} twice")
        if len(episodes) < (total := entry(info.stored, "total_episodes", int, 0)):
            raise DamageError(f"it lists {len(episodes):,} of the {total:,} episodes that info.json counts")
    return sorted(episodes, key=lambda each: each.index)


def splits_of(info: Info, episodes: list[Listed]) -> dict[int, str] | None:
    """Return each episode's split, or None unless the splits' ranges hold every episode exactly once."""
    stated, found = info.stored.get("splits"), dict[int, str]()
    for name, text in stated.items() if isinstance(stated, dict) else ():
        if not (span := re.fullmatch(r"(\d{1,18}):(\d{1,18})", str(text))) or not re.fullmatch(r"\w+", name, re.ASCII):
            return None
        own = [each.index for each in episodes if int(span[1]) <= each.index < int(span[2])]
        if found.keys() & own:
            return None
        found |= dict.fromkeys(own, str(name))
    return found if len(found) == len(episodes) else None


def _listed(info: Info, row: Any) -> Listed:
    index, length = entry(row, "episode_index", int), entry(row, "length", int)
    if not info.shares_files:
        where = {"episode_index": index, "episode_chunk": index // max(entry(info.stored, "chunks_size", int), 1)}
        footage = {key: Footage(info.path("video_path", video_key=key, **where)) for key in info.videos}
        return Listed(index, length, info.path("data_path", **where), footage)

    def file_of(prefix: str) -> dict[str, int]:
        return {key: whole_number(_whole(entry(row, f"{prefix}/{key}"))) for key in ("chunk_index", "file_index")}

    footage = {
        key: Footage(
            info.path("video_path", video_key=key, **file_of(f"videos/{key}")),
            *(entry(row, f"videos/{key}/{end}_timestamp", int | float) for end in ("from", "to")),
        )
        for key in info.videos
    }
    return Listed(index, length, info.path("data_path", **file_of("data")), footage)


def _whole(number: Any) -> Any:
    """pandas turns a column of indices into floats when it fills it in later, as batched encoding does."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _present(path: str, files: Mapping[str, int]) -> str:
    if path not in files:
        raise InputError(f"{path} is missing.\nName the dataset's whole folder, or copy it again.")
    return path


def _parquet_rows(path: str) -> list[dict[str, Any]]:
    with open_file(path) as source, library_decoding():
        file = pq.ParquetFile(pa.BufferReader(source.read_buffer()))
        rows: list[dict[str, Any]] = file.read(
            [name for name in file.schema_arrow.names if not name.startswith("stats/")]
        ).to_pylist()
    return rows


def _json_rows(path: str) -> Iterator[Any]:
    with open_file(path) as source:
        lines = source.read().splitlines()
    for number, line in enumerate(lines, 1):
        if line.strip():
            with reading(path, f"line {number}"), library_decoding():
                row = json.loads(line)
            yield row
