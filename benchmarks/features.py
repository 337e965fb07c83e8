"""Times what the statistics, the scaling methods, slates and ids cost. Usage: python -m benchmarks.features [ROWS]"""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rlprep
from benchmarks.workload import write_log

SLATE = 5
HISTORY = 10


def write_shop(rows: int, folder: Path) -> None:
    """Write slates with a reward for each item, a list of tags, and a history drawn from twice as many ids as rows."""
    rng = np.random.default_rng(1)
    folder.mkdir()

    def lists(items: pa.Array, size: int) -> pa.Array:
        return pa.ListArray.from_arrays(np.arange(0, len(items) + 1, size, dtype=np.int32), items)

    def words(prefix: str, kinds: int, count: int) -> pa.Array:
        return pa.array(np.char.add(prefix, rng.integers(kinds, size=count).astype(str)))

    for part, places in enumerate(np.array_split(np.arange(rows), -(-rows // 125_000))):
        count = len(places)
        columns = {
            "mdp_id": places // 20,
            "sequence_number": places % 20,
            "x": rng.standard_normal(count),
            "tags": lists(words("tag-", 50, 3 * count), 3),
            "history": lists(words("item-", 2 * rows, HISTORY * count), HISTORY),
            "action": lists(words("sku-", 200, SLATE * count), SLATE),
            "reward": lists(pa.array(rng.random(SLATE * count)), SLATE),
        }
        pq.write_table(pa.table(columns), folder / f"part-{part:05d}.parquet", row_group_size=62_500)


def timed(name: str, log: Path, output: Path, **spec: Any) -> None:
    shutil.rmtree(output, ignore_errors=True)
    wall, cpu = time.perf_counter(), time.process_time()
    rlprep.build(spec | {"input": {"path": log}, "output": {"path": output}, "checks": {"enabled": False}})
    print(f"{name:44}{time.perf_counter() - wall:7.2f} s{time.process_time() - cpu:7.2f} s of this process's CPU")


def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        plain, shop, output, first = (Path(scratch, name) for name in ("plain", "shop", "output", "first"))
        write_log(rows, plain)
        write_shop(rows, shop)
        timed("nothing normalized, warming up", plain, first)
        timed("nothing normalized", plain, output)
        timed("features.from, which needs no statistics", plain, output, features={"from": first})
        for method in ("standard", "quantile"):
            timed(f"method: {method}", plain, output, features={"method": method})
        slates = {"actions": {"slate": True}, "columns": {"state_features": ["x"]}}
        timed("slates", shop, output, **slates)
        timed("slates and a list of strings", shop, output, **slates | {"columns": {"state_features": ["x", "tags"]}})
        timed("slates and ids", shop, output, **slates, features={"ids": {"history": {"length": HISTORY}}})
        start = time.perf_counter()
        transform = rlprep.FeatureTransform.load(output)
        transform.ids([{"history": ["item-1"]}])
        print(f"serving opens {transform.id_sizes['history']:,} ids in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000)
