"""This turns the objects and lists of JSON, and those that are printed in a cell, into Arrow's nested types."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.infos import encode_info
from rlprep.pipelines.decode import passthrough, scalars
from rlprep.pipelines.decode.columns import CellError, Column, as_map, is_text, nested
from rlprep.pipelines.kernels.segments import lists
from rlprep.schemas.limits import MAX_NESTING
from rlprep.transform.values import NESTED

MAP = pa.map_(pa.string(), pa.float64())  # stands for a map of any values
_MOST_FIELDS = 64  # objects with more keys than this between them are maps
_SAMPLED_CELLS = 2000  # of each part


def has_nested(values: Column) -> bool:
    if isinstance(values, list):
        return any(issubclass(each, NESTED) for each in set(map(type, values)))
    return bool(pa.types.is_nested(values.type))


def python_cells(values: Column) -> list[Any]:
    return values if isinstance(values, list) else values.to_pylist(maps_as_pydicts="lossy")


def as_text(cell: Any) -> str | None:
    return cell if cell is None or isinstance(cell, str) else encode_info(cell)


def shape_of(sample: Sequence[Column]) -> pa.DataType | None:
    """Return the type of the nested cells that are not Arrow's own, or None if they have no one type."""
    parts = (python_cells(each[:_SAMPLED_CELLS]) for each in sample if isinstance(each, list) or is_text(each.type))
    cells = [cell for part in parts for cell in nested(part) if isinstance(cell, NESTED)]
    if len(set().union(*(cell for cell in cells if isinstance(cell, Mapping)))) > _MOST_FIELDS:
        return MAP
    array = _in_shape(cells, pa.null()) if cells else None
    return None if array is None else array.type


def fit(cells: list[Any], shape: pa.DataType) -> bool:
    """Tell whether one type holds both these cells and those of a shape."""
    if shape == MAP:
        return all(cell is None or isinstance(cell, Mapping) for cell in cells)
    return _in_shape(cells, shape) is not None


def as_nested(values: Column, name: str, shape: pa.DataType | None) -> pa.Array:
    """Return cells with at least the fields of a shape, if they fit it. Values of mixed types become text."""
    if isinstance(values, pa.Array) and pa.types.is_nested(values.type):
        return values
    cells = nested(python_cells(values))
    if shape == MAP and fit(cells, MAP):
        return as_maps(cells, name)
    array = _in_shape(cells, pa.null() if shape is None else shape)
    return _loosely(cells, name, 0) if array is None else array


def as_maps(values: Column, name: str) -> pa.Array:
    cells = nested(python_cells(values))
    if not fit(cells, MAP):
        raise CellError(next(at for at, cell in enumerate(cells) if not fit([cell], MAP)), f'"{name}" is no map.')
    maps = [cell for cell in cells if cell is not None]
    keys = pa.array([str(key) for cell in maps for key in cell], pa.string())
    items = _loosely(list(chain.from_iterable(cell.values() for cell in maps)), name, 1)
    return as_map(_as_lists(cells, pa.StructArray.from_arrays([keys, items], ["key", "value"])))


def _in_shape(cells: list[Any], shape: pa.DataType) -> pa.Array | None:
    with suppress(CellError, pa.ArrowException):
        array = passthrough.as_logged(cells, "", False)
        if (common := passthrough.common_type(shape, array.type)) is not None:
            return array.cast(common)
    return None


def _loosely(cells: list[Any], name: str, depth: int) -> pa.Array:
    if not has_nested(cells):
        return scalars.scalars(cells, name)
    present = [cell for cell in cells if cell is not None] if depth < MAX_NESTING else []
    if all(isinstance(cell, Mapping) for cell in present) and any(present):
        keys = dict.fromkeys(key for cell in present for key in cell)
        fields = [_loosely([cell.get(key) if cell else None for cell in cells], name, depth + 1) for key in keys]
        return pa.StructArray.from_arrays(fields, list(map(str, keys)), mask=pa.array([each is None for each in cells]))
    if present and all(isinstance(cell, list | tuple | np.ndarray) for cell in present):
        return _as_lists(cells, _loosely(list(chain.from_iterable(present)), name, depth + 1))
    return pa.array(list(map(as_text, cells)), pa.string())


def _as_lists(cells: list[Any], items: pa.Array) -> pa.Array:
    counts = np.array([0 if cell is None else len(cell) for cell in cells], np.int64)
    return lists(items, counts, np.array([cell is not None for cell in cells], bool))
