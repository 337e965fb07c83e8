"""Builds in processes of their own, which meet a fault at a chosen file operation."""

import errno
import itertools
import multiprocessing
import os
import signal
import sys

from rlprep.jobs.cli import run
from tests.publishing.logs import build

_CHANGES = {"open", "os.mkdir", "os.link", "os.rename", "os.remove", "os.rmdir"}
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([__name__, "rlprep.pipelines.build", "pandas", "boto3"])


def start(out, mark, log, fault=None, moment=None):
    """`log` gets what the build says, and a line for each operation that it begins."""
    process = processes.Process(target=_build, args=(str(out), mark, str(log), fault, moment, dict(os.environ)))
    process.start()
    return process


def _build(out, mark, log, fault, moment, environment):
    os.environ.clear()
    os.environ.update(environment)
    sys.stderr = open(log, "w", buffering=1)  # noqa: PTH123, SIM115
    numbers = itertools.count()

    def watch(event, arguments):
        if event not in _CHANGES or (event == "open" and not arguments[2] & os.O_CREAT):
            return
        path = str(arguments[event in ("os.link", "os.rename")])
        if path.startswith(out) or (event in ("os.remove", "os.rmdir") and not path.startswith("/")):
            number = next(numbers)
            sys.stderr.write(f"> {event} {path.removeprefix(out)}\n")
            if fault == "ENOSPC":
                if number >= moment and event in ("open", "os.link"):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            elif number == moment:
                os.kill(os.getpid(), signal.Signals[fault])

    sys.addaudithook(watch)
    run(lambda: build(out, mark))
