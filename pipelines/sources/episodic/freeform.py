"""Typed columns from metadata that its format leaves free: any Python values, perhaps absent."""

from typing import Any

import numpy as np
import pyarrow as pa

_UNFIT = (pa.ArrowException, TypeError, ValueError, OverflowError)


def common_type(values: list[Any]) -> pa.DataType | None:
    """The type that holds all of the values, if there is one that Parquet can store."""
    try:
        kind = pa.array([_plain(value) for value in values]).type
    except _UNFIT:
        return None
    return kind if kind != pa.null() and _is_storable(kind) else None


def typed(values: list[Any], kind: pa.DataType) -> pa.Array | None:
    """The values as this type, or None if that would change any."""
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
    """Arrow converts only arrays of one dimension, and only text as keys."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return value[()]
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 1):
        return [_plain(item) for item in value]
    return value


def _is_storable(kind: pa.DataType) -> bool:
    return kind != pa.struct([]) and all(_is_storable(kind.field(at).type) for at in range(kind.num_fields))
