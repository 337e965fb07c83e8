"""NumPy and pyarrow, with the whole log in memory and a thread for each core."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.baselines import ACTIONS, FEATURES, GAMMA, SHARD_ROWS

log, out = pq.read_table(sys.argv[1]), Path(sys.argv[2])
rows, names = len(log), pa.array(ACTIONS)
column_of = np.zeros(max(FEATURES) + 1, np.int64)
column_of[FEATURES] = np.arange(len(FEATURES))
# One more row, of zeros, follows each episode's last step.
state, present = np.zeros((rows + 1, len(FEATURES)), np.float32), np.zeros((rows + 1, len(FEATURES)), bool)
mask = np.zeros((rows + 1, len(ACTIONS)), bool)


def scatter(batch: pa.RecordBatch, first: int) -> None:
    sparse, options, own = batch["state_features"], batch["possible_actions"], np.arange(first, first + len(batch))
    cells = (own * len(FEATURES)).repeat(np.diff(sparse.offsets)) + column_of[sparse.keys.to_numpy()]
    state.reshape(-1)[cells], present.reshape(-1)[cells] = sparse.items.to_numpy(), True
    mask[own.repeat(np.diff(options.offsets)), pc.index_in(options.flatten(), names).to_numpy()] = True


episode = log["mdp_id"].combine_chunks().dictionary_encode().indices.to_numpy()
order = np.lexsort((log["sequence_number"].to_numpy(), episode))
goes_on = np.append(episode[order][1:] == episode[order][:-1], False)
after = np.empty(rows, np.int64)
after[order] = np.where(goes_on, np.roll(order, -1), rows)
action = np.append(pc.index_in(log["action"], names).to_numpy(), -1)
reward, number = log["reward"].to_numpy(), log["sequence_number"].to_numpy()
value, latest_first = np.zeros(rows + 1), np.argsort(-number)
for step in np.split(latest_first, np.flatnonzero(np.diff(number[latest_first])) + 1):
    value[step] = reward[step] + GAMMA * value[after[step]]
plain = log.select(["mdp_id", "sequence_number", "action_probability", "reward"]).combine_chunks()


def write(part: int, now: np.ndarray) -> None:
    columns = {"action": action[now], "next_action": action[after[now]], "not_terminal": after[now] < rows}
    for own, following, matrix in (
        ("state_features", "next_state_features", state),
        ("state_features_presence", "next_state_features_presence", present),
        ("possible_actions_mask", "possible_next_actions_mask", mask),
    ):
        for name, index in ((own, now), (following, after[now])):
            columns[name] = pa.FixedSizeListArray.from_arrays(pa.array(matrix[index].reshape(-1)), matrix.shape[1])
    table = pa.table(
        {name: plain[name].take(now) for name in plain.column_names} | columns | {"episode_value": value[now]}
    )
    pq.write_table(table, out / f"part-{part:05d}.parquet", use_dictionary=False, write_statistics=False)


out.mkdir(parents=True)
with ThreadPoolExecutor(pa.cpu_count()) as pool:
    batches = log.to_batches()
    sizes = np.array([len(batch) for batch in batches])
    list(pool.map(scatter, batches, np.cumsum(sizes) - sizes))
    shards = np.array_split(np.random.default_rng(0).permutation(rows), -(-rows // SHARD_ROWS))
    list(pool.map(write, range(len(shards)), shards))
