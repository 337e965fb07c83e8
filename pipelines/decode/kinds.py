"""CSV and JSON do not say what type a column has, so planning settles one from the sample.

A later cell that does not fit, such as 2.5 or 007 among integers, has a kind of its own. Each cell is judged alone, so
nothing depends on which other rows share its chunk.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rlprep.arrays import keep, take, without_nulls
from rlprep.infos import encode_info
from rlprep.pipelines.decode import passthrough, scalars
from rlprep.pipelines.decode.columns import CellError, Column, as_map, holds_nested, is_text, nested
from rlprep.pipelines.decode.paths import MAY_BE_NESTED, Cells
from rlprep.pipelines.decode.stacks import has_comma
from rlprep.pipelines.decode.times import holds_times, instants
from rlprep.pipelines.kernels.segments import HIGHEST, Flags, Ints, is_valid, lists, matches, to_numpy
from rlprep.schemas.spec import Input
from rlprep.transform.values import NESTED, NULL_WORDS

Kinds = NDArray[np.int8]
TIME = pa.timestamp("us", "UTC")
_DATE = r"^\d{4}-\d\d-\d\d$"
_MOST_FIELDS = 64  # objects with more keys than this between them are maps
_NESTED_SAMPLE = 2000  # cells of each part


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
    OTHER = 10  # such as a decimal, which stays as it is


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

    @classmethod
    def of(cls, name: str, options: Input, sample: Sequence[Cells], declared: str | None = None) -> "ColumnType":
        if declared in _DECLARED:
            return cls(name, options, _DECLARED[declared], options.decimal)
        open_type = cls(name, options, decimal=options.decimal or _decimal_mark(name, sample))
        counts = np.zeros(len(Kind), np.int64)
        for cells in sample:
            kinds = open_type.kinds(cells)
            if len(words := np.flatnonzero(kinds == Kind.TEXT)):
                text = cells.at(words).values
                text = scalars.texts(passthrough.as_json(text) if _has_nested(text) else text, name)
                is_null = _is_null_word(text) | ~is_valid(text)
                dated = keep(text, matches(text, r"\d{4}|\d\d:\d\d"))
                is_time = len(dated) * 2 > (~is_null).sum() and _holds_spelled_times(dated, name)
                kinds[words] = np.where(is_null, Kind.NULL, Kind.TIME if is_time else Kind.TEXT)
            counts += np.bincount(kinds, minlength=len(Kind))
        counts[Kind.NULL] = 0
        kind = common_kind(np.flatnonzero(counts))
        if (commonest := Kind(counts.argmax())) in (Kind.TIME, Kind.DATE, Kind.NESTED) and kind == Kind.TEXT:
            kind = commonest
        is_numeric = counts[[*_NUMBERS, Kind.CODE]].sum() * 2 > counts.sum()
        settled = replace(open_type, kind=kind, is_mostly_numbers=bool(is_numeric))
        return replace(settled, shape=settled._shape_of(sample)) if kind == Kind.NESTED else settled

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
        if kind in (Kind.NESTED, Kind.MAP):
            return self._nested(cells.values, is_map=kind == Kind.MAP)
        if _has_nested(cells.values):
            array = pa.array([_as_text(cell) for cell in _python(cells.values)], pa.string())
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
        """A cell that Arrow cannot hold beside the sample's, such as [1, "a"], is text."""
        if self.kind == Kind.TEXT:
            return np.full(len(cells), Kind.TEXT, np.int8)

        def fits(some: list[Any]) -> bool:
            try:
                return bool(pa.types.is_nested(self._nested(some, is_map=False).type))
            except (CellError, pa.ArrowException):
                return False

        if self.kind == Kind.NULL:  # the shape is not known, so that nothing is converted yet
            return np.array([Kind.NESTED if holds_nested([cell]) else Kind.TEXT for cell in cells], np.int8)
        if fits(cells):
            return np.full(len(cells), Kind.NESTED, np.int8)
        return np.array([Kind.NESTED if fits([cell]) else Kind.TEXT for cell in cells], np.int8)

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

    def _nested(self, values: Column, is_map: bool) -> pa.Array:
        if isinstance(values, pa.Array) and pa.types.is_nested(values.type):
            return values
        cells = nested(_python(values))
        if is_map or (self.shape is not None and pa.types.is_map(self.shape)):
            return _map_of(cells, self.name)
        array = passthrough.as_logged(cells, self.name, False)
        if self.shape is None or array.type == self.shape:
            return array
        if (common := passthrough.common_type(self.shape, array.type)) is None:
            raise passthrough.mismatch(self.name, array.type, self.shape)
        return array.cast(common)

    def _shape_of(self, sample: Sequence[Cells]) -> pa.DataType | None:
        own = (each.values[:_NESTED_SAMPLE] for each in sample)
        parts = (_python(each) for each in own if isinstance(each, list) or is_text(each.type))
        cells = [cell for part in parts for cell in nested(part) if isinstance(cell, NESTED)]
        if len(set().union(*(cell for cell in cells if isinstance(cell, Mapping)))) > _MOST_FIELDS:
            return pa.map_(pa.string(), pa.float64())
        try:
            return passthrough.as_logged(cells, self.name, False).type if cells else None
        except CellError:
            return None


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


def _has_nested(values: Column) -> bool:
    if isinstance(values, list):
        return any(issubclass(each, NESTED) for each in set(map(type, values)))
    return bool(pa.types.is_nested(values.type))


def _python(values: Column) -> list[Any]:
    return values if isinstance(values, list) else values.to_pylist(maps_as_pydicts="lossy")


def _as_text(cell: Any) -> Any:
    return cell if cell is None or isinstance(cell, str) else encode_info(cell)


def _map_of(cells: list[Any], name: str) -> pa.Array:
    maps = [cell for cell in cells if cell is not None]
    if not all(isinstance(cell, Mapping) for cell in maps):
        raise CellError(0, f'"{name}" does not hold a map in every row.')
    keys = pa.array([str(key) for cell in maps for key in cell], pa.string())
    items = list(chain.from_iterable(cell.values() for cell in maps))
    values = passthrough.as_logged(items, name, False) if _has_nested(items) else scalars.scalars(items, name)
    counts, valid = (
        np.array([len(cell or ()) for cell in cells], np.int64),
        np.array([cell is not None for cell in cells], bool),
    )
    return as_map(lists(pa.StructArray.from_arrays([keys, values], ["key", "value"]), counts, valid))
