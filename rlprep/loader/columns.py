"""This module holds Arrow columns as NumPy arrays, in a form from which rows are cheap to pick."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from rlprep.arrays import decoded
from rlprep.loader.batch import Batch, objects
from rlprep.loader.compressed import Compressed, Lazy

Column: TypeAlias = "np.ndarray | Lazy | Ragged | Columns"
Columns: TypeAlias = dict[str, Any]  # of Column: a table, or a struct

_LONG_RUN = 200  # rows; slicing a longer run is quicker than listing the place of each row in it
_NUMBER_CODES = ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
NUMBERS = {pa.from_numpy_dtype(dtype): dtype for dtype in map(np.dtype, _NUMBER_CODES)}


@dataclass(frozen=True)
class Ragged:
    """This is a column of lists, in which row i is values[starts[i] : starts[i] + lengths[i]].

    After `take`, the rows lie end to end in `values`.
    """

    values: Any  # a Column
    starts: np.ndarray
    lengths: np.ndarray
    is_null: np.ndarray


def from_arrow(array: pa.Array) -> Column:
    """Convert a struct to a dict, a list to a `Ragged`, and a fixed-size list to a further axis of an array."""
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        axes = [0, *(axis + 1 for axis in kind.permutation or range(len(kind.shape)))]
        return np.asarray(from_arrow(array.storage)).reshape(len(array), *kind.shape).transpose(axes)
    if isinstance(kind, pa.BaseExtensionType):
        return from_arrow(array.storage)
    if pa.types.is_dictionary(kind) and pa.types.is_string(kind.value_type):
        return _shared_texts(array)
    if pa.types.is_dictionary(kind):
        return from_arrow(decoded(array))
    if pa.types.is_struct(kind):
        return {field.name: from_arrow(child) for field, child in zip(kind, array.flatten(), strict=True)}
    if pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        values = from_arrow(array.values.slice(array.offset * size, len(array) * size))
        if isinstance(values, np.ndarray):
            return values.reshape(len(array), size, *values.shape[1:])
        return Ragged(values, np.arange(len(array)) * size, np.full(len(array), size), _nulls(array))
    if isinstance(array, pa.ListArray | pa.LargeListArray):
        offsets = _plain(array.offsets).astype(np.int64)
        return Ragged(from_arrow(array.values), offsets[:-1], np.diff(offsets), _nulls(array))
    if array.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return objects(array.to_pylist())  # as floats with NaN, large ids would be rounded
    return _plain(array)


def to_arrow(values: np.ndarray) -> pa.Array:
    """Wrap contiguous numbers or flags, with a fixed-size list for each further axis. `pa.array` imports pandas."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    array = pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, pa.py_buffer(data)])
    for size in values.shape[:0:-1]:
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def _shared_texts(array: pa.DictionaryArray) -> np.ndarray:
    """Return dictionary-encoded text as objects, with one Python string for all the rows that repeat it."""
    indices = array.indices
    places = np.frombuffer(indices.buffers()[1] or b"", NUMBERS[indices.type], array.offset + len(array))
    texts = objects([*array.dictionary.to_pylist(), None])
    return texts[np.where(_nulls(array), len(texts) - 1, places[array.offset :].astype(np.intp))]


def _plain(array: pa.Array) -> np.ndarray:
    """Convert an array that is not nested. Arrow's own `to_numpy` imports pandas, so only times go through it."""
    kind = array.type
    if pa.types.is_boolean(kind):
        return _bits(array, 1)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind):
        return array.to_numpy(zero_copy_only=False)
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return objects(array.to_pylist())
    values = np.frombuffer(array.buffers()[1] or b"", NUMBERS[kind], array.offset + len(array))[array.offset :]
    return np.where(_nulls(array), np.nan, values) if array.null_count else values


def _nulls(array: pa.Array) -> np.ndarray:
    return ~_bits(array, 0) if array.null_count else np.zeros(len(array), bool)


def _bits(array: pa.Array, buffer: int) -> np.ndarray:
    """Unpack one of an array's bitmaps into flags, many times faster than Arrow does."""
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)
    return np.unpackbits(packed, count=array.offset + len(array), bitorder="little")[array.offset :].view(bool)


def take(column: Any, rows: np.ndarray) -> Any:
    """Return a copy of these rows, which keeps nothing else of the column alive."""
    if isinstance(column, np.ndarray):
        return column.take(rows, axis=0)
    if isinstance(column, Lazy):
        return column.ranges(rows, np.ones_like(rows))
    if isinstance(column, dict):
        return {name: take(child, rows) for name, child in column.items()}
    lengths = take(column.lengths, rows)
    values = _ranges(column.values, take(column.starts, rows), lengths)
    return Ragged(values, np.cumsum(lengths) - lengths, lengths, take(column.is_null, rows))


