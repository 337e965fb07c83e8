"""Where rows come from. A new format of plain logs is one file here and one line in `READERS`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath

from rlprep.errors import InputError, listing
from rlprep.pipelines.sources.base import File, Piece, Source
from rlprep.pipelines.sources.delimited import delimited_pieces
from rlprep.pipelines.sources.episodic import OPENERS
from rlprep.pipelines.sources.files import hive_columns
from rlprep.pipelines.sources.json_lines import json_pieces
from rlprep.pipelines.sources.lines import CODECS
from rlprep.pipelines.sources.parquet import parquet_pieces
from rlprep.schemas.spec import Spec

READERS: dict[str, tuple[Callable[[File, Spec], list[Piece]], tuple[str, ...]]] = {
    "parquet": (parquet_pieces, (".parquet", ".parq", ".pq")),
    "jsonl": (json_pieces, (".jsonl", ".ndjson", ".json")),
    "csv": (delimited_pieces, (".csv", ".tsv")),
}
_BY_SUFFIX = {suffix: name for name, (_, suffixes) in READERS.items() for suffix in suffixes}


def open_files(files: list[File], spec: Spec) -> Source:
    """The source that reads these files."""
    chosen = _BY_SUFFIX.get(f".{spec.input.format}", spec.input.format)
    if chosen not in ("auto", *READERS, *OPENERS):
        raise InputError(f'input.format is "{chosen}".\nUse one of: {listing(["auto", *READERS, *OPENERS])}.')
    for name, opener in OPENERS.items():
        if chosen in ("auto", name) and files and (source := opener(files, spec)):
            return source

    formats = {file: _format_by_name(file) if chosen == "auto" else chosen for file in files}
    skipped = [file.path for file, name in formats.items() if name not in READERS]
    if files and len(skipped) == len(files):
        which = "a known" if chosen == "auto" else f"the {chosen}"
        raise InputError(
            f"found no log in {which} format, only {listing(skipped, 5)}.\n"
            f"Save a spreadsheet as CSV, or name the files' format in input.format: {listing([*READERS, *OPENERS])}."
        )
    pieces = [
        replace(piece, constants=hive_columns(file))
        for file, name in formats.items()
        if name in READERS
        for piece in READERS[name][0](file, spec)
    ]
    notices = [f"not read, since their names are not those of logs (see input.format): {listing(skipped, 3)}"]
    used = sorted({name for name in formats.values() if name in READERS})
    return Source(", ".join(used), pieces, notices=notices if skipped else [])


def open_reward_log(files: list[File], spec: Spec) -> Source:
    """Its header is found by its own columns' names."""
    return open_files(files, spec.model_copy(update={"columns": spec.rewards.columns}))


def _format_by_name(file: File) -> str:
    path = PurePosixPath(file.path.lower())
    return _BY_SUFFIX.get((path.with_suffix("") if path.suffix in CODECS else path).suffix, "")
