"""This module turns a table into a pandas data frame, without rounding integers or taking images apart."""

from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import require
from rlprep.loader.batch import objects
from rlprep.loader.columns import from_arrow


def to_pandas(table: pa.Table) -> Any:
    pandas = require("pandas", "pandas")
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_nested(column.type):
            columns[name] = pandas.Series(objects([cell for chunk in column.chunks for cell in _cells(chunk)]))
        elif column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
            kind = "boolean" if pa.types.is_boolean(column.type) else str(column.type).title().replace("Ui", "UI")
            columns[name] = column.to_pandas(types_mapper={column.type: pandas.api.types.pandas_dtype(kind)}.get)
        else:
            columns[name] = column.to_pandas()
    return pandas.DataFrame(columns, copy=False)


def _cells(array: pa.Array) -> list[Any]:
    """Return an array for each vector or image, a dict for each struct, and a list for each other list."""
    if pa.types.is_struct(array.type):
        rows = zip(*map(_cells, array.flatten()), strict=True)
        cells: list[Any] = [dict(zip(array.type.names, row, strict=True)) for row in rows]
    elif pa.types.is_fixed_size_list(array.type) and isinstance(values := from_arrow(array), np.ndarray):
        cells = list(np.require(values, requirements="W"))
    else:
        return list(array.to_pylist())
    return [cell if valid else None for cell, valid in zip(cells, array.is_valid().to_pylist(), strict=True)]
