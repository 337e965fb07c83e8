"""Pass-through columns keep the type and the values that were logged, and this module settles and checks that type."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import take, without_nulls
from rlprep.infos import encode_info
from rlprep.pipelines.codecs.printed import parse_json
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, Column, as_map, holds_nested, is_all_null, is_text, nested
from rlprep.pipelines.decode.features import items_of
from rlprep.pipelines.kernels.segments import Flags, is_list, is_valid, lists, plain, sums, unlist
from rlprep.schemas.limits import MAX_NESTING
from rlprep.schemas.spec import Expected

DECLARED = {
    "string": pa.string(),
    "int64": pa.int64(),
    "float64": pa.float64(),
    "bool": pa.bool_(),
    "json": pa.string(),
}
NAMED_NUMBERS = pa.list_(pa.struct([("key", pa.string()), ("value", pa.float64())]))


def as_logged(column: Column, name: str, untyped: bool, decimal: str | None = None) -> pa.Array:
    """Return a column in the type that this chunk alone suggests."""
    if untyped and not isinstance(column, list):
        if not holds_nested(column):
            return _typed_text(column, name, decimal)
        column = nested(column)
    try:
        array = _from_python(column) if isinstance(column, list) else column
        stored = _stored_type(array.type, 0)
        return array if array.type == stored else array.cast(stored)
    except (pa.ArrowException, OverflowError, ValueError, RecursionError) as error:
        raise CellError(0, f'"{name}" cannot be stored from here on ({str(error)[:200]}).\n{_remedy(name)}') from None


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """Return the type that holds both, or None. Tensors of two shapes have none."""
    shapes = _fixed_shape(one), _fixed_shape(other)
    if all(shapes) and shapes[0] != shapes[1]:
        return None
    try:
        both = pa.unify_schemas([pa.schema({"x": one}), pa.schema({"x": other})], promote_options="permissive")
    except pa.ArrowException:
        return None
    return both.field(0).type


def conform(
    column: Column, name: str, kind: pa.DataType, declared: str | None, untyped: bool, decimal: str | None = None
) -> pa.Array:
    """Return a column in the type that was settled for it, or raise `CellError` if it does not fit."""
    if declared == "json":
        return as_json(column)
    if declared == "bool":
        return pa.array(scalars.flags(column, name), mask=~is_valid(scalars.texts(column, name)))
    if declared == "string" or (untyped and is_text(kind)):
        if not isinstance(column, list) and is_text(column.type) and not untyped:
            return column.cast(kind)
        return scalars.texts(column, name).cast(kind)
    if is_all_null(column) and not is_text(kind):
        return pa.nulls(len(column), kind)
    if declared in ("int64", "float64"):
        parsed = scalars.numbers(column, name, decimal)
        array = scalars.integers(column, name) if declared == "int64" else parsed.to_arrow()
        if not (wrong := parsed.garbage | (~is_valid(array) & ~parsed.null)).any():
            return array
        row = int(wrong.argmax())
        raise CellError(row, f'"{name}" is {scalars.cell(column, row)}.\nLog it as {declared}.')
    array = as_logged(column, name, untyped, decimal)
    try:
        if kind in (array.type, unsized(array.type), common_type(kind, array.type)) or _both_numbers(kind, array.type):
            return array.cast(kind)
    except pa.ArrowException:
        pass
    raise mismatch(name, array.type, kind)


def mismatch(name: str, found: pa.DataType, sampled: pa.DataType) -> CellError:
    found_text, sampled_text = (
        f"shape {_fixed_shape(each)}" if _fixed_shape(each) else each for each in (found, sampled)
    )
    return CellError(0, f'"{name}" has {found_text} from here on, and {sampled_text} elsewhere.\n{_remedy(name)}')


def as_json(column: Column) -> pa.Array:
    """Return each value as JSON text. Text that already is a JSON object or array is kept."""
    if isinstance(column, list):
        return pa.array(list(map(_json_text, column)), pa.string())
    if not is_text(column.type):
        return as_json(column.to_pylist(maps_as_pydicts="lossy"))
    encoded = column.dictionary_encode()
    return take(as_json(encoded.dictionary.to_pylist()), encoded.indices)


def named_numbers(column: Column, name: str) -> pa.Array:
    """Return a column of maps of numbers as lists of key and value structs."""
    column = nested(column)
    cells = column if isinstance(column, list) else as_map(column).to_pylist(maps_as_pydicts="lossy")
    for row, value in enumerate(cells):
        if value is not None and not isinstance(value, Mapping):
            raise CellError(
                row, f'"{name}" is {scalars.cell(cells, row)}.\nLog a map of numbers, such as {{"0": 1.5}}.'
            )
    counts = np.array([len(value or ()) for value in cells], np.int64)
    with items_of(counts):
        values = conform(
            [item for value in cells if value for item in value.values()], name, pa.float64(), "float64", False
        )
    keys = pa.array([str(key) for value in cells if value for key in value], pa.string())
    pairs = pa.StructArray.from_arrays([keys, values], ["key", "value"])
    return lists(pairs, counts, np.array([value is not None for value in cells], bool))


def check_expected(column: Column, name: str, expected: Expected, untyped: bool, decimal: str | None) -> None:
    """Raise `CellError` unless a column has the shape and the type that the spec's `expect` gives."""
    array = as_logged(column, name, untyped, decimal)
    rows, remedy = np.arange(len(array)), f"Fix the log, or change expect.{name}."
    for axis, size in enumerate([*(expected.shape or ()), "end"] if expected.shape is not None else ()):
        rows, array = rows[is_valid(array)], without_nulls(array)
        if not len(array):
            return
        if is_list(array.type) == (size == "end"):
            found = "more axes" if size == "end" else f"{axis} axes"
            raise CellError(rows[0], f'"{name}" has {found}, and shape {expected.shape} is expected.\n{remedy}')
        if size != "end":
            counts, array = unlist(array)
            if size is not None and (wrong := counts != size).any():
                found = f"{counts[wrong][0]} along axis {axis}"
                raise CellError(
                    rows[wrong][0], f'"{name}" has {found}, and shape {expected.shape} is expected.\n{remedy}'
                )
            rows = rows.repeat(counts)
    kind = array.type
    while is_list(kind):
        kind = kind.value_type
    dtype = {"halffloat": "float16", "float": "float32", "double": "float64"}.get(str(kind), str(kind))
    if expected.dtype and not is_all_null(array) and dtype.removeprefix("large_") != expected.dtype:
        raise CellError(0, f'"{name}" has dtype {dtype}, and {expected.dtype} is expected.\n{remedy}')


