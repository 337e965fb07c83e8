"""This reads columns of single values as names, numbers or flags, however they were typed or spelled."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import take
from rlprep.errors import excerpt
from rlprep.pipelines.codecs.printed import WRAPPER
from rlprep.pipelines.decode.columns import CellError, Column, is_text
from rlprep.pipelines.kernels.segments import Flags, Floats, is_valid, matches, to_numpy
from rlprep.transform.values import NESTED, NULL_WORDS, text_of

_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_WRAPPED_NUMBER = rf"^\s*{WRAPPER}\(([-+.\w]+)(?:, \w+=.*)?\)$"  # such as tensor(0.5) or np.float32(0.5)
_TRUE, _FALSE = ("true", "t", "yes", "y"), ("false", "f", "no", "n")
_EXACT_IN_FLOAT = 2.0**53
_SEVERAL = (*NESTED, set, frozenset)


@dataclass(frozen=True)
class Numbers:
    values: Floats  # NaN where there is no number
    null: Flags
    garbage: Flags  # neither a number nor a null

    def to_arrow(self) -> pa.Array:
        return pa.array(self.values, mask=self.null if self.null.any() else None)


def cell(column: Column, row: int) -> str:
    """Return a value as an error message shows it."""
    return excerpt(column[row] if isinstance(column, list) else column[int(row)].as_py())


def nulled(array: pa.Array, where: Flags) -> pa.Array:
    return pc.if_else(where, pa.scalar(None, array.type), array) if where.any() else array


def scalars(column: Column, name: str) -> pa.Array:
    """Return a column as one Arrow array, in which values of mixed types become text."""
    if isinstance(column, list):
        kinds = set(map(type, column))
        if str in kinds and len(kinds - {type(None)}) > 1:  # among numbers, "" is a null and no reason for text
            column = [None if type(value) is str and not value else value for value in column]
            kinds = set(map(type, column))
        if any(issubclass(kind, _SEVERAL) for kind in kinds):
            raise _not_scalar(column, next(at for at, value in enumerate(column) if isinstance(value, _SEVERAL)), name)
        try:
            if len(kinds - {type(None)}) <= 1 or kinds <= {int, float, type(None)}:
                return pa.array(column)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            pass
        return pa.array([_text(value) for value in column], pa.string())
    if pa.types.is_nested(column.type):
        if column.null_count < len(column):
            raise _not_scalar(column, int(is_valid(column).argmax()), name)
        return pa.nulls(len(column))
    return column


def texts(column: Column, name: str, untyped: bool = False) -> pa.Array:
    """Return a column as strings, where 7, 7.0 and "7" agree and "" is null."""
    array = scalars(column, name)
    if pa.types.is_floating(array.type):
        _check_exact(array, name)
    elif isinstance(column, list) and is_text(array.type) and float in set(map(type, column)):
        _check_exact(pa.array([value if type(value) is float else None for value in column], pa.float64()), name)
    if not (is_text(array.type) or pa.types.is_integer(array.type) or pa.types.is_null(array.type)):
        encoded = array.dictionary_encode()
        array = take(pa.array(list(map(text_of, encoded.dictionary.to_pylist())), pa.string()), encoded.indices)
    array = array.cast(pa.string())
    if untyped:
        array = pc.utf8_trim_whitespace(array)
        # pandas writes a column of integers that has gaps as 1.0, 2.0.
        if pc.any(pc.ends_with(array, ".0")).as_py():
            array = pc.replace_substring_regex(array, r"^(-?(?:0|[1-9]\d*))\.0$", r"\1")
        array = _without_printed_floats(array)
    return nulled(array, to_numpy(pc.equal(array, ""), False))


def _without_printed_floats(array: pa.Array) -> pa.Array:
    """Spell whole numbers plainly where `np.savetxt` has written them, in its default format or as %f or %.4f."""
    if not pc.any(pc.match_substring(array, "000")).as_py() or not pc.any(pc.match_substring(array, ".")).as_py():
        return array
    is_printed = pc.match_substring_regex(array, r"^-?(\d\.\d{15}000e\+(0\d|1[0-4])|(0|[1-9]\d{0,14})\.0{4,18})$")
    values = pc.if_else(is_printed, array, "0.5").cast(pa.float64())
    return pc.if_else(pc.equal(values, pc.floor(values)), values.cast(pa.int64(), safe=False).cast(pa.string()), array)


def numbers(column: Column, name: str, decimal: str | None = None) -> Numbers:
    array = scalars(column, name)
    garbage = np.zeros(len(array), bool)
    if is_text(array.type):
        array = nulled(array, to_numpy(pc.equal(array, ""), False))
        if decimal == ",":
            array = _with_decimal_points(array)
    try:
        array = array.cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        array, garbage = _parse_numbers(texts(array, name), name, decimal)
    return Numbers(to_numpy(array, np.nan), ~is_valid(array) & ~garbage, garbage)


def integers(column: Column, name: str) -> pa.Array:
    """Return a column as int64, with null where a value is not an integer of that size."""
    array = scalars(column, name)
    try:
        if not is_text(array.type) or not pc.any(pc.match_substring(array, "x", ignore_case=True)).as_py():
            return array.cast(pa.int64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass
    return pa.array(list(map(_integer, array.to_pylist())), pa.int64())


def flags(column: Column, name: str) -> Flags:
    """Return a column as booleans, where a null is false."""
    array = scalars(column, name)
    if pa.types.is_boolean(array.type):
        return to_numpy(array, False)
    if is_text(array.type):
        array = _words_as_digits(_trimmed(array), _TRUE, _FALSE)
    parsed = numbers(array, name)
    if (wrong := parsed.garbage | ~(np.isin(parsed.values, (0, 1)) | np.isnan(parsed.values))).any():
        row = int(wrong.argmax())
        raise CellError(row, f'"{name}" is {cell(column, row)}, which is not a flag.\nLog true, false, 1 or 0.')
    return parsed.values == 1


def _check_exact(floats: pa.Array, name: str) -> None:
    """Refuse floats so large that two ids may have been rounded to one."""
    values, limit = (
        to_numpy(floats.cast(pa.float64()), np.nan),
        2.0**24 if floats.type == pa.float32() else _EXACT_IN_FLOAT,
    )
    if (rounded := np.isfinite(values) & (np.abs(values) > limit)).any():
        row = int(rounded.argmax())
        raise CellError(row, f'"{name}" is {cell(floats, row)}, a float too large to be exact.\nLog it as a string.')


def _parse_numbers(text: pa.Array, name: str, decimal: str | None) -> tuple[pa.Array, Flags]:
    if pc.any(pc.ends_with(text, ")")).as_py():
        text = pc.replace_substring_regex(text, _WRAPPED_NUMBER, r"\1")
    text = _words_as_digits(_trimmed(text), _TRUE[:1], _FALSE[:1])
    text = nulled(text, to_numpy(pc.is_in(text, pa.array(NULL_WORDS))))
    # Spreadsheets write a typographic minus, and no-break spaces between thousands.
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    text = pc.replace_substring_regex(text, r"[\x{a0}\x{202f}](\d{3})", r"\1")
    with_comma = matches(text, r"^[+-]?[\d.]*\d,[\d,]*\d(\.\d+)?(e[+-]?\d+)?$")
    if with_comma.any() and decimal != ",":
        if (decimal or _decimal_mark(text, with_comma, name)) == ",":
            text = _with_decimal_points(text)
        else:
            grouped = matches(text, r"^[+-]?\d{1,3}(,\d{3})+(\.\d+)?$")
            text = pc.if_else(grouped, pc.replace_substring(text, ",", ""), text)
    garbage = ~matches(text, _NUMBER) & is_valid(text)
    return pc.utf8_ltrim(nulled(text, garbage), "+").cast(pa.float64()), garbage


def _with_decimal_points(text: pa.Array) -> pa.Array:
    """Respell numbers that have a decimal comma, among which 1.234 is over a thousand."""
    grouped = matches(text, r"^\s*[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?\s*$")
    return pc.replace_substring(pc.if_else(grouped, pc.replace_substring(text, ".", ""), text), ",", ".")


def _decimal_mark(text: pa.Array, with_comma: Flags, name: str) -> str:
    has_point = (matches(text, r"\.\d+$") & (with_comma | matches(text, _NUMBER))).any()
    has_comma = (with_comma & ~matches(text, r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$")).any()
    if has_point == has_comma:
        row = int(with_comma.argmax())
        raise CellError(
            row,
            f'"{name}" is {cell(text, row)}, where the comma could mark decimals or thousands.\n'
            'Name the decimal mark in input.decimal: "," or ".".',
        )
    return "," if has_comma else "."


def _trimmed(text: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(text.cast(pa.string())))


def _words_as_digits(text: pa.Array, ones: tuple[str, ...], zeros: tuple[str, ...]) -> pa.Array:
    return pc.if_else(pc.is_in(text, pa.array(ones)), "1", pc.if_else(pc.is_in(text, pa.array(zeros)), "0", text))


def _integer(value: Any) -> int | None:
    text = (text_of(value) or "").strip()
    # 1,000 and 1.000 could each be one or a thousand.
    if not re.fullmatch(r"[+-]?\d{1,30}([.,]\d*)?([eE][+-]?\d\d?)?", text) or re.fullmatch(
        r"-?[1-9]\d{0,2}[.,]000", text
    ):
        return None
    number = Decimal(text.replace(",", "."))
    is_exact = not (isinstance(value, float) and abs(value) > _EXACT_IN_FLOAT)
    return int(number) if is_exact and -(2**63) < number < 2**63 - 1 and number == int(number) else None


def _text(value: Any) -> str | None:
    """Return a value as text that Arrow can hold, with lone surrogates escaped and pandas' NA as null."""
    text = None if type(value).__name__ == "NAType" else text_of(value)
    return text and text.encode(errors="backslashreplace").decode()


def _not_scalar(column: Column, row: int, name: str) -> CellError:
    return CellError(
        row, f'"{name}" is {cell(column, row)}, where a single value belongs.\nName a field of it, as in {name}.FIELD.'
    )
