"""This turns the types that DuckDB returns into those that a log would have."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from rlprep.pipelines.decode.kinds import TIME
from rlprep.pipelines.kernels.segments import is_list, is_valid

_DAY_SECONDS = 86_400


def for_expressions(array: pa.Array) -> pa.Array:
    """Return a result as later expressions see it. Decimals and intervals are still exact."""
    if pa.types.is_timestamp(array.type):
        # A time without a zone is in UTC here, whatever input.timezone says of the log's.
        return array.cast(pa.timestamp("ns", "UTC") if array.type.unit == "ns" else TIME)
    try:
        return _with_leaves(array, lambda kind: pa.int64() if _is_whole(kind) else kind)
    except pa.ArrowInvalid:  # a HUGEINT beyond 64 bits, such as a hash
        return _with_leaves(array, lambda kind: pa.string() if _is_whole(kind) else kind)


def for_roles(array: pa.Array) -> pa.Array:
    """Return a result with decimals as floats, and an interval as its seconds."""
    if pa.types.is_interval(array.type):
        parts = np.frombuffer(array.buffers()[1], "i4,i4,i8", len(array), array.offset * 16)
        seconds = (parts["f0"] * 30.0 + parts["f1"]) * _DAY_SECONDS + parts["f2"] / 1e9
        return pa.array(seconds, mask=~is_valid(array))
    # By way of text, since Arrow's own cast does not give the nearest float.
    spelled = _with_leaves(array, lambda kind: pa.string() if pa.types.is_decimal(kind) else kind)
    return spelled.cast(_type_with(array.type, lambda kind: pa.float64() if pa.types.is_decimal(kind) else kind))


def _is_whole(kind: pa.DataType) -> bool:
    return bool(kind.scale == 0 if pa.types.is_decimal(kind) else pa.types.is_integer(kind) and kind != pa.uint64())


def _with_leaves(array: pa.Array, change: Callable[[pa.DataType], pa.DataType]) -> pa.Array:
    return array.cast(_type_with(array.type, change))


def _type_with(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    if pa.types.is_map(kind):
        return pa.map_(_type_with(kind.key_type, change), _type_with(kind.item_type, change))
    if pa.types.is_struct(kind):
        return pa.struct([(each.name, _type_with(each.type, change)) for each in kind])
    if is_list(kind):
        return pa.list_(_type_with(kind.value_type, change), getattr(kind, "list_size", -1))
    return change(kind)
