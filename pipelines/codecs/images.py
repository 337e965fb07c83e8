"""This module decodes an episode's PNG or JPEG frames, in several threads where they are large enough."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import require
from rlprep.pipelines.codecs.damage import DamageError, RaggedError, check_size, library_decoding

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_THREAD_BYTES = 256 << 10  # of pixels; fewer do not repay the start of a thread
_START_OF_SCAN = b"\xff\xda"  # the JPEG marker that ends the headers


def decode_images(blobs: Sequence[Any], channels: int | None, extra: str) -> np.ndarray:
    """Return an array of [frames, height, width, channels]. If `channels` is None, the stored ones are kept."""
    if channels and channels not in _MODES:
        raise DamageError(f"it claims images of {channels:,} channels")
    if not blobs:
        return np.empty((0, 0, 0, channels or 0), np.uint8)
    pillow = require("PIL.Image", extra)
    with library_decoding():
        encoded = [bytes(memoryview(blob)) for blob in blobs]
    decoder = _Decoder(encoded, channels, pillow)
    first = decoder.frame(0)
    frames = np.empty((len(blobs), *first.shape), first.dtype)
    frames[0] = first

    def fill(own: _Decoder, run: Sequence[int]) -> None:
        for at in run:
            frame = own.frame(at)
            if (frame.shape, frame.dtype) != (first.shape, first.dtype):
                one, other = (f"{array.dtype}{list(array.shape)}" for array in (first, frame))
                raise RaggedError(f"one image is {one}, and another {other}")
            frames[at] = frame

    threads = max(1, min(pa.cpu_count(), frames.nbytes // _THREAD_BYTES))
    nearest, *others = (run.tolist() for run in np.array_split(np.arange(1, len(blobs)), threads))
    with ThreadPoolExecutor(threads) as pool:
        filled = pool.map(fill, [_Decoder(encoded, channels, pillow) for _ in others], others)
        fill(decoder, nearest)
        list(filled)
    return frames


class _Decoder:
    """A decoder turns encoded images into arrays, for one thread.

    Pillow parses a JPEG's headers in Python, which takes longer than decoding a small frame. So a frame whose headers
    equal those of the frame before goes straight to Pillow's decoder, which writes over that frame's pixels.
    """

    def __init__(self, blobs: list[bytes], channels: int | None, pillow: Any) -> None:
        self._blobs, self._pillow, self._channels = blobs, pillow, channels
        self._image: Any = None
        self._headers = b""

    def frame(self, at: int) -> np.ndarray:
        if self._headers and self._blobs[at].startswith(self._headers):
            with library_decoding():
                self._image.frombytes(self._blobs[at], "jpeg", self._image.mode, "")
        else:
            self._load(at)
        image, mode = self._image, _MODES[self._channels or 3]
        if image.mode not in ("I;16", mode) and (self._channels or image.mode == "P"):
            image = image.convert(mode)
        return np.asarray(image).reshape(image.height, image.width, -1)

    def _load(self, at: int) -> None:
        blob = self._blobs[at]
        with library_decoding():
            try:
                image = self._pillow.open(io.BytesIO(blob), formats=("PNG", "JPEG"))
            except (self._pillow.UnidentifiedImageError, self._pillow.DecompressionBombError):
                raise DamageError(f"image {at} is not a PNG or JPEG of a usable size") from None
        check_size((len(self._blobs), image.height, image.width), self._channels or 4)
        with library_decoding():
            image.load()
        is_plain_jpeg = image.format == "JPEG" and image.mode in ("L", "RGB")
        self._image, self._headers = image, b"".join(blob.rpartition(_START_OF_SCAN)[:2]) if is_plain_jpeg else b""
