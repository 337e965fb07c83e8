"""This module reads a Riegeli records file, which is a run of chunks with a block header every 64 KiB."""

import math
import struct
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa

from rlprep.pipelines.codecs.damage import DamageError, reading
from rlprep.pipelines.codecs.riegeli.chunks import simple_records
from rlprep.pipelines.codecs.riegeli.highwayhash import hash_all
from rlprep.pipelines.codecs.riegeli.transposed import transposed_records
from rlprep.schemas.limits import MAX_EPISODE_BYTES
from rlprep.storage import open_file

_BLOCK, _BLOCK_HEADER = 1 << 16, 24
_HEADER = struct.Struct("<QQQQQ")  # its own hash, the data's size and hash, type and count, decoded size
_DECODERS = {ord("r"): simple_records, ord("t"): transposed_records}
_SIGNATURE = ord("s")
_READ_AHEAD_BYTES, _READ_AHEAD_CHUNKS = 64 << 20, 512  # hashed together


class _Chunk(NamedTuple):
    begin: int
    kind: int
    records: int
    decoded_size: int
    data: bytes
    hashed: list[tuple[int, bytes]]  # each stored hash, and the bytes that it covers


class RiegeliFile:
    def __init__(self, path: str, begin: int = 0) -> None:
        self.path = path
        self.position = begin  # of the first chunk not yet read

    def records(self, enough: int | None = None) -> Iterator[tuple[int, bytes]]:
        """Yield each record's position and bytes, up to the file's end or the chunk that makes `enough` records."""
        with open_file(self.path) as file:
            size, left = file.size(), math.inf if enough is None else enough
            while self.position < size and left > 0:
                chunks = self._read_ahead(file, size, left)
                left -= sum(chunk.records for chunk in chunks)
                yield from self._checked_records(chunks)

    def _read_ahead(self, file: pa.NativeFile, file_size: int, records: float) -> list[_Chunk]:
        chunks: list[_Chunk] = []
        room = _READ_AHEAD_BYTES
        while self.position < file_size and records > 0 and room > 0 and len(chunks) < _READ_AHEAD_CHUNKS:
            with reading(self.path, f"byte {self.position:,}"):
                chunks.append(chunk := self._next_chunk(file, file_size))
            records, room = records - chunk.records, room - max(len(chunk.data), chunk.decoded_size)
        return chunks

    def _checked_records(self, chunks: list[_Chunk]) -> Iterator[tuple[int, bytes]]:
        """Decompress chunks in other threads while this one computes their checksums."""
        pool = ThreadPoolExecutor(pa.cpu_count())
        try:
            decoding = deque(pool.submit(_decode, chunk) for chunk in chunks)
            hashes = iter(hash_all([covered for chunk in chunks for _, covered in chunk.hashed]))
            for chunk in chunks:
                with reading(self.path, f"byte {chunk.begin:,}"):
                    if any(stored != next(hashes) for stored, _ in chunk.hashed):
                        raise DamageError("a checksum does not match")
                    records = decoding.popleft().result()
                yield from enumerate(records, chunk.begin)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _next_chunk(self, file: pa.NativeFile, file_size: int) -> _Chunk:
        begin = self.position
        hashed: list[tuple[int, bytes]] = []
        header, end = _read(file, file_size, begin, _HEADER.size, hashed)
        header_hash, size, data_hash, kind_and_count, decoded_size = _HEADER.unpack(header)
        data, end = _read(file, file_size, end, size, hashed)
        count = kind_and_count >> 8

        # Padding gives a chunk a byte for each record, and never ends in or just after a block header.
        padded = begin + count
        if 0 < padded % _BLOCK <= _BLOCK_HEADER:
            padded += _BLOCK_HEADER + 1 - padded % _BLOCK
        self.position = max(end, padded)
        if self.position > file_size:
            raise DamageError("a chunk runs past the end of the file")
        hashed += [(header_hash, header[8:]), (data_hash, data)]
        return _Chunk(begin, kind_and_count & 0xFF, count, decoded_size, data, hashed)


def _read(
    file: pa.NativeFile, file_size: int, start: int, size: int, hashed: list[tuple[int, bytes]]
) -> tuple[bytes, int]:
    """Return `size` bytes of a chunk and the position after them. Block headers among them are added to `hashed`."""
    before_header = -start % _BLOCK
    headers = -(-max(0, size - before_header) // (_BLOCK - _BLOCK_HEADER))
    end = start + size + headers * _BLOCK_HEADER
    if end > file_size:
        raise DamageError("a chunk runs past the end of the file")
    if size > MAX_EPISODE_BYTES:
        raise DamageError(f"a chunk claims {size:,} bytes")
    stored = file.read_at(end - start, start)
    parts = [stored[:before_header]]
    for at in range(before_header, len(stored), _BLOCK):
        hashed.append((int.from_bytes(stored[at : at + 8], "little"), stored[at + 8 : at + _BLOCK_HEADER]))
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
