"""This module shows a build's progress on stderr: as a bar on a terminal, and as a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SECONDS_BETWEEN_LINES = 10


class _Display:
    def __init__(self) -> None:
        self._stage = ""
        self._bar: Any = None
        self._began = self._updated = self._printed = time.monotonic()

    def __call__(self, stage: str, done: int, total: int, rows: int | None) -> None:
        now = time.monotonic()
        if stage != self._stage:
            self._stage, self._began = stage, self._updated
        self._updated = now
        counts = f"{rows:,} rows, {rows / max(now - self._began, 1e-3):,.0f}/s" if rows else ""
        if sys.stderr.isatty():
            bar = self._terminal_bar()
            bar.update(bar.task_ids[0], description=stage, completed=done, total=total, counts=counts)
        elif now - self._printed >= _SECONDS_BETWEEN_LINES or (done == total and now - self._began > 1):
            print(f"{stage}: {done} of {total} tasks{', ' + counts if counts else ''}", file=sys.stderr)
            self._printed = now

    def clear(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar, self._updated = None, time.monotonic()

    def _terminal_bar(self) -> Any:
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn, Progress

            columns = ("{task.description:9}", BarColumn(), MofNCompleteColumn(), "{task.fields[counts]}")
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True)
            self._bar.add_task("", counts="")
            self._bar.start()
        return self._bar


@contextmanager
def show_progress() -> Iterator[_Display]:
    display = _Display()
    try:
        yield display
    finally:
        display.clear()
