"""This module opens Great Expectations, with a context that stays in memory and sends no analytics."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rlprep.pipelines.quality.expectations.light_import import import_great_expectations

_ONE_AT_A_TIME = threading.RLock()  # The library has one current context for each process, and tasks run in threads.


@contextmanager
def great_expectations() -> Iterator[Any]:
    """Yield the library with a private context as its current one, and put the caller's context back afterwards."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        gx = import_great_expectations()
        projects, types = gx.data_context.project_manager, gx.data_context.types.base
        try:
            theirs = projects.get_current_project()
        except gx.exceptions.DataContextRequiredError:
            theirs = None
        config = types.DataContextConfig(
            store_backend_defaults=types.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            analytics_enabled=False,
            progress_bars=types.ProgressBarsConfig(globally=False),
        )
        try:
            gx.get_context(config, mode="ephemeral")
            yield gx
        finally:
            projects.set_project(theirs)


def problem_of(result: Any) -> str | None:
    """Return the message of an exception that the library caught while it ran an expectation, if there was one."""
    for problem in (result.exception_info, *result.exception_info.values()):
        if hasattr(problem, "get") and problem.get("raised_exception"):
            return " ".join(str(problem["exception_message"]).split()) or "an unknown error"
    return None
