"""Times `rlprep why` and `rlprep diff` as whole processes. Usage: python -m benchmarks.explain [ROWS [DAYS]]"""

import json
import resource
import sys
import tempfile
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.measure import timed
from benchmarks.nightly import LOGS, day_of, write_day
from benchmarks.workload import write_log

REPEATS = 3
RLPREP = Path(sys.executable).with_name("rlprep")


def clocked(name: str, *words: object, repeats: int = REPEATS) -> dict:
    """Print the figures of a command's median run, and return its answer."""
    runs = []
    for _ in range(repeats):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        timing = timed([RLPREP, *words, "--json"])
        runs.append((timing.seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, timing.peak_gb))
    figures = zip(("seconds", "cpu_seconds", "peak_gb"), sorted(runs)[repeats // 2], strict=True)
    print(name, json.dumps({key: round(value, 2) for key, value in figures}), flush=True)
    return json.loads(timing.output)


def build(home: Path, spec: dict, *words: object) -> None:
    spec = {"input": {"path": "steps"}, "output": {"path": "dataset"}, "checks": {"enabled": False}} | spec
    (home / "spec.json").write_text(json.dumps(spec))
    timed([RLPREP, "build", home / "spec.json", *words])


def time_why(name: str, home: Path) -> None:
    """Ask for the id of a row in the middle of the log, and check the answer against a count of its rows."""
    ids = pq.read_table(home / "steps", columns=["mdp_id"])["mdp_id"]
    asked = ids[len(ids) // 2]
    found, logged = clocked(name, "why", home / "dataset", asked.as_py()), pc.sum(pc.equal(ids, asked)).as_py()
    if not found["complete"] or sum(found["rows"].values()) != logged:
        raise RuntimeError(f"{asked} has {logged} rows, and why says {found['rows']}")


def one_build(rows: int, home: Path) -> None:
    """The rows are in random order, so an episode lies in most row groups. A changed gamma leaves no shard shared."""
    write_log(rows, home / "steps")
    build(home, {})
    time_why("why", home)
    build(home, {"returns": {"gamma": 0.5}})
    found = clocked("diff of two builds", "diff", home / "dataset@1", home / "dataset", repeats=1)
    if (found["changed"] + found["unchanged"], set(found["columns"])) != (rows, {"discount", "episode_value"}):
        raise RuntimeError(f"diff says {found['changed']} changed, in {found['columns']}")


def by_the_day(rows: int, days: int, home: Path) -> None:
    write_log(rows // days, home / "template")
    template = pq.read_table(home / "template")
    for number in range(1, days + 1):
        write_day(home, "episodes", number, template)
    build(home, LOGS["episodes"], "--date", f"{day_of(1)}..{day_of(days)}")
    time_why(f"why over {days} days", home)
    found = clocked("diff of one night", "diff", home / f"dataset@{days - 1}", home / "dataset")
    if found["changed"] or found["removed"] or not found["added"]:
        raise RuntimeError(
            f"a night only adds rows, and diff says {found['changed']} changed, {found['removed']} removed"
        )


def main(rows: int = 2_000_000, days: int = 20) -> None:
    with tempfile.TemporaryDirectory() as home:
        one_build(rows, Path(home))
    with tempfile.TemporaryDirectory() as home:
        by_the_day(rows, days, Path(home))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
