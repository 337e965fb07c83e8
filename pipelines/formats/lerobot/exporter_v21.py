"""This module exports to LeRobot's layout v2.1, which has a data file and videos for each episode."""

import json
from pathlib import Path

import pyarrow.parquet as pq

from rlprep.pipelines.exports.episodes import Export
from rlprep.pipelines.formats.lerobot.metadata import INFO
from rlprep.pipelines.formats.lerobot.spool import spooled, write_json
from rlprep.pipelines.formats.lerobot.statistics import QUANTILES

HOLDS_BYTES = False
EPISODES_IN_A_CHUNK = 1000
_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


def write(export: Export, folder: Path) -> None:
    def path_of(template: str, index: int, key: str = "") -> Path:
        path = folder / template.format(episode_chunk=index // EPISODES_IN_A_CHUNK, episode_index=index, video_key=key)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    meta = folder / "meta"
    meta.mkdir()
    with (
        spooled(export, folder.parent) as spool,
        (meta / "episodes.jsonl").open("w") as listed,
        (meta / "episodes_stats.jsonl").open("w") as measured,
    ):
        for episode in spool.episodes():
            pq.write_table(episode.rows, path_of(_DATA, episode.index))
            for key, video in episode.videos.items():
                video.replace(path_of(_VIDEO, episode.index, key))
            statistics = {
                name: {key: value for key, value in own.items() if key not in QUANTILES}
                for name, own in episode.statistics.items()
            }
            index = {"episode_index": episode.index}
            print(json.dumps(index | {"tasks": episode.tasks, "length": len(episode.rows)}), file=listed)
            print(json.dumps(index | {"stats": statistics}), file=measured)

        tasks = (json.dumps({"task_index": index, "task": task}) for task, index in spool.tasks.items())
        (meta / "tasks.jsonl").write_text("".join(f"{line}\n" for line in tasks))
        info = spool.info("v2.1")
        layout = {
            "total_videos": info["total_episodes"] * len(spool.videos),
            "total_chunks": -(-info["total_episodes"] // EPISODES_IN_A_CHUNK),
            "chunks_size": EPISODES_IN_A_CHUNK,
            "data_path": _DATA,
            "video_path": _VIDEO if spool.videos else None,
        }
        write_json(folder / INFO, info | layout)
