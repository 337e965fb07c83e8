"""This module decodes Riegeli's simple chunks, and the varints and compressed buffers that all chunks hold."""

from collections.abc import Callable
from io import BytesIO

import pyarrow as pa

from rlprep.pipelines.codecs.damage import DamageError, library_decoding
from rlprep.schemas.limits import MAX_EPISODE_BYTES

Read = Callable[[int], bytes]
_CODECS = {ord("b"): "brotli", ord("z"): "zstd", ord("s"): "snappy"}


def simple_records(data: bytes, count: int, size: int) -> list[bytes]:
    read = BytesIO(data).read
    codec = take(read, 1)[0]
    sizes = BytesIO(inflate(take(read, varint(read)), codec)).read
    values = BytesIO(inflate(read(), codec)).read
    records = [take(values, varint(sizes)) for _ in range(count)]
    if sum(map(len, records)) != size or sizes(1) or values(1):
        raise DamageError("its records do not add up to the size in its header")
    return records


def inflate(data: bytes, codec: int, most: int = MAX_EPISODE_BYTES) -> bytes:
    if not codec:
        return data
    if codec not in _CODECS:
        raise DamageError("its compression is unknown")
    stream = BytesIO(data)
    size, compressed = varint(stream.read), memoryview(data)[stream.tell() :]
    if size > most:
        raise DamageError(f"it claims {size:,} bytes")
    if _CODECS[codec] != "snappy":
        with library_decoding():
            inflated = pa.CompressedInputStream(pa.BufferReader(compressed), _CODECS[codec]).read(size + 1)
    else:  # Arrow cannot stream it, but it starts with its size
        claimed = min(varint(stream.read), size)
        with library_decoding():
            inflated = pa.decompress(compressed, claimed, "snappy", asbytes=True)
    if len(inflated) != size:
        raise DamageError("it does not decompress to the size that it claims")
    return inflated


def take(read: Read, size: int) -> bytes:
    taken = read(min(size, MAX_EPISODE_BYTES))
    if len(taken) != size:
        raise DamageError("a buffer ends early")
    return taken


def varint(read: Read) -> int:
    value = shift = 0
    while byte := read(1):
        value |= (byte[0] & 0x7F) << shift
        if byte < b"\x80":
            return value
        if (shift := shift + 7) == 70:
            raise DamageError("a number is too long")
    raise DamageError("a buffer ends early")
