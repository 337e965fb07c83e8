"""Setting up a process of the local engine."""

import gc
import os
import signal
import sys
import threading
import time
from importlib import import_module

SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # One allocator for Arrow and NumPy, which keeps what a task frees for the next: fresh pages cost more than copies.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_THRESHOLD_": str(256 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # loky would take what is kept for a leak, warn and restart the worker
}


def start_worker(driver: int) -> None:
    """The worker leaves Ctrl-C to the driver, and ends with it even if it is killed."""

    def follow() -> None:
        while os.getppid() == driver:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()
    spare_pandas()
    import_module("rlprep.pipelines.engines.local")
    gc.freeze()
    gc.set_threshold(200_000)  # parsed JSON is many containers and no cycle


def spare_pandas() -> None:
    """pyarrow imports pandas on its first array, in case it is handed a Series: 0.4 s and 50 MB for each process.

    It looks only once, and imports pandas later if a table is really converted.
    """
    sys.meta_path.insert(0, refusal := _NoPandas())
    try:
        import_module("pyarrow").array([])
    finally:
        sys.meta_path.remove(refusal)


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
