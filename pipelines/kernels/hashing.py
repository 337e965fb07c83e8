"""These hashes depend on values alone, never on the process or on how an array was cut.

They fix splits, row order and seen rows, so changing one changes the format of a dataset.
"""

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from rlprep.pipelines.kernels.segments import (
    Hashes,
    Ints,
    is_list,
    is_valid,
    offsets_of,
    places,
    sums,
    to_numpy,
    unlist,
)

_SHORT = 64  # bytes; for longer values one call each is faster than a pass for each word
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(values: Hashes) -> Hashes:
    """Apply SplitMix64, a bijection in which every input bit reaches every output bit."""
    mixed = values + _GOLDEN
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def unmix(hashes: Hashes) -> Hashes:
    """Return the values that `mix` turns into these hashes."""
    values = hashes ^ hashes >> np.uint64(31) ^ hashes >> np.uint64(62)
    for factor, shift in ((0x94D049BB133111EB, 27), (0xBF58476D1CE4E5B9, 30)):
        values *= np.uint64(pow(factor, -1, 2**64))
        values ^= values >> np.uint64(shift) ^ values >> np.uint64(2 * shift)
    return values - _GOLDEN


def salt(*parts: object) -> int:
    return xxhash.xxh3_64_intdigest("\0".join(map(str, parts)).encode(errors="surrogatepass"))


def combine(hashes: Hashes, numbers: Ints | Hashes) -> Hashes:
    return mix(hashes + mix(numbers.astype(np.uint64)))


def ranges(hashes: Hashes, count: int | Ints) -> Ints:
    """Return which of `count` equal ranges each hash lies in. Higher hashes lie in later ranges."""
    return ((hashes >> np.uint64(33)).astype(np.int64) * count) >> 31


def hash_values(array: pa.Array, seed: int) -> Hashes:
    """Hash each value of any Arrow type. A null gives 0, and the order of a map's keys does not matter."""
    kind = array.type
    if pa.types.is_null(kind):
        return np.zeros(len(array), np.uint64)
    if pa.types.is_struct(kind):
        hashes = np.full(len(array), seed, np.uint64)
        for field, child in zip(kind, array.flatten(), strict=True):
            hashes += hash_values(child, salt(seed, field.name))
        hashes = mix(hashes)
    elif is_list(kind):
        hashes = _hash_lists(array, seed)
    elif _is_number(kind):
        hashes = mix(_numbers(array).astype(np.float64 if pa.types.is_floating(kind) else np.int64).view(np.uint64))
        hashes = mix(hashes ^ np.uint64(seed))
    else:
        is_bytes = pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)
        blobs = (array if is_bytes else array.cast(pa.large_string())).cast(pa.large_binary())
        offsets = np.frombuffer(blobs.buffers()[1], np.int64, len(blobs) + 1, blobs.offset * 8)
        hashes = _hash_bytes(np.frombuffer(blobs.buffers()[2] or b"", np.uint8), offsets, seed)
    return hashes * is_valid(array) if array.null_count else hashes


def left_out_codes(texts: pa.Array) -> NDArray[np.float32]:
    """Return the numbers that stand for the values of a string feature which the transform leaves out."""
    return (hash_values(texts, 0) >> np.uint64(40)).astype(np.float32)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def _numbers(array: pa.Array) -> NDArray[np.generic]:
    values = to_numpy(array, False if pa.types.is_boolean(array.type) else 0)
    if values.dtype.kind != "f":
        return values
    return np.where(values == values, values + values.dtype.type(0), values.dtype.type(np.nan))  # one 0, one NaN


def _hash_lists(array: pa.Array, seed: int) -> Hashes:
    counts, items = unlist(array)
    if _is_number(items.type):
        values = np.ascontiguousarray(_numbers(items))
        hashes = _hash_bytes(values.view(np.uint8), offsets_of(counts) * values.itemsize, seed)
        if items.null_count:
            hashes += sums(mix(places(counts).astype(np.uint64)) * ~is_valid(items), counts)
        return hashes
    hashes = hash_values(items, seed)
    is_map = pa.types.is_struct(items.type) and items.type.names == ["key", "value"]
    return mix(sums(hashes if is_map else combine(hashes, places(counts)), counts) + np.uint64(seed))


def _hash_bytes(data: NDArray[np.uint8], offsets: Ints, seed: int) -> Hashes:
    data, offsets = data[offsets[0] : offsets[-1]], offsets - offsets[0]
    lengths = np.diff(offsets)
    hashes = mix(mix(lengths.astype(np.uint64)) ^ np.uint64(seed))
    long = np.flatnonzero(lengths > _SHORT)
    view, bounds = data.data, zip(offsets[long].tolist(), offsets[long + 1].tolist(), strict=True)
    hashes[long] = np.fromiter((xxhash.xxh3_64_intdigest(view[a:b], seed) for a, b in bounds), np.uint64, len(long))

    rows = np.flatnonzero((lengths > 0) & (lengths <= _SHORT))
    if len(rows):
        padded = np.concatenate([data, np.zeros(8, np.uint8)])
        word_at: Hashes = np.ndarray((len(data) + 1,), "<u8", padded, strides=(1,))
        for done in range(0, _SHORT, 8):
            rows = rows[lengths[rows] > done]
            spare_bits = (np.maximum(done + 8 - lengths[rows], 0) * 8).astype(np.uint64)
            hashes[rows] = mix(hashes[rows] ^ (word_at[offsets[rows] + done] << spare_bits))
    return hashes
