"""Sets up a worker process of the local engine."""

import gc
import os
import signal
import threading
import time
from importlib import import_module

from rlprep.tuning import defer_pandas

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
    """Make this worker leave Ctrl-C to the driver, and end with the driver even if that is killed."""

    def follow() -> None:
        while os.getppid() == driver:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()
    defer_pandas()
    import_module("rlprep.pipelines.engines.local")
    gc.freeze()
    gc.set_threshold(200_000)  # parsed JSON is many containers and no cycle
