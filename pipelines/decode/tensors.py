"""Arrow's tensor type stores each value flat, with its shape beside it. A pass-through column gets that shape back."""

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.kernels.segments import is_list


def has_tensors(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.FixedShapeTensorType):
        return len(kind.shape) > 1
    return bool(pa.types.is_struct(kind) and any(has_tensors(field.type) for field in kind))


def has_axes(kind: pa.DataType) -> bool:
    """Tell whether a stored type has lists of lists. Days that an earlier release began hold their tensors flat."""
    if pa.types.is_struct(kind):
        return any(has_axes(field.type) for field in kind)
    return bool(is_list(kind) and is_list(kind.value_type))


def shaped(array: pa.Array) -> pa.Array:
    """Return the same values with a fixed-size list for each axis of a tensor."""
    kind = array.type
    if not has_tensors(kind):
        return array
    mask = array.is_null() if array.null_count else None
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(list(map(shaped, array.flatten())), kind.names, mask=mask)
    flat, shape = array.storage, list(kind.shape)
    size = flat.type.list_size
    items = flat.values.slice(flat.offset * size, len(flat) * size)
    # pyarrow writes the inverse of the permutation that Arrow's format defines, so only a swap has one meaning.
    if (axes := kind.permutation) and sorted(axes) != axes == np.argsort(axes).tolist():
        order = np.arange(size).reshape(shape).transpose(axes)
        items, shape = take(items, (np.arange(len(flat))[:, None] * size + order.ravel()).ravel()), list(order.shape)
    for length in reversed(shape[1:]):
        items = pa.FixedSizeListArray.from_arrays(items, length)
    return pa.FixedSizeListArray.from_arrays(items, shape[0], mask=mask)
