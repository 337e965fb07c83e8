"""Runs in a peer's environment: does the jobs in a file, and leaves the results in their place."""

import pickle
import sys
import time
from importlib import import_module
from pathlib import Path

module, exchange = import_module(sys.argv[1]), Path(sys.argv[2])


def run(name, *arguments):
    if name != "cpu_seconds":
        return getattr(module, name)(*arguments)
    start = time.process_time()
    run(*arguments)
    return time.process_time() - start


exchange.write_bytes(pickle.dumps({key: run(*job) for key, job in pickle.loads(exchange.read_bytes()).items()}))
