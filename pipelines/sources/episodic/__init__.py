"""This package turns whole episodes into rows. A format is recognized by its files' names, and imported only then."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from rlprep.errors import InputError, listing
from rlprep.pipelines.sources.base import File, Opener, Source
from rlprep.pipelines.sources.datasets import MANIFEST
from rlprep.schemas.spec import Spec

HDF5_FILE = re.compile(r"(?<!/main_data)\.hdf5$|\.h5$")  # but for Minari's
# By format: its module in `formats`, and the paths that make it worth importing.
FORMATS = {
    "dataset": ("dataset.reader", MANIFEST),
    "lerobot": ("lerobot.reader", re.compile(r"/meta/info\.json$")),
    "envlogger": ("envlogger.reader", re.compile(r"/(metadata|steps)\.riegeli$")),
    "rlds": ("rlds.reader", re.compile(r"\.(tfrecord|array_record|riegeli)-\d{5}[^/]*$")),
    "imitation": ("imitation.reader", re.compile(r"/state\.json$|\.npz$")),
    "minari": ("minari.reader", re.compile(r"/main_data\.hdf5$|/\d+/part-\d+\.(arrow|parquet)$")),
    "d4rl": ("d4rl.reader", HDF5_FILE),
    "d3rlpy": ("d3rlpy.reader", HDF5_FILE),
    "robomimic": ("robomimic.reader", HDF5_FILE),
    "textworld": ("text_games", re.compile(r"/(train|valid|test)\.json$")),
}
_PLAIN_LOG = re.compile(r"\.(jsonl|ndjson|csv|tsv)(\.\w+)?$|(?<!\d)\.parquet$")
_METADATA = re.compile(r"/meta/\w+\.(jsonl|parquet)$")  # LeRobot's


def _open(name: str, files: list[File], spec: Spec) -> Source | None:
    source = _try(name, files, spec)
    if source is None or name in (spec.input.format, "dataset"):  # a dataset refuses any other file by itself
        return source
    # Reading one format of several would leave the rest uncounted.
    for other in list(FORMATS)[list(FORMATS).index(name) + 1 :]:
        if _try(other, files, spec):
            raise InputError(f"the input holds both {name} and {other} data.\nName one folder, or set input.format.")
    if logs := [file.name for file in files if _PLAIN_LOG.search(file.path) and not _METADATA.search(file.path)]:
        return replace(source, notices=[*source.notices, f"These files are not {name}, and not read: {listing(logs)}."])
    return source


def _try(name: str, files: list[File], spec: Spec) -> Source | None:
    module, pattern = FORMATS[name]
    if spec.input.format != name and not any(pattern.search(file.path) for file in files):
        return None
    return import_module(f"rlprep.pipelines.formats.{module}").open_source(files, spec)


OPENERS: dict[str, Opener] = {name: partial(_open, name) for name in FORMATS}


def open_trajectories(data: Any, spec: Spec) -> Source | None:
    """Return the source for a sequence of objects with `obs` and `acts`, or None for any other data."""
    if not isinstance(data, Sequence) or not len(data):
        return None
    first = data[0]
    if isinstance(first, Mapping) or not (hasattr(first, "obs") and hasattr(first, "acts")):
        return None
    return import_module("rlprep.pipelines.formats.imitation.trajectories").open_source(data, spec)
