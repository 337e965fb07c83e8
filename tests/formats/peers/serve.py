"""Runs in a peer's environment: does the jobs in a file, and leaves the results in their place."""

import pickle
import sys
import time
from importlib import import_module
from pathlib import Path

module, exchange = import_module(sys.argv[1]), Path(sys.argv[2])


def run(name, *arguments):
    if name != "seconds":
        return getattr(module, name)(*arguments)
    wall, cpu = time.perf_counter(), time.process_time()
    run(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu


exchange.write_bytes(pickle.dumps({key: run(*job) for key, job in pickle.loads(exchange.read_bytes()).items()}))
