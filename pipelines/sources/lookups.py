"""This finds what a log is prepared with: the tables that `lookups` names, and the file of `input.transform`."""

from dataclasses import replace
from datetime import date
from pathlib import Path

from rlprep.errors import InputError
from rlprep.functions import UserFunction
from rlprep.pipelines.sources import open_plain_files
from rlprep.pipelines.sources.base import File, Source
from rlprep.pipelines.sources.delimited import SEPARATORS
from rlprep.pipelines.sources.files import Found, Search
from rlprep.pipelines.sources.tables import Tables
from rlprep.schemas.spec import Columns, Input, Lookup, Spec, listed

_SPELLING = {"encoding", "decimal", "day_first", "timezone", "ambiguous_times", "split_files"}  # as in the main log


def key_columns(lookup: Lookup) -> tuple[list[str], list[str]]:
    """Return the columns of the key in the log, and those in the table."""
    key = lookup.key if isinstance(lookup.key, dict) else {name: name for name in listed(lookup.key)}
    return list(key), list(key.values())


def lookup_paths(spec: Spec) -> list[str]:
    """Return the paths whose files are no part of a log, unless the log has that very path."""
    logs = listed(spec.input.path)
    return [path for lookup in spec.lookups.values() for path in listed(lookup.path) if path not in logs]


def find_lookups(spec: Spec, day: date | None) -> dict[str, Found]:
    """Find each table. Unlike a log, it is the same on every day unless its path holds {ds}."""
    found = {}
    for name, lookup in spec.lookups.items():
        paths = [path.replace("{ds}", str(day)) if day else path for path in listed(lookup.path)]
        try:
            found[name] = Search([spec.output.path], tables=Tables(lookup.format)).find(paths)
        except InputError as error:
            raise InputError(f"lookups.{name}.path: {error}") from None
    return found


def open_lookups(spec: Spec, found: dict[str, Found]) -> dict[str, Source]:
    sources = {}
    for name, own in found.items():
        lookup = spec.lookups[name]
        options = spec.input.model_dump(include=_SPELLING) | {"format": lookup.format}
        # The readers go by the names of the roles to find a header, and the columns of folders.
        roles = dict.fromkeys(("mdp_id", "sequence_number", "state_features", "reward"))
        columns = Columns.model_validate(roles | {"keep": list({*key_columns(lookup)[1], *listed(lookup.as_of)})})
        reading = Input.model_validate(options).model_copy(
            update={"separator": (spec.input.separator or "") + SEPARATORS}
        )
        try:
            source = open_plain_files(own.files, Spec(input=reading, columns=columns), own.root)
        except InputError as error:
            raise InputError(str(error).replace("input.format", f"lookups.{name}.format")) from None
        sources[name] = replace(source, notices=[*own.notices, *source.notices])
    return sources


def transform_files(spec: Spec) -> list[File]:
    """Return the file that the transform is read from, so that a backfill notices when it has been edited."""
    if not isinstance(function := spec.input.transform, UserFunction) or not function.file:
        return []
    status = (path := Path(function.file)).stat()
    return [File(function.file, status.st_size, str(path.parent), status.st_mtime_ns)]
