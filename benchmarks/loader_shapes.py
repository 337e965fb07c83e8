"""This times the loader, and records its peak memory, on datasets whose shape could make it slow or large.

Usage: python -m benchmarks.loader_shapes FOLDER [PART_OF_A_NAME]
"""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rlprep
from benchmarks.loader import Figures, in_own_process, timed
from benchmarks.workload import SHAPES, write_log

_FILE_BYTES = 100e6


def _write_steps(folder: Path, rows: int, length: int, observe: Callable[[int], pa.Array]) -> None:
    """Write episodes of `length` steps. `observe(count)` returns the column `seen` for that many steps."""
    folder.mkdir(parents=True, exist_ok=True)
    files = int(rows * observe(10).nbytes / 10 // _FILE_BYTES) + 1
    for part, steps in enumerate(np.array_split(np.arange(rows), files)):
        columns = {"mdp_id": steps // length, "sequence_number": steps % length, "action": steps % 3}
        table = pa.table(columns | {"reward": steps / rows, "seen": observe(len(steps))})
        pq.write_table(table, folder / f"part-{part:05d}.parquet", row_group_size=len(steps) // 8 + 1)


def _texts(count: int) -> pa.Array:
    return pa.array([f"prompt {number} " * 2_000 for number in range(8)]).take(np.arange(count) % 8)


def _tokens(count: int) -> pa.Array:
    """Return lists of about 2,000 token ids, most of which are padding."""
    offsets = np.append(0, np.cumsum(2_000 + np.arange(count) % 2))
    places = np.arange(offsets[-1])
    return pa.ListArray.from_arrays(offsets, np.where(places % 2_000 < 50, places * 7919 % 1_000, 0))


def _images(side: int, noise: float, count: int) -> pa.Array:
    """Return black RGB images, in each of which a share `noise` of the lines is random."""
    pixels = np.zeros((count, side, side, 3), np.uint8)
    noisy = pixels[:, : int(side * noise)]
    noisy[:] = np.random.default_rng(count).integers(256, size=noisy.shape, dtype=np.uint8)
    array = pa.array(pixels.ravel())
    for size in (3, side, side):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def _images_as_lists(count: int) -> pa.Array:
    """Return plain images in lists whose type fixes no length, as Spark writes them."""
    return _images(64, 0.02, count).cast(pa.list_(pa.list_(pa.list_(pa.uint8()))))


def _epoch(data: Any) -> Iterable[int]:
    return map(len, data.batches(256))


def _sample(data: Any) -> Iterable[int]:
    return [len(data.sample(32, seed=0))]


def _episodes(data: Any, size: int = 4, epochs: int = 1) -> Iterable[int]:
    return (int(batch.length.sum()) for batch in data.episodes().batches(size, padded=True, repeat=epochs))


def _windows(data: Any) -> Iterable[int]:
    return (int(batch.length.sum()) for batch in data.episodes().windows(32, length=8, stride=8))


@dataclass(frozen=True)
class Case:
    write_log: Callable[[Path], None]
    uses: dict[str, Callable[[Any], Iterable[int]]]  # Each yields the number of steps in each of its batches.
    table: str = "transitions"


def _observed(rows: int, length: int, observe: Callable[[int], pa.Array]) -> Callable[[Path], None]:
    return partial(_write_steps, rows=rows, length=length, observe=observe)


def _workload(rows: int, shape: str) -> Callable[[Path], None]:
    return partial(write_log, rows, shape=SHAPES[shape])


_STEPS = {"an epoch": _epoch, "sample(32)": _sample}
_EPISODES = {"episodes": _episodes, "windows": _windows}
CASES = {
    "repeated long text": Case(_observed(100_000, 20, _texts), _STEPS),
    "padded token lists": Case(_observed(50_000, 20, _tokens), _STEPS),
    "noisy images": Case(_observed(12_000, 50, partial(_images, 84, 1.0)), _STEPS),
    "plain images as lists": Case(_observed(12_000, 50, _images_as_lists), _STEPS),
    "episodes of plain images": Case(_observed(60_000, 100, partial(_images, 84, 0.02)), _EPISODES, "episodes"),
    "episodes of 200 MB": Case(
        _observed(2_000, 1_000, partial(_images, 256, 1.0)),
        {"episodes": partial(_episodes, size=1, epochs=4), "windows": _windows},
        "episodes",
    ),
    "episodes with 1,000 actions": Case(_workload(250_000, "1,000 actions"), _EPISODES, "episodes"),
    "10,000 features": Case(_workload(10_000, "10,000 features at 0.5%"), _STEPS),
    "100 candidates": Case(_workload(80_000, "100 candidates"), _STEPS),
}


def _build(name: str, folder: Path) -> None:
    case = CASES[name]
    case.write_log(log := folder / "log")
    observations = {"seen"} & set(pq.read_schema(min(log.iterdir())).names)
    spec = {"input": {"path": log}, "columns": {"observations": list(observations)}, "checks": {"enabled": False}}
    rlprep.build(spec | {"output": {"path": folder / "dataset", "tables": [case.table]}})
    shutil.rmtree(log)


def _use(name: str, use: str, dataset: Path) -> Figures:
    return timed(lambda: CASES[name].uses[use](rlprep.load(dataset)))


def measure(folder: Path, only: str = "") -> Iterator[tuple[str, Figures]]:
    """Yield the name and the figures of each use of each shape. The datasets are kept in `folder` for the next run."""
    for name, case in CASES.items():
        if only in name:
            home = folder / name.replace(" ", "-").replace(",", "")
            if not (home / "dataset" / "README.md").exists():
                _build(name, home)
            for use in case.uses:
                yield f"{name}, {use}", in_own_process(_use, name, use, home / "dataset")


if __name__ == "__main__":
    for title, figures in measure(Path(sys.argv[1]), *sys.argv[2:]):
        print(f"{title:42}", *(f"{key} {value:.2f}" for key, value in figures.items()), flush=True)
