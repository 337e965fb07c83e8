"""This module reads single clips straight out of the episodes table's files, so any image costs one small read."""

import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlprep import thrift
from rlprep.errors import InputError, RlprepError
from rlprep.images.clips import decode
from rlprep.images.index import ClipIndex, numbers
from rlprep.loader.shards import ShardFile, explaining, open_shard
from rlprep.schemas.images import CLIP_DATA, CLIPS, ImageKind
from rlprep.schemas.manifest import Shard
from rlprep.storage import Folder

_DATA = tuple(CLIP_DATA.split("."))
_LENGTH_BYTES = 4  # Parquet puts these before each binary value
_MOST_HEADER_BYTES = 256
_STORED_SIZE, _DATA_HEADER, _VALUES = 3, 5, 1  # field numbers of a page's header in parquet.thrift
_READERS = 16


@dataclass(frozen=True)
class _Located:
    index: ClipIndex
    sizes: np.ndarray
    offsets: np.ndarray
    edges: np.ndarray  # shard i holds the clips from edges[i] up to edges[i + 1]


@dataclass(frozen=True, eq=False)
class ClipStore:
    """A store gives the images of some shards' episodes by key. It lists their clips when it is first asked."""

    folder: Folder
    version: int
    shards: list[Shard]

    def __reduce__(self) -> tuple[object, ...]:
        return ClipStore, (self.folder, self.version, self.shards)

    def images(self, kind: ImageKind, keys: np.ndarray) -> np.ndarray:
        located = self._located
        try:
            return decode(kind, *located.index.find(keys), self._read)
        except RlprepError:
            raise
        except (ValueError, OSError) as error:
            raise InputError(
                f"the images of {self.folder} are damaged: {error}.\nFind the file with: rlprep check {self.folder}"
            ) from None

    def clip_bytes(self) -> dict[Shard, list[int]]:
        """Return how much of each row group is clips."""

        def of(shard: Shard) -> list[int]:
            with open_shard(self.folder, self.version, shard) as file:
                return [_chunk(file, group).total_uncompressed_size for group in range(file.metadata.num_row_groups)]

        with ThreadPoolExecutor(_READERS) as pool:
            return dict(zip(self.shards, pool.map(of, self.shards), strict=True))

    @cached_property
    def _located(self) -> _Located:
        with ThreadPoolExecutor(_READERS) as pool:
            parts = list(pool.map(self._locate, self.shards))
        keys, images, sizes, offsets = np.concatenate([np.zeros((4, 0), np.int64), *parts], axis=1)
        return _Located(ClipIndex(keys, images), sizes, offsets, np.cumsum([0, *(part.shape[1] for part in parts)]))

    def _locate(self, shard: Shard) -> np.ndarray:
        """Return the keys, image counts, sizes and offsets of a shard's clips, as four rows."""
        parts = []
        with open_shard(self.folder, self.version, shard) as file, self.folder.open(shard.path) as source:
            leaves = [leaf for path, leaf in file.leaves.items() if path[0] == CLIPS and path != _DATA]
            for group in range(file.metadata.num_row_groups):
                listed = file.read_leaves(group, leaves)[CLIPS].combine_chunks().flatten()
                keys, images, sizes = map(numbers, listed.flatten())
                parts.append(np.stack([keys, images, sizes, _offsets(source, _chunk(file, group), sizes)]))
        return np.concatenate(parts, axis=1)

    def _read(self, clips: np.ndarray) -> Iterator[tuple[int, bytes]]:
        located = self._located
        homes = located.edges.searchsorted(clips, "right") - 1
        for home, run in groupby(zip(homes.tolist(), clips.tolist(), strict=True), lambda pair: pair[0]):
            shard = self.shards[home]
            with explaining(self.folder, self.version, shard), self.folder.open(shard.path) as source:
                for _, clip in run:
                    yield int(located.index.keys[clip]), source.read_at(located.sizes[clip], located.offsets[clip])


def _chunk(file: ShardFile, group: int) -> pq.ColumnChunkMetaData:
    return file.metadata.row_group(group).column(file.leaves[_DATA])


def _offsets(source: pa.NativeFile, chunk: pq.ColumnChunkMetaData, sizes: np.ndarray) -> np.ndarray:
    """Return where each clip begins. A page is not compressed and ends with its values, so its header tells."""
    ends, position, done = np.cumsum(sizes.astype(np.int64) + _LENGTH_BYTES), chunk.data_page_offset, 0
    while done < len(sizes):
        stream = io.BytesIO(source.read_at(_MOST_HEADER_BYTES, position))
        try:
            header = thrift.decode(stream)
            position, count = position + stream.tell() + header[_STORED_SIZE][1], header[_DATA_HEADER][1][_VALUES][1]
            if count < 1:
                raise ValueError
            ends[done : done + count] += position - ends[done + count - 1]
        except (LookupError, TypeError, ValueError):
            raise pa.ArrowInvalid("a page of images has no sound header") from None
        done += count
    return ends - sizes
