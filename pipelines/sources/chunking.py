"""This regroups Arrow rows into chunks of about equal size, going by the bytes that each row takes once decoded."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.segments import Ints, offsets_of, to_numpy

MOST_ROWS = 1 << 17  # however small they are, since decoding adds some bytes to each
_USUAL_COLUMNS = 1000
_SHORT_BYTES = 32  # values of a dictionary up to this size are not worth measuring one by one


def widened(size: int, columns: int, most: int = 4) -> int:
    """Return a chunk's size for a wide table, where it must grow because each column of a chunk has a fixed cost."""
    return size * min(max(columns // _USUAL_COLUMNS, 1), most)


def runs_of(before: Ints, size: int) -> Iterator[tuple[int, int]]:
    """Yield ranges of rows that hold about `size` bytes, given the bytes before each row and then their total."""
    starts = np.flatnonzero(np.diff(before[:-1] // size, prepend=-1)).tolist()
    return pairwise([*starts, len(before) - 1])


class RowSizes:
    """This measures rows of one schema. A value that is stored once and used by many rows counts for each."""

    def __init__(self, schema: pa.Schema) -> None:
        widths = list(map(_width, schema.types))
        self._fixed = sum(widths)
        self._varying = [place for place, width in enumerate(widths) if not width]

    def before(self, batch: pa.RecordBatch, rows: Ints) -> Ints:
        """Return the bytes of the batch that lie before each of these rows."""
        sizes = rows * self._fixed
        for place in self._varying:
            own = _bytes_before(batch.column(place), np.append(0, rows))
            sizes += own[1:] - own[0]
        return sizes

    def total(self, batch: pa.RecordBatch) -> int:
        return int(self.before(batch, np.array([len(batch)]))[0])


def regrouped(batches: Iterable[pa.RecordBatch], size: int, most_rows: int = MOST_ROWS) -> Iterator[pa.Table]:
    """Join small batches and cut large ones, so that no table has over 1.5 times `size` bytes besides one row."""
    held: list[pa.RecordBatch] = []
    held_bytes = held_rows = 0
    for batch, batch_bytes in _cut(batches, size, most_rows):
        if held and (held_bytes + batch_bytes > size or held_rows + len(batch) > most_rows):
            yield pa.Table.from_batches(held)
            held, held_bytes, held_rows = [], 0, 0
        held.append(batch)
        held_bytes, held_rows = held_bytes + batch_bytes, held_rows + len(batch)
        if held_bytes * 4 > size * 3:  # full enough to go without reading the next batch
            yield pa.Table.from_batches(held)
            held, held_bytes, held_rows = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)


def _cut(batches: Iterable[pa.RecordBatch], size: int, most_rows: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Yield the parts of each batch with their bytes."""
    sizes = None
    for whole in batches:
        sizes = sizes or RowSizes(whole.schema)
        for first in range(0, len(whole), most_rows):
            batch = whole.slice(first, most_rows)
            if (total := sizes.total(batch)) * 2 <= size * 3:
                yield batch, total
                continue
            before = sizes.before(batch, np.arange(len(batch) + 1))
            for start, stop in runs_of(before, size):
                yield batch.slice(start, stop - start), int(before[stop] - before[start])


def _width(kind: pa.DataType) -> int:
    """Return the bytes of one value, or 0 if they vary."""
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_fixed_size_binary(kind):
        return int(max(kind.bit_width // 8, 1))
    return 0


def _bytes_before(array: pa.Array, rows: Ints) -> Ints:
    """Return a running total of the array's bytes at these ascending rows. Only its differences mean anything."""
    kind = array.type
    if (width := _width(kind)) or not len(array):
        return rows * width
    if isinstance(array, pa.ExtensionArray):
        return _bytes_before(array.storage, rows)
    if isinstance(array, pa.StructArray):
        return sum((_bytes_before(array.field(place), rows) for place in range(kind.num_fields)), rows)
    if isinstance(array, pa.FixedSizeListArray):
        return _bytes_before(array.values, (rows + array.offset) * kind.list_size)
    if isinstance(array, pa.ListArray | pa.LargeListArray):  # a map is a list too
        return 4 * rows + _bytes_before(array.values, to_numpy(array.offsets)[rows].astype(np.int64))
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        is_large = kind in (pa.large_string(), pa.large_binary())
        offsets = np.frombuffer(array.buffers()[1], np.int64 if is_large else np.int32, array.offset + len(array) + 1)
        return 4 * rows + offsets[rows + array.offset]
    if isinstance(array, pa.DictionaryArray) and (longest := _each(array.dictionary).max(initial=0)) <= _SHORT_BYTES:
        return rows * int(longest)
    return offsets_of(_shared_bytes(array.slice(rows[0], rows[-1] - rows[0])))[rows - rows[0]]


def _shared_bytes(array: pa.Array) -> Ints:
    """Return the bytes of each row, for the encodings in which rows may share a value."""
    if isinstance(array, pa.DictionaryArray):
        return _each(array.dictionary).take(to_numpy(array.indices, 0).astype(np.intp))
    if isinstance(array, pa.RunEndEncodedArray):
        runs = np.searchsorted(to_numpy(array.run_ends), np.arange(len(array)) + array.offset, "right")
        return _each(array.values).take(runs)
    if isinstance(array, pa.ListViewArray | pa.LargeListViewArray):
        before, starts = offsets_of(_each(array.values)), to_numpy(array.offsets)
        return 4 + before.take(starts + to_numpy(array.sizes), mode="clip") - before.take(starts, mode="clip")
    if isinstance(array, pa.StringViewArray | pa.BinaryViewArray):  # a view is 16 bytes, and begins with the length
        views = np.frombuffer(array.buffers()[1], np.uint32, (array.offset + len(array)) * 4)
        return 4 + views[array.offset * 4 :: 4].astype(np.int64)
    return np.ones(len(array), np.int64)


def _each(array: pa.Array) -> Ints:
    return np.diff(_bytes_before(array, np.arange(len(array) + 1)))
