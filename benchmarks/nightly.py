"""Times day 30 of a nightly dataset against day 2, as whole processes."""

import json
import os
import resource
import shutil
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import rlprep
from benchmarks.measure import timed
from benchmarks.workload import write_log

FIRST_DAY = date(2026, 3, 1)
EARLY, LATE = 2, 30
REPEATS = 3
SECONDS_PER_DAY = 86_400
LOGS = {
    "episodes": {"episodes": {"idle_timeout": "2h"}},
    "continuing": {"episodes": {"idle_timeout": "2d", "continuing": True}, "returns": {"horizon": 5}},
    # The hardest on `memory`, since every row has an id of its own.
    "bandit": {"columns": {"sequence_number": None}, "rewards": {"path": "rewards", "window": "2h"}},
}


def day_of(number: int) -> date:
    return FIRST_DAY + timedelta(days=number - 1)


def write_day(home: Path, log: str, number: int, template: pa.Table) -> None:
    """Write the template's features and actions under the day's own ids and times."""
    row = np.random.default_rng(number).permutation(len(template))
    group, place = np.divmod(row, 50)
    if log == "continuing":  # the same users, each with 50 steps a day
        ids, numbers, seconds = group, place + 50 * number, place * (SECONDS_PER_DAY // 50)
    elif log == "episodes":  # a step a minute; what would pass midnight is the end of yesterday's episode
        overflow, seconds = np.divmod(group * 7919 % SECONDS_PER_DAY + place * 60, SECONDS_PER_DAY)
        ids, numbers = group + (number - overflow) * len(row), place
    else:
        ids, numbers, seconds = row + number * len(row), place, row * SECONDS_PER_DAY // len(row)
    midnight = (day_of(number) - date(1970, 1, 1)).days * SECONDS_PER_DAY
    keys = {
        "mdp_id": pc.binary_join_element_wise("id-", pa.array(ids).cast(pa.string()), ""),
        "sequence_number": numbers,
        "timestamp": pa.array(midnight + seconds, pa.timestamp("s", "UTC")),
    }
    tables = {"steps": pa.table({name: template[name] for name in template.column_names} | keys)}
    if log == "bandit":
        tables["rewards"] = tables["steps"].select(["mdp_id", "timestamp", "reward"]).filter(row % 10 == 0)
    for name, table in tables.items():
        folder = home / name / f"ds={day_of(number)}"
        folder.mkdir(parents=True)
        pq.write_table(table, folder / "part.parquet", row_group_size=62_500)


def time_day(home: Path, number: int) -> tuple[float, float]:
    """Seconds on the clock and on the CPU, on a copy of the dataset as the day before left it."""
    shutil.rmtree(home / "copy", ignore_errors=True)
    shutil.copytree(home / f"before-{number}", home / "copy", copy_function=os.link)
    command = [Path(sys.executable).with_name("rlprep"), "build", home / "spec.json", "--output", home / "copy"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds = timed([*command, "--date", day_of(number)]).seconds
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def measure(log: str, rows: int, home: Path) -> dict[str, float]:
    spec = {"input": {"path": "steps"}, "output": {"path": "dataset"}, "checks": {"enabled": False}, **LOGS[log]}
    (home / "spec.json").write_text(json.dumps(spec))
    write_log(rows, home / "template")
    template = pq.read_table(home / "template")
    for number in range(1, LATE + 1):
        write_day(home, log, number, template)
        if number in (EARLY, LATE):
            shutil.copytree(home / "dataset", home / f"before-{number}", copy_function=os.link)
        if number < LATE:
            rlprep.build(home / "spec.json", date=day_of(number))
        if number not in (EARLY, LATE):
            shutil.rmtree(home / "steps" / f"ds={day_of(number)}")
    early, late = np.min([[time_day(home, number) for number in (EARLY, LATE)] for _ in range(REPEATS)], axis=0)
    return {"early": early[0], "late": late[0], "ratio": late[0] / early[0], "cpu_ratio": late[1] / early[1]}
