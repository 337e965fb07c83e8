"""This module works out which rows make which batch, from row counts alone and without reading any data.

An epoch is one order of all rows, fixed by the seed and the epoch's number. Each rank takes one stretch of it, and each
of a rank's workers takes a run of that stretch's batches.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import TypedDict

import numpy as np

from rlprep.errors import InputError
from rlprep.loader import table as tables


class OrderOptions(TypedDict, total=False):
    shuffle: bool
    seed: int
    epoch: int
    rank: int
    world_size: int
    drop_last: bool
    even: bool
    repeat: int | bool


@dataclass(frozen=True)
class Order:
    """These settings fix the order of the rows, and which of them one worker of one rank gets."""

    batch_size: int
    shuffle: bool = True
    seed: int = 0
    epoch: int = 0
    rank: int = 0
    world_size: int = 1
    drop_last: bool = False
    even: bool = False
    repeat: int | bool = 1  # epochs; True: without end
    worker: int = 0
    workers: int = 1

    def __post_init__(self) -> None:
        for name, least in {"batch_size": 1, "seed": 0, "epoch": 0, "rank": 0, "world_size": 1}.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        if not isinstance(self.repeat, bool):
            whole_number("repeat", self.repeat, 1)
        if self.rank >= self.world_size:
            raise InputError(f"rank is {self.rank}, but world_size is {self.world_size}.\nCount ranks from 0.")

    @property
    def epochs(self) -> int | None:
        return None if self.repeat is True else int(self.repeat) or 1

    def batch_edges(self, total: int) -> np.ndarray:
        """Return where in an epoch of `total` rows this worker's batches start, and where its last one ends."""
        size, ranks = self.batch_size, self.world_size
        if self.drop_last:
            total -= total % (size * ranks)
        start, stop = total * self.rank // ranks, total * (self.rank + 1) // ranks
        edges = np.append(np.arange(start, stop, size), stop)
        if self.even:
            most = -(-total // (size * ranks))
            if total // ranks < most:
                raise InputError(
                    f"{total:,} rows cannot give {ranks} ranks the same number of batches of at most {size:,}.\n"
                    "Pass drop_last=True, or use fewer ranks."
                )
            if len(edges) - 1 < most:
                edges = np.insert(edges, -1, stop - 1)
        count = len(edges) - 1
        return edges[count * self.worker // self.workers : count * (self.worker + 1) // self.workers + 1]

    def stretch(
        self, table: tables.Table, counts: np.ndarray, epoch: int, start: int, stop: int
    ) -> Iterator[tuple[list[int], np.ndarray]]:
        """Yield the rows from `start` to `stop` of an epoch, as the row groups of each pool and the rows to take.

        Row group i contributes counts[i] rows.
        """
        edge = 0
        for number, pool in enumerate(self._pools(table, epoch)):
            count = int(counts[pool].sum())
            if max(start, edge) < min(stop, edge + count):
                rows = generator(self.seed, epoch, number + 1).permutation(count) if self.shuffle else np.arange(count)
                yield pool, rows[max(start - edge, 0) : stop - edge]
            edge += count

    def _pools(self, table: tables.Table, epoch: int) -> list[list[int]]:
        """Deal the row groups into pools of about equal size. Rows are shuffled only within their pool."""
        count = len(table.groups)
        if table.is_small:
            return [list(range(count))]
        numbers = generator(self.seed, epoch, 0).permutation(count) if self.shuffle else np.arange(count)
        sizes = np.array([group.bytes for group in table.groups], np.int64)[numbers]
        pools = -(-sizes.sum() // tables.POOL_BYTES)
        homes = (np.cumsum(sizes) - sizes / 2) // (sizes.sum() / pools)
        return [pool.tolist() for pool in np.split(numbers, np.flatnonzero(np.diff(homes)) + 1)]


def generator(seed: int, *purpose: int) -> np.random.RandomState:
    """Return a seeded RandomState. NumPy keeps only its draws the same in every release, as saved positions need."""
    return np.random.RandomState(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=purpose)))


def draw(count: int, seed: int | None, total: int) -> np.ndarray:
    """Draw `count` row numbers below `total`, with replacement."""
    if not total:
        raise InputError("there is nothing to sample from.\nChoose a split, or days, with rows.")
    return np.random.default_rng(seed).integers(total, size=whole_number("n", count, 1))


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} is {value!r}.\nGive a whole number, at least {least}.")
    return int(value)
