"""This reads the arrays that RLlib packs as base64 of LZ4 of a pickle, by matching the pickle's literals."""

import base64
import pickletools
import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.schemas.limits import MAX_EPISODE_BYTES

_LZ4 = b"\x04\x22\x4d\x18"
_MOST_EXPANSION = 256  # LZ4 cannot do better
_FLAGS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERAL = re.compile(r"(SHORT_)?BIN(UNICODE|BYTES)8?|BYTEARRAY8|BININT[12]?|LONG1")
_STRUCTURE = re.compile(r"PROTO|FRAME|MEMOIZE|BINPUT|MARK|STOP|(EMPTY_)?TUPLE[123]?")
_CALLS = re.compile(r"STACK_GLOBAL|REDUCE|BUILD|READONLY_BUFFER")


class NotAnArray(ValueError):
    """A packed value is something other than a NumPy array of numbers."""


def is_packed(text: str | bytes) -> bool:
    return text[:5] in ("BCJNG", b"BCJNG")  # LZ4's signature in base64


def unpacked(texts: Iterable[str | bytes]) -> list[np.ndarray]:
    """Return the array in each text. Most pickles differ from the one before only in their data, and need no walk."""
    arrays: list[np.ndarray] = []
    before, after, size = b"", b"", -1
    for text in texts:
        pickled = _decompressed(text)
        if len(pickled) == size and pickled.startswith(before) and pickled.endswith(after):
            like = arrays[-1]
            arrays.append(np.frombuffer(pickled, like.dtype, like.size, len(before)).reshape(like.shape))
            continue
        array, end = _array_in(pickled)
        arrays.append(array)
        before, after = pickled[: end - array.nbytes], pickled[end:]
        size = len(pickled) if array.flags.c_contiguous else -1
    return arrays


def pickled_shape(pickled: bytes) -> list[int]:
    """Return the integers of a pickled tuple, which is how Ray 2.49 to 2.54 store a tensor's shape."""
    shape = [value for value, _ in _literals(pickled, may_call=False)]
    if not all(type(size) is int for size in shape):
        raise NotAnArray("its shape is a pickle of something other than integers")
    return shape


def numeric_dtype(code: Any) -> np.dtype:
    if not isinstance(code, str) or not re.fullmatch(r"[<>|=]?(b1|[iu][1248]|f[248])", code):
        raise NotAnArray("it holds something other than numbers")
    return np.dtype(code)


def _decompressed(text: str | bytes) -> bytes:
    data = base64.b64decode(text)
    if not data.startswith(_LZ4) or len(data) < 15:
        raise ValueError("it is not LZ4")
    most = min(len(data) * _MOST_EXPANSION, MAX_EPISODE_BYTES)
    if data[4] & 8 and (size := int.from_bytes(data[6:14], "little")) <= most:  # the frame states its size
        return bytes(pa.decompress(data, size, "lz4", asbytes=True))
    return bytes(pa.CompressedInputStream(pa.BufferReader(data), "lz4").read(most))


def _array_in(pickled: bytes) -> tuple[np.ndarray, int]:
    """Return the array of a pickled call of NumPy's `_frombuffer`, and where in the pickle its data ends."""
    literals = _literals(pickled, may_call=True)
    match [value for value, _ in literals]:
        case [
            "numpy._core.numeric" | "numpy.core.numeric", "_frombuffer", bytes() | bytearray() as data,
            "numpy", "dtype", str(code), _, _, 3, str(endian), None, None, None, -1, -1, _,
            *shape, "C" | "F" as order,
        ] if all(type(size) is int for size in shape):  # fmt: skip
            return np.frombuffer(data, numeric_dtype(endian + code)).reshape(shape, order=order), literals[2][1]
    raise NotAnArray("it is a pickle of something other than an array of numbers, and pickles are never run")


def _literals(pickled: bytes, may_call: bool) -> list[tuple[Any, int]]:
    """Return each literal with the place at which it ends."""
    steps = list(pickletools.genops(pickled))
    literals = []
    for (code, value, _), (_, _, end) in pairwise(steps):
        if code.name in _FLAGS or _LITERAL.fullmatch(code.name):
            literals.append((_FLAGS.get(code.name, value), end or 0))
        elif not (_STRUCTURE.fullmatch(code.name) or (may_call and _CALLS.fullmatch(code.name))):
            raise NotAnArray("it is a pickle of something other than an array of numbers, and pickles are never run")
    return literals
