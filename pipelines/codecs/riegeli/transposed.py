"""This module decodes a transposed Riegeli chunk back into its protocol buffer records.

Each field's values lie in a buffer of their own, and a state machine says in which order to take them. It runs
backwards, from the last field of the last record, so it opens a nested message at its end and closes it at its tag.
"""

from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep import arrays
from rlprep.pipelines.codecs.damage import DamageError
from rlprep.pipelines.codecs.riegeli.chunks import inflate, take, varint
from rlprep.schemas.limits import MAX_EPISODE_BYTES

# What a state does. Those from _FIXED on take a value from a buffer.
_NOTHING, _CONSTANT, _OPEN, _CLOSE, _RECORD, _FIXED, _VARINT, _STRING, _RAW_RECORD = range(9)
_SPECIAL_TAGS = (_NOTHING, _RAW_RECORD, _CLOSE, _RECORD)
_FIRST_INLINE = 10  # a varint's subtypes below this give its length; the others its value
_MOST_VISITS = 1 << 26
_TRANSITIONS_AT_ONCE = 16
_INCONSISTENT = "its records do not add up to the size in its header"


@dataclass(frozen=True)
class _Machine:
    acts: np.ndarray  # by state, as are the next four
    tags: list[bytes]
    widths: np.ndarray
    buffers: np.ndarray  # from 1; 0 is none
    successors: list[int]  # plus the number of states, where the move there needs no transition
    first: int
    transitions: bytes
    data: bytearray  # the buffers, end to end
    edges: list[int]  # where each ends


def transposed_records(data: bytes, count: int, size: int) -> list[Any]:
    """Return a chunk's records, as views of one buffer."""
    machine = _parse(data)
    visits = _run(machine, min(size + count, _MOST_VISITS))
    if not len(visits):
        raise DamageError(_INCONSISTENT)
    acts = machine.acts[visits]
    value_widths, value_of = _values(machine, visits)
    emitted = value_widths[value_of]

    opens, closes, depths = _pairs(acts)
    visits[opens], visits[closes] = visits[closes], visits[opens]  # the tag is written on closing
    emitted += np.array([len(tag) for tag in machine.tags])[visits]
    lengths, written = _message_lengths(emitted, opens, closes)
    is_record = (acts == _RECORD) | (acts == _RAW_RECORD)
    ends = written[is_record]
    if len(ends) != count or not ends[-1] == written[-1] == size or depths[is_record].any():
        raise DamageError(_INCONSISTENT)

    # Each visit gives a tag, then a value or a message's length. Arrow copies them all into place.
    distinct, length_of = np.unique(lengths, return_inverse=True)
    texts, first_text = [*machine.tags, *map(_encoded, distinct.tolist())], len(value_widths)
    value_of[closes] = first_text + len(machine.tags) + length_of
    order = np.stack([visits + first_text, value_of], axis=1)[::-1].ravel()
    offsets = np.concatenate([[0], value_widths, list(map(len, texts))]).cumsum().astype(np.int32)
    machine.data.extend(b"".join(texts))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(machine.data)]
    joined = memoryview(arrays.take(pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers), order).buffers()[2])
    return [joined[start:stop] for start, stop in pairwise([*(size - ends[::-1]).tolist(), size])]


def _parse(data: bytes) -> _Machine:
    read = BytesIO(data).read
    codec = take(read, 1)[0]
    header = BytesIO(inflate(take(read, varint(read)), codec)).read
    bucket_count, buffer_count, joined, edges = varint(header), varint(header), bytearray(), [0]
    for _ in range(bucket_count):
        joined += inflate(take(read, varint(header)), codec, MAX_EPISODE_BYTES - len(joined))
    for _ in range(buffer_count):
        edges.append(edges[-1] + varint(header))

    stored = [varint(header) for _ in range(varint(header))]
    if not stored:
        raise DamageError("it has no states")
    successors = [varint(header) for _ in stored]
    acts, tags, widths = zip(*[_state(tag, take(header, tag >= 8 and tag & 7 == 0)) for tag in stored], strict=True)
    buffers = [varint(header) + 1 if act >= _FIXED else 0 for act in acts]
    if edges[-1] != len(joined) or max(buffers) > buffer_count:
        raise DamageError("its buffers do not add up")
    by_state = np.array(acts, np.int8), list(tags), np.array(widths), np.array(buffers, np.min_scalar_type(len(edges)))
    return _Machine(*by_state, successors, varint(header), inflate(read(), codec), joined, edges)


def _state(tag: int, subtype: bytes) -> tuple[int, bytes, int]:
    """Return what a state does, the bytes that it writes before any value, and the value's width if that is fixed."""
    if tag < len(_SPECIAL_TAGS):
        return _SPECIAL_TAGS[tag], b"", 0
    match tag & 7 if tag >= 8 else None:
        case 0 if subtype[0] < _FIRST_INLINE:
            return _VARINT, _encoded(tag), subtype[0] + 1
        case 0:
            return _CONSTANT, _encoded(tag) + bytes([subtype[0] - _FIRST_INLINE]), 0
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
    raise DamageError("a field has an unknown wire type")


