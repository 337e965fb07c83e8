"""Times the nights of a dataset that may grow. Usage: python -m benchmarks.growth [ROWS_A_DAY [DAYS]]"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rlprep
from benchmarks.erasure import clocked
from benchmarks.nightly import LOGS, day_of, write_day
from benchmarks.workload import write_log

EARLY, REPEATS = 2, 3
WITHOUT_KEYS = ("--set", "actions.on_new=quarantine", "--set", "features.on_new=ignore")
SPEC = {
    "input": {"path": "steps"},
    "output": {"path": "dataset"},
    "actions": {"on_new": "extend"},
    "features": {"on_new": "extend", "normalize": True},
    "checks": {"enabled": False},
    **LOGS["episodes"],
}


def night(home: Path, number: int, *options: str) -> np.ndarray:
    """The least seconds on the clock and on the CPU, on copies of the dataset as the day before left it."""
    times = []
    for _ in range(REPEATS):
        shutil.rmtree(home / "copy", ignore_errors=True)
        shutil.copytree(home / f"before-{number}", home / "copy", copy_function=os.link)
        times.append(
            clocked("build", home / "spec.json", "--output", home / "copy", "--date", day_of(number), *options)
        )
    return np.min(times, axis=0)


def launch(home: Path, number: int) -> None:
    """Add to the day's log one episode with a new action and a new feature."""
    folder = home / f"steps/ds={day_of(number)}"
    table = pq.read_table(folder / "part.parquet")
    new = {"mdp_id": "launch", "action": "new", "possible_actions": ["new"], "state_features": [(1, 0.5)]}
    pq.write_table(pa.Table.from_pylist([table[:1].to_pylist()[0] | new], table.schema), folder / "launch.parquet")


def measure(rows: int, days: int, home: Path) -> dict[str, np.ndarray]:
    (home / "spec.json").write_text(json.dumps(SPEC))
    write_log(rows, home / "template")
    template = pq.read_table(home / "template")
    for number in range(1, days + 1):
        write_day(home, "episodes", number, template)
        if number in (EARLY, days):
            shutil.copytree(home / "dataset", home / f"before-{number}", copy_function=os.link)
        if number < days:
            rlprep.build(home / "spec.json", date=day_of(number))
    times = {
        "early night": night(home, EARLY),
        "late night": night(home, days),
        "late night without the keys": night(home, days, *WITHOUT_KEYS),
    }
    launch(home, days)
    times["night of a change"] = night(home, days)
    before, after = rlprep.load(home / "dataset"), rlprep.load(home / "copy")
    assert (after.features, after.actions) == ([*before.features, "1"], [*before.actions, "new"])
    span = f"{day_of(1)}..{day_of(days)}"
    times["every day again"] = np.array(clocked("build", home / "spec.json", "--output", home / "new", "--date", span))
    return times


def main(rows: int = 50_000, days: int = 30) -> None:
    with tempfile.TemporaryDirectory() as home:
        for name, (seconds, cpu) in measure(rows, days, Path(home)).items():
            print(f"{name:28} {seconds:6.2f} s, {cpu:6.2f} s of CPU")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
