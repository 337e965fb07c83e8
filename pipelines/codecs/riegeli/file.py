"""This module reads a Riegeli records file, which is a run of chunks with a block header every 64 KiB."""

import math
import struct
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa

from rlprep.pipelines.codecs.damage import DamageError, reading
from rlprep.pipelines.codecs.riegeli.chunks import simple_records
from rlprep.pipelines.codecs.riegeli.highwayhash import highway_hash
from rlprep.pipelines.codecs.riegeli.transposed import transposed_records
from rlprep.schemas.limits import MAX_EPISODE_BYTES
from rlprep.storage import open_file

_BLOCK, _BLOCK_HEADER = 1 << 16, 24
_HEADER = struct.Struct("<QQQQQ")  # its own hash, the data's size and hash, type and count, decoded size
_DECODERS = {ord("r"): simple_records, ord("t"): transposed_records}
_SIGNATURE = ord("s")
_MISMATCH = "a checksum does not match"
_CHUNKS_PER_THREAD, _READ_AHEAD_BYTES = 8, 64 << 20  # both limit what is decoded ahead of the reader


class _Chunk(NamedTuple):
    begin: int
    kind: int
    records: int
    decoded_size: int
    data: bytes


class RiegeliFile:
    def __init__(self, path: str, begin: int = 0) -> None:
        self.path = path
        self.position = begin  # of the first chunk not yet read

    def records(self, enough: int | None = None) -> Iterator[tuple[int, bytes]]:
        """Yield each record's position and bytes, up to the file's end or the chunk that makes `enough` records."""
        pool, ahead = ThreadPoolExecutor(pa.cpu_count()), deque[tuple[_Chunk, Future[list[bytes]]]]()
        try:
            for chunk in self._chunks(math.inf if enough is None else enough):
                ahead.append((chunk, pool.submit(_decode, chunk)))
                while (
                    len(ahead) > _CHUNKS_PER_THREAD * pa.cpu_count()
                    or sum(each.decoded_size for each, _ in ahead) > _READ_AHEAD_BYTES
                ):
                    yield from self._decoded(*ahead.popleft())
            while ahead:
                yield from self._decoded(*ahead.popleft())
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # the garbage collector may run this in the pool

    def _decoded(self, chunk: _Chunk, decoding: Future[list[bytes]]) -> Iterator[tuple[int, bytes]]:
        with reading(self.path, f"byte {chunk.begin:,}"):
            return enumerate(decoding.result(), chunk.begin)

    def _chunks(self, records: float) -> Iterator[_Chunk]:
        with open_file(self.path) as file:
            size = file.size()
            while self.position < size and records > 0:
                with reading(self.path, f"byte {self.position:,}"):
                    chunk = self._next_chunk(file, size)
                records -= chunk.records
                yield chunk

    def _next_chunk(self, file: pa.NativeFile, file_size: int) -> _Chunk:
        begin = self.position
        header, end = _read(file, file_size, begin, _HEADER.size)
        _verify(header)
        _, size, data_hash, kind_and_count, decoded_size = _HEADER.unpack(header)
        data, end = _read(file, file_size, end, size)
        if highway_hash(data) != data_hash:
            raise DamageError(_MISMATCH)
        count = kind_and_count >> 8

        # Padding gives a chunk a byte for each record, and never ends in or just after a block header.
        padded = begin + count
        if 0 < padded % _BLOCK <= _BLOCK_HEADER:
            padded += _BLOCK_HEADER + 1 - padded % _BLOCK
        self.position = max(end, padded)
        if self.position > file_size:
            raise DamageError("a chunk runs past the end of the file")
        return _Chunk(begin, kind_and_count & 0xFF, count, decoded_size, data)


def _verify(header: bytes) -> None:
    """Raise unless a header starts with the hash of the rest of it."""
    if highway_hash(header[8:]) != int.from_bytes(header[:8], "little"):
        raise DamageError(_MISMATCH)


def _read(file: pa.NativeFile, file_size: int, start: int, size: int) -> tuple[bytes, int]:
    """Return `size` bytes of a chunk and the position after them. Block headers on the way are verified and skipped."""
    before_header = -start % _BLOCK
    headers = -(-max(0, size - before_header) // (_BLOCK - _BLOCK_HEADER))
    end = start + size + headers * _BLOCK_HEADER
    if end > file_size:
        raise DamageError("a chunk runs past the end of the file")
    if size > MAX_EPISODE_BYTES:
        raise DamageError(f"a chunk claims {size:,} bytes")
    file.seek(start)
    stored = memoryview(file.read_buffer(end - start))
    parts = [stored[:before_header]]
    for at in range(before_header, len(stored), _BLOCK):
        _verify(bytes(stored[at : at + _BLOCK_HEADER]))
        parts.append(stored[at + _BLOCK_HEADER : at + _BLOCK])
    return b"".join(parts), end


def _decode(chunk: _Chunk) -> list[bytes]:
    if chunk.begin == 0 and chunk.kind != _SIGNATURE:
        raise DamageError("it does not start as a Riegeli file does")
    if not chunk.records:
        return []
    if chunk.kind not in _DECODERS:
        raise DamageError("a chunk's type is unknown")
    if chunk.decoded_size > MAX_EPISODE_BYTES:
        raise DamageError(f"a chunk claims {chunk.decoded_size:,} bytes")
    return _DECODERS[chunk.kind](chunk.data, chunk.records, chunk.decoded_size)
