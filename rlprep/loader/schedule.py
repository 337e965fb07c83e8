"""This module says which stretches of which epochs a worker gives, and which are left when all workers stop."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlprep.errors import InputError
from rlprep.loader.order import Order, whole_number

Stretch = tuple[int, int, int]  # an epoch, counted from the first, and where some rows start and stop in its order


@dataclass(frozen=True)
class Left:
    """These stretches are left of the first `epochs` epochs, which other ranks began. Later epochs are whole."""

    epochs: int = 0
    stretches: tuple[Stretch, ...] = ()

    @property
    def rows(self) -> int:
        return sum(stop - start for _, start, stop in self.stretches)

    def between(self, low: int, high: int) -> Iterator[Stretch]:
        """Yield the rows from `low` to `high` of all the stretches, laid end to end."""
        for epoch, start, stop in self.stretches:
            if max(low, 0) < min(high, stop - start):
                yield epoch, start + max(low, 0), min(start + high, stop)
            low, high = low - (stop - start), high - (stop - start)

    def to_json(self) -> list[Any]:
        return [self.epochs, *map(list, self.stretches)]

    @classmethod
    def from_json(cls, saved: Sequence[Any], total: int) -> "Left":
        epochs, *rest = saved
        left = cls(whole_number("left", epochs, 0), tuple((int(at), int(low), int(high)) for at, low, high in rest))
        if not all(0 <= epoch < epochs and 0 <= start < stop <= total for epoch, start, stop in left.stretches):
            raise InputError("this position names rows that the data lacks.\nLoad what state_dict gave, unchanged.")
        return left


class Schedule:
    """One worker's rows come in rounds. What is `left` is the first, and is dealt out as each later epoch is."""

    def __init__(self, order: Order, total: int, left: Left) -> None:
        self.order, self.total, self.left = order, total, left
        self._first, self._later = order.batch_edges(left.rows), order.batch_edges(total)
        self._epochs = None if order.epochs is None else max(order.epochs - left.epochs, 0)

    @property
    def batch_counts(self) -> tuple[int, int]:
        """Return the number of batches in the first round, and in each later one."""
        return len(self._first) - 1, len(self._later) - 1

    @property
    def batches(self) -> float:
        """Return the number of batches in all rounds, which may be infinite."""
        first, later = self.batch_counts
        return first + (later and later * (np.inf if self._epochs is None else self._epochs))

    def rows_in(self, batches: int) -> int:
        """Return the number of rows in this many batches from the start."""
        first, later = self.batch_counts
        if batches <= first:
            return int(self._first[batches] - self._first[0])
        epochs, rest = divmod(batches - first, later)
        return int(
            self.rows_in(first) + epochs * (self._later[-1] - self._later[0]) + self._later[rest] - self._later[0]
        )

    def stretches(self, done: int) -> Iterator[Stretch]:
        """Yield the stretches that follow the first `done` rows."""
        yield from self.left.between(int(self._first[0]) + done, int(self._first[-1]))
        if self.batch_counts[1]:
            for epoch in itertools.islice(itertools.count(), self._epochs_done(done)[0], self._epochs):
                yield self.left.epochs + epoch, *self._rest_of(epoch, done)

    def _epochs_done(self, done: int) -> tuple[int, int]:
        """Return how many of the later rounds the first `done` rows complete, and how many rows they have beyond."""
        return divmod(max(done - int(self._first[-1] - self._first[0]), 0), int(self._later[-1] - self._later[0]))

    def _rest_of(self, epoch: int, done: int) -> tuple[int, int]:
        """Return where the rows of one of the later rounds start and stop, without the first `done` of all."""
        start, stop = int(self._later[0]), int(self._later[-1])
        complete, beyond = self._epochs_done(done)
        return (start if epoch > complete else start + beyond if epoch == complete else stop), stop


def left_after(progress: Sequence[tuple[Schedule, int]]) -> Left:
    """Return what is left once each worker of each rank, in that order, has given so many rows."""
    total, before = progress[0][0].total, progress[0][0].left
    spans = [(int(each._first[0]) + done, int(each._first[-1])) for each, done in progress]
    stretches = [part for span in _undone(spans, before.rows) for part in before.between(*span)]
    busy = [(each, done) for each, done in progress if each.batch_counts[1]]
    reached = [each._epochs_done(done) for each, done in busy]
    begun = max((complete + bool(beyond) for complete, beyond in reached), default=0)
    for epoch in range(min(reached, default=(0, 0))[0], begun):
        spans = [each._rest_of(epoch, done) for each, done in busy]
        stretches += [(before.epochs + epoch, *span) for span in _undone(spans, total)]
    return Left(before.epochs + begun, tuple(stretches))


def _undone(spans: list[tuple[int, int]], total: int) -> list[tuple[int, int]]:
    """Join the spans that touch. What `drop_last` would have left out is added, unless the round is over."""
    joined: list[tuple[int, int]] = []
    if any(start < stop for start, stop in spans):
        for start, stop in [*spans, (spans[-1][1], total)]:
            if start < stop:
                joined.append((joined.pop()[0] if joined and joined[-1][1] == start else start, stop))
    return joined
