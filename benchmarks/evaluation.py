"""Times `rlprep.evaluate` against one pass of the loader. Usage: python -m benchmarks.evaluation [ROWS]"""

import json
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import rlprep
from benchmarks.measure import timed
from benchmarks.workload import SHAPES, STANDARD, write_log

LOGS = {
    "standard": STANDARD,
    "10 features": replace(STANDARD, features=10),
    "one-step episodes": SHAPES["one-step episodes"],
    "one episode of half the rows": SHAPES["one episode of half the rows"],
}
REPEATS = 2


def spread(batch: rlprep.Batch) -> np.ndarray:
    """A policy that costs next to nothing, so that the time is rlprep's own."""
    possible = batch.possible_actions_mask.astype(np.float32)
    return possible / np.einsum("ba->b", possible)[:, None]


def values(batch: rlprep.Batch) -> np.ndarray:
    return batch.state_features[:, : batch.possible_actions_mask.shape[1]]


WAYS = {
    "loader": lambda data: sum(len(batch) for batch in data.batches(1024)),
    "uniform": lambda data: rlprep.evaluate(data, "uniform").steps,
    "policy": lambda data: rlprep.evaluate(data, spread).steps,
    "policy and q": lambda data: rlprep.evaluate(data, spread, values).steps,
}


def run(way: str, folder: str) -> None:
    """Print the seconds on the clock and on the CPU from opening the dataset to the answer, in a fresh process."""
    load, _ = rlprep.load, rlprep.evaluate  # imports are not timed
    clock, cpu = time.perf_counter(), time.process_time()
    steps = WAYS[way](data := load(folder))
    assert steps == len(data)
    print(json.dumps([time.perf_counter() - clock, time.process_time() - cpu]))


def measure(folder: Path) -> dict[str, dict[str, float]]:
    figures = {}
    for way in WAYS:
        runs = [timed([sys.executable, "-m", "benchmarks.evaluation", "run", way, folder]) for _ in range(REPEATS)]
        seconds, cpu = np.min([json.loads(each.output) for each in runs], axis=0)
        figures[way] = {"seconds": seconds, "cpu": cpu, "peak_gb": max(each.peak_gb for each in runs)}
        figures[way] |= {"ratio": seconds / figures["loader"]["seconds"], "cpu_ratio": cpu / figures["loader"]["cpu"]}
    return {way: {name: round(float(value), 2) for name, value in own.items()} for way, own in figures.items()}


def prepare(rows: int, log: str, home: Path) -> Path:
    write_log(rows, home / "log", LOGS[log])
    command = [Path(sys.executable).with_name("rlprep"), "build", "--input", home / "log", "--output", home / "dataset"]
    timed([*command, "--set", "checks.enabled=false"])
    return home / "dataset"


def main(rows: int = 2_000_000) -> None:
    for log in LOGS:
        with tempfile.TemporaryDirectory() as home:
            for way, figures in measure(prepare(rows, log, Path(home))).items():
                print(f"{log}, {way}: {json.dumps(figures)}", flush=True)


if __name__ == "__main__":
    run(*sys.argv[2:]) if sys.argv[1:2] == ["run"] else main(*map(int, sys.argv[1:]))
