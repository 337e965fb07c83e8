"""Many columns of numbers are parsed in one call here, so that a wide table does not pay for each column."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import Columns, is_text
from rlprep.pipelines.kernels.segments import Flags, Floats, matches, to_numpy

AMOUNT = r"^\s*-?([$€£¥]\s?-?[\d.,]+|[\d.,]+\s?[%$€£¥])\s*$"  # a number with a unit
CODE = r"^0\d+$"  # such as 007, which is a name rather than a number


@dataclass(frozen=True)
class NumberStack:
    """A stack holds columns of nothing but numbers and nulls. Its matrices have a row for each column."""

    names: list[str]
    values: Floats  # NaN where there is no number
    null: Flags


def number_stacks(
    columns: Columns, names: Iterable[str], decimal: str | None, may_be_codes: frozenset[str]
) -> Iterator[NumberStack]:
    """Yield the named columns that hold plain numbers, with the values that `scalars.numbers` gives for each alone.

    Any column that needs a closer look is left out: one with a word, with a comma whose meaning the column must
    settle, or, if it is among `may_be_codes`, with a leading zero.
    """
    for own, cells in columns.stacked(names):
        if not (columns.untyped if is_text(cells.type) else _is_number(cells.type)):
            continue
        is_odd, shape = np.zeros(len(own), bool), (len(own), len(columns))
        if is_text(cells.type) and not decimal and has_comma(cells):
            cells, is_odd = _with_points(cells, shape)
        if is_text(cells.type) and not may_be_codes.isdisjoint(own):
            is_odd |= matches(cells, CODE).reshape(shape).any(axis=1) & np.array([name in may_be_codes for name in own])
        if is_odd.all():
            continue
        parsed = scalars.numbers(cells, own[0], decimal or ".")
        is_odd |= parsed.garbage.reshape(shape).any(axis=1)
        kept = ~is_odd if is_odd.any() else slice(None)
        plain = [name for name, odd in zip(own, is_odd.tolist(), strict=True) if not odd]
        yield NumberStack(plain, parsed.values.reshape(shape)[kept], parsed.null.reshape(shape)[kept])


def _with_points(cells: pa.Array, shape: tuple[int, int]) -> tuple[pa.Array, Flags]:
    """Turn commas into points, and mark the columns in which a comma is not plainly a decimal mark."""
    with_comma = to_numpy(pc.match_substring(cells, ","), False).reshape(shape).any(axis=1)
    is_plain = matches(cells, r"^(-?\d+(,\d+)?([eE][+-]?\d+)?)?$").reshape(shape).all(axis=1)
    is_no_thousand = matches(cells, r"^-?(0,|\d{4,},|\d+,(\d\d?|\d{4,})$)").reshape(shape).any(axis=1)
    return pc.replace_substring(cells, ",", "."), np.asarray(with_comma & ~(is_plain & is_no_thousand))


def has_comma(text: pa.Array) -> bool:
    """Return whether any cell may hold a comma. This scans the array's bytes, which is faster than asking each cell."""
    data = text.buffers()[2]
    return bool(data and (np.frombuffer(data, np.uint8) == ord(",")).any())


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or kind in (pa.float64(), pa.float32(), pa.bool_()))
