"""This module encodes and decodes as much of Thrift's compact protocol as Parquet's footers and page headers use."""

import io
from typing import Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = 1, 2, 3, 4, 5, 6, 7, 8, 9, 12

Struct = dict[int, tuple[int, Any]]  # by field number: the type and the value. A list is its items' type and the items.


def varint(number: int) -> bytes:
    data = bytearray()
    while number > 0x7F:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    data.append(number)
    return bytes(data)


def encode(value: Any, kind: int = STRUCT) -> bytes:
    if kind in (I16, I32, I64):
        return varint((value << 1) ^ (value >> 63))
    if kind == BINARY:
        return varint(len(value)) + bytes(value)
    if kind == LIST:
        item_kind, items = value
        size = bytes([min(len(items), 15) << 4 | item_kind]) + (varint(len(items)) if len(items) >= 15 else b"")
        return size + b"".join([encode(item, item_kind) for item in items])
    if kind != STRUCT:
        return bytes(value)
    parts, previous = [], 0
    for number, (field_kind, field) in sorted(value.items()):
        step, previous = number - previous, number
        header = bytes([step << 4 | field_kind]) if step <= 15 else bytes([field_kind]) + encode(number, I16)
        parts += [header, encode(field, field_kind)]
    return b"".join(parts) + b"\0"


def decode(stream: io.BytesIO, kind: int = STRUCT) -> Any:
    if kind in (I16, I32, I64):
        number = _read_varint(stream)
        return (number >> 1) ^ -(number & 1)
    if kind == BINARY:
        return stream.read(_read_varint(stream))
    if kind == LIST:
        size, item_kind = divmod(stream.read(1)[0], 16)
        return item_kind, [decode(stream, item_kind) for _ in range(_read_varint(stream) if size == 15 else size)]
    if kind != STRUCT:
        return stream.read({TRUE: 0, FALSE: 0, BYTE: 1, DOUBLE: 8}[kind])  # a flag is all in its type
    fields: Struct = {}
    number = 0
    while header := stream.read(1)[0]:
        step, field_kind = divmod(header, 16)
        number = number + step if step else decode(stream, I16)
        fields[number] = field_kind, decode(stream, field_kind)
    return fields


def _read_varint(stream: io.BytesIO) -> int:
    number = shift = 0
    while (byte := stream.read(1)[0]) > 0x7F:
        number |= (byte & 0x7F) << shift
        shift += 7
    return number | byte << shift
