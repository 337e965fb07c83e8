"""This module holds an episode's encoded images, until the build chooses between their pixels and their bytes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.images.clips import digest
from rlprep.pipelines.codecs.clips import travelling
from rlprep.pipelines.codecs.damage import RaggedError, library_decoding
from rlprep.pipelines.sources.episodic.trees import Deferred
from rlprep.schemas.images import ImageKind

_CHECKED_AT_ONCE = 64


class Stills(Deferred):
    """These are PNG or JPEG files, which `pixels` decodes and holds to their declared shape."""

    def __init__(self, blobs: Sequence[Any], pixels: Callable[[Sequence[Any]], np.ndarray]) -> None:
        super().__init__(len(blobs), pixels, blobs)
        self._blobs, self._pixels = blobs, pixels

    def __getitem__(self, rows: slice) -> "Stills":
        return Stills(self._blobs[rows], self._pixels)

    def encoded(self) -> pa.Array:
        starts = range(0, len(self) or 1, _CHECKED_AT_ONCE)
        runs = (self._pixels(self._blobs[start : start + _CHECKED_AT_ONCE]) for start in starts)
        kind, *others = dict.fromkeys(ImageKind(run.dtype.name, run.shape[1:]) for run in runs)
        if others:
            one, other = (f"{each.dtype}{list(each.shape)}" for each in (kind, others[0]))
            raise RaggedError(f"one image is {one}, and another {other}")
        with library_decoding():
            clips = [bytes(memoryview(blob)) for blob in self._blobs]
        keys = np.array(list(map(digest, clips)), np.int64)
        return travelling(kind, keys, clips, np.arange(len(clips)), np.zeros(len(clips), np.int64))
