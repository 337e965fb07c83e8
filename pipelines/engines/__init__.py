"""Engines run a job's tasks and move its blocks. A new one is one file here and one line in `ENGINES`."""

from importlib import import_module

from rlprep.errors import InputError, listing
from rlprep.pipelines.engines.base import Engine

ENGINES = {
    "local": "rlprep.pipelines.engines.local:LocalEngine",
    "spark": "rlprep.pipelines.engines.spark:SparkEngine",
    "beam": "rlprep.pipelines.engines.beam:BeamEngine",
}


def open_engine(name: str, workers: int | None) -> Engine:
    if name not in ENGINES:
        raise InputError(f'there is no engine "{name}".\nUse one of: {listing(ENGINES)}.')
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}.\nGive 1 or more.")
    module, _, kind = ENGINES[name].partition(":")
    engine: Engine = getattr(import_module(module), kind)(workers=workers)
    return engine
