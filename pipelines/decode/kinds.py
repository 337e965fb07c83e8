"""CSV and JSON do not say what type a column has, so planning settles one from the sample.

A later cell that does not fit, such as 2.5 or 007 among integers, has a kind of its own. Each cell is judged alone, so
nothing depends on which other rows share its chunk.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rlprep.arrays import keep, take, without_nulls
from rlprep.pipelines.decode import passthrough, scalars, shapes
from rlprep.pipelines.decode.columns import CellError, Column, is_text, nested
from rlprep.pipelines.decode.lists import parsed_lists, spelled_items, word_lists
from rlprep.pipelines.decode.paths import MAY_BE_NESTED, Cells
from rlprep.pipelines.decode.stacks import has_comma
from rlprep.pipelines.decode.times import holds_times, instants
from rlprep.pipelines.kernels.segments import HIGHEST, Flags, Ints, is_valid, matches, to_numpy
from rlprep.schemas.spec import Input
from rlprep.transform.values import NESTED, NULL_WORDS

Kinds = NDArray[np.int8]
TIME = pa.timestamp("us", "UTC")
_LISTED_CELLS = 2000  # of each part of the sample
_WORDS = pa.list_(pa.string())
_DATE = r"^\d{4}-\d\d-\d\d$"


class Kind(IntEnum):
    NULL = 0
    INTEGER = 1
    FLOAT = 2
    FLAG = 3
    TIME = 4
    DATE = 5
    CODE = 6  # digits that are a name, such as 007
    TEXT = 7
    NESTED = 8
    MAP = 9  # only a way to read nested cells
    ODD = 10  # nested, but not in the shape of the sample's cells
    OTHER = 11  # such as a decimal, which stays as it is


_DECLARED = {"string": Kind.TEXT, "int64": Kind.INTEGER, "float64": Kind.FLOAT, "bool": Kind.FLAG}
_NUMBERS = (Kind.INTEGER, Kind.FLOAT)
_SPELLED = (*_NUMBERS, Kind.FLAG)  # in a column of these, even a JSON string such as "7" is parsed
_NEVER_WORDS = (*_SPELLED, Kind.TIME, Kind.DATE, Kind.NESTED)  # among these, a word such as NULL is a null


def common_kind(kinds: Iterable[int]) -> Kind:
    """Return the kind that holds all of these."""
    found = set(map(Kind, kinds)) - {Kind.NULL}
    if len(found) <= 1:
        return found.pop() if found else Kind.NULL
    for kind, within in (
        (Kind.FLOAT, {Kind.INTEGER, Kind.OTHER}),
        (Kind.FLOAT, {Kind.INTEGER, Kind.FLAG}),
        (Kind.CODE, {Kind.INTEGER}),
        (Kind.TIME, {Kind.DATE}),
        (Kind.ODD, {Kind.NESTED}),
    ):
        if found <= {kind, *within}:
            return kind
    return Kind.TEXT


@dataclass(frozen=True)
class ColumnType:
    """Holds what the sample says of one column, and reads its cells by that."""

    name: str
    options: Input
    kind: Kind = Kind.NULL  # if the sample has no value
    decimal: str | None = None
    shape: pa.DataType | None = None  # of nested cells that are not Arrow's own
    is_mostly_numbers: bool = False
    is_quoted: bool = False  # its nested cells are strings, in a format that could have held them as they are
    is_listed: bool = False  # it holds lists in CSV, so that [a, b] is one and {} is an empty one

    @classmethod
    def of(cls, name: str, options: Input, sample: Sequence[Cells], declared: str | None = None) -> "ColumnType":
        if declared in _DECLARED:
            return cls(name, options, _DECLARED[declared], options.decimal)
        open_type = cls(name, options, decimal=options.decimal or _decimal_mark(name, sample))
        texts = (each.values for each in sample if each.untyped and isinstance(each.values, pa.Array))
        if spelled_items([cell for each in texts if is_text(each.type) for cell in each[:_LISTED_CELLS].to_pylist()]):
            open_type = replace(open_type, is_listed=True)
        counts = np.zeros(len(Kind), np.int64)
        for cells in sample:
            kinds = open_type.kinds(cells)
            if len(words := np.flatnonzero(kinds == Kind.TEXT)):
                text = cells.at(words).values
                text = scalars.texts(passthrough.as_json(text) if shapes.has_nested(text) else text, name)
                is_null = _is_null_word(text) | ~is_valid(text)
                dated = keep(text, matches(text, r"\d{4}|\d\d:\d\d"))
                is_time = len(dated) * 2 > (~is_null).sum() and _holds_spelled_times(dated, name)
                kinds[words] = np.where(is_null, Kind.NULL, Kind.TIME if is_time else Kind.TEXT)
            counts += np.bincount(kinds, minlength=len(Kind))
        counts[Kind.NULL] = 0
        kind = common_kind(np.flatnonzero(counts))
        if (commonest := Kind(int(counts.argmax()))) in (Kind.TIME, Kind.DATE, Kind.NESTED) and kind == Kind.TEXT:
            kind = commonest
        is_numeric = counts[[*_NUMBERS, Kind.CODE]].sum() * 2 > counts.sum()
        settled = replace(open_type, kind=kind, is_mostly_numbers=bool(is_numeric))
        if kind != Kind.NESTED:
            return settled
        is_quoted = not any(each.untyped or shapes.has_nested(each.values) for each in sample)
        values = [each.values for each in sample]
        if settled.is_listed:
            values = [settled._lists(shapes.python_cells(each[:_LISTED_CELLS])) for each in values]
        return replace(settled, shape=shapes.shape_of(values), is_quoted=is_quoted)

    def kinds(self, cells: Cells) -> Kinds:
        """Return the column's kind for each cell that fits it, and for any other cell its own."""
        if not isinstance(cells.values, list):
            return self._kinds(cells.values, cells.untyped)
        kinds, types = np.zeros(len(cells), np.int8), list(map(type, cells.values))
        distinct = set(types)
        for each in distinct:
            index = np.arange(len(types)) if len(distinct) == 1 else np.flatnonzero([own is each for own in types])
            values = cells.at(index).values
            if issubclass(each, NESTED):
                kinds[index] = self._nested_kinds(values)
            else:
                array = scalars.scalars(values, self.name)
                kinds[index] = self._kinds(array, cells.untyped or (each is int and is_text(array.type)))
        return kinds

    def read(self, cells: Cells, kind: Kind) -> pa.Array:
        """Return cells as one kind. If some text cannot be read so, all are text, on which a cast in SQL then fails."""
        if kind == Kind.NULL:
            return pa.nulls(len(cells))
        if kind == Kind.MAP:
            return shapes.as_maps(cells.values, self.name)
        if kind in (Kind.NESTED, Kind.ODD):
            return shapes.as_nested(self._lists(cells.values), self.name, self.shape)
        if shapes.has_nested(cells.values):
            array = pa.array([shapes.as_text(cell) for cell in shapes.python_cells(cells.values)], pa.string())
        else:
            array = scalars.scalars(cells.values, self.name)
        if kind == Kind.OTHER:
            return array
        if kind in (Kind.TEXT, Kind.CODE):
            if isinstance(cells.values, list) and is_text(array.type) and "" in cells.values:
                return pc.if_else([cell == "" for cell in cells.values], "", array)
            return array.cast(pa.string())
        if not is_text(array.type):
            return self._from_typed(array, kind)
        text = pc.utf8_trim_whitespace(array.cast(pa.string()))
        parsed = self._from_text(text, kind)
        if parsed.null_count == text.null_count:
            return parsed
        garbage = is_valid(text) & ~is_valid(parsed) & ~_is_null_word(text)
        if not garbage.any():
            return parsed
        # With the quotes, DuckDB cannot take it for a value by rules of its own.
        return pc.if_else(garbage, pc.binary_join_element_wise('"', text, '"', ""), parsed.cast(pa.string()))

    def array(self, cells: Cells) -> pa.Array:
        """Return all cells in one type that loses nothing. Arrow's own values, and times that are text, stay."""
        values = cells.values
        if not (isinstance(values, list) or cells.untyped or pa.types.is_null(values.type)):
            return values
        kind = common_kind([self.kind, *np.unique(self.kinds(cells)).tolist()])
        if kind in (Kind.TIME, Kind.DATE) and is_logged_as_text(cells):
            kind = Kind.TEXT
        return self.read(cells, kind)

    def _kinds(self, array: pa.Array, untyped: bool) -> Kinds:
        planned, own = self.kind, _kind_of_type(array.type)
        if own == Kind.TEXT and planned not in (Kind.TEXT, Kind.TIME):
            return self._text_kinds(array, untyped or planned in _SPELLED)
        fits = own == Kind.NULL or (planned == Kind.TEXT and own in (Kind.INTEGER, Kind.TEXT))
        fits |= (planned, own) in ((Kind.FLOAT, Kind.INTEGER), (Kind.CODE, Kind.INTEGER), (Kind.TIME, Kind.TEXT))
        kinds = np.full(len(array), planned if fits else own, np.int8)
        if (planned, own) == (Kind.INTEGER, Kind.FLOAT):
            values = to_numpy(array.cast(pa.float64()), 0.0)
            kinds[(np.abs(values) <= 2**53) & (values == np.trunc(values))] = Kind.INTEGER
        if array.null_count and planned != Kind.NULL and not fits:
            kinds[~is_valid(array)] = planned
        return kinds

    def _text_kinds(self, text: pa.Array, is_parsed: bool) -> Kinds:
        kinds = np.full(len(text), self.kind, np.int8)
        rest = np.flatnonzero(is_valid(text))
        text = pc.utf8_trim_whitespace(without_nulls(text))

        def settle(found: Flags, kind: Kind) -> None:
            nonlocal rest, text
            if found.any():
                kinds[rest[found]] = kind
                rest, text = rest[~found], keep(text, ~found)

        if self.kind == Kind.FLOAT:
            settle(self._is_number(text), Kind.FLOAT)
        if is_parsed and self.kind != Kind.CODE:
            settle(_is_integer(text), Kind.INTEGER)
        settle(matches(text, r"^[+-]?\d+$"), Kind.CODE)
        if self.kind in _NEVER_WORDS:
            settle(_is_null_word(text), self.kind)
        if is_parsed:
            settle(matches(text, r"^(?i:true|false)$"), Kind.FLAG)
            settle(self._is_number(text), Kind.FLOAT)
        settle(matches(text, _DATE), Kind.DATE)
        settle(matches(text, r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d[-+:.\d ]*(Z|UTC)?$"), Kind.TIME)
        if self.is_listed and self.shape in (None, _WORDS) and word_lists(text):
            settle(np.ones(len(text), bool), Kind.NESTED)
        kinds[rest] = Kind.TEXT
        if (opens := matches(text, MAY_BE_NESTED)).any():
            kinds[rest[opens]] = self._nested_kinds(keep(text, opens).to_pylist())
        return kinds

    def _is_number(self, text: pa.Array) -> Flags:
        is_likely = matches(text, r"^(?i:[-+−]?([.,]?\d[-+\d.,e\x{a0}\x{202f}]*|inf|infinity|nan))$")  # noqa: RUF001
        try:
            garbage = scalars.numbers(keep(text, is_likely), self.name, self.decimal).garbage
        except CellError:  # a comma that could mean either; reading it as a number will say so
            return is_likely & ~matches(text, ",") & self._is_number(pc.replace_substring(text, ",", "x"))
        is_likely = is_likely.copy()
        is_likely[is_likely] = ~garbage
        return is_likely

    def _nested_kinds(self, cells: list[Any]) -> Kinds:
        """Tell objects and lists that have the sample's shape from those that do not, and from other text."""
        parsed = nested(self._lists(cells))
        kinds = np.array([Kind.NESTED if isinstance(cell, NESTED) else Kind.TEXT for cell in parsed], np.int8)
        if self.kind == Kind.TEXT:
            kinds[:] = Kind.TEXT
        elif self.shape is not None and not shapes.fit(parsed, self.shape):
            kinds[[isinstance(cell, NESTED) and not shapes.fit([cell], self.shape) for cell in parsed]] = Kind.ODD
        return kinds

    def _lists(self, values: Column) -> Column:
        if not self.is_listed:
            return values
        if not isinstance(parsed := parsed_lists(values), list):
            return parsed
        return [[] if type(cell) is dict and not cell else cell for cell in parsed]

    def _from_typed(self, array: pa.Array, kind: Kind) -> pa.Array:
        if kind == Kind.TIME:
            return instants(array, self.name, self.options).cast(TIME)
        if kind == Kind.FLOAT and array.type in (pa.float16(), pa.float32()):
            return array.cast(pa.float32())
        return array.cast(ARROW_TYPES[kind], safe=False)

    def _from_text(self, text: pa.Array, kind: Kind) -> pa.Array:
        """Return null for what is not of this kind."""
        if kind == Kind.INTEGER:
            return scalars.integers(text, self.name)
        if kind == Kind.TIME:
            return instants(scalars.nulled(text, _is_null_word(text)), self.name, self.options).cast(TIME)
        if kind == Kind.DATE:
            days = pc.strptime(text, "%Y-%m-%d", "s", error_is_null=True).cast(pa.date32())
            return scalars.nulled(days, ~to_numpy(pc.equal(days.cast(pa.string()), text), True))  # such as 02-30
        parsed = scalars.numbers(text, self.name, self.decimal)
        values = pa.array(parsed.values, mask=parsed.null | parsed.garbage)
        return values if kind == Kind.FLOAT else values.cast(pa.bool_())


ARROW_TYPES = {
    Kind.NULL: pa.null(),
    Kind.INTEGER: pa.int64(),
    Kind.FLOAT: pa.float64(),
    Kind.FLAG: pa.bool_(),
    Kind.TIME: TIME,
    Kind.DATE: pa.date32(),
    Kind.TEXT: pa.string(),
}


def is_logged_as_text(cells: Cells) -> bool:
    values = cells.values
    return any(isinstance(cell, str) for cell in values) if isinstance(values, list) else is_text(values.type)


def type_for_all(has_values: Mapping[pa.DataType, bool]) -> pa.DataType:
    """Return a type that holds all of these, which is text if no other does. One that had only nulls has no say."""
    types = [kind for kind, is_used in has_values.items() if is_used] or list(has_values)[:1]
    common = reduce(lambda one, other: None if one is None else passthrough.common_type(one, other), types)
    return pa.string() if common is None else common


def cast_to(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast an array to a type that `type_for_all` has chosen."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if pa.types.is_nested(array.type) and is_text(kind):
        return passthrough.as_json(array)
    return array.cast(kind, safe=False)


def interleaved(parts: Sequence[tuple[Ints, pa.Array]]) -> pa.Array:
    """Join arrays, each of which holds the values for some places."""
    if len(parts) == 1:
        return parts[0][1]
    places, arrays = zip(*parts, strict=True)
    filled = {each.type: True for each in arrays if each.null_count < len(each)}
    kind = type_for_all(filled or {arrays[0].type: False})
    return take(pa.concat_arrays([cast_to(each, kind) for each in arrays]), np.argsort(np.concatenate(places)))


def _kind_of_type(kind: pa.DataType) -> Kind:
    tests = {
        Kind.NULL: pa.types.is_null,
        Kind.INTEGER: lambda each: pa.types.is_integer(each) and each != pa.uint64(),
        Kind.FLOAT: pa.types.is_floating,
        Kind.FLAG: pa.types.is_boolean,
        Kind.TIME: pa.types.is_timestamp,
        Kind.DATE: pa.types.is_date,
        Kind.TEXT: is_text,
        Kind.NESTED: pa.types.is_nested,
    }
    return next((own for own, test in tests.items() if test(kind)), Kind.OTHER)


def _is_integer(text: pa.Array) -> Flags:
    found = matches(text, r"^-?(0|[1-9]\d{0,18})$")
    digits = pc.utf8_ltrim(text, "-")
    return found & ~to_numpy(pc.and_(pc.equal(pc.binary_length(digits), 19), pc.greater(digits, str(HIGHEST - 2))))


def _is_null_word(text: pa.Array) -> Flags:
    return to_numpy(pc.is_in(pc.utf8_lower(text), pa.array(NULL_WORDS, text.type)))


def _holds_spelled_times(text: pa.Array, name: str) -> bool:
    words = keep(text, ~matches(text, r"^[-+\d.,e]*$") | matches(text, r"^\d\d?\.\d\d?\.\d{4}$"))
    return len(words) * 2 > len(text) and holds_times(words, name)


def _decimal_mark(name: str, sample: Sequence[Cells]) -> str | None:
    """Return the mark that the sample's numbers with a comma show, if they show one."""
    texts = [each.values for each in sample if isinstance(each.values, pa.Array) and is_text(each.values.type)]
    if not any(map(has_comma, texts)):
        return None
    text = pa.concat_arrays([keep(each, matches(each, r"^\s*[+-]?[\d.,]+\s*$")).cast(pa.string()) for each in texts])
    try:
        found, with_commas = (scalars.numbers(text, name, mark).values for mark in (None, ","))
    except CellError:
        return None
    return None if not matches(text, ",").any() else "," if np.array_equal(found, with_commas, equal_nan=True) else "."
