"""Times what a product's log needs: expressions, and a large lookup. Usage: python -m benchmarks.product [PART ...]"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.__main__ import Bench

DERIVE = {
    "reward": "greatest(reward, -2) * 0.5 + coalesce(state_features[1007], 0)",
    "action_probability": "least(greatest(action_probability, 0.01), 1)",
    "action": "case when sequence_number % 10 = 0 and len(possible_actions) > 8 then 'a0' else action end",
}
FILTER = "mdp_id not like '%999' and reward is not null"
TABLE_ROWS_PER_STEP = 5


def expressions(bench: Bench) -> None:
    """The filter takes a thousandth of the episodes, so that the two builds write nearly the same."""
    log, flags = bench.log(), [f"--set=input.derive={json.dumps(DERIVE)}", f"--set=input.filter={FILTER}"]
    commands = {"no expression": bench.build(log), "three expressions and a filter": bench.build(log, *flags)}
    commands["episodes.filter"] = bench.build(log, "--set=episodes.filter=count(*) > 1 and sum(reward) > -50")
    bench.race(commands, bench.repeats)


def lookups(bench: Bench) -> None:
    """Every step of the log has a key of its own, so the tasks need as much of the large table as they can."""
    log, rows = bench.log(), bench.rows * TABLE_ROWS_PER_STEP
    commands = {"no lookup": bench.build(log)}
    for name, (key, count) in {
        "small": (["mdp_id"], bench.rows // 40),
        "large": (["mdp_id", "sequence_number"], rows),
    }.items():
        write_table(path := bench.folder / f"{name}-{count}.parquet", count, bench.rows // 40)
        lookup = json.dumps({"item": {"path": str(path), "key": key}})
        flags = [f"--set=lookups={lookup}", "--set=columns.keep=[item]"]
        commands[f"a lookup of {count:,} rows"] = bench.build(log, *flags)
    bench.race(commands, bench.repeats)


def write_table(path: Path, rows: int, episodes: int) -> None:
    """Write four numbers and a category for each of some episodes and steps, in random order."""
    if path.exists():
        return
    rng = np.random.default_rng(1)
    numbers, ids = np.divmod(rng.permutation(rows), episodes)
    columns = {
        "mdp_id": pc.binary_join_element_wise("ep-", pa.array(ids).cast(pa.string()), ""),
        "sequence_number": numbers,
    }
    columns |= {f"f{place}": rng.random(rows).round(3) for place in range(4)}
    columns["category"] = pa.array([f"category {each}" for each in range(20)]).take(rng.integers(20, size=rows))
    pq.write_table(pa.table(columns), path, row_group_size=250_000)


PARTS = {part.__name__: part for part in (expressions, lookups)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument(
        "--rows", type=int, default=2_000_000, help="of the log; the large table has five times as many"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keeps the logs and the tables between runs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := given.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for part in given.parts:
            PARTS[part](Bench(folder, given.rows, given.repeats, []))
