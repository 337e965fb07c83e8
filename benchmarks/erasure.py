"""Times `rlprep forget` against a rebuild of every day. Usage: python -m benchmarks.erasure [ROWS_A_DAY [DAYS]]"""

import json
import os
import resource
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.measure import timed
from benchmarks.nightly import LOGS, day_of, write_day
from benchmarks.workload import write_log

IDS = 10


def clocked(*words: object) -> tuple[float, float]:
    """Seconds on the clock and on the CPU, for one whole command."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds = timed([Path(sys.executable).with_name("rlprep"), *words]).seconds
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def measure(log: str, rows: int, days: int, home: Path) -> dict[str, float]:
    """Erase ids that are spread over the days. A continuing id has rows in nearly every shard, the worst case."""
    spec = {"input": {"path": "steps"}, "output": {"path": "dataset"}, "checks": {"enabled": False}, **LOGS[log]}
    (home / "spec.json").write_text(json.dumps(spec))
    write_log(rows, home / "template")
    template = pq.read_table(home / "template")
    for number in range(1, days + 1):
        write_day(home, log, number, template)
    rebuild = clocked("build", home / "spec.json", "--date", f"{day_of(1)}..{day_of(days)}")

    logs = (home / f"steps/ds={day_of(int(day))}/part.parquet" for day in np.linspace(1, days, IDS))
    ids = (pq.read_table(path, columns=["mdp_id"])["mdp_id"][at].as_py() for at, path in enumerate(logs))
    (home / "ids.txt").write_text("\n".join(ids))
    shutil.copytree(home / "dataset", home / "before", copy_function=os.link)
    forget = clocked("forget", home / "dataset", "--ids", home / "ids.txt")

    last = ("build", home / "spec.json", "--date", day_of(days), "--output")
    without, after = np.min([[clocked(*last, home / each) for each in ("before", "dataset")] for _ in range(2)], axis=0)
    return {
        "rebuild": rebuild[0],
        "forget": forget[0],
        "ratio": forget[0] / rebuild[0],
        "cpu_ratio": forget[1] / rebuild[1],
        "later_day_cpu_ratio": after[1] / without[1],  # what the filter adds to a night
    }


def main(rows: int = 20_000, days: int = 100) -> None:
    for log in LOGS:
        with tempfile.TemporaryDirectory() as home:
            figures = measure(log, rows, days, Path(home))
        print(log, json.dumps({name: round(float(value), 3) for name, value in figures.items()}), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
