"""Logs for timing `episodes.cut` against logged ids, and a reward join by key against one by id."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

_PART = 1_000_000
_ROLES = ["--set=columns.state_features=obs_*", "--set=columns.terminated=done"]
BY_IDS = [*_ROLES, "--set=columns.mdp_id=episode", "--set=columns.sequence_number=t"]
BY_FLAGS = [
    *_ROLES,
    "--set=columns.mdp_id=_file",
    "--set=columns.sequence_number=_row",
    "--set=episodes.cut.flags=true",
]


def write_rollout(path: Path, rows: int) -> Path:
    """Write episodes of 50 steps on average, as CSV or Parquet by the path's suffix."""
    rng, writer, episodes = np.random.default_rng(0), None, 0
    for start in range(0, rows, _PART):
        count = min(_PART, rows - start)
        done = rng.random(count) < 0.02
        done[-1] = True
        columns = {"episode": episodes + np.cumsum(done) - done, "t": np.arange(start, start + count)}
        columns |= {f"obs_{n}": rng.standard_normal(count, np.float32) for n in range(4)}
        table = pa.table(columns | {"action": rng.integers(2, size=count), "reward": np.ones(count), "done": done})
        writer = writer or (pyarrow.csv.CSVWriter if path.suffix == ".csv" else pq.ParquetWriter)(path, table.schema)
        writer.write_table(table)
        episodes += int(done.sum())
    assert writer
    writer.close()
    return path


def write_requests(log: Path, folder: Path) -> tuple[Path, Path]:
    """Copy a log with a request id for each step, and write a reward for every fifth step that names both."""
    for name in ("steps", "rewards"):
        (folder / name).mkdir(parents=True)
    for file in log.iterdir():
        table = pq.read_table(file)
        request = pc.binary_join_element_wise("req", table["mdp_id"], table["sequence_number"].cast(pa.string()), "-")
        table = table.append_column("request", request)
        pq.write_table(table, folder / "steps" / file.name, row_group_size=62_500)
        rewards = table.select(["mdp_id", "sequence_number", "request", "reward"]).take(np.arange(0, len(table), 5))
        pq.write_table(rewards, folder / "rewards" / file.name)
    return folder / "steps", folder / "rewards"
