"""Times builds from arrays and from a dataset against one from Parquet. Usage: python -m benchmarks.arrays [STEPS]"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

WRITE = """
import sys, h5py, numpy as np, pyarrow as pa, pyarrow.parquet as pq
steps, rng = int(sys.argv[1]), np.random.default_rng(0)
arrays = {
    "mdp_id": np.arange(steps) // 200,
    "sequence_number": np.arange(steps) % 200,
    "state_features": rng.standard_normal((steps, 8), np.float32),
    "action": rng.integers(4, size=steps),
    "reward": rng.random(steps, np.float32),
}
np.savez("log.npz", **arrays)
np.savez_compressed("packed.npz", **arrays)
with h5py.File("log.h5", "w") as file:
    file.update(arrays)
states = pa.FixedSizeListArray.from_arrays(arrays["state_features"].ravel(), 8)
pq.write_table(pa.table(arrays | {"state_features": states}), "log.parquet", row_group_size=125_000)
"""


def timed(name: str, folder: Path, source: str, output: str, **keys: Any) -> None:
    """Build in a process of its own, whose CPU time and peak memory include those of the workers that it waits for."""
    spec = {"input": {"path": source}, "output": {"path": output} | keys, "checks": {"enabled": False}}
    (folder / "spec.json").write_text(json.dumps(spec))
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "rlprep", "build", "spec.json"], cwd=folder, **QUIET) as build:
        _, status, usage = os.wait4(build.pid, 0)
    if status:
        raise SystemExit(f"the build from {source} failed")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{name:32}{wall:7.1f} s{cpu:7.1f} s of CPU{usage.ru_maxrss / 2**20:6.2f} GB in the largest process")


QUIET: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def main(steps: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run([sys.executable, "-c", WRITE, str(steps)], cwd=folder, check=True)
        for source in ("log.parquet", "log.npz", "packed.npz", "log.h5"):
            timed(source, folder, source, "out")
        timed("log.parquet, both tables", folder, "log.parquet", "both", tables=["transitions", "episodes"])
        timed("that dataset", folder, "both", "out")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50_000_000)
