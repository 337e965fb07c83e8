"""Small random logs, and ways to compare what comes out of them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rlprep
from rlprep.schemas.manifest import read_manifest
from rlprep.storage import Folder

ACTIONS = ["left", "right", "stay"]
KEY = ("mdp_id", "sequence_number")


def steps(episodes, seed=0):
    """Episodes of 1 to 9 steps. They end in turn terminated or truncated, with a closing row or without one."""
    rng = np.random.default_rng(seed)
    rows = []
    for episode in range(episodes):
        length, is_closed, has_terminated = int(rng.integers(1, 10)), episode % 2, episode % 4 < 2
        for step in range(length + is_closed):
            is_last = step == length + is_closed - 1
            rows.append(
                {
                    "mdp_id": f"e{episode}",
                    "sequence_number": step,
                    "state_features": {"x": float(np.float32(rng.normal())), "y": float(step)},
                    "action": ACTIONS[rng.integers(3)] if step < length else None,
                    "reward": float(rng.integers(-8, 8)) / 4 if step < length else None,
                    "terminated": is_last and has_terminated,
                    "truncated": is_last and not has_terminated,
                }
            )
    return rows


def with_candidates(make):
    rng, rows = np.random.default_rng(0), steps(24)
    for row in rows:
        offered = [make(rng) for _ in range(rng.integers(1, 6))]
        row.update(possible_actions=offered, action=row["action"] and offered[-1])
    return rows


def game(number):
    """A text game's sequence. An odd one ends with no candidates, and so is terminated."""
    return [
        {
            "observation": {"feedback": f"room {number}.{step}"},
            "previous_action": f"go {number}.{step}.0" if step else "restart",
            "candidates": [
                {"action": f"go {number}.{step + 1}.{way}", "observation": {"feedback": f"{way}"}}
                for way in range(0 if step == number + 1 and number % 2 else step + 1)
            ],
        }
        for step in range(number + 2)
    ]


GAMES = {"train": [game(n) for n in range(5)], "valid": [game(n) for n in (5, 6, 7)], "test": [game(8)]}


def build(folder, rows, shard_rows=40, tables=("transitions", "episodes"), **spec):
    output = {"path": folder, "tables": list(tables), "shard_rows": shard_rows}
    rlprep.build({"output": output, **spec}, data=rows)
    return folder


def shard_paths(folder, table="transitions", split="train"):
    return [folder / shard.path for shard in read_manifest(Folder(folder)).shards_of(table, split)]


def stored(folder, table="transitions", split="train"):
    """The table as pyarrow reads it, without the loader."""
    return pa.concat_tables(pq.ParquetFile(path).read() for path in shard_paths(folder, table, split))


def keys(*batches):
    return [key for batch in batches for key in zip(*(plain(batch[name]) for name in KEY), strict=True)]


def plain(value):
    """Nested dicts and lists of Python values, with None for NaN."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if hasattr(value, "to_pylist"):
        return value.to_pylist()
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [plain(item) for item in value]
    return None if value != value else value
