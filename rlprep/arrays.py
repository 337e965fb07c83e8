"""Chooses rows of Arrow arrays and tables. All of rlprep does that here, since Arrow's own kernels can go wrong.

pyarrow 25's `take` and `filter` give other rows, or crash, on a sliced fixed-size list of fixed-size lists, which is
how images and matrices are held. They also refuse string views and run-end encoding.
"""

from typing import Any

import numpy as np
import pyarrow as pa

# The commonest types are told at once from those that need care.
_FLAT = {pa.type_for_alias(name).id for name in ("bool", "int32", "int64", "uint64", "float", "double", "string")}


def take(values: Any, index: Any) -> Any:
    """Return the rows of an array or table at `index`. A null in the index gives a null row."""
    if isinstance(values, pa.BinaryViewArray):
        return _take_views(values, index)
    return _safe(values).take(index)


def keep(values: Any, mask: Any) -> Any:
    """Return the rows of an array or table where `mask` is true."""
    return _safe(values).filter(mask)


def sorted_by(table: pa.Table, *names: str) -> pa.Table:
    """Return a table's rows in ascending order of these columns."""
    return _safe(table).sort_by([(name, "ascending") for name in names])


def without_nulls(array: pa.Array) -> pa.Array:
    """Return the values of an array that are not null."""
    return keep(array, array.is_valid()) if array.null_count else array


def decoded(array: pa.Array) -> pa.Array:
    """Return the same values without views, dictionaries, run-end encoding or extension types, at any depth."""
    kind = array.type
    if not _is_encoded(kind):
        return array
    if _is_extension(kind):
        return decoded(array.storage)
    if pa.types.is_dictionary(kind):
        return take(decoded(array.dictionary), array.indices)
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        return take(decoded(array.values), np.searchsorted(np.asarray(array.run_ends), rows, "right"))
    if not kind.num_fields:
        return array.cast(pa.string() if pa.types.is_string_view(kind) else pa.binary())
    mask = array.is_null() if array.null_count else None
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(list(map(decoded, array.flatten())), kind.names, mask=mask)
    if pa.types.is_fixed_size_list(kind):
        items = array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)
        return pa.FixedSizeListArray.from_arrays(decoded(items), kind.list_size, mask=mask)
    if pa.types.is_map(kind):
        offsets = pa.array(np.asarray(array.offsets))
        return pa.MapArray.from_arrays(offsets, decoded(array.keys), decoded(array.items), mask=mask)
    ends = np.cumsum(np.asarray(array.value_lengths().fill_null(0)))
    lists = pa.LargeListArray if pa.types.is_large_list(kind) else pa.ListArray
    return lists.from_arrays(np.append(0, ends), decoded(array.flatten()), mask=mask)


def _take_views(array: pa.BinaryViewArray, index: Any) -> pa.BinaryViewArray:
    """Take only the 16 bytes that point to each value, which stays where it is."""
    validity, views, *data = array.buffers()
    taken = pa.Array.from_buffers(pa.binary(16), len(array), [validity, views], offset=array.offset).take(index)
    return pa.Array.from_buffers(array.type, len(taken), [*taken.buffers(), *data])


def _safe(values: Any) -> Any:
    """Return equal values on which Arrow's kernels work, which most often are the very same."""
    if isinstance(values, pa.Table | pa.RecordBatch):
        if not any(map(_needs_care, values.schema.types)):
            return values
        columns = list(map(_safe, values.columns))
        fields = [field.with_type(column.type) for field, column in zip(values.schema, columns, strict=True)]
        return type(values).from_arrays(columns, schema=pa.schema(fields, values.schema.metadata))
    if not _needs_care(values.type):
        return values
    if isinstance(values, pa.ChunkedArray):
        return pa.chunked_array(list(map(_safe, values.chunks or [pa.nulls(0, values.type)])))
    array = decoded(values) if _lacks_kernel(values.type) else values
    return pa.concat_arrays([array]) if _has_matrices(array.type) and _is_sliced(array) else array


def _is_sliced(array: pa.Array) -> bool:
    if array.offset:
        return True
    if _is_extension(array.type):
        return _is_sliced(array.storage)
    if pa.types.is_struct(array.type):
        return any(_is_sliced(array.field(place)) for place in range(array.type.num_fields))
    return hasattr(array, "values") and _is_sliced(array.values)


def _types_in(kind: pa.DataType) -> list[pa.DataType]:
    if _is_extension(kind):
        return [kind, *_types_in(kind.storage_type)]
    return [kind, *(inner for place in range(kind.num_fields) for inner in _types_in(kind.field(place).type))]


def _needs_care(kind: pa.DataType) -> bool:
    return kind.id not in _FLAT and (_has_matrices(kind) or _lacks_kernel(kind))


def _has_matrices(kind: pa.DataType) -> bool:
    return sum(map(pa.types.is_fixed_size_list, _types_in(kind))) > 1


def _lacks_kernel(kind: pa.DataType) -> bool:
    tests = (pa.types.is_string_view, pa.types.is_binary_view, pa.types.is_run_end_encoded)
    return any(test(each) for each in _types_in(kind) for test in tests)


def _is_encoded(kind: pa.DataType) -> bool:
    tests = (pa.types.is_dictionary, pa.types.is_list_view, pa.types.is_large_list_view, _is_extension)
    types = _types_in(kind)
    if any(map(pa.types.is_union, types)):  # no table can store one, and the column's decoder says so
        return False
    return _lacks_kernel(kind) or any(test(each) for each in types for test in tests)


def _is_extension(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType)