def _run(machine: _Machine, most: int) -> np.ndarray:
    """Return the states in the order of their visits. A transition holds an offset to a state and a count of moves."""
    successors, states = machine.successors, len(machine.successors)

    @lru_cache(None)
    def stretch(base: int, transition: int) -> tuple[bytes, int]:
        at, moves, visited = base + (transition >> 2), transition & 3, []
        if at >= states:
            raise DamageError("a transition leads to no state")
        for _ in range(4 * states):
            if machine.acts[at] != _NOTHING:
                visited.append(at)
            moves -= successors[at] < states
            at = successors[at] % states
            if moves < 0:
                return np.array(visited, np.int32).tobytes(), at
        raise DamageError("its states form a loop")

    @lru_cache(1024)
    def stretches(base: int, transitions: bytes) -> tuple[bytes, int]:
        parts = []
        for transition in transitions:
            visited, base = stretch(base, transition)
            parts.append(visited)
        return b"".join(parts), base

    # Records mostly have one structure, so the same few runs of transitions recur.
    visits, base, transitions = bytearray(), machine.first, b"\0" + machine.transitions
    for start in range(0, len(transitions), _TRANSITIONS_AT_ONCE):
        visited, base = stretches(base, transitions[start : start + _TRANSITIONS_AT_ONCE])
        visits += visited
        if len(visits) > 4 * most:
            raise DamageError(_INCONSISTENT)
    return np.frombuffer(visits, np.int32).astype(np.int64)


def _values(machine: _Machine, visits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the width of each value in the buffers, and for each visit the index of the value that it takes."""
    buffers = machine.buffers[visits]
    order = np.argsort(buffers, kind="stable")
    states, data = visits[order], np.frombuffer(machine.data, np.uint8)
    widths, starts = machine.widths[states], np.bincount(buffers).cumsum().tolist()
    for (first, last), (begin, end) in zip(pairwise(starts), pairwise(machine.edges), strict=False):
        act = machine.acts[states[first]] if first < last else _NOTHING
        if act == _STRING:
            widths[first:last] = _string_widths(data[begin:end], last - first)
        elif act == _RAW_RECORD:
            sizes = BytesIO(machine.data[machine.edges[-2] :]).read
            widths[first:last] = [min(varint(sizes), MAX_EPISODE_BYTES) for _ in range(first, last)]
        if widths[first:last].sum() != end - begin:
            raise DamageError("its buffers do not add up")
        if act == _VARINT and not widths[first:last].all():
            raise DamageError("its buffers do not add up")
        if act == _VARINT:  # stored without their continuation bits
            data[begin:end] |= 0x80
            data[begin + widths[first:last].cumsum() - 1] &= 0x7F
    value_of = np.empty_like(order)
    value_of[order] = np.arange(len(order))
    return widths, value_of


def _string_widths(data: np.ndarray, count: int) -> list[int] | int:
    """Return the width of each string in a buffer with the length that starts it, or the one width that all have."""
    width, rest = divmod(len(data), count)
    if width and not rest:
        lengths = (_encoded(width - digits) for digits in range(1, min(width, 5) + 1))
        for length in (each for digits, each in enumerate(lengths, 1) if len(each) == digits):
            if data.reshape(count, width)[:, : len(length)].tobytes() == length * count:
                return width
    buffer = data.tobytes()
    stream, ends = BytesIO(buffer), [0]
    for _ in range(count):
        if ends[-1] >= len(buffer):
            raise DamageError("a buffer ends early")
        size = buffer[ends[-1]]
        if size < 0x80:
            ends.append(ends[-1] + 1 + size)
        else:
            stream.seek(ends[-1])
            ends.append(min(varint(stream.read), MAX_EPISODE_BYTES) + stream.tell())
    return [end - start for start, end in pairwise(ends)]


def _pairs(acts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the visits that open nested messages, those that close the same ones, and the depth after each visit."""
    changes = (acts == _OPEN).view(np.int8) - (acts == _CLOSE)
    depths = changes.cumsum(dtype=np.int32)
    if depths.min() < 0 or depths[-1]:
        raise DamageError(_INCONSISTENT)
    brackets = np.flatnonzero(changes)
    levels = (depths[brackets] + (changes[brackets] < 0)).astype(np.min_scalar_type(depths.max()))
    by_level = brackets[np.argsort(levels, kind="stable")]  # on one level, they open and close in turn
    return by_level[::2], by_level[1::2], depths


def _message_lengths(emitted: np.ndarray, opens: np.ndarray, closes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each nested message's length, and the number of bytes written after each visit.

    A length that needs one more digit lengthens the messages around it, so this repeats until none changes.
    """
    tags, digits = emitted[closes], np.ones(len(closes), np.int64)
    while True:
        emitted[closes] = tags + digits
        written = emitted.cumsum()
        lengths = written[closes - 1] - written[opens]
        needed = np.searchsorted([0, 1 << 7, 1 << 14, 1 << 21, 1 << 28], lengths, side="right")
        if (needed == digits).all():
            return lengths, written
        digits = needed


@lru_cache(4096)
def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)
