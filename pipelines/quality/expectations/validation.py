"""Running Great Expectations: in memory, in silence and without analytics."""

import gc
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from rlprep.errors import RunError
from rlprep.schemas.suite import expectation_suite

_BACKENDS = ("sqlalchemy", "pyspark", "boto3", "botocore")
_ONE_AT_A_TIME = threading.RLock()  # GX has one current context for each process, and Beam runs tasks in threads
_unwanted: list[str] = []


def skip_backends() -> None:
    """Have GX load without its databases and clouds, in half the time. Only for a process with no other use for GX."""
    _unwanted.extend(_BACKENDS)


@cache
def _import() -> Any:
    hidden = {name: None for name in _unwanted if name not in sys.modules}
    was_collecting = gc.isenabled()
    sys.modules.update(hidden)  # type: ignore[arg-type]
    gc.disable()  # the import makes a million objects and no garbage
    try:
        return import_module("great_expectations")
    except SystemExit:  # pyspark does this, with status 0, when GX imports it without its own dependencies
        raise RunError("importing Great Expectations ended the process.\nRun: pip install grpcio-status") from None
    finally:
        for name in hidden:
            del sys.modules[name]
        if _unwanted:
            gc.freeze()
        if was_collecting:
            gc.enable()


@contextmanager
def great_expectations() -> Iterator[Any]:
    """The module, with a context of our own as its current one. The caller's is put back afterwards."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        gx = _import()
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


def batch_of(gx: Any, frame: Any) -> Any:
    return gx.data_context.project_manager.get_current_project().data_sources.pandas_default.read_dataframe(frame)


@lru_cache(maxsize=64)
def failed_invariants(measures: tuple[tuple[str, int | None], ...]) -> frozenset[str]:
    """The suite's verdict on pairs of an invariant and how often it is broken."""
    with great_expectations() as gx:
        frame = import_module("pandas").DataFrame([dict(measures)])
        results = batch_of(gx, frame).validate(expectation_suite(frame.columns)).results
    return frozenset(frame.columns) - {each.expectation_config.kwargs["column"] for each in results if each.success}
