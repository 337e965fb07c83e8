"""This module turns stored columns into arrays of a fixed shape, or into JSON text where they have none."""

import base64
import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rlprep.pipelines.codecs.damage import RaggedError
from rlprep.pipelines.sources.episodic.trees import Path, is_list, to_numpy


def parts(array: pa.Array, path: Path) -> Iterator[tuple[Path, pa.Array]]:
    """Yield each leaf of nested structs with its path."""
    if isinstance(array.type, pa.StructType):
        for name, child in zip(array.type.names, array.flatten(), strict=True):
            yield from parts(child, (*path, name))
    else:
        yield path, array


def is_tensor(kind: pa.DataType) -> bool:
    while is_list(kind):
        kind = kind.value_type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)


def needs_json(kind: pa.DataType, holds_bytes: bool) -> bool:
    return not holds_bytes if is_bytes(kind) else kind.num_fields > 0 and not is_tensor(kind)


def shape_of(array: pa.Array) -> tuple[int, ...] | None:
    """Return the shape that all values share, or None if they differ or any is null or empty."""
    try:
        shape = to_numpy(array).shape[1:]
    except RaggedError:
        return None
    return None if 0 in shape else shape


def as_array(array: pa.Array) -> np.ndarray:
    """Return numbers in their own type, bytes and text as objects, and other values, such as times, as text."""
    return to_numpy(array if is_tensor(array.type) or is_bytes(array.type) else array.cast(pa.string()))


def as_json(array: pa.Array) -> np.ndarray:
    is_plain = array.type.num_fields or is_tensor(array.type) or is_bytes(array.type)
    values = (array if is_plain else array.cast(pa.string())).to_pylist()
    return np.array([json.dumps(value, default=_as_text) for value in values], object)


def _as_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
