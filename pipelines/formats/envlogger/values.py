"""This module decodes the protocol buffer messages in which envlogger stores Python and NumPy values."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from rlprep.pipelines.codecs.damage import DamageError, RaggedError
from rlprep.pipelines.codecs.protos import message_types, parse
from rlprep.pipelines.sources.episodic.trees import Deferred, Tree, reshaped, stack

NOT_A_STEP = "a record is not a time step, an action and metadata"
_SCALAR = (-438,)  # the shape that marks a value with none
_RECURRING_BYTES = 32  # step types, discounts and discrete actions are this short, and mostly the same

_TYPES = message_types(
    "envlogger",
    Data={1: "Datum datum", 2: "Items list", 3: "Items tuple", 4: "Dict dict"},
    Items={1: "repeated bytes items"},
    Step={2: "Parts list", 3: "Parts tuple"},  # a Data that is parsed one level deeper, which saves copying images
    Parts={1: "repeated Data items"},
    Dict={1: "repeated Entry entries", 2: "Items pairs"},
    Entry={1: "string key", 2: "bytes value"},
    Datum={1: "bytes shape", 2: "Values values"},  # few shapes occur, so each is parsed once
    Shape={2: "repeated Dimension dimensions"},
    Dimension={1: "int64 size"},
    Values={
        1: "repeated float float32", 2: "repeated double float64", 3: "repeated int32 int32",
        4: "repeated int64 int64", 5: "repeated uint32 uint32", 6: "repeated uint64 uint64", 7: "repeated bool bool",
        8: "repeated string text", 9: "repeated bytes binary", 10: "repeated bytes integer",
        11: "bytes i1", 12: "bytes i2", 13: "bytes u1", 14: "bytes u2", 15: "bytes f4",
    },
)  # fmt: skip
_LISTED = {1: np.float32, 2: np.float64, 3: np.int32, 4: np.int64, 5: np.uint32, 6: np.uint64, 7: np.bool_}
_PACKED = {number: np.dtype(f">{code}") for number, code in enumerate(("i1", "i2", "u1", "u2", "f4"), 11)}
_FIXED_WIDTH: dict[int, np.dtype] = _PACKED | {1: np.dtype("<f4"), 2: np.dtype("<f8")}
_PYTHON_SCALARS, _INTEGER = (2, 7, 8, 9), 10


def decode_data(record: bytes) -> Any:
    for field, content in parse(_TYPES["Data"], record).ListFields():
        number = field.number
        if number == 1:
            return _datum(content)
        if number == 4:
            entries = sorted((entry.key, entry.value) for entry in content.entries)
            return {key: _nested(value) for key, value in entries} | dict(map(_pair, content.pairs.items))
        return (list if number == 2 else tuple)(map(_nested, content.items[:]))
    return None


def decode_datum(record: bytes) -> Any:
    return _datum(parse(_TYPES["Datum"], record))


def step_columns(records: Sequence[bytes]) -> list[Sequence[bytes]]:
    """Split records of steps into those of their step types, rewards, discounts, observations, actions and infos."""
    rows = []
    for record in records:
        step = parse(_TYPES["Step"], record)
        parts = step.tuple.items[:] or step.list.items[:]
        timestep = len(parts) == 3 and (parts[0].tuple.items[:] or parts[0].list.items[:])
        if not timestep or len(timestep) != 4:
            raise DamageError(NOT_A_STEP)
        rows.append((*timestep, parts[1].SerializeToString(), parts[2].SerializeToString()))
    return list(zip(*rows, strict=True))


def decode_each(records: Sequence[bytes]) -> list[Any]:
    return list(map(_nested, records))


def deferred_tree(records: Sequence[bytes]) -> Tree:
    """Return the values of an episode's steps as a tree of deferred arrays, with a branch for each part."""
    if not (first := _parts(records[0])):
        return Deferred(len(records), stacked, records)
    rows = [first, *map(_parts, records[1:])]
    tree = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        own = [row[name] for row in rows if name in row]
        tree[name] = deferred_tree(own) if len(own) == len(rows) else Deferred(len(rows), _refuse_absent, name)
    return tree


def stacked(records: Sequence[bytes], absent: Any = None) -> Tree:
    """Return the values of an episode's steps as arrays, with `absent` in place of None.

    An array's numbers mostly end its record at a fixed width. If the records differ nowhere else, NumPy reads them all.
    """
    values = parse(_TYPES["Data"], records[0]).datum.values
    match values.ListFields():
        case [(field, _)] if field.number in _FIXED_WIDTH and records[0].endswith(values.SerializeToString()):
            first, stored, size = np.asarray(_nested(records[0])), _FIXED_WIDTH[field.number], len(records[0])
            start = records[0][: size - first.nbytes]
            if all(len(record) == size and record.startswith(start) for record in records):
                numbers = np.frombuffer(b"".join([memoryview(record)[len(start) :] for record in records]), stored)
                return numbers.astype(stored.type, copy=False).reshape(len(records), *first.shape)
    return stack([absent if value is None else value for value in map(_nested, records)])


def _parts(record: bytes) -> dict[str, bytes]:
    """Return the records inside a tuple or a dict with text keys, and nothing for any other value."""
    message = parse(_TYPES["Data"], record)
    if entries := message.dict.entries:
        return {} if message.dict.pairs.items else dict(sorted((entry.key, entry.value) for entry in entries))
    return {str(place): item for place, item in enumerate(message.tuple.items)}


def _refuse_absent(name: str) -> None:
    raise RaggedError(f'one step has the part "{name}", and another has not')


def _nested(record: bytes) -> Any:
    return _decode_recurring(record) if len(record) <= _RECURRING_BYTES else decode_data(record)


def _pair(record: bytes) -> tuple[Any, Any]:
    pair = _nested(record)
    if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[0], Hashable):
        raise DamageError("an entry of a dict is not a key and a value")
    return pair[0], pair[1]


def _datum(datum: Any) -> Any:
    shape = _shape(datum.shape)
    for field, values in datum.values.ListFields():
        number = field.number
        if number in _PACKED:
            if len(values) % _PACKED[number].itemsize:
                raise DamageError("an array ends within a number")
            array = np.frombuffer(values, _PACKED[number]).astype(_PACKED[number].type, copy=False)
            return array[0] if shape == _SCALAR else reshaped(array, *shape)
        if number == _INTEGER:
            return int.from_bytes(values[0], "big", signed=True)
        if shape == _SCALAR:
            return values[0] if number in _PYTHON_SCALARS else _LISTED[number](values[0])
        return reshaped(np.array(values[:], _LISTED.get(number, object)), *shape)
    # An empty array is stored as its shape alone, so its type is lost.
    return reshaped(np.empty(0, np.float32), *shape) if 0 in shape else None


_decode_recurring = lru_cache(1024)(decode_data)


@lru_cache(1024)
def _shape(encoded: bytes) -> tuple[int, ...]:
    return tuple(dimension.size for dimension in parse(_TYPES["Shape"], encoded).dimensions)
