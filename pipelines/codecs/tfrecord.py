"""This module reads and writes TFRecord files of tf.train.Example messages."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import require
from rlprep.pipelines.codecs.damage import DamageError, reading
from rlprep.pipelines.codecs.protos import message_types, parse
from rlprep.schemas.limits import MAX_EPISODE_BYTES
from rlprep.storage import open_file

_crc32c = require("google_crc32c", "rlds").value
_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")  # the size and its checksum; the record's checksum
_Example = message_types(
    "rlds",
    Example={1: "Features features"},
    Features={1: "repeated Entry entries"},
    Entry={1: "string key", 2: "Feature feature"},
    Feature={1: "Blobs blobs", 2: "Floats floats", 3: "Integers integers"},
    Blobs={1: "repeated bytes values"},
    Floats={1: "repeated float values"},
    Integers={1: "repeated int64 values"},
)["Example"]


def read_records(path: str, wanted: range, total: int) -> Iterator[tuple[int, bytes]]:
    """Yield the number and the verified bytes of each wanted record, in a file that should hold `total`."""
    with open_file(path) as file:
        file_size, position = file.size(), 0
        for number in range(wanted.stop):
            with reading(path, f"episode {number} at byte {position:,}"):
                if position == file_size:
                    raise DamageError(f"it should hold {total:,} episodes")
                size = _record_size(file, position, file_size)
                start, position = position + _HEADER.size, position + _HEADER.size + size + _FOOTER.size
                if number < wanted.start:
                    continue
                record = file.read_at(size, start)
                if file.read_at(_FOOTER.size, start + size) != _FOOTER.pack(_checksum(record)):
                    raise DamageError("a checksum does not match")
                if number == total - 1 and position < file_size:
                    raise DamageError(f"it goes on after the {total:,} episodes that dataset_info.json lists")
            yield number, record


def framed(record: bytes) -> list[bytes]:
    size = struct.pack("<Q", len(record))
    return [_HEADER.pack(len(record), _checksum(size)), record, _FOOTER.pack(_checksum(record))]


def parse_example(record: bytes) -> dict[str, Any]:
    """Return each feature's values by its key, as a sequence of bytes, floats or integers."""
    return {
        entry.key: next((values.values for _, values in entry.feature.ListFields()), ())
        for entry in parse(_Example, record).features.entries
    }


def serialize_example(features: dict[str, np.ndarray | Sequence[bytes]]) -> bytes:
    example = _Example()
    for key, values in features.items():
        feature = example.features.entries.add(key=key).feature
        if not isinstance(values, np.ndarray):
            feature.blobs.values.extend(values)
        elif values.dtype.kind == "f":
            feature.floats.values.extend(values.ravel().tolist())
        else:
            feature.integers.values.extend(values.ravel().astype(np.int64).tolist())
    return example.SerializeToString()


def _record_size(file: pa.NativeFile, position: int, file_size: int) -> int:
    header = file.read_at(_HEADER.size, position)
    if len(header) < _HEADER.size:
        raise DamageError("a record runs past the end of the file")
    size, checksum = _HEADER.unpack(header)
    if checksum != _checksum(header[:8]):
        raise DamageError("a checksum does not match")
    if position + _HEADER.size + size + _FOOTER.size > file_size:
        raise DamageError("a record runs past the end of the file")
    if size > MAX_EPISODE_BYTES:
        raise DamageError(f"a record claims {size:,} bytes")
    return size


def _checksum(data: bytes) -> int:
    crc = _crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
