"""This module gives clips their keys, and decodes images from them. A PNG or JPEG file is a clip as it stands."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import pyarrow as pa
import xxhash

from rlprep.errors import require
from rlprep.images.video import COLOUR, DEPTH, VideoDecoder
from rlprep.schemas.images import ImageKind

_PIXELS = b"Z"  # the first byte of a clip of pixels that came unencoded, which are compressed without loss
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_THREAD_BYTES = 256 << 10  # of pixels; fewer do not repay the start of a thread


def digest(data: bytes | np.ndarray) -> int:
    """Return the key of a clip's first image. It leaves room for the later ones, and is never negative."""
    return xxhash.xxh3_64_intdigest(data.data if isinstance(data, np.ndarray) else data) % (2**63 - 2**16)


def clip_of_pixels(pixels: np.ndarray) -> bytes:
    """Return a clip whose key is `digest(pixels)`, so that the key is known without compressing them."""
    return _PIXELS + bytes(pa.compress(pixels, "zstd", asbytes=True))


def decode(
    kind: ImageKind, clips: np.ndarray, places: np.ndarray, read: Callable[[np.ndarray], Iterator[tuple[int, bytes]]]
) -> np.ndarray:
    """Return the image at each place of each numbered clip. An image that is asked for twice is decoded once.

    `read` is given ascending numbers of clips, and yields the key and the bytes of each. Several threads call it.
    """
    # Arrow's allocator reuses the last batch's memory, where NumPy would ask the system for new pages.
    images = np.frombuffer(pa.allocate_buffer(len(clips) * kind.nbytes), kind.dtype).reshape(len(clips), *kind.shape)
    wanted: dict[int, dict[int, list[int]]] = {}
    for row, (clip, place) in enumerate(zip(clips.tolist(), places.tolist(), strict=True)):
        wanted.setdefault(clip, {}).setdefault(place, []).append(row)

    def fill(numbers: np.ndarray) -> None:
        decoder = _Decoder(kind)
        for number, (key, data) in zip(numbers.tolist(), read(numbers), strict=True):
            for place, pixels in decoder.images(key, data, list(wanted[number])):
                for row in wanted[number][place]:
                    images[row] = pixels.reshape(kind.shape)

    threads = max(1, min(pa.cpu_count(), images.nbytes // _THREAD_BYTES, len(wanted)))
    nearest, *others = np.array_split(np.unique(clips), threads)
    with ThreadPoolExecutor(threads, "rlprep-images") as pool:
        filled = pool.map(fill, others)
        fill(nearest)
        list(filled)
    return images


class _Decoder:
    def __init__(self, kind: ImageKind) -> None:
        self._kind = kind

    @cached_property
    def _video(self) -> VideoDecoder:
        return VideoDecoder()

    def images(self, key: int, clip: bytes, places: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
        is_pixels = clip.startswith(_PIXELS)
        data = pa.decompress(clip[1:], self._kind.nbytes, "zstd", asbytes=True) if is_pixels else clip
        if digest(data) != key:
            raise ValueError("an image differs from the one that was published")
        if is_pixels:
            return iter([(0, np.frombuffer(data, self._kind.dtype))])
        if clip.startswith((COLOUR, DEPTH)):
            return self._video.pixels(clip, places)
        return iter([(0, self._still(clip))])

    def _still(self, clip: bytes) -> np.ndarray:
        is_float = self._kind.dtype == "float32"  # TFDS stores its four bytes as four channels
        mode = _MODES[4 if is_float else math.prod(self._kind.shape[2:])]
        image = require("PIL.Image", "lerobot").open(io.BytesIO(clip), formats=("PNG", "JPEG"))
        pixels = np.asarray(image if image.mode in ("I;16", mode) else image.convert(mode))
        return pixels.view(np.float32) if is_float else pixels
