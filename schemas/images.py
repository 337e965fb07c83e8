"""This module describes how a dataset with `output.images: encoded` holds its images.

A *clip* is the smallest run of bytes that decodes alone: one still image, or a video's frames from one keyframe to the
next. An image's *key* is the 64-bit digest of its clip, plus its place in the clip. Both tables hold keys in place of
pixels, and each row of the episodes table holds its episode's clips.
"""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from rlprep.schemas.manifest import Manifest

FORMAT_WITH_ENCODED_IMAGES = 3
CLIPS = "encoded_images"  # the column of the episodes table
CLIP = pa.struct([("key", pa.int64()), ("images", pa.int32()), ("size", pa.int32()), ("data", pa.binary())])
CLIP_DATA = f"{CLIPS}.list.element.data"  # stored plainly, so that one clip can be read without its neighbours
_KEY_NAME = re.compile(r"image_key_(bool|u?int(?:8|16|32|64)|float(?:16|32|64))_(\d+(?:x\d+)+)")


class ImageKind(NamedTuple):
    """This is the type and shape of an image's pixels. The name of the field that holds its key spells both."""

    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def named(cls, name: str) -> Self | None:
        found = _KEY_NAME.fullmatch(name)
        return cls(found[1], tuple(map(int, found[2].split("x")))) if found else None

    @classmethod
    def of(cls, kind: pa.DataType) -> Self | None:
        """Return the kind of image that a struct's first field is the key of, or None for any other type."""
        return cls.named(kind.field(0).name) if pa.types.is_struct(kind) and kind.num_fields else None

    @property
    def key_name(self) -> str:
        return f"image_key_{self.dtype}_{'x'.join(map(str, self.shape))}"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def pixel_type(self) -> pa.DataType:
        kind = pa.from_numpy_dtype(np.dtype(self.dtype))
        for size in reversed(self.shape):
            kind = pa.list_(kind, size)
        return kind


def has_encoded_images(manifest: Manifest) -> bool:
    return bool(manifest.spec["output"].get("images") == "encoded")


def clip_columns(manifest: Manifest) -> set[str]:
    """Name the columns that hold clips, and so have no entry for each step."""
    return {CLIPS} if has_encoded_images(manifest) else set()


def holds(kind: pa.DataType, is_image: Callable[[pa.DataType], Any] = ImageKind.of) -> bool:
    """Tell whether a type is an image's, or has one among its fields."""
    return bool(is_image(kind)) or (pa.types.is_struct(kind) and any(holds(each.type, is_image) for each in kind))


def replaced(
    array: pa.Array, change: Callable[[pa.Array], pa.Array], is_image: Callable[[pa.DataType], Any] = ImageKind.of
) -> pa.Array:
    """Return a column with what `change` makes of each array of images in it."""
    if is_image(array.type):
        return change(array)
    if not holds(array.type, is_image):
        return array
    fields = [replaced(field, change, is_image) for field in array.flatten()]
    return pa.StructArray.from_arrays(fields, array.type.names, mask=array.is_null() if array.null_count else None)


def replaced_in_table(column: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Do the same for a stored column, which in the episodes table is a list of steps."""
    if not (pa.types.is_list(column.type) and holds(column.type.value_type)):
        return replaced(column, change)
    offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, 4 * column.offset)
    starts = pa.Array.from_buffers(pa.int32(), len(offsets), [None, pa.py_buffer(offsets - offsets[0])])
    return pa.ListArray.from_arrays(starts, replaced(column.flatten(), change))


def with_pixels(schema: pa.Schema) -> pa.Schema:
    """Return a stored table's schema as it would be if its images were not encoded."""

    def changed(kind: pa.DataType) -> pa.DataType:
        if image := ImageKind.of(kind):
            return image.pixel_type
        if pa.types.is_list(kind) and holds(kind.value_type):
            return pa.list_(changed(kind.value_type))
        return pa.struct([(field.name, changed(field.type)) for field in kind]) if holds(kind) else kind

    return pa.schema([field.with_type(changed(field.type)) for field in schema if field.name != CLIPS])