def storable(kind: pa.DataType) -> pa.DataType:
    """Return a type with text in each place that the sample left open."""
    if is_list(kind) and (inner := storable(kind.value_type)) != kind.value_type:
        return pa.list_(inner)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, storable(field.type)) for field in kind] or [("_", pa.string())])
    return pa.string() if pa.types.is_null(kind) else kind


def null_tensors(array: pa.Array) -> Flags:
    """Mark the rows where a fixed-size list is null. pyarrow before 26 cannot read those back from Parquet."""
    if array.type == unsized(array.type):
        return np.zeros(len(array), bool)
    if pa.types.is_struct(array.type):
        found: Flags = np.logical_or.reduce([null_tensors(field) for field in array.flatten()])
        return found
    counts, items = unlist(array)
    inner = null_tensors(items)
    own = ~is_valid(array) & pa.types.is_fixed_size_list(array.type)
    return own | (sums(inner, counts) > 0) if inner.any() else own


def unsized(kind: pa.DataType) -> pa.DataType:
    """Return a type with plain lists in place of fixed-size ones."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, unsized(field.type)) for field in kind])
    if is_list(kind):
        return (pa.large_list if pa.types.is_large_list(kind) else pa.list_)(unsized(kind.value_type))
    return kind


def _stored_type(kind: pa.DataType, depth: int) -> pa.DataType:
    """Return the type to store. Maps become lists, for Hugging Face, and what varies by writer is made the same."""
    if depth > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")
    if pa.types.is_map(kind):
        return pa.list_(_stored_type(pa.struct([("key", kind.key_type), ("value", kind.item_type)]), depth))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _stored_type(field.type, depth + 1)) for field in kind])
    if is_list(kind):
        inner = _stored_type(kind.value_type, depth + 1)
        return pa.large_list(inner) if pa.types.is_large_list(kind) else pa.list_(inner, getattr(kind, "list_size", -1))
    if pa.types.is_union(kind) or pa.types.is_interval(kind):
        raise ValueError(f"Parquet cannot store {kind}")
    return kind


def _from_python(cells: list[Any]) -> pa.Array:
    """Convert cells as `pa.array` does, and also tensors of more than one axis."""
    present = [cell for cell in cells if cell is not None]
    missing = pa.array([cell is None for cell in cells])
    if present and all(isinstance(cell, np.ndarray) and cell.ndim > 1 for cell in present):
        tensor = np.stack([np.zeros_like(present[0]) if cell is None else cell for cell in cells])
        array = pa.array(tensor.reshape(-1))
        for size in reversed(tensor.shape[2:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
        return pa.FixedSizeListArray.from_arrays(array, tensor.shape[1], mask=missing)
    if present and all(isinstance(cell, Mapping) for cell in present) and any(present):
        keys = list(dict.fromkeys(key for cell in present for key in cell))
        fields = [_from_python([cell.get(key) if cell else None for cell in cells]) for key in keys]
        return pa.StructArray.from_arrays(fields, list(map(str, keys)), mask=missing)
    return plain(pa.array(cells))


def _typed_text(text: pa.Array, name: str, decimal: str | None) -> pa.Array:
    trimmed = scalars.texts(text, name, untyped=True)
    filled = without_nulls(trimmed)
    if not len(filled):
        return pa.nulls(len(text))
    if scalars.matches(filled, r"^(?i:true|false)$").all():
        return pc.equal(pc.utf8_lower(trimmed), "true")
    if scalars.matches(filled, r"^-?(0|[1-9]\d{0,17})$").all():
        return trimmed.cast(pa.int64())
    parsed = scalars.numbers(trimmed, name, decimal)
    is_code = scalars.matches(filled, r"^[+-]?(0\d+|\d{16,})$").any()
    return scalars.texts(text, name) if parsed.garbage.any() or is_code else parsed.to_arrow()


def _json_text(value: Any) -> str | None:
    if value is None or (isinstance(value, str) and not value):
        return None
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            parse_json(value)
        except ValueError:
            return encode_info(value)
        return value
    return encode_info(value)


def _fixed_shape(kind: pa.DataType) -> tuple[int, ...]:
    return (kind.list_size, *_fixed_shape(kind.value_type)) if pa.types.is_fixed_size_list(kind) else ()


def _both_numbers(kind: pa.DataType, found: pa.DataType) -> bool:
    """Return whether numbers may be cast to a column of integers. The cast itself fails on fractions."""
    return bool(pa.types.is_integer(kind) and (pa.types.is_floating(found) or pa.types.is_integer(found)))


def _remedy(name: str) -> str:
    return f"Log one type throughout, or set columns.types: {{{name}: string}}, or float64, or json."
