"""Encodes the Parquet pages of a column of tensors, such as vectors or images, or of lists of them.

pyarrow works out two levels for each number in a list, which takes three times as long as compressing the numbers, and
for an image 16 times its memory. Where every tensor has one shape and no null, the levels are known beforehand.
"""

import math
import zlib
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.segments import Flags, is_list, places, unlist
from rlprep.thrift import I32, STRUCT, Struct, encode, varint

LEVELS = {"zstd": -1}  # on sparse floats, this is faster than level 1 and 5% larger
# These numbers are those of parquet.thrift.
_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8
_DATA_PAGE, _DICTIONARY_PAGE = 0, 2
_DATA_HEADER, _DICTIONARY_HEADER = 5, 7
_PAGE_BYTES = 1 << 20
_ITEM_TYPES = (pa.float32(), pa.float64(), pa.bool_(), pa.uint8())

Part: TypeAlias = bytes | pa.Buffer


@dataclass(frozen=True)
class Tensors:
    items: pa.Array  # all the numbers, end to end
    shape: list[int]
    begins_row: Flags  # for each tensor
    depth: int  # of the lists around a number, which is the highest repetition level
    present_level: int  # the definition level of a number


@dataclass(frozen=True)
class Pages:
    parts: list[Part]  # headers and bodies, in turn
    values: int
    uncompressed_bytes: int
    encodings: list[int]
    dictionary_bytes: int  # of the page that comes before the data pages, if there is one


def tensors_in(field: pa.Field, array: pa.Array) -> Tensors | None:
    """Take a column apart, or return None if its levels depend on its values and pyarrow must work them out."""
    levels, present = [array], int(field.nullable)
    while is_list(levels[-1].type):
        present += 1 + levels[-1].type.value_field.nullable
        levels.append(levels[-1].flatten())
    *lists, items = levels
    sizes = [each.type.list_size if pa.types.is_fixed_size_list(each.type) else None for each in lists]
    is_listed = sizes[:1] == [None]
    shape = [size or 0 for size in sizes[is_listed:]]
    if not shape or not all(shape) or items.type not in _ITEM_TYPES or any(each.null_count for each in levels):
        return None
    counts = unlist(array)[0] if is_listed else np.ones(len(array), np.int64)
    return Tensors(items, shape, places(counts) == 0, len(lists), present) if counts.all() else None


def tensor_pages(tensors: Tensors, compression: str) -> Pages:
    """Encode and compress a column. Parquet has no type for a byte, so bytes are indices into a list of all 256."""
    items, size, bits = tensors.items, math.prod(tensors.shape), tensors.items.type.bit_width
    data = np.frombuffer((pa.concat_arrays([items]) if items.offset else items).buffers()[1], np.uint8)
    encoding, pages = _RLE_DICTIONARY if bits == 8 else _PLAIN, []
    if encoding == _RLE_DICTIONARY:
        details = {_DICTIONARY_HEADER: (STRUCT, {1: (I32, 256), 2: (I32, _PLAIN)})}
        pages.append(_page(_DICTIONARY_PAGE, details, [np.arange(256, dtype="<i4").tobytes()], compression))
    dictionary_bytes = sum(len(header) + len(body) for header, body, _ in pages)

    one_tensor = np.frombuffer(_run(0, 1) + _later_levels(tensors.shape, tensors.depth), np.uint8)
    # A page of flags holds a multiple of 8 tensors, so that the next begins on a byte.
    step = max(_PAGE_BYTES // size, 1) * 8 if bits == 1 else max(_PAGE_BYTES * 8 // (size * bits), 1)
    for start in range(0, len(tensors.begins_row), step):
        begins_row = tensors.begins_row[start : start + step]
        count, repetition = len(begins_row) * size, np.tile(one_tensor, (len(begins_row), 1))
        repetition[:, 1] = ~begins_row
        values = data[start * size * bits // 8 :][: -(-count * bits // 8)].data
        content: list[bytes | memoryview] = [_sized(repetition.tobytes()), _sized(_run(tensors.present_level, count))]
        content += [bytes([8]) + _packed_header(count), values, bytes(-count % 8)] if dictionary_bytes else [values]
        details = {_DATA_HEADER: (STRUCT, {1: (I32, count), 2: (I32, encoding), 3: (I32, _RLE), 4: (I32, _RLE)})}
        pages.append(_page(_DATA_PAGE, details, content, compression))
    parts = [part for header, body, _ in pages for part in (header, body)]
    uncompressed = sum(len(header) + length for header, _, length in pages)
    return Pages(parts, len(items), uncompressed, sorted({_PLAIN, _RLE, encoding}), dictionary_bytes)


def _later_levels(shape: list[int], depth: int) -> bytes:
    """Encode the repetition levels of a tensor's numbers after the first. Each names the axis that moves on."""
    levels = np.full(math.prod(shape), depth, np.uint8)
    for inner_axes in range(1, len(shape)):
        levels[:: math.prod(shape[-inner_axes:])] = depth - inner_axes
    levels = levels[1:]
    if len(shape) == 1:
        return _run(depth, len(levels)) if len(levels) else b""
    in_groups, rest = np.split(levels, [len(levels) // 8 * 8])
    bits = np.unpackbits(in_groups[:, None], axis=1, count=depth.bit_length(), bitorder="little")
    packed = _packed_header(len(in_groups)) + np.packbits(bits, bitorder="little").tobytes() if len(in_groups) else b""
    return packed + b"".join(_run(level, 1) for level in rest.tolist())


def _page(
    kind: int, details: Struct, content: list[bytes | memoryview], compression: str
) -> tuple[bytes, pa.Buffer, int]:
    """Return a page's header, its stored body, and the length of the body before compression."""
    body = page = pa.py_buffer(np.concatenate([np.frombuffer(each, np.uint8) for each in content]))
    if compression != "none":
        body = pa.Codec("lz4_raw" if compression == "lz4" else compression, LEVELS.get(compression)).compress(page)
    checksum = (zlib.crc32(body) ^ 2**31) - 2**31  # as a signed number
    header = {1: (I32, kind), 2: (I32, len(page)), 3: (I32, len(body)), 4: (I32, checksum)}
    return encode(header | details), body, len(page)


def _run(level: int, count: int) -> bytes:
    return varint(count << 1) + bytes([level])


def _packed_header(count: int) -> bytes:
    """Announce so many bit-packed values, which come in groups of 8."""
    return varint(-(-count // 8) << 1 | 1)


def _sized(levels: bytes) -> bytes:
    return len(levels).to_bytes(4, "little") + levels
