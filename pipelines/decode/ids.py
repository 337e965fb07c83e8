"""This decodes a column of `features.ids`, which holds an id or a list of ids in each row."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.arrays import without_nulls
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, Column, is_text
from rlprep.pipelines.decode.features import VECTORS, items_of, list_items
from rlprep.pipelines.kernels.segments import is_list, is_valid, lists, matches, sums
from rlprep.transform.lists import as_list

_PRINTED = re.compile(r"\s*([\w.]+\()?\[.*[\])]\s*", re.DOTALL)


def id_lists(column: Column, name: str, untyped: bool, declared: str | None) -> pa.Array:
    """Return each row's ids as a list of strings, which is null where none was logged."""
    if not isinstance(column, list) and is_text(column.type) and matches(column, r"^\s*(\{|([\w.]+\()?\[)").any():
        column = (scalars.texts(column, name, untyped) if untyped else column).to_pylist()
    if isinstance(column, list):
        column = [_as_list(cell, row, name, declared) for row, cell in enumerate(column)]
    elif not is_list(column.type):
        ids = scalars.texts(column, name, untyped)
        return lists(without_nulls(ids), is_valid(ids).astype(np.int64), is_valid(ids))
    counts, items, valid = list_items(column, name, "Log an id, or a list of ids.")
    with items_of(counts):
        ids = scalars.texts(items, name)
    return lists(without_nulls(ids), sums(is_valid(ids), counts), valid)


def _as_list(cell: Any, row: int, name: str, declared: str | None) -> Any:
    if not isinstance(cell, str):
        return cell if cell is None or isinstance(cell, VECTORS) else [cell]
    if (items := as_list(cell)) is not None:
        return items
    if declared != "string" and _PRINTED.fullmatch(cell):
        raise CellError(
            row,
            f'"{name}" is {scalars.cell([cell], 0)}, which looks like a list and cannot be read as one.\n'
            f"Write lists as JSON, or set columns.types: {{{name}: string}} if this is one id.",
        )
    return [cell] if cell else None
