"""This reads columns that hold a list in each row, whether they are typed as lists or written out as text."""

from contextlib import suppress
from typing import Any

from rlprep.pipelines.codecs.printed import parse_cell, parse_json
from rlprep.pipelines.decode.columns import Column, is_text
from rlprep.transform.lists import parse_list


def parsed_lists(column: Column) -> Column:
    """Parse each cell of text as a list. Any other cell gives what it spells, as in `columns.nested`."""
    if not isinstance(column, list):
        return parsed_lists(column.to_pylist()) if is_text(column.type) else column
    if str not in set(map(type, column)):
        return column
    return [_parsed(cell) if type(cell) is str else cell for cell in column]


def _parsed(cell: str) -> Any:
    with suppress(ValueError):
        return parse_json(cell)
    items = parse_list(cell)
    return parse_cell(cell) if items is None else items
