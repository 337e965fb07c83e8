"""This reads columns that hold a list in each row, whether they are typed as lists or written out as text."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep
from rlprep.pipelines.codecs.printed import BLANK, Unparsed, parse_cell, parse_json
from rlprep.pipelines.decode.columns import Column, is_text
from rlprep.pipelines.kernels.segments import lists, matches, to_numpy, unlist
from rlprep.transform.lists import as_list, parse_list

_PLAIN_LIST = r"^(\[([\w-]+(, ?[\w-]+)*)?\]|\{([\w-]+(, ?[\w-]+)*)?\})$"
_NO_WORD = r"^(?i:-?\d+(e-?\d+)?|-?infinity|nan|none|null|true|false)$"


def word_lists(text: pa.Array) -> pa.Array | None:
    """Split lists of plain words, such as [a, b], many times faster than they are parsed. Any other cell gives None."""
    counts, is_filled = np.zeros(len(text), np.int64), to_numpy(pc.not_equal(text, ""), False)
    if not all(matches(each, _PLAIN_LIST).all() for each in (keep(text[:9], is_filled[:9]), keep(text, is_filled))):
        return None
    has_items = to_numpy(pc.binary_length(text), 0) > 2
    inner = pc.utf8_slice_codeunits(keep(text, has_items).cast(pa.string()), 1, -1)
    counts[has_items], items = unlist(pc.split_pattern(pc.replace_substring(inner, " ", ""), ","))
    return lists(items, counts, is_filled) if len(items) and not matches(items, _NO_WORD).any() else None


def parsed_lists(column: Column) -> Column:
    """Parse each cell of text as a list. Any other cell gives what it spells, as in `columns.nested`."""
    if not isinstance(column, list):
        return (word_lists(column) or parsed_lists(column.to_pylist())) if is_text(column.type) else column
    if str not in set(map(type, column)):
        return column
    return [_parsed(cell) if type(cell) is str else cell for cell in column]


def spelled_items(cells: list[str | None]) -> list[Any] | None:
    """Return the items in some cells of CSV if the column holds lists, perhaps as DuckDB's [a, b] or SQL's {a,b}."""
    filled = [cell for cell in cells if cell and cell.strip().lower() not in BLANK]
    if not all(cell.lstrip().startswith(("[", "{")) for cell in filled):
        return None
    found = [items for cell in filled if (items := as_list(cell)) is not None]
    # Categories such as [deleted] are no lists. Some list must be empty or have several items.
    if 2 * len(found) <= len(filled) or all(len(items) == 1 for items in found):
        return None
    return [item for items in found for item in items if item is not None]


def string_lists(column: Column, untyped: bool) -> Column:
    """Parse the cells of a string feature that spell a list. Other text is a single category."""
    if not isinstance(column, list):
        return (word_lists(column) or string_lists(column.to_pylist(), untyped)) if is_text(column.type) else column
    if str not in set(map(type, column)):
        return column
    return [_strings(cell, untyped) if type(cell) is str else cell for cell in column]


def _strings(cell: str, untyped: bool) -> Any:
    if (items := as_list(cell)) is not None:
        return items
    if cell.lstrip().startswith("["):
        return Unparsed(cell)
    return None if untyped and cell.strip().lower() in BLANK else cell


def _parsed(cell: str) -> Any:
    with suppress(ValueError):
        return parse_json(cell)
    items = parse_list(cell)
    return parse_cell(cell) if items is None else items
