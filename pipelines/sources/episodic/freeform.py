"""This module makes typed columns from free-form metadata, whose values may be any Python objects, or absent."""

from typing import Any

import numpy as np
import pyarrow as pa

_UNFIT = (pa.ArrowException, TypeError, ValueError, OverflowError)


def common_type(values: list[Any]) -> pa.DataType | None:
    """Return the type that holds all of the values, or None if there is none that Parquet can store."""
    try:
        kind = pa.array([_plain(value) for value in values]).type
    except _UNFIT:
        return None
    return kind if kind != pa.null() and _is_storable(kind) else None


def typed(values: list[Any], kind: pa.DataType) -> pa.Array | None:
    """Return the values as an array of this type, or None if that would change any of them."""
    try:
        plain = [_plain(value) for value in values]
        array = pa.array(plain)
        if array.type == kind:
            return array
        schemas = [pa.schema({"": kind}), pa.schema({"": array.type})]
        return pa.array(plain, kind) if pa.unify_schemas(schemas, promote_options="permissive") == schemas[0] else None
    except _UNFIT:
        return None


def _plain(value: Any) -> Any:
    """Return a value in a form that Arrow converts, which has only text as keys and only one-dimensional arrays."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return value[()]
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 1):
        return [_plain(item) for item in value]
    return value


def _is_storable(kind: pa.DataType) -> bool:
    return kind != pa.struct([]) and all(_is_storable(kind.field(at).type) for at in range(kind.num_fields))
