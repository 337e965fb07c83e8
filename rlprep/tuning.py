"""Makes a process that rlprep owns, such as its command line or a worker, faster at building.

No setting here is made for a program that calls `rlprep.build`, since each holds for the whole process.
"""

import ctypes
import gc
import os
import platform
import sys
from importlib import import_module
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def tune_process() -> None:
    """Have the allocators keep what one task frees for the next, since fresh pages cost several times a copy.

    This must come before NumPy and pyarrow are imported, which is when they read their variables.
    """
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "500")  # milliseconds, for Arrow
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads would spin while the process starts
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    gc.set_threshold(200_000)  # imports and parsed JSON make many containers, and next to no garbage


def release_memory() -> None:
    """Give the memory that is free back to the system, before other processes need it."""
    import_module("pyarrow").default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def defer_pandas() -> None:
    """Stop pyarrow from importing pandas on its first array, which costs each process 0.4 s and 50 MB.

    pyarrow looks for pandas once, in case it is handed a Series. It still imports it later to convert a table.
    """
    sys.meta_path.insert(0, refusal := _NoPandas())
    try:
        import_module("pyarrow").array([])
    finally:
        sys.meta_path.remove(refusal)


def load_pandas_for(schema: Any) -> None:
    """Undo `defer_pandas` if a schema has nanoseconds, which pyarrow can give to Python only through pandas."""
    if any("[ns" in str(kind) for kind in schema.types):
        import_module("pyarrow").nulls(0).to_pandas()


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
