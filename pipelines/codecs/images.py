"""Decodes an episode's PNG or JPEG frames."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlprep.errors import require
from rlprep.pipelines.codecs.damage import DamageError, RaggedError, check_size, library_decoding

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def decode_images(blobs: Sequence[Any], channels: int | None, extra: str) -> np.ndarray:
    """[frames, height, width, channels]. With `channels` as None, the stored ones."""
    images = require("PIL.Image", extra)
    if channels and channels not in _MODES:
        raise DamageError(f"it claims images of {channels:,} channels")
    frames = np.empty((0, 0, 0, channels or 0), np.uint8)
    for at, blob in enumerate(blobs):
        with library_decoding():
            try:
                image = images.open(io.BytesIO(blob), formats=("PNG", "JPEG"))
            except (images.UnidentifiedImageError, images.DecompressionBombError):
                raise DamageError(f"image {at} is not a PNG or JPEG of a usable size") from None
        check_size((len(blobs), image.height, image.width), channels or 4)
        with library_decoding():
            image.load()
        if image.mode != "I;16" and (channels or image.mode == "P") and image.mode != _MODES[channels or 3]:
            image = image.convert(_MODES[channels or 3])
        frame = np.asarray(image).reshape(image.height, image.width, -1)
        if at == 0:
            frames = np.empty((len(blobs), *frame.shape), frame.dtype)
        if (frame.shape, frame.dtype) != (frames.shape[1:], frames.dtype):
            first, other = (f"{array.dtype}{list(array.shape)}" for array in (frames[0], frame))
            raise RaggedError(f"one image is {first}, and another {other}")
        frames[at] = frame
    return frames
