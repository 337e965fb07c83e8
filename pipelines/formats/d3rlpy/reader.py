"""This module reads d3rlpy's dumps. Neither version stores an episode's final observation."""

from rlprep.errors import listing
from rlprep.pipelines.formats import flat_arrays
from rlprep.pipelines.formats.d3rlpy import version1, version2
from rlprep.pipelines.formats.hdf5 import names_by_file
from rlprep.pipelines.sources.base import File, Source
from rlprep.pipelines.sources.episodic.source import id_prefixes, make_source
from rlprep.schemas.spec import Spec


def open_source(files: list[File], spec: Spec) -> Source | None:
    names = names_by_file(files)
    is_d4rl = spec.input.format == "auto" and any(map(version1.is_d4rl, names.values()))
    old = [file for file, own in names.items() if version1.is_dump(own) and not is_d4rl]
    new = [file for file, own in names.items() if version2.is_dump(own)]
    input_splits, notices = flat_arrays.input_splits(files, old, spec, version1.dump_of)
    input_splits += version2.input_splits(new, id_prefixes(files), spec)
    if others := sorted(file.name for file in names.keys() - {*old, *new}):
        notices.append(f"These files are not d3rlpy's, and are not read: {listing(others, 5)}.")
    return make_source("d3rlpy", input_splits, spec, notices=notices) if input_splits else None
