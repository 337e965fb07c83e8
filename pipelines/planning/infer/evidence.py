"""Inference goes by the spec, the sample and the layout of earlier days, which this module puts together."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches

from rlprep.arrays import without_nulls
from rlprep.errors import InputError, excerpt, listing
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import holds_nested, is_glob
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.planning.sample import Sample
from rlprep.schemas.spec import Spec, listed
from rlprep.transform.values import fold

_IF_NULL = {
    "columns.mdp_id": "for a bandit log",
    "columns.sequence_number": "for a bandit log or to _row if the rows are in order",
    "columns.state_features": "if there are none",
    "columns.reward": "for demonstrations",
}
_END_FLAGS = {
    "terminated": re.compile(r"dones?|(is_)?termina(ls?|ted|tions?)"),
    "truncated": re.compile(r"trunc(ated|ations?)|timeouts?"),
}


def named_columns(spec: Spec) -> list[str]:
    """Return every column, path or glob that the spec could read."""
    roles = spec.columns.model_dump(exclude={"types", "per_episode"})
    names = [name for value in roles.values() for name in listed(value)]
    following = [f"next_{name}" for name in (*spec.columns.observations, *spec.features.ids)]
    return [*names, *spec.features.ids, *following, *spec.input.where, *spec.expect, spec.splits.by]


def missing_column(sample: Sample, name: str, key: str, otherwise: str = "") -> InputError:
    input_split = sample.parts[0].input_split if sample.parts else None
    # The sample holds only the columns that the spec names.
    every = sample.preparation.rows(input_split, lambda _: True) if input_split else ()
    names = next((rows.columns.names for rows in every if len(rows.positions)), [])
    if (parent := name.rpartition(".")[0]) and sample.parts:
        names = sample.parts[0].columns.matching(f"{parent}.*") or names
    shown = [each if each.isprintable() and len(each) < 60 else excerpt(each) for each in names[:1000]]
    guess = (get_close_matches(name, shown, 1) or ["COLUMN"])[0]
    place = input_split.path if input_split else "the log"
    if sample.parts and sample.parts[0].columns.untyped and any(map(str.isdecimal, names)):
        otherwise += ", list the columns in input.header if that first row is data"
    return InputError(
        f'{place} has no column "{name}". It has: {listing(shown + names[1000:], 30)}.\n'
        f"{_remedy_without_ids(names) if key == 'columns.mdp_id' and name == 'mdp_id' else ''}"
        f"Name the right one in the spec ({key}: {guess}){otherwise}, or run: rlprep init LOGS"
    )


def _remedy_without_ids(names: list[str]) -> str:
    """Return a line with the keys that cut a log into episodes, if it has a column named like an end flag."""
    flags = {role: name for role, known in _END_FLAGS.items() for name in names[::-1] if known.fullmatch(fold(name))}
    streams = ["_file", *(name for name in names if fold(name) in ("_env", "env", "env_id"))]
    roles = {"mdp_id": f"[{', '.join(streams)}]", "sequence_number": "_row"} | flags
    keys = "".join(f"columns.{role}: {name}, " for role, name in roles.items())
    return f"If it has no ids and its rows are in order, set {keys}episodes.cut.flags: true.\n" * bool(flags)


@dataclass(frozen=True)
class Evidence:
    """This answers questions about a log's columns, and collects notices for the user."""

    spec: Spec
    sample: Sample
    previous: Layout | None
    notices: list[str] = field(default_factory=list)

    @property
    def has_no_header(self) -> bool:
        """Return whether the rows are JSON objects, of which a later one may have a key that the sample lacks."""
        return any(isinstance(part.columns.rows, list) for part in self.sample.parts)

    def is_given(self, role: str) -> bool:
        return role in self.spec.columns.model_fields_set

    def is_left_out(self, role: str) -> bool:
        """Return whether neither the spec nor the log has this role."""
        return not self.is_given(role) and not self.has(role)

    def is_glob(self, name: str) -> bool:
        """Return whether a name is a glob, and not a column such as "clicked?"."""
        return is_glob(name) and not self.sample.has(name)

    def has(self, name: str) -> bool:
        was_read = self.previous is not None and name in self.previous.column_names()
        return was_read or self.sample.has(name) or bool(self.matching(name))

    def has_values(self, name: str) -> bool:
        return bool(self.sample.each(name, lambda *_: True))

    def holds_nested(self, name: str, text_is_a_name: bool = False) -> bool:
        """Return whether a column holds vectors or maps. Text such as (1, 2) does, unless it is known to be a name."""
        known = (each for kinds in self.previous.kinds.values() for each in kinds.text) if self.previous else ()
        is_name = text_is_a_name or self.spec.columns.types.get(name) == "string" or name in known
        return any(self.sample.each(name, lambda column, _: holds_nested(column, parse_text=not is_name)))

    def matching(self, pattern: str) -> list[str]:
        parts = self.sample.parts if self.is_glob(pattern) else ()
        return list(dict.fromkeys(name for part in parts for name in part.columns.matching(pattern)))

    def require(self, key: str, names: Iterable[str], globs: bool = False) -> None:
        for name in names:
            if self.sample.parts and not self.has(name):
                otherwise = f", set it to null {_IF_NULL[key]}" if key in _IF_NULL else ""
                raise missing_column(self.sample, name, key, otherwise)
            if not globs and (matches := self.matching(name)):
                raise InputError(f'{key} takes no glob, and "{name}" is one.\nName each column: {listing(matches)}.')

    def wrong_type(self, name: str, expected: str, role: str) -> InputError:
        path, values = self.sample.each(
            name, lambda column, part: (part.input_split.path, scalars.scalars(column, name))
        )[0]
        shown = listing(map(excerpt, without_nulls(values).slice(0, 3).to_pylist()))
        return InputError(
            f'{path}: "{name}" holds {shown}, where {expected} belong.\n'
            f"Name the right column in columns.{role}, or fix the log."
        )
