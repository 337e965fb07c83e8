"""This module encodes a dataset's episodes into scratch files, and gives them back in the order of their ids.

The episodes table is shuffled, and LeRobot numbers its episodes and rows in the order in which they are stored.
"""

import json
import math
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.decode.passthrough import unsized
from rlprep.pipelines.exports.episodes import Export
from rlprep.pipelines.formats.lerobot import encoding
from rlprep.pipelines.formats.lerobot.columns import FeatureMap, Steps
from rlprep.pipelines.formats.lerobot.statistics import Statistics
from rlprep.pipelines.sources.episodic.trees import nest

_USUAL_FPS = 30
_FRAMES_AT_ONCE = 32
_MOST_MEASURED = 4096  # entries of one step; the statistics of more would fill the metadata
_PNG = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


@dataclass(frozen=True)
class Spooled:
    id: str
    split: str
    length: int
    span: tuple[int, int]  # of its rows and statistics in the scratch file
    videos: dict[str, Path]


@dataclass(frozen=True)
class Numbered:
    """This is an episode with its place in the export, and all that LeRobot stores for it."""

    index: int
    first_row: int
    rows: pa.Table
    tasks: list[str]
    statistics: dict[str, dict[str, Any]]
    videos: dict[str, Path]


class Spool:
    def __init__(self, export: Export, scratch: Path, file: BinaryIO) -> None:
        self._export, self._scratch, self._file, self._map = export, scratch, file, FeatureMap(export)
        fps = self._map.robot.get("fps")
        if not fps:
            export.notices.append(
                f"The export states {_USUAL_FPS} steps a second. Build with about.robot.fps to set it."
            )
        self.fps = _USUAL_FPS if not fps else int(fps) if fps == int(fps) else fps
        self.features: dict[str, dict[str, Any]] = {}
        self.tasks: dict[str, int] = {}
        self._totals: dict[str, Statistics] = {}
        self._episodes: list[Spooled] = []
        for split in export.manifest.splits:
            own = [self._add(steps, split) for steps in self._map.episodes(split)]
            self._episodes += sorted(own, key=lambda each: _natural(each.id))
            export.notices += [] if own else [f"The split {split} has no episode to write."]
        if not self._episodes:
            raise InputError("the dataset has no episode, so there is nothing to export.\nBuild it with more rows.")

    @property
    def videos(self) -> list[str]:
        return list(self._episodes[0].videos)

    def info(self, version: str) -> dict[str, Any]:
        """Return the keys of info.json that both layouts have. Call it after `episodes`."""
        splits, start = {}, 0
        for split, own in groupby(self._episodes, lambda each: each.split):
            splits[split] = f"{start}:{(start := start + len(list(own)))}"
        if len(splits) > 1:
            spans = ", ".join(f"{split} is {span}" for split, span in splits.items())
            self._export.notices.append(f"LeRobotDataset reads every split unless it is given `episodes`: {spans}.")
        return {
            "codebase_version": version,
            "robot_type": self._map.robot.get("type"),
            "total_episodes": len(self._episodes),
            "total_frames": sum(each.length for each in self._episodes),
            "total_tasks": len(self.tasks),
            "fps": self.fps,
            "splits": splits,
            "features": self.features,
        }

    def statistics(self) -> dict[str, Any]:
        return {name: each.stored() for name, each in self._totals.items()}

    def episodes(self) -> Iterator[Numbered]:
        # Hugging Face takes a struct for an image only where the file's metadata says so.
        images = {name: {"_type": "Image"} for name, each in self.features.items() if each["dtype"] == "image"}
        marks, first_row = {"huggingface": json.dumps({"info": {"features": images}})}, 0
        for index, episode in enumerate(self._episodes):
            self._file.seek(episode.span[0])
            rows = pa.ipc.open_stream(self._file.read(episode.span[1] - episode.span[0])).read_all()
            statistics, tasks = json.loads(rows.schema.metadata[b"statistics"]), rows["task"].to_pylist()
            rows, steps = rows.drop_columns("task").replace_schema_metadata(marks), np.arange(episode.length)
            positions: dict[str, np.ndarray] = {
                "timestamp": (steps / self.fps).astype(np.float32),
                "frame_index": steps,
                "episode_index": np.full(episode.length, index),
                "index": first_row + steps,
                "task_index": np.array([self.tasks.setdefault(task, len(self.tasks)) for task in tasks]),
            }
            for name, values in positions.items():
                rows = rows.append_column(name, self._column(name, values, statistics))
            self._export.count_written(episode.split, episode.length)
            yield Numbered(index, first_row, rows, list(dict.fromkeys(tasks)), statistics, episode.videos)
            first_row += episode.length

    def _add(self, steps: Steps, split: str) -> Spooled:
        columns, videos, statistics = {"task": pa.array(steps.tasks, pa.string())}, {}, dict[str, Any]()
        start = self._file.tell()
        for number, (name, values) in enumerate(steps.features.items()):
            shape = values.shape[1:]
            if encoding.fits_video(values.dtype, shape) and name not in self._map.robot.get("stills", ()):
                self._describe(name, "video", shape)
                videos[name] = self._scratch / f"{start}-{number}.mp4"
                encoding.write_video(videos[name], self._frames(name, values, statistics), shape, self.fps)
            elif encoding.fits_png(values.dtype, shape):
                self._describe(name, "image", shape)
                frames = self._frames(name, values, statistics)
                columns[name] = pa.array([{"bytes": encoding.png(frame)} for frame in frames], _PNG)
            else:
                columns[name] = self._column(name, values[:], statistics)
        rows = pa.table(columns, metadata={"statistics": json.dumps(statistics)})
        with pa.ipc.new_stream(self._file, rows.schema) as stream:
            stream.write_table(rows)
        return Spooled(steps.id, split, len(rows), (start, self._file.tell()), videos)

    def _frames(self, name: str, images: Any, statistics: dict[str, Any]) -> Iterator[np.ndarray]:
        """Yield a camera's frames, of which only a few are decoded at a time, and measure them on the way."""
        own, total = Statistics(is_camera=True), self._totals.setdefault(name, Statistics(is_camera=True))
        for start in range(0, len(images), _FRAMES_AT_ONCE):
            frames = images[start : start + _FRAMES_AT_ONCE]
            own.add(frames)
            total.add(frames)
            yield from frames
        statistics[name] = own.stored()

    def _column(self, name: str, values: np.ndarray, statistics: dict[str, Any]) -> pa.Array:
        is_text, shape = values.dtype == object, values.shape[1:] or (1,)
        self._describe(name, "string" if is_text else values.dtype.name, shape)
        if not is_text and math.prod(shape) <= _MOST_MEASURED:
            own = Statistics(is_camera=False)
            own.add(values)
            self._totals.setdefault(name, Statistics(is_camera=False)).add(values)
            statistics[name] = own.stored()
        flat = pa.array(values.ravel(), pa.string() if is_text else None)
        if len(shape) > 1:  # Hugging Face stores its arrays of several axes as plain lists
            return nest(flat, values.shape).cast(unsized(nest(flat, values.shape).type))
        return flat if shape == (1,) else nest(flat, values.shape)

    def _describe(self, name: str, dtype: str, shape: tuple[int, ...]) -> None:
        if name not in self.features:
            is_camera = dtype in ("video", "image")
            names = ["height", "width", "channels"] if is_camera else self._map.names_of(name, shape)
            self.features[name] = {"dtype": dtype, "shape": list(shape), "names": names}
            self.features[name] |= {"info": encoding.video_info(shape, self.fps)} if dtype == "video" else {}


@contextmanager
def spooled(export: Export, beside: Path) -> Iterator[Spool]:
    with tempfile.TemporaryDirectory(dir=beside) as scratch, Path(scratch, "rows").open("w+b") as file:
        yield Spool(export, Path(scratch), file)


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=4))


def _natural(name: str) -> list[tuple[int, str]]:
    """Return a key by which runs of digits sort as numbers."""
    return [(len(part) if at % 2 else 0, part) for at, part in enumerate(re.split(r"0*([0-9]+)", name))]
