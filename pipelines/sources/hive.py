"""A folder such as ds=2026-03-01 gives its files a column, as in Hive."""

import re
from urllib.parse import unquote

from rlprep.pipelines.sources.locations import parts_of
from rlprep.schemas.spec import Input, Rewards, Spec, listed
from rlprep.transform.values import fold


def hive_values(folder: str) -> dict[str, str]:
    """Return the value of each `name=value` part of a folder's path. A null is the empty text."""
    pairs = (part.partition("=") for part in folder.split("/"))
    return {
        unquote(name): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, equals, value in pairs
        if equals and name
    }


class HiveColumns:
    """This gives a folder's columns. A folder at or above the input's root counts only if the spec names it."""

    def __init__(self, root: str, spec: Spec) -> None:
        self._root, self._named = parts_of(root), _named_columns(spec)

    def of(self, folder: str) -> dict[str, str]:
        parts = parts_of(folder)
        above = hive_values("/".join(parts[: len(self._root)]))
        named = {name: value for name, value in above.items() if fold(name) in self._named}
        return named | hive_values("/".join(parts[len(self._root) :]))


def _named_columns(spec: Spec) -> set[str]:
    """Return the columns that the user wrote out. A role's default names none, and neither does a glob."""
    given = [*spec.columns.model_dump(exclude_unset=True).values(), spec.input.where, spec.expect]
    given += [spec.splits.by] if "by" in spec.splits.model_fields_set else []
    given += [key for lookup in spec.lookups.values() for key in listed(lookup.key)]
    given += [key for own in spec.rewards.sections for key in (own.key, own.columns.event_id)]
    given += [word for text in _expressions(spec) for word in _words(text)]
    names = (name for value in given for name in (value if isinstance(value, list | dict) else [value]))
    return {fold(name) for name in names if isinstance(name, str)}


def _expressions(spec: Spec) -> list[str]:
    sections: list[Input | Rewards] = [spec.input, *spec.rewards.sections]
    texts = (text for each in sections for text in (*each.derive.values(), each.filter))
    return [text for text in (*texts, spec.episodes.filter) if text]


def _words(sql: str) -> list[str]:
    """Return the names in an expression, apart from those of functions and fields. This must not import DuckDB."""
    tokens = re.findall(r"""'[^']*'|--.*|\.\w+|\w+\s*\(|"([^"]*)"|(\w+)""", sql)
    return [quoted or bare for quoted, bare in tokens if quoted or bare]
