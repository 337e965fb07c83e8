"""This module gives the images of a dataset that stores them encoded to the build that reads it."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from rlprep.images.index import HeldClips, each_with_pixels, numbers
from rlprep.pipelines.codecs.clips import travelling
from rlprep.schemas.images import CLIPS, ImageKind, replaced_in_table


def with_images(episodes: dict[str, pa.Array], keeps_encoding: bool) -> Iterator[dict[str, pa.Array]]:
    """Yield rows of the episodes table one at a time, with images in place of their keys."""
    if not keeps_encoding:
        yield from each_with_pixels(episodes)
        return
    for row in range(len(episodes[CLIPS])):
        change = partial(_travelling, HeldClips(episodes[CLIPS].slice(row, 1)))
        yield {name: replaced_in_table(each.slice(row, 1), change) for name, each in episodes.items() if name != CLIPS}


def _travelling(clips: HeldClips, keys: pa.Array) -> pa.Array:
    kind = ImageKind.of(keys.type)
    assert kind
    return travelling(kind, clips.index.keys, clips.data, *clips.index.find(numbers(keys.flatten()[0])))
