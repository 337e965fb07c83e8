"""This module describes what a sample shows of each column, and of each path into a nested one."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import Columns, holds_nested, nested
from rlprep.pipelines.decode.times import holds_times
from rlprep.pipelines.kernels.segments import Flags, Floats, Ints, to_numpy
from rlprep.pipelines.planning.sample import Sample
from rlprep.schemas.spec import Spec
from rlprep.transform.values import NESTED, text_of

_MOST_ROWS, _MOST_CELLS = 20_000, 400_000
_MOST_MEMBERS = 1_000  # of one map; a wider one is judged as a whole
_DEEPEST = 6


@dataclass(eq=False)
class Field:
    """A field is a column, or a path into a nested one, with its value in each sampled row."""

    path: str
    kind: str  # integer, float, flag, time, text, bytes, map, list or empty
    cells: list[Any]
    numbers: Floats  # NaN where there is none
    members: list["Field"] = field(default_factory=list)
    from_folder: bool = False

    @property
    def is_number(self) -> bool:
        return self.kind in ("integer", "float", "flag")

    @cached_property
    def present(self) -> Flags:
        return ~np.isnan(self.numbers) if self.is_number else np.array([cell is not None for cell in self.cells])

    @cached_property
    def codes(self) -> Ints:
        """Return a code for each row. Equal values have equal codes, which count from 1, and a null has 0."""
        text = pa.array([None if cell is None else ascii(cell) for cell in self.cells], pa.string())
        return to_numpy(text.dictionary_encode().indices, -1).astype(np.int64) + 1

    @property
    def distinct(self) -> int:
        return int(self.codes.max())

    @cached_property
    def words(self) -> list[str]:
        """Return the words in the last part of the path. Both sessionId and Session ID give session, id."""
        return words_of(self.path.rpartition(".")[2])

    @cached_property
    def spellings(self) -> set[str]:
        """Return the names that the field goes by. For session.id, they are session_id and id."""
        return {"_".join(self.words), "_".join(words_of(".".join(self.path.split(".")[-2:])))}

    def walk(self) -> Iterator["Field"]:
        yield self
        for member in self.members:
            yield from member.walk()


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def combined(*codes: Ints) -> Ints:
    """Return one code for each row, equal for rows that agree in all of these codes."""
    return np.unique(np.stack(codes, axis=1), axis=0, return_inverse=True)[1].reshape(-1)


def sample_fields(sample: Sample, spec: Spec) -> list[Field]:
    first = sample.parts[0].columns
    first = first.where(np.arange(len(first)) < 20)
    width = sum(1 for top in _fields_of([first], "", spec, 0) for _ in top.walk()) or 1
    each = max(min(_MOST_ROWS, max(_MOST_CELLS // width, 500)) // len(sample.parts), 1)
    parts = [part.columns.where(np.arange(len(part.columns)) < each) for part in sample.parts]
    fields = _fields_of(parts, "", spec, 0)
    for found in fields:
        found.from_folder = any(found.path in part.constants for part in parts)
    return fields


def _fields_of(parts: list[Columns], prefix: str, spec: Spec, depth: int) -> list[Field]:
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    if depth and (depth > _DEEPEST or len(names) > _MOST_MEMBERS):
        return []
    fields = []
    for name in names:
        found = _field(prefix + name, [part.or_nulls(name) for part in parts], any(p.untyped for p in parts), spec)
        if found.kind == "map":
            found.members = _fields_of([part.child(name) for part in parts], f"{found.path}.", spec, depth + 1)
        fields.append(found)
    return fields


def _field(path: str, columns: list[Any], untyped: bool, spec: Spec) -> Field:
    is_nested = any(map(holds_nested, columns))
    cells: list[Any] = []
    for column in columns:
        values = column if isinstance(column, list) else column.to_pylist(maps_as_pydicts="lossy")
        cells += nested(values) if is_nested else values
    none = np.full(len(cells), np.nan)
    if first := [cell for cell in cells if isinstance(cell, (*NESTED, bytes))][:1]:
        kind = "map" if isinstance(first[0], Mapping) else "bytes" if isinstance(first[0], bytes) else "list"
        return Field(path, kind, cells, none)
    cells = [(cell.strip() or None) if isinstance(cell, str) else None if cell != cell else cell for cell in cells]
    if all(cell is None for cell in cells):
        return Field(path, "empty", cells, none)
    array = scalars.scalars(cells, path)
    parsed = scalars.numbers(array, path, spec.input.decimal)
    spelled = sum(isinstance(cell, str) for cell in cells)
    is_code = spelled and scalars.matches(array, r"^0\d+$").any()
    values = parsed.values[np.isfinite(parsed.values)]
    # A few stray words in a column of numbers are the build's to report.
    if len(values) > parsed.garbage.sum() and not is_code and (untyped or spelled * 2 < len(values)):
        is_flag = all(text_of(cell) in (None, "true", "false", "True", "False", "TRUE", "FALSE") for cell in cells)
        kind = "flag" if is_flag else "float" if (values % 1).any() else "integer"
        return Field(path, kind, cells, parsed.values)
    return Field(path, "time" if holds_times(array, path) else "text", cells, parsed.values)
