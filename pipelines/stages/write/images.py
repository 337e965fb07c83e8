"""With `output.images: encoded`, both tables get keys in place of images, and each episode gets its clips once."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import take
from rlprep.errors import InputError, excerpt
from rlprep.images.clips import clip_of_pixels, digest
from rlprep.pipelines.decode.layout import Layout, passed
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import is_valid, lists, to_numpy
from rlprep.pipelines.stages.write.dense import Densifier
from rlprep.schemas.images import CLIP, CLIPS, FORMAT_WITH_ENCODED_IMAGES, ImageKind, holds, replaced

_LEAST_PIXEL_BYTES = 1024  # a smaller array is not worth a key


class ImageDensifier(Densifier):
    format_version = FORMAT_WITH_ENCODED_IMAGES

    @staticmethod
    def check(layout: Layout) -> list[str]:
        """Raise `InputError` if these columns cannot be stored with encoded images. Else return any notices."""
        if CLIPS in layout.passed.names:
            raise InputError(f'output.images: encoded adds the column "{CLIPS}", and the log has one.\nRename it.')
        if any(holds(field.type, _test_for(layout, field.name)) for field in layout.passed):
            return []
        return ["output.images is encoded, but no observation is an image or another large array of a fixed shape"]

    def transitions(self, rows: Arrays) -> pa.Table:
        keyed = self._keyed(rows)
        if "next_state" in rows:
            self._check_final_images(keyed)
        return super().transitions(keyed)

    def episodes(self, entries: Arrays) -> pa.Table:
        episode, is_step = np.cumsum(to_numpy(entries["first"])) - 1, ~to_numpy(entries["final"])
        table = super().episodes(self._keyed(entries))
        parts = [pa.array([], CLIP)]
        owners = [episode[:0]]
        for name in self._rules.layout.passed.names:
            rows = np.flatnonzero(is_step | (name in self._rules.layout.observations))
            for images in _images_in(entries[passed(name)], _test_for(self._rules.layout, name)):
                firsts, clips = _distinct_clips(images, rows, episode)
                parts.append(clips)
                owners.append(episode[firsts])
        owner = np.concatenate(owners)
        clips = take(pa.concat_arrays(parts), np.argsort(owner, kind="stable"))
        return table.append_column(CLIPS, lists(clips, np.bincount(owner, minlength=len(table))))

    def _keyed(self, rows: Arrays) -> Arrays:
        keyed = dict(rows)
        for name in self._rules.layout.passed.names:
            for column in {passed(name), f"next.{name}"} & rows.keys():
                keyed[column] = replaced(rows[column], partial(_keys, name), _test_for(self._rules.layout, name))
        return keyed

    def _check_final_images(self, keyed: Arrays) -> None:
        """The episodes table holds a final image only beside a final state, so no transition may name another."""
        ends = np.flatnonzero(~is_valid(keyed["next_state"]))
        for name in self._rules.layout.observations:
            for own, following in zip(_images_in(keyed[passed(name)]), _images_in(keyed[f"next.{name}"]), strict=True):
                if len(lost := ends[(to_numpy(own.flatten()[0]) != to_numpy(following.flatten()[0]))[ends]]):
                    raise InputError(
                        f'the episode {excerpt(keyed["id"][int(lost[0])].as_py())} has a final "{name}" but no final '
                        "state features, and output.images: encoded cannot store one without the other.\n"
                        "Log both, or set output.images: pixels."
                    )


def _test_for(layout: Layout, name: str) -> Callable[[pa.DataType], ImageKind | None]:
    """Return what recognizes an image in a column. A kept column may have gaps, so its pixels stay as they are."""
    return _is_image if name in layout.observations else ImageKind.of


def _is_image(kind: pa.DataType) -> ImageKind | None:
    """Return the kind of an encoded image, or of a large array of two or more axes that came as pixels."""
    shape = []
    while pa.types.is_fixed_size_list(kind):
        shape.append(kind.list_size)
        kind = kind.value_type
    if not shape:
        return ImageKind.of(kind)
    if len(shape) < 2 or not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return None
    is_large = math.prod(shape) * kind.byte_width >= _LEAST_PIXEL_BYTES
    return ImageKind(np.dtype(kind.to_pandas_dtype()).name, tuple(shape)) if is_large else None


def _images_in(column: pa.Array, is_image: Callable[[pa.DataType], Any] = ImageKind.of) -> Iterator[pa.Array]:
    if is_image(column.type):
        yield column
    elif pa.types.is_struct(column.type):
        for field in column.flatten():
            yield from _images_in(field, is_image)


def _pixels(images: pa.Array) -> np.ndarray:
    """Return a row of numbers for each image that came as pixels."""
    count = len(images)
    while pa.types.is_fixed_size_list(images.type):
        images = images.flatten()
    return to_numpy(images).reshape(count, len(images) // max(count, 1))


def _keys(name: str, images: pa.Array) -> pa.Array:
    kind, values = _is_image(images.type), images
    assert kind
    while not values.null_count and pa.types.is_fixed_size_list(values.type):
        values = values.flatten()
    if values.null_count:
        raise InputError(
            f'"{name}" lacks an image on some steps, which output.images: encoded cannot store.\n'
            "Filter those steps out, or set output.images: pixels."
        )
    is_encoded = pa.types.is_struct(images.type)
    keys = images.flatten()[0] if is_encoded else pa.array(list(map(digest, _pixels(images))), pa.int64())
    return pa.StructArray.from_arrays([keys], [kind.key_name])


def _distinct_clips(images: pa.Array, rows: np.ndarray, episode: np.ndarray) -> tuple[np.ndarray, pa.Array]:
    """Return each episode's clips among these rows once, with the first row that has each."""
    is_encoded = pa.types.is_struct(images.type)
    places = to_numpy(images.flatten()[1]) if is_encoded else np.zeros(len(images), np.int32)
    keys = to_numpy(_keys("", images).flatten()[0]) - places
    _, at, clip_of = np.unique(np.c_[episode, keys][rows], return_index=True, return_inverse=True, axis=0)
    counts = np.zeros(len(at), np.int32)
    np.maximum.at(counts, clip_of.ravel(), places[rows] + 1)
    firsts, counts = rows[np.sort(at)], counts[np.argsort(at)]
    if is_encoded:
        data = take(images.flatten()[2], firsts)
    else:
        pixels = _pixels(images)
        data = pa.array([clip_of_pixels(pixels[row]) for row in firsts], pa.binary())
    fields = [pa.array(keys[firsts]), pa.array(counts), pc.binary_length(data), data]
    return firsts, pa.StructArray.from_arrays(fields, fields=list(CLIP))
