"""Measures the time and memory of whole processes, and checks that their outputs agree."""

import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

COMPARED = (
    "state_features", "state_features_presence", "next_state_features", "next_state_features_presence",
    "action", "next_action", "possible_actions_mask", "possible_next_actions_mask",
    "action_probability", "reward", "episode_value", "not_terminal",
)  # fmt: skip


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gb: float  # resident, summed over the process and all of its children
    output: str


def timed(command: Sequence[object]) -> Timing:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=errors)
        root, family, polls = psutil.Process(process.pid), [], 0
        while process.poll() is None:
            with suppress(psutil.Error):
                family = family if polls % 5 else [root, *root.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            polls += 1
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
        seconds = time.perf_counter() - started
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} exited {process.returncode}: {errors.read()[-2000:]}")
        return Timing(seconds, peak / 1e9, out.read())


def signature(folder: Path) -> np.ndarray:
    """For each column, a sum that weighs each value by its row's key and its place in the row."""
    totals = np.zeros(len(COMPARED))
    for file in folder.rglob("*.parquet"):
        for batch in pq.ParquetFile(file).iter_batches(columns=["mdp_id", "sequence_number", *COMPARED]):
            episode = pc.utf8_slice_codeunits(batch["mdp_id"], len("ep-")).cast(pa.int64()).to_numpy()
            weights = np.sin(episode * 1.7 + batch["sequence_number"].to_numpy() * 0.37)
            totals += [weights @ _row_sums(batch[name]) for name in COMPARED]
    return totals


def check_agreement(name: str, found: np.ndarray, expected: np.ndarray) -> None:
    if wrong := [column for column, a, b in zip(COMPARED, found, expected, strict=True) if not abs(a - b) < 0.01]:
        raise RuntimeError(f"{name} disagrees with the local engine in: {', '.join(wrong)}")


def _row_sums(column: pa.Array) -> np.ndarray:
    if not pa.types.is_nested(column.type):
        return column.cast(pa.float64()).to_numpy()
    valid = column.is_valid().to_numpy(zero_copy_only=False)
    matrix = column.flatten().to_numpy(zero_copy_only=False).reshape(valid.sum(), -1)
    sums = np.zeros(len(column))
    sums[valid] = matrix @ np.cos(np.arange(matrix.shape[1]))
    return sums
