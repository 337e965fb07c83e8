"""Encodes the Parquet pages of a column of vectors.

pyarrow works out two levels for each item of a list, which takes three times as long as compressing the values.
Where every list has one length and no null, the levels are known beforehand.
"""

import zlib
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from rlprep.thrift import I32, STRUCT, encode, varint

LEVELS = {"zstd": -1}  # on sparse floats, this is faster than level 1 and 5% larger
PLAIN, RLE = 0, 3
_DATA_PAGE = 0
_ITEM_IS_PRESENT = 2  # the definition level of a nullable item in a required list
_PAGE_BYTES = 1 << 20

Part: TypeAlias = bytes | pa.Buffer


@dataclass(frozen=True)
class Pages:
    parts: list[Part]  # headers and bodies, in turn
    values: int
    uncompressed_bytes: int


def is_plain_vector(field: pa.Field) -> bool:
    kind = field.type
    if field.nullable or not pa.types.is_fixed_size_list(kind) or not kind.list_size:
        return False
    return bool(kind.value_field.nullable and kind.value_type in (pa.float32(), pa.bool_()))


def vector_pages(column: pa.FixedSizeListArray, compression: str) -> Pages:
    """Encode and compress a column for which `is_plain_vector` holds."""
    items, width, bits = column.flatten(), column.type.list_size, column.type.value_type.bit_width
    assert not items.null_count and not column.null_count
    data = (pa.concat_arrays([items]) if items.offset else items).buffers()[1]
    page_rows = max(_PAGE_BYTES // (width * bits), 1) * 8  # a multiple of 8, so that a page of flags begins on a byte
    parts: list[Part] = []
    uncompressed = 0
    for start in range(0, len(column), page_rows):
        rows = min(page_rows, len(column) - start)
        repetition = (_run(0, 1) + _run(1, width - 1)) * rows if width > 1 else _run(0, rows)
        values = data.slice(start * width * bits // 8, -(-rows * width * bits // 8))
        levels = _sized(repetition) + _sized(_run(_ITEM_IS_PRESENT, rows * width))
        page = np.concatenate([np.frombuffer(each, np.uint8) for each in (levels, values)])
        body = _compressed(pa.py_buffer(page), compression)
        checksum = (zlib.crc32(body) ^ 2**31) - 2**31  # as a signed number
        described = {1: (I32, rows * width), 2: (I32, PLAIN), 3: (I32, RLE), 4: (I32, RLE)}
        header = encode(
            {1: (I32, _DATA_PAGE), 2: (I32, len(page)), 3: (I32, len(body)), 4: (I32, checksum), 5: (STRUCT, described)}
        )
        parts += [header, body]
        uncompressed += len(header) + len(page)
    return Pages(parts, len(items), uncompressed)


def _compressed(page: pa.Buffer, compression: str) -> pa.Buffer:
    if compression == "none":
        return page
    return pa.Codec("lz4_raw" if compression == "lz4" else compression, LEVELS.get(compression)).compress(page)


def _run(level: int, count: int) -> bytes:
    return varint(count << 1) + bytes([level])


def _sized(levels: bytes) -> bytes:
    return len(levels).to_bytes(4, "little") + levels
