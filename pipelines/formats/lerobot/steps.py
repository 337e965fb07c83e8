"""This module reads the rows of single episodes out of one of LeRobot's Parquet files, a column at a time."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlprep.arrays import decoded, take
from rlprep.errors import InputError
from rlprep.pipelines.codecs.damage import DamageError, library_decoding
from rlprep.pipelines.codecs.images import decode_images
from rlprep.pipelines.formats.lerobot.metadata import Feature, Listed
from rlprep.pipelines.sources.episodic.images import Stills
from rlprep.pipelines.sources.episodic.trees import Leaf, children, is_list, reshaped, to_numpy

_TIFF = (b"II*\0", b"MM\0*")
_NUMBER_KINDS = ("bool", "int", "uint", "float")


class DataFile:
    """A data file holds the rows of one episode or, if it `is_shared`, of several."""

    def __init__(self, source: pa.NativeFile, is_shared: bool) -> None:
        with library_decoding():
            self._file = pq.ParquetFile(source)
            self._leaves = [path[0] for path in self._file.reader.column_paths]
            groups = range(self._file.num_row_groups)
            self._edges = np.cumsum([0, *(self._file.metadata.row_group(at).num_rows for at in groups)])
        self._held: dict[str, tuple[list[int], pa.ChunkedArray]] = {}
        every = np.arange(self._edges[-1])
        self._owners = self.numbers("episode_index", every) if is_shared and len(every) else None
        self._order = every if self._owners is None else np.argsort(self._owners, kind="stable")

    def rows_not_of(self, episodes: Sequence[int]) -> int:
        return 0 if self._owners is None else int(np.isin(self._owners, episodes, invert=True).sum())

    def rows_of(self, episode: Listed) -> np.ndarray:
        """Return the numbers of an episode's rows, in the order of its steps."""
        rows = self._order
        if self._owners is not None:
            start, stop = (self._owners.searchsorted(episode.index, side, rows) for side in ("left", "right"))
            rows = rows[start:stop]
        if len(rows) != episode.length:
            raise DamageError(f"it has {len(rows):,} rows, and the dataset's metadata counts {episode.length:,}")
        if not len(rows):
            return rows
        frames = self.numbers("frame_index", rows)
        if len(np.unique(frames)) < len(frames):
            raise DamageError("two of its rows have one frame_index")
        return rows[np.argsort(frames)]

    def numbers(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return a column that has one number in each row."""
        values = to_numpy(self._column(name, rows))
        if values.dtype.kind not in "biuf":
            raise DamageError(f'"{name}" is not numbers')
        return reshaped(values, len(rows))

    def leaf(self, name: str, feature: Feature, rows: np.ndarray) -> Leaf:
        column = self._column(name, rows)
        if feature.dtype == "image":
            return _stills(name, column)
        if not feature.dtype.startswith(_NUMBER_KINDS):
            return column
        values = to_numpy(column)
        if values.dtype.kind not in "biuf":
            raise DamageError(f'"{name}" is not numbers')
        return values.reshape(len(rows)) if values.size == len(rows) and len(feature.shape) < 2 else values

    def _column(self, name: str, rows: np.ndarray) -> pa.Array:
        """Read the row groups that hold these rows, and keep them for the next episode."""
        if name not in self._leaves:
            raise DamageError(f'it has no column "{name}"')
        first, last = self._edges.searchsorted([rows.min(), rows.max()], "right") - 1
        groups = list(range(first, last + 1))
        if name not in self._held or not set(groups) <= set(self._held[name][0]):
            # By name, pyarrow would take "a.b" to mean the field b of a struct a.
            leaves = [leaf for leaf, own in enumerate(self._leaves) if own == name]
            self._held.pop(name, None)
            with library_decoding():
                self._held[name] = groups, self._file.reader.read_row_groups(groups, leaves, use_threads=False)[0]
        held, column = self._held[name]
        start, count = rows.min(), rows.max() + 1 - rows.min()
        span = decoded(pa.concat_arrays(column.slice(start - self._edges[held[0]], count).chunks))
        return span if np.array_equal(rows, start + np.arange(count)) else take(span, rows - start)


def _stills(name: str, column: pa.Array) -> Stills:
    blobs: Any = children(column).get("bytes") if pa.types.is_struct(column.type) else column
    if blobs is None or blobs.null_count or is_list(blobs.type):
        raise InputError(
            f'the data files hold only the paths of the images in "{name}", which are not followed.\n'
            "Save the dataset again with LeRobot, which embeds them."
        )
    files = blobs.to_pylist()
    if isinstance(files[0], bytes) and files[0].startswith(_TIFF):
        raise InputError(f'"{name}" holds TIFF images, and only PNG and JPEG are read.\nRecord depth as video.')
    return Stills(files, partial(decode_images, channels=None, extra="lerobot"))
