"""This times the loader against plain decoding and Hugging Face datasets.

Each contender runs in a process of its own, so that the peak memory is its own. Imports are not timed.

Usage: python -m benchmarks.loader DATASET
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pyarrow.parquet as pq

from rlprep.loader import load
from rlprep.schemas.manifest import read_manifest
from rlprep.storage import Folder

BATCH_SIZE = 1024
HF_BATCHES = 100  # a whole epoch would take minutes
IMPORT_TIMER = """
import time, numpy, pyarrow.parquet
start = time.perf_counter()
import rlprep
rlprep.load
print(time.perf_counter() - start)
"""

Figures = dict[str, float]


def shards(dataset: str) -> list[str]:
    folder = Folder(dataset)
    return [folder.locate(shard.path) for shard in read_manifest(folder).shards_of("transitions", "train")]


def timed(start: Callable[[], Iterable[int]]) -> Figures:
    wall, cpu = time.perf_counter(), time.process_time()
    rows = sum(start())
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    # getrusage would also count the memory of the process that started this one.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return {"rows": rows, "seconds": wall, "cpu_seconds": cpu, "rows_per_second": rows / wall, "peak_mb": peak / 1e6}


def in_own_process(run: Callable[..., Figures], *arguments: object) -> Figures:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(run, *arguments).result()


def loader(dataset: str) -> Figures:
    return timed(lambda: (len(batch) for batch in load(dataset).batches(BATCH_SIZE, shuffle=True)))


def decode(dataset: str) -> Figures:
    """Time pyarrow as it reads the shards on all cores, with no shuffling and no conversion to NumPy."""
    return timed(lambda: (pq.ParquetFile(shard).read().num_rows for shard in shards(dataset)))


def hugging_face(dataset: str) -> Figures:
    """Time shuffled batches from Hugging Face, leaving out its conversion, its shuffle and its first batch."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets

    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as cache:
        rows = datasets.Dataset.from_parquet(shards(dataset), cache_dir=cache)
        batches = rows.shuffle(seed=0).with_format("numpy").iter(BATCH_SIZE)
        next(batches)
        return timed(lambda: (len(batch["mdp_id"]) for batch in itertools.islice(batches, HF_BATCHES)))


def measure(dataset: str | os.PathLike[str], repeats: int = 3) -> dict[str, Figures]:
    """Return each contender's fastest run, and under `summary` how they compare."""
    path = os.fspath(dataset)
    turns = [(in_own_process(loader, path), in_own_process(decode, path)) for _ in range(repeats)]
    ours, floor = (min(runs, key=lambda figures: figures["seconds"]) for runs in zip(*turns, strict=True))
    if ours["rows"] != floor["rows"]:
        raise RuntimeError(f"the loader gave {ours['rows']} of {floor['rows']} rows")
    theirs = in_own_process(hugging_face, path)
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT_TIMER])) for _ in range(repeats)]
    summary = {
        "rate_over_hugging_face": ours["rows_per_second"] / theirs["rows_per_second"],
        "time_over_decode": ours["seconds"] / floor["seconds"],
        "peak_mb": max(figures["peak_mb"] for figures, _ in turns),
        "import_seconds": min(imports),
    }
    return {"loader": ours, "decode": floor, "hugging_face": theirs, "summary": summary}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1]), indent=1))
