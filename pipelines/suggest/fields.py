"""This module describes what a sample shows of each column, and of each path into a nested one."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from rlprep.errors import InputError
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, Columns, holds_nested, nested
from rlprep.pipelines.decode.times import holds_times, instants
from rlprep.pipelines.kernels.segments import Flags, Floats, Ints, to_numpy
from rlprep.pipelines.suggest import names
from rlprep.schemas.spec import Spec
from rlprep.transform.values import NESTED, text_of

_MOST_MEMBERS = 1_000  # of one map; a wider one is judged as a whole
_DEEPEST = 6
_MOST_COORDINATES = 64  # of a vector or an image, that are compared between rows


@dataclass(eq=False)
class Field:
    """A field is a column, or a path into a nested one, with its value in each sampled row."""

    path: str
    kind: str  # integer, float, flag, time, text, bytes, map, list or empty
    cells: list[Any]
    numbers: Floats  # NaN where there is none; a time is in seconds
    members: list["Field"] = field(default_factory=list)
    from_folder: bool = False
    sql: str | None = None  # what derives it, if the log does not hold it

    @classmethod
    def of_integers(cls, path: str, values: Ints, sql: str | None = None) -> "Field":
        return cls(path, "integer", values.tolist(), values.astype(float), sql=sql)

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
    def fingerprints(self) -> Floats:
        """Return a number for each row that equal values share, in any field and as float32. A null has NaN."""
        if self.is_number:
            return _rounded(self.numbers).astype(float)
        return np.array([np.nan if cell is None else _fingerprint(cell) for cell in self.cells])

    @cached_property
    def coordinates(self) -> Floats:
        """Return a matrix of the field's numbers, with a row for each sampled row. It is empty for other values."""
        if self.is_number:
            return self.numbers[:, None]
        arrays = [_as_array(cell) for cell in self.cells] if self.kind == "list" else []
        sizes = [len(array) for array in arrays if array is not None]
        width = int(np.bincount(sizes).argmax()) if sizes else 0
        chosen = np.linspace(0, width - 1, min(width, _MOST_COORDINATES)).astype(int)
        matrix = np.full((len(self.cells), len(chosen)), np.nan)
        for row, array in enumerate(arrays):
            if array is not None and len(array) == width:
                matrix[row] = array[chosen]
        return matrix

    @cached_property
    def lengths(self) -> Ints:
        """Return how many items each row's list has."""
        return np.array([len(cell) if isinstance(cell, list | tuple) else 0 for cell in self.cells])

    @cached_property
    def items(self) -> list[Any]:
        """Return the items of all rows' lists, but for nulls."""
        return [item for cell in self.cells if isinstance(cell, list | tuple) for item in cell if item is not None]

    @cached_property
    def stem(self) -> str:
        """Return the name without a number at its end. For obs_3, it is obs."""
        return re.sub(r"_?\d+$", "", "_".join(words_of(self.path)))

    @property
    def as_sql(self) -> str:
        return ".".join('"' + part.replace('"', '""') + '"' for part in self.path.split("."))

    @cached_property
    def flags(self) -> Flags | None:
        """Return the rows in which the field is set, or None if it is no flag."""
        try:
            return scalars.flags(self.cells, self.path) if self.kind in ("flag", "integer", "text") else None
        except CellError:
            return None

    @cached_property
    def is_free_text(self) -> bool:
        """Say whether most values are phrases that do not recur, unlike the names of categories."""
        texts = [str(cell) for cell in self.cells if cell is not None] if self.kind == "text" else []
        return 2 * sum(len(text.split(maxsplit=2)) > 2 for text in set(texts)) > len(texts)

    def is_named(self, wanted: Iterable[str]) -> bool:
        return not self.spellings.isdisjoint(wanted)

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


def has_word(name: str, words: Iterable[str]) -> bool:
    return not {word.removesuffix("s") for word in words_of(name)}.isdisjoint(words)


def combined(*codes: Ints) -> Ints:
    """Return one code for each row, equal for rows that agree in all of these codes."""
    return np.unique(np.stack(codes, axis=1), axis=0, return_inverse=True)[1].reshape(-1)


def flagged_by(fields: Iterable[Field | None], rows: int) -> Flags:
    """Return the rows in which any of these flags is set."""
    flags = (field.flags for field in fields if field and field.flags is not None)
    return np.any([np.zeros(rows, bool), *flags], axis=0)


def fields_of(parts: list[Columns], spec: Spec) -> list[Field]:
    fields = _fields_of(parts, "", spec, 0)
    for found in fields:
        found.from_folder = any(found.path in part.constants for part in parts)
    return fields


def _rounded(numbers: Floats) -> np.ndarray:
    with np.errstate(over="ignore"):
        return numbers.astype(np.float32) + np.float32(0)  # adding 0 takes the sign from -0


def _as_array(cell: Any) -> Floats | None:
    try:
        return np.array(cell, float).ravel() if isinstance(cell, NESTED) else None
    except (TypeError, ValueError, OverflowError):
        return None


def _fingerprint(cell: Any) -> float:
    if (array := _as_array(cell)) is not None:
        return float(xxhash.xxh3_64_intdigest(_rounded(array).tobytes()))
    plain = sorted(map(ascii, cell.items())) if isinstance(cell, Mapping) else cell
    return float(xxhash.xxh3_64_intdigest(ascii(plain).encode()))


def _fields_of(parts: list[Columns], prefix: str, spec: Spec, depth: int) -> list[Field]:
    every = list(dict.fromkeys(name for part in parts for name in part.names))
    if depth and (depth > _DEEPEST or len(every) > _MOST_MEMBERS):
        return []
    fields = []
    for name in every:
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
        return Field(path, kind, [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells], none)
    cells = [(cell.strip() or None) if isinstance(cell, str) else None if cell != cell else cell for cell in cells]
    if all(cell is None for cell in cells):
        return Field(path, "empty", cells, none)
    array = scalars.scalars(cells, path)
    parsed = scalars.numbers(array, path, spec.input.decimal)
    spelled = sum(isinstance(cell, str) for cell in cells)
    is_code = spelled and scalars.matches(array, r"^0\d+$").any()
    values = parsed.values[np.isfinite(parsed.values)]
    # A few stray words in a column of numbers are the build's to report.
    may_be_quoted = untyped or "_".join(words_of(path.rpartition(".")[2])) in names.QUOTED_NUMBERS
    if len(values) > parsed.garbage.sum() and not is_code and (may_be_quoted or spelled * 2 < len(values)):
        is_flag = all(text_of(cell) in (None, "true", "false", "True", "False", "TRUE", "FALSE") for cell in cells)
        kind = "flag" if is_flag else "float" if (values % 1).any() else "integer"
        return Field(path, kind, cells, parsed.values)
    if not holds_times(array, path):
        return Field(path, "text", cells, parsed.values)
    try:
        return Field(
            path,
            "time",
            cells,
            to_numpy(instants(array, path, spec.input).cast(pa.float64(), safe=False), np.nan) / 1e6,
        )
    except InputError:  # the build says which key would settle how they are written
        return Field(path, "time", cells, none)
