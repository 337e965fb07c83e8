"""This module defines the form in which an encoded image travels through a build.

It is a struct of the image's key and its whole clip, so a row stays decodable whichever other rows are filtered out.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.codecs.damage import TooLargeError
from rlprep.schemas.images import ImageKind
from rlprep.schemas.limits import MAX_EPISODE_BYTES


def travelling(
    kind: ImageKind, keys: np.ndarray, clips: Sequence[bytes] | pa.Array, numbers: np.ndarray, places: np.ndarray
) -> pa.Array:
    """Return an image for each place in each numbered clip. `keys` has the first key of every clip."""
    data = clips if isinstance(clips, pa.Array) else pa.array(clips, pa.large_binary())
    if (size := int(np.diff(_offsets(data))[numbers].sum())) > MAX_EPISODE_BYTES:
        raise TooLargeError(
            f"images that take {size >> 20:,} MB when each is counted with all frames between its two keyframes, "
            f"which is over the limit of {MAX_EPISODE_BYTES >> 20:,} MB"
        )
    fields = [pa.array(keys[numbers] + places), pa.array(places, pa.int32()), take(data, numbers).cast(pa.binary())]
    return pa.StructArray.from_arrays(fields, [kind.key_name, "place", "clip"])


def _offsets(data: pa.Array) -> np.ndarray:
    dtype = np.int64 if pa.types.is_large_binary(data.type) else np.int32
    return np.frombuffer(data.buffers()[1], dtype)[data.offset :][: len(data) + 1].astype(np.int64)
