"""Polars, with one NumPy scatter for each file, which is several times faster than a pivot."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.baselines import ACTIONS, FEATURES, GAMMA, SHARD_ROWS

files, out = sorted(Path(sys.argv[1]).glob("*.parquet")), Path(sys.argv[2])
column_of = np.zeros(max(FEATURES) + 1, np.int64)
column_of[FEATURES] = np.arange(len(FEATURES))
action_id = pl.Enum(ACTIONS)

steps = pl.read_parquet(files, columns=["mdp_id", "sequence_number", "action", "action_probability", "reward"])
rows = len(steps)
# One more row, of zeros, follows each episode's last step.
state, present = np.zeros((rows + 1, len(FEATURES)), np.float32), np.zeros((rows + 1, len(FEATURES)), bool)
mask = np.zeros((rows + 1, len(ACTIONS)), bool)
sizes = [pl.scan_parquet(file).select(pl.len()).collect().item() for file in files]


def scatter(file: Path, first: int) -> None:
    frame = pl.read_parquet(file, columns=["state_features", "possible_actions"])
    own = np.arange(first, first + len(frame))
    sparse = frame["state_features"].map.entries()
    entries = sparse.explode(empty_as_null=False).struct.unnest()
    cells = (own * len(FEATURES)).repeat(sparse.list.len().to_numpy()) + column_of[entries["key"].to_numpy()]
    state.reshape(-1)[cells], present.reshape(-1)[cells] = entries["value"].to_numpy(), True
    options = frame["possible_actions"]
    mask[own.repeat(options.list.len().to_numpy()), options.explode().cast(action_id).to_physical().to_numpy()] = True


weight = pl.lit(GAMMA).pow("sequence_number")
goes_on = (pl.col("mdp_id") == pl.col("mdp_id").shift(-1)).fill_null(False)
steps = (
    steps.lazy()
    .with_row_index("row")
    .with_columns(pl.col("action").cast(action_id).to_physical().cast(pl.Int64))
    .sort("mdp_id", "sequence_number")
    .with_columns(
        episode_value=((pl.col("reward") * weight).cum_sum(reverse=True).over("mdp_id") / weight).cast(pl.Float32),
        next_row=pl.when(goes_on).then(pl.col("row").shift(-1)).otherwise(rows),
        next_action=pl.when(goes_on).then(pl.col("action").shift(-1)).otherwise(-1),
        not_terminal=goes_on,
    )
    .collect()
    .sample(fraction=1, shuffle=True, seed=0)
)


def write(start: int) -> None:
    shard = steps.slice(start, SHARD_ROWS)
    now, after = shard["row"].to_numpy(), shard["next_row"].to_numpy()
    shard.drop("row", "next_row").with_columns(
        state_features=pl.Series(state[now]),
        state_features_presence=pl.Series(present[now]),
        possible_actions_mask=pl.Series(mask[now]),
        next_state_features=pl.Series(state[after]),
        next_state_features_presence=pl.Series(present[after]),
        possible_next_actions_mask=pl.Series(mask[after]),
    ).write_parquet(out / f"part-{start:010d}.parquet", compression="snappy", statistics=False)


out.mkdir(parents=True)
with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
    list(pool.map(scatter, files, np.cumsum(sizes) - sizes))
    list(pool.map(write, range(0, rows, SHARD_ROWS)))
