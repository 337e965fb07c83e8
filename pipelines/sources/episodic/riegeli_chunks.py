"""Decodes the data of one Riegeli chunk into records."""

from collections.abc import Callable
from io import BytesIO

import pyarrow as pa

from rlprep.schemas.limits import MAX_EPISODE_BYTES

_CODECS = {ord("b"): "brotli", ord("z"): "zstd", ord("s"): "snappy"}

# What a state of a transposed chunk does.
_CONSTANT, _OPEN, _CLOSE, _FIXED, _STRING, _VARINT, _RECORD, _RAW_RECORD, _NOTHING = range(9)
_SPECIAL_TAGS = (_NOTHING, _RAW_RECORD, _CLOSE, _RECORD)
_FIRST_INLINE = 10  # a varint's subtypes below this give its length; the others its value
_SET_HIGH_BIT = bytes(byte | 0x80 for byte in range(256))

State = tuple[int, bytes, Callable[[int], bytes], int, int, bool]  # act, tag, buffer, width, next, needs no input


def simple_records(data: bytes, count: int, size: int) -> list[bytes]:
    read = BytesIO(data).read
    codec = _take(read, 1)[0]
    sizes = BytesIO(_inflate(_take(read, _varint(read)), codec)).read
    values = BytesIO(_inflate(read(), codec)).read
    records = [_take(values, _varint(sizes)) for _ in range(count)]
    if sum(map(len, records)) != size or sizes(1) or values(1):
        raise ValueError("its records do not add up to the size in its header")
    return records


def transposed_records(data: bytes, count: int, size: int) -> list[bytes]:
    """Each field's values lie in a buffer of their own. A state machine says in which order to take them.

    It runs backwards, from the last field of the last record, so that a message's length is known at its start.
    """
    states, at, transitions, raw_sizes = _machine(data)
    next_transition = iter(transitions).__next__
    records: list[bytes] = []
    parts: list[bytes] = []
    opened: list[tuple[int, bytes]] = []
    written = 0
    act, tag, read, width, following, is_implicit = states[at]
    free_moves = int(is_implicit)
    for _ in range(16 * (size + count + 4)):  # far more than a writer needs; it ends a machine that loops
        if act == _OPEN:
            opened.append((written, tag))
        elif act == _CLOSE:
            start, part = opened.pop()
            part += _SHORT[written - start] if written - start < 128 else _encoded(written - start)
            parts.append(part)
            written += len(part)
        elif act <= _VARINT:
            if act == _CONSTANT:
                part = tag
            elif act == _FIXED:
                part = tag + _take(read, width)
            elif act == _STRING:
                width = _varint(read)
                part = tag + _encoded(width) + _take(read, width)
            else:
                part = _take(read, width)
                part = tag + part[:-1].translate(_SET_HIGH_BIT) + part[-1:]
            parts.append(part)
            written += len(part)
        elif act != _NOTHING:
            if act == _RAW_RECORD:
                parts.append(_take(read, _varint(raw_sizes)))
                written += len(parts[-1])
            if opened or len(records) == count:
                break
            records.append(b"".join(reversed(parts)))
            parts.clear()

        if free_moves:
            act, tag, read, width, following, is_implicit = states[following]
            free_moves -= not is_implicit
        else:
            try:
                move = next_transition()
            except StopIteration:
                if (len(records), written) == (count, size) and not parts and not opened:
                    return records[::-1]
                break
            act, tag, read, width, following, is_implicit = states[following + (move >> 2)]
            free_moves = (move & 3) + is_implicit
    raise ValueError("its records do not add up to the size in its header")


def _machine(data: bytes) -> tuple[list[State], int, bytes, Callable[[int], bytes]]:
    """The states, the first of them, the transitions, and the sizes of the records that are not messages."""
    read = BytesIO(data).read
    codec = _take(read, 1)[0]
    header = BytesIO(_inflate(_take(read, _varint(read)), codec)).read
    bucket_count, buffer_count = _varint(header), _varint(header)
    buckets, room = [], MAX_EPISODE_BYTES
    for _ in range(bucket_count):
        buckets.append(_inflate(_take(read, _varint(header)), codec, room))
        room -= len(buckets[-1])
    joined = BytesIO(b"".join(buckets)).read
    buffers = [BytesIO(_take(joined, _varint(header))).read for _ in range(buffer_count)]

    tags = [_varint(header) for _ in range(_varint(header))]
    successors = [_varint(header) for _ in tags]
    subtypes = iter(_take(header, sum(tag >= 8 and tag & 7 == 0 for tag in tags)))
    states: list[State] = []
    for tag, successor in zip(tags, successors, strict=True):
        act, prefix, width = _action(tag, next(subtypes) if tag >= 8 and tag & 7 == 0 else 0)
        buffer = buffers[_varint(header)] if act in (_FIXED, _STRING, _VARINT, _RAW_RECORD) else header
        is_implicit = successor >= len(tags)
        states.append((act, prefix, buffer, width, successor - len(tags) * is_implicit, is_implicit))
    return states, _varint(header), _inflate(read(), codec), buffers[-1] if buffers else header


def _action(tag: int, subtype: int) -> tuple[int, bytes, int]:
    if tag < 8:
        return _SPECIAL_TAGS[tag], b"", 0
    match tag & 7:
        case 0 if subtype < _FIRST_INLINE:
            return _VARINT, _encoded(tag), subtype + 1
        case 0:
            return _CONSTANT, _encoded(tag) + bytes([subtype - _FIRST_INLINE]), 0
        case 1:
            return _FIXED, _encoded(tag), 8
        case 2:
            return _STRING, _encoded(tag), 0
        case 3 | 4:
            return _CONSTANT, _encoded(tag), 0
        case 5:
            return _FIXED, _encoded(tag), 4
        case 6:  # stands for the end of a nested message
            return _OPEN, _encoded(tag - 4), 0
    raise ValueError("a field has an unknown wire type")


def _inflate(data: bytes, codec: int, most: int = MAX_EPISODE_BYTES) -> bytes:
    if not codec:
        return data
    if codec not in _CODECS:
        raise ValueError("its compression is unknown")
    read = BytesIO(data).read
    size, compressed = _varint(read), read()
    if size > most:
        raise ValueError(f"it claims {size:,} bytes")
    if _CODECS[codec] != "snappy":
        inflated = pa.CompressedInputStream(pa.BufferReader(compressed), _CODECS[codec]).read(size + 1)
    else:  # Arrow cannot stream it, but it starts with its size
        inflated = pa.decompress(compressed, min(_varint(BytesIO(compressed).read), size), "snappy", asbytes=True)
    if len(inflated) != size:
        raise ValueError("it does not decompress to the size that it claims")
    return inflated


def _take(read: Callable[[int], bytes], size: int) -> bytes:
    taken = read(size)
    if len(taken) != size:
        raise ValueError("a buffer ends early")
    return taken


def _varint(read: Callable[[int], bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = _take(read, 1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a number is too long")


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)


_SHORT = [_encoded(value) for value in range(128)]
