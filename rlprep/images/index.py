"""This module finds images among clips by their keys, and decodes a row of the episodes table from its own clips."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from rlprep.images.clips import decode
from rlprep.schemas.images import CLIPS, ImageKind, replaced_in_table


class ClipIndex:
    """An index finds each key's clip, given the first key and the number of images of every clip."""

    def __init__(self, keys: np.ndarray, images: np.ndarray) -> None:
        self.keys, self._images = keys, images
        self._order = np.lexsort([images, keys])

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of each key's clip, and its place there."""
        before = self.keys.searchsorted(keys, "right", self._order) - 1
        if (before >= 0).all():
            clips = self._order[before]
            if ((places := keys - self.keys[clips]) < self._images[clips]).all():
                return clips, places
        raise ValueError("a step names an image that no episode holds")


class HeldClips:
    """This holds the clips of some rows of the episodes table, which are all that those rows need."""

    def __init__(self, column: pa.Array) -> None:
        keys, images, _, self.data = column.flatten().flatten()
        self.index = ClipIndex(numbers(keys), numbers(images))

    def images(self, kind: ImageKind, keys: np.ndarray) -> np.ndarray:
        return decode(kind, *self.index.find(keys), self._read)

    def pixels(self, keys: pa.Array) -> pa.Array:
        return as_pixels(keys, self.images)

    def _read(self, clips: np.ndarray) -> Iterator[tuple[int, bytes]]:
        return ((int(self.index.keys[clip]), self.data[clip].as_py()) for clip in clips.tolist())


def each_with_pixels(episodes: dict[str, pa.Array]) -> Iterator[dict[str, pa.Array]]:
    """Yield rows of the episodes table with pixels in place of keys, one at a time because they grow manyfold."""
    for row in range(len(episodes[CLIPS])):
        change = partial(replaced_in_table, change=HeldClips(episodes[CLIPS].slice(row, 1)).pixels)
        yield {name: change(column.slice(row, 1)) for name, column in episodes.items() if name != CLIPS}


def as_pixels(keys: pa.Array, images: Callable[[ImageKind, np.ndarray], np.ndarray]) -> pa.Array:
    """Turn a stored array of keys into fixed-size lists of the pixels that `images` gives for them."""
    kind = ImageKind.of(keys.type)
    assert kind
    pixels = images(kind, numbers(keys.flatten()[0]))
    array = pa.Array.from_buffers(pa.from_numpy_dtype(pixels.dtype), pixels.size, [None, pa.py_buffer(pixels)])
    for size in reversed(kind.shape):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def numbers(array: pa.Array) -> np.ndarray:
    """Return integers without nulls as a NumPy array. Arrow's own `to_numpy` imports pandas."""
    dtype = f"i{array.type.byte_width}"
    return np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))[array.offset :]
