"""This module parses a TFDS dataset's features.json, and decodes each kind of feature from a tf.train.Example."""

import math
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.pipelines.codecs.damage import DamageError, check_size, entry, library_decoding, whole_number
from rlprep.pipelines.codecs.images import decode_images
from rlprep.pipelines.sources.episodic.images import Stills
from rlprep.pipelines.sources.episodic.trees import Leaf, Path, nest, reshaped, to_arrow
from rlprep.schemas.limits import MAX_EPISODE_BYTES

_TEXT_DTYPES = ("string", "object", "str")


@dataclass(frozen=True)
class Feature:
    """A feature is one tensor, image or text, as features.json declares it."""

    path: Path
    dtype: str
    shape: tuple[int, ...] = ()  # -1: any size
    encoding: str = "none"  # or bytes, zlib or image
    sequences: tuple[int, ...] = ()  # the length of each sequence around it, outermost first; -1: any

    def decode(self, example: dict[str, Any]) -> Leaf:
        """Return this feature's value for each step of a record, or a single value if it is episode metadata."""
        key, is_ragged = "/".join(self.path), len(self.sequences) > 1
        suffix = "/ragged_flat_values" if is_ragged else ""
        if self.encoding in ("bytes", "zlib") and self.shape.count(-1) > 1:
            key, shapes = f"{key}/value", _values(example, f"{key}/shape{suffix}", int)
            leaf = self._unpacked(
                _values(example, key + suffix, bytes),
                reshaped(np.array(shapes, np.int64), -1, len(self.shape)).tolist(),
            )
        else:
            is_blob = self.encoding != "none" or self.dtype in _TEXT_DTYPES
            leaf = self._items(
                _values(example, key + suffix, bytes if is_blob else float if "float" in self.dtype else int)
            )
        for depth in range(len(self.sequences) - 1, 0, -1):
            sizes = np.array(_values(example, f"{key}/ragged_row_lengths_{depth - 1}", int), np.int64)
            leaf = _grouped(leaf, sizes, self.sequences[depth])
        if self.sequences and self.path[0] != "steps":
            leaf = _grouped(leaf, np.array([len(leaf)]), self.sequences[0])
        return leaf

    def _items(self, values: Sequence[Any]) -> Leaf:
        if self.encoding == "image":
            # Only a step's own image can stay encoded, and not one of a sequence within the step.
            is_alone = len(self.sequences) == (self.path[0] == "steps") and self.path[:2] != ("steps", "action")
            return Stills(values, self._images) if is_alone and values else self._images(values)
        if self.encoding != "none":
            return self._unpacked(values, [self.shape] * len(values))
        flat = _text(values) if self.dtype in _TEXT_DTYPES else self._numbers(values)
        size = math.prod(size for size in self.shape if size >= 0)
        if len(flat) % size:
            raise DamageError(f'"{"/".join(self.path)}" has {len(flat):,} values, for a shape of {list(self.shape)}')
        if -1 not in self.shape:
            return _reshaped(flat, (len(flat) // size, *self.shape))
        shape = [len(flat) // size if each < 0 else each for each in self.shape]
        return _variable([_reshaped(flat, (1, *shape))], len(shape))

    def _numbers(self, values: Sequence[Any]) -> np.ndarray:
        dtype = np.dtype(self.dtype)
        return np.array(values, np.float32 if dtype.kind == "f" else np.int64).astype(dtype, copy=False)

    def _unpacked(self, blobs: Sequence[bytes], shapes: Sequence[Sequence[int]]) -> Leaf:
        dtype = np.dtype(self.dtype)
        if -1 in self.shape:
            parts, room = [np.empty((0, *(max(size, 0) for size in self.shape)), dtype)], MAX_EPISODE_BYTES
            if len(blobs) != len(shapes):
                raise DamageError(f'"{"/".join(self.path)}" has {len(blobs):,} values and {len(shapes):,} shapes')
            for blob, shape in zip(blobs, shapes, strict=True):
                inflated = self._inflated(blob, room)
                with library_decoding():
                    parts.append(np.frombuffer(inflated, dtype).reshape(1, *shape))
                room -= parts[-1].nbytes
            return _variable(parts, len(self.shape))
        check_size((len(blobs), *self.shape), dtype.itemsize)
        size = math.prod(self.shape) * dtype.itemsize
        return np.frombuffer(b"".join([self._inflated(blob, size) for blob in blobs]), dtype).reshape(-1, *self.shape)

    def _inflated(self, blob: bytes, most: int) -> bytes:
        if self.encoding == "zlib":
            inflater = zlib.decompressobj()
            with library_decoding():
                blob = inflater.decompress(blob, most + 1)
            if not inflater.eof:
                raise DamageError(f'"{"/".join(self.path)}" does not decompress to its shape')
        if len(blob) > most or (len(blob) < most and -1 not in self.shape):
            raise DamageError(f'"{"/".join(self.path)}" does not fit its shape')
        return blob

    def _images(self, blobs: Sequence[bytes]) -> np.ndarray:
        if not blobs:
            return np.empty((0, *(max(size, 0) for size in self.shape)), self.dtype)
        if self.dtype == "float32":  # its four bytes are stored as four channels
            frames = decode_images(blobs, 4, "rlds").view(np.float32)
        else:
            frames = decode_images(blobs, self.shape[-1] if self.shape[-1] > 0 else None, "rlds")
        fits = all(size in (-1, found) for size, found in zip(self.shape, frames.shape[1:], strict=True))
        if frames.dtype != self.dtype or not fits:
            found, declared = f"{frames.dtype}{list(frames.shape[1:])}", f"{self.dtype}{list(self.shape)}"
            raise DamageError(f'"{"/".join(self.path)}" decodes to {found}, not {declared}')
        return frames


def features_of(node: Any, path: Path = (), sequences: tuple[int, ...] = ()) -> Iterator[Feature | Path]:
    """Yield each feature below a node of features.json, or only its path if it is of a kind that cannot be read."""
    match node:
        case {"featuresDict": content}:
            for name, child in sorted(entry(content, "features", dict, {}).items()):
                yield from features_of(child, (*path, name), sequences)
        case {"sequence": content}:
            size = whole_number(entry(content, "length", default=0)) or -1
            yield from features_of(entry(content, "feature"), path, (*sequences, size))
        case {"tensor": content} if entry(content, "dtype", str) in _TEXT_DTYPES or _is_numeric(content["dtype"]):
            shape, encoding = _shape(content), entry(content, "encoding", str, "none").lower()
            is_packed = encoding in ("bytes", "zlib") and content["dtype"] not in _TEXT_DTYPES
            is_known = is_packed or (encoding == "none" and shape.count(-1) <= (not sequences))
            yield Feature(path, content["dtype"], shape, encoding, sequences) if is_known and 0 not in shape else path
        case {"image": content} if _is_decodable(entry(content, "dtype", str), _shape(content)):
            yield Feature(path, content["dtype"], _shape(content), "image", sequences)
        case {"video": content} if len(_shape(content)) == 4:
            shape = _shape(content)
            yield Feature(path, "uint8", shape[1:], "image", (*sequences, shape[0]))
        case {"text": _}:
            yield Feature(path, "string", sequences=sequences)
        case {"classLabel": _}:
            yield Feature(path, "int64", sequences=sequences)
        case _:
            yield path


def _is_numeric(dtype: str) -> bool:
    return bool(re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", dtype))


def _is_decodable(dtype: str, shape: tuple[int, ...]) -> bool:
    """Return whether Pillow decodes such an image exactly. It would drop bits of a 16-bit colour image."""
    return len(shape) == 3 and (dtype in ("uint8", "float32") or (dtype == "uint16" and shape[-1] == 1))


def _values(example: dict[str, Any], key: str, kind: type) -> Sequence[Any]:
    values: Sequence[Any] = entry(example, key)
    if values and not isinstance(values[0], kind):
        raise DamageError(f'"{key}" is not of the type that features.json gives')
    return values


def _shape(content: dict[str, Any]) -> tuple[int, ...]:
    sizes = entry(entry(content, "shape", dict, {}), "dimensions", list, ())
    return tuple(max(-1, whole_number(size)) for size in sizes)


def _text(values: Sequence[bytes]) -> pa.Array:
    """Return the values as strings if they are UTF-8, and else as bytes. TensorFlow has one type for both."""
    array = pa.array(values[:], pa.binary())
    try:
        return array.cast(pa.string())
    except pa.ArrowInvalid:
        return array


def _reshaped(flat: Leaf, shape: Sequence[int]) -> Leaf:
    return flat.reshape(shape) if isinstance(flat, np.ndarray) else nest(flat, shape)


def _variable(parts: list[Leaf], rank: int) -> pa.Array:
    """Join tensors of one rank and any shapes into an array of nested lists."""
    arrays = [to_arrow(part) for part in parts]
    kind = arrays[0].type
    for _ in range(rank):
        kind = kind.value_type
    for _ in range(rank):
        kind = pa.list_(kind)
    return pa.concat_arrays([array.cast(kind) for array in arrays])


def _grouped(leaf: Leaf, sizes: np.ndarray, declared: int) -> Leaf:
    if sizes.sum() != len(leaf) or (sizes < 0).any() or (declared > 0 and (sizes != declared).any()):
        raise DamageError("a sequence does not have the length that it claims")
    if declared < 0:
        return pa.ListArray.from_arrays(np.append(0, sizes.cumsum()).astype(np.int32), to_arrow(leaf))
    if isinstance(leaf, np.ndarray):
        return leaf.reshape(len(sizes), declared, *leaf.shape[1:])
    return nest(leaf, (len(sizes), declared))
