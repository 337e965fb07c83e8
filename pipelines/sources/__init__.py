"""This package opens the input. A new format of plain logs is one file here and one line in `READERS`."""

import os
import posixpath
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath

from rlprep.errors import InputError, listing
from rlprep.pipelines.sources.array_files import ARRAY_READERS, without_strays
from rlprep.pipelines.sources.base import File, InputSplit, Source
from rlprep.pipelines.sources.datasets import refuse_datasets
from rlprep.pipelines.sources.delimited import delimited_splits
from rlprep.pipelines.sources.episodic import OPENERS
from rlprep.pipelines.sources.files import common_folder
from rlprep.pipelines.sources.hive import HiveColumns
from rlprep.pipelines.sources.json_lines import json_splits
from rlprep.pipelines.sources.lines import CODECS
from rlprep.pipelines.sources.named import NAMED, as_named
from rlprep.pipelines.sources.parquet import parquet_splits
from rlprep.pipelines.sources.tables import VERSIONED
from rlprep.pipelines.sources.unknown import formats_by_content, no_log_among
from rlprep.schemas.spec import Spec

READERS: dict[str, tuple[Callable[[File, Spec], list[InputSplit]], tuple[str, ...]]] = {
    "parquet": (parquet_splits, (".parquet", ".parq", ".pq")),
    "jsonl": (json_splits, (".jsonl", ".ndjson", ".json", ".dsjson")),
    "csv": (delimited_splits, (".csv", ".tsv")),
    **ARRAY_READERS,
}


def open_files(files: list[File], spec: Spec, root: str | None = None) -> Source:
    """Return the source that reads these files. The input's `root` defaults to the folder that holds them all."""
    chosen = chosen_format(spec)
    loose = [file for file in files if not file.table]
    for name, opener in OPENERS.items():
        if chosen in ("auto", name) and loose and (source := opener(loose, spec)):
            if table := next((file.table for file in files if file.table), None):
                raise InputError(f"the input holds both {name} data and the table {table.root}.\nName one of them.")
            return source
    plain = open_plain_files(files, spec, common_folder([file.root for file in files]) if root is None else root)
    return as_named(plain, chosen, spec) or plain


def open_plain_files(files: list[File], spec: Spec, root: str) -> Source:
    """Return the source for tables and for files in the formats of `READERS`."""
    refuse_datasets(files)
    chosen = chosen_format(spec)
    formats = without_strays(_formats_of(files, chosen, spec), spec)
    skipped = [file.path for file, name in formats.items() if not name]
    if files and len(skipped) == len(files):
        raise no_log_among(skipped, chosen, [*READERS, *NAMED, *OPENERS])
    notices = [f"not read, since their names are not those of logs (see input.format): {listing(skipped, 3)}"]
    logs, repeats = _without_links([file for file in files if formats[file]])
    hive, input_splits = HiveColumns(root, spec), []
    for file in logs:
        folders = hive.of(file.table.root if file.table else posixpath.dirname(file.path))
        own = file.table.input_splits(file) if file.table else READERS[formats[file]][0](file, spec)
        input_splits += [replace(input_split, constants=folders | input_split.constants) for input_split in own]
    used = ", ".join(sorted({formats[file] for file in logs}))
    return Source(used, input_splits, notices=[*(notices if skipped else []), *repeats, *_packed_twins(logs)])


def chosen_format(spec: Spec) -> str:
    """Return the format that `input.format` names, by its own name or by one of its suffixes."""
    given, known = spec.input.format, ["auto", *READERS, *VERSIONED, *NAMED, *OPENERS]
    if chosen := given if given in known else format_by_name(f"log.{given}"):
        return chosen
    raise InputError(f'input.format is "{given}".\nUse one of: {listing(known)}.')


def format_by_name(path: str) -> str:
    """Return the format with the longest suffix that fits, or "". On a tie, the last one registered wins."""
    name = PurePosixPath(path.lower())
    names = (name.name, name.stem) if name.suffix in CODECS else (name.name,)
    fitting = [
        (len(suffix), place, reader)
        for place, (reader, (_, suffixes)) in enumerate(READERS.items())
        for suffix in suffixes
        if any(each.endswith(suffix.lower()) for each in names)
    ]
    return max(fitting)[2] if fitting else ""


def _formats_of(files: list[File], chosen: str, spec: Spec) -> dict[File, str]:
    """Return the format in which to read each file, or "". Their content counts only if no name gives a format."""
    if chosen != "auto" and chosen not in NAMED:
        return {file: file.table.format if file.table else chosen if chosen in READERS else "" for file in files}
    formats = {file: file.table.format if file.table else format_by_name(file.path) for file in files}
    if not any(formats.values()):
        formats = formats_by_content(files, spec)
    return dict.fromkeys(files, "jsonl") if chosen in NAMED and not any(formats.values()) else formats


def _without_links(files: list[File]) -> tuple[list[File], list[str]]:
    """Drop links such as `latest` to files that are read anyway, and return a notice of them too."""
    real = {file: file.path if "://" in file.path else os.path.realpath(file.path) for file in files}
    first: dict[str, File] = {}
    # The name to keep is the one that is no link, or else that of a folder which stands for a column.
    for file in sorted(files, key=lambda file: (real[file] != file.path, -file.path.count("="))):
        first.setdefault(real[file], file)
    links = [file.path for file in files if first[real[file]] != file]
    notices = [f"not read, since they are links to files that are read already: {listing(links, 3)}"]
    return [file for file in files if first[real[file]] == file], notices if links else []


def _packed_twins(files: list[File]) -> list[str]:
    """Return a notice of the files that are read both plain and compressed."""
    paths = {file.path for file in files}
    twins = sorted(path for path in paths if any(path + suffix in paths for suffix in CODECS))
    return [f"read both as they are and compressed, so their rows may count twice: {listing(twins, 3)}"] * bool(twins)