def _ranges(column: Any, starts: np.ndarray, lengths: np.ndarray) -> Any:
    """Return a copy of these runs of rows, end to end."""
    if isinstance(column, Lazy):
        return column.ranges(starts, lengths)
    if isinstance(column, dict):
        return {name: _ranges(child, starts, lengths) for name, child in column.items()}
    if isinstance(column, np.ndarray) and lengths.sum() > _LONG_RUN * len(lengths):
        runs = zip(starts.tolist(), lengths.tolist(), strict=True)
        return np.concatenate([column[start : start + length] for start, length in runs])
    return take(column, np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum()))


def concatenate(parts: list[Any]) -> Any:
    """Join columns end to end. Parts that are dicts are emptied, so that only one column at a time is held twice."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if any(isinstance(part, Compressed) for part in parts):
        return Compressed.concatenate(parts)
    if isinstance(first, np.ndarray):
        if any(part.dtype == object for part in parts):
            return np.concatenate(parts)
        # Arrow's allocator reuses what decoding has just freed, where NumPy would ask the system for new pages.
        memory = np.frombuffer(pa.allocate_buffer(sum(part.nbytes for part in parts)), first.dtype)
        return np.concatenate(parts, out=memory.reshape(sum(map(len, parts)), *first.shape[1:]))
    if isinstance(first, dict):
        return {name: concatenate([part.pop(name) for part in parts]) for name in list(first)}
    shifts = np.cumsum([0, *(_count(part.values) for part in parts[:-1])])
    return Ragged(
        concatenate([part.values for part in parts]),
        concatenate([part.starts + shift for part, shift in zip(parts, shifts, strict=True)]),
        concatenate([part.lengths for part in parts]),
        concatenate([part.is_null for part in parts]),
    )


def compress(columns: Columns, room: float, rows: int) -> Columns:
    """If these rows take more than `room` bytes, compress the arrays that take more than an equal share of it."""
    sizes = [array.nbytes for array in _arrays(columns)]
    if sum(sizes) <= room:
        return columns
    limit = max(room / len(sizes), 8 * rows)  # an array with one number for each row is never worth it

    def packed(column: Any) -> Any:
        if isinstance(column, np.ndarray):
            return Compressed.of(column) if column.nbytes > limit else column
        if isinstance(column, dict):
            return {name: packed(child) for name, child in column.items()}
        return Ragged(**packed(vars(column)))

    return {name: packed(column) for name, column in columns.items()}


def _arrays(column: Any) -> list[np.ndarray]:
    if isinstance(column, np.ndarray):
        return [column]
    children = column if isinstance(column, dict) else vars(column)
    return [array for child in children.values() for array in _arrays(child)]


def _count(column: Any) -> int:
    if isinstance(column, dict):
        return _count(next(iter(column.values())))
    return len(column.lengths if isinstance(column, Ragged) else column)


def finish(column: Any) -> Any:
    """Return rows from `take` as the user gets them. Lists of numbers are stacked if they all have one length."""
    if isinstance(column, np.ndarray):
        return column
    if isinstance(column, dict):
        return Batch._of({name: finish(child) for name, child in column.items()})
    if isinstance(column.values, dict):
        return finish({name: replace(column, values=child) for name, child in column.values.items()})
    values, lengths = finish(column.values), column.lengths
    is_numeric = isinstance(values, np.ndarray) and values.dtype != object
    if is_numeric and len(lengths) and (lengths == lengths[0]).all() and not column.is_null.any():
        return values.reshape(len(lengths), lengths[0], *values.shape[1:])
    return as_lists(values, lengths, column.is_null)


def as_lists(values: Any, lengths: np.ndarray, is_null: np.ndarray | None = None) -> Any:
    """Cut values that lie end to end into one entry for each row: an array of numbers, or a list of anything else."""
    if isinstance(values, Batch):
        return Batch._of({name: as_lists(child, lengths, is_null) for name, child in values.items()})
    items = values.tolist() if values.dtype == object else values
    rows = objects([items[start:stop] for start, stop in pairwise([0, *np.cumsum(lengths).tolist()])])
    if is_null is not None:
        rows[is_null] = None
    return rows


def length_mask(lengths: np.ndarray, width: int) -> np.ndarray:
    return np.arange(width) < lengths[:, None]


def pad(values: Any, mask: np.ndarray) -> Any:
    """Spread values that lie end to end over the true places of `mask`. The rest is 0, or None among objects."""
    if isinstance(values, Batch):
        return Batch._of({name: pad(child, mask) for name, child in values.items()})
    shape = mask.shape + values.shape[1:]
    if mask.all():
        return values.reshape(shape)
    padded = np.full(shape, None) if values.dtype == object else np.zeros(shape, values.dtype)
    padded[mask] = values
    return padded
