"""Logs whose shape could make a build slow or large. Usage: python -m benchmarks.cliffs NAME DIR

Each function writes one seeded log into a folder and returns the flags that `rlprep build` needs for it.
"""

import gzip
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

EPISODE_STEPS = 20
TINY_ROWS = 5_000
KEEP_NOTE = "--set=columns.keep=[note]"
SCALAR_FEATURES = "--set=columns.state_features=f*"


def identical_bandit_rows(folder: Path, rows: int = 12_000_000) -> list[str]:
    row = pa.table({"f0": [0.5], "f1": [1.5], "f2": [2.5], "action": ["a"], "reward": [1.0]})
    pq.write_table(row.take(np.zeros(rows, np.int32)), folder / "log.parquet")
    return ["--set=columns.mdp_id=null", SCALAR_FEATURES]


def expanding_gzip(folder: Path, rows: int = 10_000) -> list[str]:
    """Write 1 GB of JSON lines, which gzip stores in about 1 MB."""
    with gzip.open(folder / "log.jsonl.gz", "wb") as file:
        for row in _steps(rows).to_pylist():
            file.write(orjson.dumps(row | {"note": "x" * 100_000}) + b"\n")
    return [SCALAR_FEATURES, KEEP_NOTE]


def growing_parquet(folder: Path, rows: int = 35_000) -> list[str]:
    """Write one row group in which tiny rows are followed by rows of 50 kB, 1.5 GB in all."""
    notes = pa.array(["", *_long_notes()]).take(np.where(np.arange(rows) < TINY_ROWS, 0, np.arange(rows) % 8 + 1))
    pq.write_table(_steps(rows).append_column("note", notes), folder / "log.parquet")
    return [SCALAR_FEATURES, KEEP_NOTE]


def growing_json(folder: Path, rows: int = 35_000) -> list[str]:
    """Write the rows of `growing_parquet` as JSON lines."""
    notes = _long_notes()
    with (folder / "log.jsonl").open("wb") as file:
        for place, row in enumerate(_steps(rows).to_pylist()):
            file.write(orjson.dumps(row | {"note": notes[place % 8] if place >= TINY_ROWS else ""}) + b"\n")
    return [SCALAR_FEATURES, KEEP_NOTE]


def csv_of(columns: int, folder: Path, cells: int = 24_000_000) -> list[str]:
    pyarrow.csv.write_csv(_steps(cells // columns, columns), folder / "log.csv")
    return [SCALAR_FEATURES]


def dates_like(pattern: str, folder: Path, rows: int = 1_000_000) -> list[str]:
    seconds = 1_772_323_200 + np.random.default_rng(1).integers(0, 86_400 * 30, rows)
    times = pc.strftime(pa.array(seconds, pa.timestamp("s")), pattern)
    pyarrow.csv.write_csv(_steps(rows).append_column("timestamp", times), folder / "log.csv")
    return [SCALAR_FEATURES, "--set=episodes.on_conflict=latest"]  # a build that needs no time leaves it unread


def parquet_of(columns: int, folder: Path, cells: int = 24_000_000) -> list[str]:
    pq.write_table(_steps(cells // columns, columns), folder / "log.parquet")
    return [SCALAR_FEATURES]


def _steps(rows: int, features: int = 3) -> pa.Table:
    rng, place = np.random.default_rng(1), np.arange(rows)
    roles = {
        "mdp_id": place // EPISODE_STEPS,
        "sequence_number": place % EPISODE_STEPS,
        "action": rng.integers(4, size=rows),
        "reward": rng.random(rows).round(3),
    }
    return pa.table(roles | {f"f{number}": rng.random(rows).round(3) for number in range(features)})


def _long_notes() -> list[str]:
    rng = np.random.default_rng(1)
    return [rng.bytes(50).hex() * 500 for _ in range(8)]


CLIFFS: dict[str, Callable[[Path], list[str]]] = {
    "12M identical bandit rows": identical_bandit_rows,
    "a gzip that expands 1,000 times": expanding_gzip,
    "tiny rows, then large ones, Parquet": growing_parquet,
    "tiny rows, then large ones, JSON lines": growing_json,
    "CSV of 8,000 columns": partial(csv_of, 8_000),
    "CSV of 40 columns, as many cells": partial(csv_of, 40),
    "Parquet of 8,000 columns": partial(parquet_of, 8_000),
    "Parquet of 40 columns, as many cells": partial(parquet_of, 40),
    "dates that are not ISO": partial(dates_like, "%d %b %Y %H:%M:%S"),
    "the same dates in ISO": partial(dates_like, "%Y-%m-%dT%H:%M:%S"),
}

if __name__ == "__main__":
    (target := Path(sys.argv[2])).mkdir(parents=True, exist_ok=True)
    print(*CLIFFS[sys.argv[1]](target))
