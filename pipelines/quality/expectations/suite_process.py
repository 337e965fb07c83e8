"""rlprep's own Great Expectations suite runs in a child process, which this module starts and asks for results.

The child imports only part of the library, while the build goes on, and leaves the caller's own copy untouched.
All builds in one Python process share it. It ends when its input closes, so it cannot outlive a killed parent.
"""

import atexit
import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress

from rlprep.errors import RunError
from rlprep.schemas.suite import Measure

ANSWER = "passes:"  # This tells an answer from anything else that the child prints.
IMPORT_EVERYTHING = "--import-everything"
_COMMAND = ("-P", "-m", "rlprep.pipelines.quality.expectations.suite_server")


class SuiteProcess:
    """This is the parent's handle on the child process. Any thread may use it."""

    def __init__(self) -> None:
        self._lock, self._resources = threading.RLock(), ExitStack()
        self._process: subprocess.Popen[str] | None = None
        self._flags: list[str] = []
        self._passes: dict[Measure, bool] = {}  # Most measures are the same from one day of a backfill to the next.

    def start(self) -> "subprocess.Popen[str]":
        """Start the child unless it is running, and return without waiting for its imports."""
        with self._lock:
            # In a fork of the process that started it, `poll` reports that the child has ended.
            if self._process is None or self._process.poll() is not None:
                self.stop()
                self._log = self._resources.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
                self._process = subprocess.Popen(
                    [sys.executable, *_COMMAND, *self._flags],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    errors="replace",
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
                    start_new_session=True,  # Ctrl-C is for the parent alone.
                )
                self._resources.enter_context(self._process)
                self._resources.callback(self._process.kill)
            return self._process

    def stop(self) -> None:
        self._process = None
        with suppress(BrokenPipeError):
            self._resources.close()

    def failures(self, measures: list[Measure]) -> list[Measure]:
        """Return the measures that the suite finds outside their bounds."""
        with self._lock:
            if new := [each for each in measures if each not in self._passes]:
                try:
                    passes = self._ask(new)
                except RunError:  # A later release of the library may need a part that the child left out.
                    self._flags = [IMPORT_EVERYTHING]
                    passes = self._ask(new)
                self._passes.update(zip(new, passes, strict=True))
            return [each for each in measures if not self._passes[each]]

    def _ask(self, measures: list[Measure]) -> list[bool]:
        process = self.start()
        assert process.stdin and process.stdout
        try:
            with suppress(BrokenPipeError):
                print(json.dumps(measures), file=process.stdin, flush=True)
            for line in process.stdout:
                if ANSWER in line:
                    return json.loads(line.partition(ANSWER)[2])
            status = process.wait()
            self._log.seek(0)
            cause = self._log.read().strip().rpartition("\n")[2] or f"its process ended with status {status}"
            raise RunError(
                f"the Great Expectations suite could not run: {cause}\n"
                'Check that python -c "import great_expectations" works, and try again.'
            )
        except BaseException:
            self.stop()  # Otherwise a late answer would be taken for that of the next question.
            raise


SUITE_PROCESS = SuiteProcess()
atexit.register(SUITE_PROCESS.stop)
