"""Rows take their episode's id from the log or, if it has no ids, from a digest of their values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.kernels.hashing import combine, hash_values, salt
from rlprep.pipelines.kernels.rows import EpisodeRows, arrays_of
from rlprep.pipelines.kernels.segments import Hashes, Ints, Segments
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.blocks import Block, Merged
from rlprep.pipelines.stages.counts import Decoded
from rlprep.pipelines.stages.digests import digests
from rlprep.pipelines.stages.episode_filter import FILTER_COLUMN
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.partitions import working_bytes

_GROUP_BYTES = 64 << 20
_MOST_ROWS = 100_000  # taken from a block at a time


@dataclass(frozen=True)
class LoggedIds:
    def merge(self, packing: Packing, parts: Iterable[Block]) -> Iterator[Merged]:
        """Join a bucket's blocks into groups of whole episodes, in which every step has an id."""
        yield blocks.merge(packing, parts)

    def as_logged(self, ids: pa.Array) -> pa.Array:
        return ids


@dataclass(frozen=True)
class DigestIds(LoggedIds):
    """Gives each row an id of 128 bits, from its values, from which copy of them it is, and from the day.

    Equal rows all come to one bucket, however many they are. Each is an episode, so they are taken a group at a time,
    unless rewards have to meet them or `episodes.filter` may tell them apart.
    """

    day: date | None
    in_groups: bool = True

    def merge(self, packing: Packing, parts: Iterable[Block]) -> Iterator[Merged]:
        copies = Copies(self.day)
        for group in _groups(parts) if self.in_groups else [list(parts)]:
            merged = blocks.merge(packing, group)
            group.clear()
            if steps := merged.tables.get("steps"):
                ids = _numbered(copies, steps, digest_halves(packing, steps, merged.tokens))
                merged.tables["steps"] = steps.set_column(steps.column_names.index("id"), "id", ids)
            yield merged

    def as_logged(self, ids: pa.Array) -> pa.Array:
        return pa.nulls(len(ids), ids.type)


def digest_halves(packing: Packing, steps: pa.Table, tokens: Tokens) -> Hashes:
    """Return the digest of each row as a column of two hashes. The first of them chooses the row's bucket."""
    rows = EpisodeRows.each_alone(arrays_of(steps), np.arange(len(steps)))
    return np.stack([digests(packing, rows, tokens, seed, with_time=True) for seed in (0, 1)])


class Copies:
    """Counts how often each digest has occurred, so that equal rows get different ids."""

    def __init__(self, day: date | None) -> None:
        self._day, self._met, self._counts = day, np.zeros((2, 0), np.uint64), np.zeros(0, np.int64)

    def ids(self, halves: Hashes) -> pa.Array:
        words = combine(halves + np.uint64(salt(self._day)), self.number(halves))
        digits = pa.py_buffer(words.T.astype(">u8").tobytes().hex().encode())
        return pa.Array.from_buffers(pa.binary(32), halves.shape[1], [None, digits]).cast(pa.binary()).cast(pa.string())

    def number(self, halves: Hashes) -> Ints:
        """Return how many equal digests came before each of these, in this call or in an earlier one."""
        known, every = len(self._counts), np.concatenate([self._met, halves], axis=1)
        order = np.lexsort(every)
        runs, weights = Segments(*every[:, order]), np.append(self._counts, np.ones(halves.shape[1], np.int64))[order]
        before = np.cumsum(weights) - weights
        numbers = np.empty(len(order), np.int64)
        numbers[order] = before - runs.spread(before[runs.starts])
        self._met, self._counts = every[:, order[runs.starts]], np.add.reduceat(weights, runs.starts)
        return numbers[known:]


def _numbered(copies: Copies, steps: pa.Table, halves: Hashes) -> pa.Array:
    """Return the ids. Copies may differ in what only `episodes.filter` reads, so they are numbered in its order."""
    tested = [hash_values(column, 0) for name, column in arrays_of(steps).items() if name.startswith(FILTER_COLUMN)]
    if not tested:
        return copies.ids(halves)
    order = np.lexsort(tested)
    return take(copies.ids(halves[:, order]), np.argsort(order))


def _groups(parts: Iterable[Block]) -> Iterator[list[Block]]:
    group: list[Block] = []
    size = 0
    for block in (part.slice(start, _MOST_ROWS) for part in parts for start in range(0, len(part), _MOST_ROWS)):
        if size > _GROUP_BYTES:
            yield group
            group, size = [], 0
        group.append(block)
        size += working_bytes(Decoded(len(block), block.nbytes))
    yield group
