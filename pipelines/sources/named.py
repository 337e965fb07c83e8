"""This recognizes the JSON and Parquet logs whose layout a tool has fixed. Their readers are imported only then."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from importlib import import_module
from typing import Any, TypeVar

from rlprep.errors import InputError, listing
from rlprep.pipelines.sources.base import InputSplit, Source
from rlprep.pipelines.sources.json_lines import JsonSplit
from rlprep.pipelines.sources.parquet import ParquetSplit
from rlprep.schemas.spec import Spec
from rlprep.storage import open_file
from rlprep.transform.values import fold

Split = TypeVar("Split", bound=InputSplit)

# By format: for each kind of file, what its first bytes must hold to make the format's reader worth asking.
NAMED: dict[str, dict[type[InputSplit], re.Pattern[bytes]]] = {
    "dsjson": {JsonSplit: re.compile(rb'"(?:_multi|_label_cost|_label_ca|RewardValue)"')},
    "rllib": {
        JsonSplit: re.compile(rb'"(?:SampleBatch|MultiAgentBatch|policy_batches)"'),
        ParquetSplit: re.compile(rb"\x06eps_id|\x04item"),  # each name follows its length
    },
}
_SCHEMA_BYTES = 4096


def as_named(source: Source, chosen: str, spec: Spec) -> Source | None:
    """Return a source of plain files as the named format that they are in, or that `input.format` has chosen."""
    if chosen in NAMED:
        return _reader(chosen).open_source(source, spec)
    if chosen != "auto" or _names_its_own_columns(spec):
        return None
    for kind in (JsonSplit, ParquetSplit):
        files = first_splits(source, kind)
        for file in {each.path: each for each in files[:1] + files[-1:]}.values():
            start = _start_of(file)
            for name, patterns in NAMED.items():
                if kind in patterns and patterns[kind].search(start) and _reader(name).recognizes(file):
                    return _reader(name).open_source(source, spec)
    return None


def first_splits(source: Source, kind: type[Split]) -> list[Split]:
    """Return the input split that begins each file of one kind, except for empty files."""
    own = (each for each in reversed(source.input_splits) if type(each) is kind and each.size)
    return list({each.path: each for each in own if isinstance(each, kind)}.values())[::-1]


def first_records(file: JsonSplit) -> list[dict[str, Any]]:
    """Return the objects with which a file begins, as they were logged."""
    return next((chunk.rows for chunk in JsonSplit.chunks(file, bool) if len(chunk.rows)), [])


def recast(input_split: InputSplit, kind: Callable[..., Split], **more: Any) -> Split:
    """Return the same part of the same file as an input split of a subclass."""
    return kind(**{field.name: getattr(input_split, field.name) for field in fields(input_split)}, **more)


def with_splits(source: Source, name: str, input_splits: list[InputSplit], defaults: dict[str, Any]) -> Source:
    """Return the source of a named format, with a notice of the files that it leaves out."""
    read = {each.path for each in input_splits}
    others = list(dict.fromkeys(each.path for each in source.input_splits if each.path not in read and each.size))
    if others and not read:
        raise InputError(f"found no log in the {name} format, only {listing(others, 5)}.\nRemove input.format.")
    notices = [f"not read, since they are not {name}: {listing(others, 3)}"] if others else []
    return Source(name, input_splits, defaults, notices=[*source.notices, *notices])


def _names_its_own_columns(spec: Spec) -> bool:
    """None of these formats logs a column named action, so a spec for the raw columns has to say where that is."""
    given = spec.input
    has_action = spec.columns.action != "action" or "action" in map(fold, given.derive)
    return has_action or bool(given.unnest or given.transform)


def _start_of(input_split: InputSplit) -> bytes:
    """Return the start of a text, or that of a Parquet footer, where the columns' names are."""
    if isinstance(input_split, JsonSplit):
        with suppress(InputError):  # reading will raise it again
            return input_split.head()
        return b""
    with open_file(input_split.path) as file:
        end = file.size() - 8
        start = end - int.from_bytes(file.read_at(4, end), "little") if end > 0 else -1
        return file.read_at(min(_SCHEMA_BYTES, end - start), start) if start > 0 else b""


def _reader(name: str) -> Any:
    return import_module(f"rlprep.pipelines.formats.{name}.reader")
