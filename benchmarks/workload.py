"""Writes seeded logs to time builds on. Usage: python -m benchmarks.workload ROWS DIR [SHAPE]"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq


@dataclass(frozen=True)
class Shape:
    features: int = 100
    present: float = 0.3
    actions: int = 8
    possible: float = 0.6
    candidates: int = 0  # for each step, of five features each, in place of discrete actions
    mean_length: int = 50
    longest_share: float = 0.0  # of the rows, in one episode
    files: int | None = None  # else 125,000 rows in each
    as_json: bool = False

    @property
    def feature_ids(self) -> list[int]:
        return list(range(1000, 1000 + 7 * self.features, 7))

    @property
    def action_names(self) -> list[str]:
        return [f"a{number}" for number in range(self.actions)]


SHAPES = {
    "standard": Shape(),
    "json": Shape(as_json=True),
    "10,000 features at 0.5%": Shape(features=10_000, present=0.005),
    "one-step episodes": Shape(mean_length=1),
    "one episode of half the rows": Shape(longest_share=0.5),
    "5,000 files": Shape(files=5000),
    "1,000 actions": Shape(actions=1000, possible=0.05),
    "100 candidates": Shape(candidates=100),
}
STANDARD = SHAPES["standard"]


def write_log(rows: int, folder: Path, shape: Shape = STANDARD) -> None:
    """Write episodes of geometric length, whose steps arrive in random order."""
    rng = np.random.default_rng(1)
    lengths = np.append(int(rows * shape.longest_share), rng.geometric(1 / shape.mean_length, rows))
    starts = np.cumsum(lengths) - lengths
    folder.mkdir(parents=True, exist_ok=True)
    for part, places in enumerate(np.array_split(rng.permutation(rows), shape.files or -(-rows // 125_000))):
        episode = np.searchsorted(starts, places, "right") - 1
        table = _steps(rng, shape, episode, places - starts[episode])
        if shape.as_json:
            with (folder / f"part-{part:05d}.jsonl").open("wb") as file:
                for batch in table.to_batches(10_000):
                    lines = batch.to_pylist(maps_as_pydicts="strict")
                    file.writelines(orjson.dumps(row, option=orjson.OPT_NON_STR_KEYS) + b"\n" for row in lines)
        else:
            pq.write_table(table, folder / f"part-{part:05d}.parquet", row_group_size=62_500)


def _chosen(rng: np.random.Generator, rows: int, width: int, share: float) -> np.ndarray:
    """Return the flat places of the cells that are set in a random [rows, width] matrix."""
    cells = np.cumsum(rng.geometric(share, int(rows * width * share * 1.1) + 100)) - 1
    return cells[cells < rows * width]


def _offsets(cells: np.ndarray, rows: int, width: int) -> np.ndarray:
    return np.searchsorted(cells, np.arange(rows + 1) * width).astype(np.int32)


def _steps(rng: np.random.Generator, shape: Shape, episode: np.ndarray, number: np.ndarray) -> pa.Table:
    rows = len(episode)
    cells = _chosen(rng, rows, shape.features, shape.present)
    feature, values = cells % shape.features, rng.standard_normal(len(cells))
    values[feature % 4 == 0] = values[feature % 4 == 0] > 0
    columns = {
        "mdp_id": pa.array(np.char.add("ep-", episode.astype(str))),
        "sequence_number": number,
        "state_features": pa.MapArray.from_arrays(
            _offsets(cells, rows, shape.features), np.take(shape.feature_ids, feature), values
        ),
        "reward": rng.standard_normal(rows),
    }
    if shape.candidates:
        vectors = pa.FixedSizeListArray.from_arrays(rng.random(rows * shape.candidates * 5, np.float32), 5)
        offsets = np.arange(rows + 1, dtype=np.int32) * shape.candidates
        options = pa.ListArray.from_arrays(offsets, vectors)
        return pa.table(columns | {"action": vectors.take(offsets[:-1]), "possible_actions": options})
    names, action = pa.array(shape.action_names), rng.integers(shape.actions, size=rows)
    mask = np.zeros(rows * shape.actions, bool)
    mask[_chosen(rng, rows, shape.actions, shape.possible)] = mask[np.arange(rows) * shape.actions + action] = True
    allowed = np.flatnonzero(mask)
    offsets = _offsets(allowed, rows, shape.actions)
    options = pa.ListArray.from_arrays(offsets, names.take(allowed % shape.actions))
    return pa.table(
        columns
        | {"action": names.take(action), "action_probability": 1 / np.diff(offsets), "possible_actions": options}
    )


if __name__ == "__main__":
    write_log(int(sys.argv[1]), Path(sys.argv[2]), SHAPES[sys.argv[3] if len(sys.argv) > 3 else "standard"])
