"""Engines run a job's tasks and move its blocks. A new one is one file here and one line in `ENGINES`."""

import os
import sys
from importlib import import_module
from typing import Any

from rlprep.errors import InputError, listing
from rlprep.pipelines.engines.base import Engine
from rlprep.pipelines.sources.frame import is_remote

ENGINES = {
    "local": "rlprep.pipelines.engines.local:LocalEngine",
    "spark": "rlprep.pipelines.engines.spark:SparkEngine",
    "beam": "rlprep.pipelines.engines.beam:BeamEngine",
}
_CONNECT = "rlprep.pipelines.engines.spark_connect:ConnectEngine"


def open_engine(name: str, workers: int | None, data: Any = None) -> Engine:
    """Return the engine of this name. A Spark frame or a PCollection is read by its own engine, not the local one."""
    is_frame = hasattr(data, "sparkSession")
    if name == "local":
        name = "spark" if is_frame else "beam" if type(data).__module__.startswith("apache_beam") else name
    if name not in ENGINES:
        raise InputError(f'there is no engine "{name}".\nUse one of: {listing(ENGINES)}.')
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}.\nGive 1 or more.")
    is_connect = name == "spark" and (is_remote(data) if is_frame else _has_remote_session())
    module, _, kind = (_CONNECT if is_connect else ENGINES[name]).partition(":")
    engine: Engine = getattr(import_module(module), kind)(workers=workers)
    return engine


def _has_remote_session() -> bool:
    connect = sys.modules.get("pyspark.sql.connect.session")
    return "SPARK_REMOTE" in os.environ or bool(connect and connect.SparkSession.getActiveSession())
