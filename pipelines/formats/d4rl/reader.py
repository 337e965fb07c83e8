"""This module reads D4RL's files, which hold flat HDF5 arrays in which flags end the episodes."""

from rlprep.pipelines.formats import flat_arrays
from rlprep.pipelines.formats.d3rlpy import version1
from rlprep.pipelines.formats.hdf5 import names_by_file
from rlprep.pipelines.sources.base import File, Source
from rlprep.pipelines.sources.episodic.source import make_source
from rlprep.schemas.spec import Spec


def open_source(files: list[File], spec: Spec) -> Source | None:
    """d3rlpy 1 uses the same arrays, so its files are read too if they lie among D4RL's or `input.format` asks."""
    names = names_by_file(files)
    if spec.input.format == "auto" and not any(map(version1.is_d4rl, names.values())):
        return None
    input_splits, notices = flat_arrays.input_splits(files, list(names), spec, version1.dump_of)
    return make_source("d4rl", input_splits, spec, notices=notices) if input_splits else None
