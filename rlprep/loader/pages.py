"""This module decodes a Parquet column of vectors or images straight from its pages.

pyarrow works out two levels for each number in a list, which costs more time and memory than the numbers do. Where
every list has a known length and nothing is null, the levels say nothing, so they are only checked and then skipped.
Whatever is not laid out that way, damage included, is left to pyarrow, which reads it or says what is wrong.
"""

import io
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlprep import thrift
from rlprep.thrift import BINARY, I32, I64, LIST, STRUCT, Struct

_CODECS = {"ZSTD": "zstd", "LZ4": "lz4_raw", "LZ4_RAW": "lz4_raw", "SNAPPY": "snappy", "UNCOMPRESSED": None}
_STORED_AS = {"BOOLEAN": "?", "INT32": "<i4", "INT64": "<i8", "FLOAT": "<f4", "DOUBLE": "<f8"}
# These numbers are those of parquet.thrift: physical types, page types, encodings, and the fields of a page's header.
_PHYSICAL_TYPES = {"int32": 1, "int64": 2, "float32": 4, "float64": 5}
_DATA_PAGE, _DICTIONARY_PAGE = 0, 2
_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8
_TYPE, _SIZE, _STORED_SIZE, _CHECKSUM, _DATA_HEADER, _DICTIONARY_HEADER = 1, 2, 3, 4, 5, 7
_MOST_HEADER_BYTES = 256
_MOST_POOLED_BYTES = 16 << 20  # Arrow's allocator is quicker, but would keep the page of a long episode after use
_VALUES_AT_ONCE = 1 << 18  # few enough to stay in the processor's cache


@dataclass(frozen=True)
class _Page:
    header: Struct
    source: pa.NativeFile
    position: int  # of the body, which is read only if it is needed

    @property
    def is_dictionary(self) -> bool:
        return bool(self.header[_TYPE][1] == _DICTIONARY_PAGE)

    @property
    def count(self) -> int:
        return self._detail(1)

    @property
    def encoding(self) -> int:
        return self._detail(2)

    def _detail(self, number: int) -> int:
        return int(self.header[_DICTIONARY_HEADER if self.is_dictionary else _DATA_HEADER][1][number][1])

    def body(self, codec: str | None) -> memoryview:
        """Read, verify and decompress the page."""
        size = self.header[_SIZE][1]
        is_huge = size > _MOST_POOLED_BYTES
        self.source.seek(self.position)
        stored = (self.source.read if is_huge else self.source.read_buffer)(self.header[_STORED_SIZE][1])
        _expect(zlib.crc32(stored) == self.header[_CHECKSUM][1] % 2**32)
        return memoryview(pa.decompress(stored, size, codec, asbytes=is_huge) if codec else stored).cast("B")


def read_numbers(
    source: pa.NativeFile,
    chunk: pq.ColumnChunkMetaData,
    present_level: int,
    dtype: np.dtype,
    is_wanted: Callable[[int, int], bool],
) -> np.ndarray | None:
    """Return the numbers of a nested column as one flat array, or None if pyarrow has to read it.

    `source` stands at the chunk's first page. `present_level` is the definition level of a number that is not null.
    A page whose range of numbers fails `is_wanted(start, stop)` is not read, and that part of the result is undefined.
    """
    numbers = np.frombuffer(pa.allocate_buffer(chunk.num_values * dtype.itemsize), dtype)
    start, dictionary = 0, memoryview(b"")
    try:
        codec, stored_as = _CODECS[chunk.compression], np.dtype(_STORED_AS[chunk.physical_type])
        for page in _pages(source, chunk.total_compressed_size):
            if page.is_dictionary:
                dictionary = page.body(codec)
                continue
            stop = start + page.count
            _expect(start < stop <= len(numbers))
            if is_wanted(start, stop):
                values = _after_levels(page.body(codec), page.count, present_level)
                if page.encoding == _PLAIN:
                    numbers[start:stop] = _plain(values, page.count, stored_as)
                else:
                    _expect(page.encoding == _RLE_DICTIONARY)
                    values = _as_flat_file(dictionary, values, page.count, stored_as)  # frees the page's body
                    _read_flat_file(values, stored_as, numbers[start:stop])
            start = stop
        _expect(start == len(numbers))
    except (ValueError, LookupError, TypeError, OverflowError, OSError):
        return None
    return numbers


