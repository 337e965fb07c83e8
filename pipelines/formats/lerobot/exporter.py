"""This module exports to LeRobot's layout v3.0, in which many episodes share each data file and each video."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlprep.pipelines.exports.episodes import Export
from rlprep.pipelines.formats.lerobot.encoding import join_videos
from rlprep.pipelines.formats.lerobot.metadata import INFO
from rlprep.pipelines.formats.lerobot.spool import Numbered, spooled, write_json

HOLDS_BYTES = False
FILES_IN_A_CHUNK = 1000
DATA_FILE_MB, VIDEO_FILE_MB = 100, 200
# LeRobot compares times as float32 to within 0.1 ms, which is finer than that type is in a longer video.
_MOST_VIDEO_SECONDS = 500
_EPISODES_IN_A_FILE = 1000
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA, _VIDEO = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_EPISODES = f"meta/episodes/{_FILE}.parquet"
# LeRobot reads the tasks with pandas, and needs their texts to be the frame's index.
_TASKS_AS_A_FRAME = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


class _Files:
    """This collects the parts of one numbered file after another, and writes each when it is closed."""

    def __init__(self, folder: Path, template: str, prefix: str, write: Callable[[Path, list[Any]], None]) -> None:
        self._folder, self._template, self._prefix, self._write = folder, template, prefix, write
        self._number, self._parts = 0, list[Any]()
        self.bytes = self.steps = 0

    def add(self, part: Any, size: int = 0, steps: int = 0) -> dict[str, Any]:
        """Return the columns of the episodes' metadata that name the file in which this part will be."""
        self._parts.append(part)
        self.bytes, self.steps = self.bytes + size, self.steps + steps
        return {f"{self._prefix}/{key}": value for key, value in self._place.items()}

    def close(self) -> None:
        if self._parts:
            path = self._folder / self._template.format(**self._place)
            path.parent.mkdir(parents=True, exist_ok=True)
            self._write(path, self._parts)
            self._number, self._parts, self.bytes, self.steps = self._number + 1, [], 0, 0

    @property
    def _place(self) -> dict[str, int]:
        return dict(zip(("chunk_index", "file_index"), divmod(self._number, FILES_IN_A_CHUNK), strict=True))


def write(export: Export, folder: Path) -> None:
    with spooled(export, folder.parent) as spool:
        data = _Files(folder, _DATA, "data", _write_rows)
        listed = _Files(folder, _EPISODES, "meta/episodes", _write_metadata)
        join = partial(join_videos, fps=spool.fps)
        videos = {
            key: _Files(folder, _VIDEO.replace("{video_key}", key), f"videos/{key}", join) for key in spool.videos
        }
        for episode in spool.episodes():
            row, steps = _metadata(episode), len(episode.rows)
            if data.bytes + episode.rows.nbytes > DATA_FILE_MB * 2**20:
                data.close()
            row |= data.add(episode.rows, episode.rows.nbytes)
            for key, files in videos.items():
                size = episode.videos[key].stat().st_size
                if files.bytes + size > VIDEO_FILE_MB * 2**20 or files.steps + steps > _MOST_VIDEO_SECONDS * spool.fps:
                    files.close()
                row[f"videos/{key}/from_timestamp"] = files.steps / spool.fps
                row |= files.add((episode.videos[key], steps), size, steps)
                row[f"videos/{key}/to_timestamp"] = files.steps / spool.fps
            if episode.index % _EPISODES_IN_A_FILE == 0:
                listed.close()
            row |= listed.add(row)
        for files in (data, listed, *videos.values()):
            files.close()

        tasks = pa.table({"task_index": list(spool.tasks.values()), "task": list(spool.tasks)})
        tasks = tasks.replace_schema_metadata({"pandas": json.dumps(_TASKS_AS_A_FRAME)})
        pq.write_table(tasks, folder / "meta" / "tasks.parquet")
        write_json(folder / "meta" / "stats.json", spool.statistics())
        layout = {
            "chunks_size": FILES_IN_A_CHUNK,
            "data_files_size_in_mb": DATA_FILE_MB,
            "video_files_size_in_mb": VIDEO_FILE_MB,
            "data_path": _DATA,
            "video_path": _VIDEO if videos else None,
        }
        write_json(folder / INFO, spool.info("v3.0") | layout)


def _metadata(episode: Numbered) -> dict[str, Any]:
    return {
        "episode_index": episode.index,
        "tasks": episode.tasks,
        "length": len(episode.rows),
        "dataset_from_index": episode.first_row,
        "dataset_to_index": episode.first_row + len(episode.rows),
        **{f"stats/{name}/{key}": value for name, own in episode.statistics.items() for key, value in own.items()},
    }


def _write_rows(path: Path, episodes: list[pa.Table]) -> None:
    with pq.ParquetWriter(path, episodes[0].schema) as writer:
        for rows in episodes:  # a row group each, so that one can be read alone
            writer.write_table(rows)


def _write_metadata(path: Path, rows: list[dict[str, Any]]) -> None:
    pq.write_table(pa.Table.from_pylist(rows), path)