def _expect(condition: bool) -> None:
    if not condition:
        raise ValueError("the page is not laid out as expected")


def _pages(source: pa.NativeFile, chunk_size: int) -> Iterator[_Page]:
    position, end = source.tell(), source.tell() + chunk_size
    while position < end:
        stream = io.BytesIO(source.read_at(_MOST_HEADER_BYTES, position))
        header = thrift.decode(stream)
        start, size = position + stream.tell(), header[_STORED_SIZE][1]
        _expect(0 < size <= end - start and 0 < header[_SIZE][1] < 2**31)
        yield _Page(header, source, start)
        position = start + size


def _after_levels(body: memoryview, count: int, present_level: int) -> memoryview:
    """Return a data page's encoded values, after checking that its definition levels mark them all as present."""
    start = 4 + int.from_bytes(body[:4], "little")
    one_run = thrift.varint(count << 1) + bytes([present_level])
    stop = start + 4 + len(one_run)
    _expect(body[start:stop] == len(one_run).to_bytes(4, "little") + one_run)
    return body[stop:]


def _plain(values: memoryview, count: int, stored_as: np.dtype) -> np.ndarray:
    if stored_as.kind == "b":
        _expect(len(values) == -(-count // 8))
        return np.unpackbits(np.frombuffer(values, np.uint8), count=count, bitorder="little").view(bool)
    _expect(len(values) == count * stored_as.itemsize)
    return np.frombuffer(values, stored_as)


def _as_flat_file(dictionary: memoryview, indices: memoryview, count: int, stored_as: np.dtype) -> memoryview:
    """Wrap dictionary-encoded values as a Parquet file with one flat column, which pyarrow decodes without levels."""
    entries = {1: (I32, len(dictionary) // stored_as.itemsize), 2: (I32, _PLAIN)}
    values = {1: (I32, count), 2: (I32, _RLE_DICTIONARY), 3: (I32, _RLE), 4: (I32, _RLE)}
    pages: list[bytes | memoryview] = [
        _header(_DICTIONARY_PAGE, len(dictionary), {_DICTIONARY_HEADER: (STRUCT, entries)}),
        dictionary,
        _header(_DATA_PAGE, len(indices), {_DATA_HEADER: (STRUCT, values)}),
        indices,
    ]
    footer = _flat_footer(_PHYSICAL_TYPES[stored_as.name], count, sum(map(len, pages)))
    return memoryview(b"".join([b"PAR1", *pages, footer, len(footer).to_bytes(4, "little"), b"PAR1"]))


def _read_flat_file(file: memoryview, stored_as: np.dtype, out: np.ndarray) -> None:
    start = 0
    for batch in pq.ParquetFile(pa.BufferReader(file)).iter_batches(_VALUES_AT_ONCE, use_threads=False):
        out[start : start + len(batch)] = np.frombuffer(batch[0].buffers()[1], stored_as, len(batch))
        start += len(batch)
    _expect(start == len(out))


def _header(page_type: int, size: int, details: Struct) -> bytes:
    return thrift.encode({_TYPE: (I32, page_type), _SIZE: (I32, size), _STORED_SIZE: (I32, size)} | details)


def _flat_footer(physical_type: int, rows: int, size: int) -> bytes:
    """Return the FileMetaData of one uncompressed, required column, whose pages follow the file's first four bytes."""
    name, count = (BINARY, b"values"), (I64, rows)
    schema = [{4: name, 5: (I32, 1)}, {1: (I32, physical_type), 3: (I32, 0), 4: name}]
    column = {1: (I32, physical_type), 2: (LIST, (I32, [_RLE_DICTIONARY])), 3: (LIST, (BINARY, [name[1]]))}
    column |= {4: (I32, 0), 5: count, 6: (I64, size), 7: (I64, size), 9: (I64, 4)}
    group = {1: (LIST, (STRUCT, [{2: (I64, 0), 3: (STRUCT, column)}])), 2: (I64, size), 3: count}
    return thrift.encode({1: (I32, 2), 2: (LIST, (STRUCT, schema)), 3: count, 4: (LIST, (STRUCT, [group]))})
