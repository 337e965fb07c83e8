"""This module iterates over batches. The iterator reads ahead, and can save its position and resume from it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from rlprep.errors import InputError
from rlprep.loader.batch import Batch
from rlprep.loader.columns import Columns, concatenate, take
from rlprep.loader.order import Order
from rlprep.loader.position import Position, Saved, states_in
from rlprep.loader.schedule import Schedule
from rlprep.loader.table import Table

Picker = Callable[[np.ndarray], Columns]
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class TableRows:
    """This tells the iterator what to make batches of: a table's rows, or in a subclass, parts of those rows."""

    table: Table
    names: list[str]
    present: Callable[[Columns], Batch]

    @cached_property
    def counts(self) -> np.ndarray:
        """Return how many rows each row group contributes to an epoch."""
        return np.diff(self.table.edges)

    def picker(self, pool: Columns) -> Picker:
        """Return a function that copies rows, given their numbers, out of a pool of decoded row groups."""
        return partial(take, pool)

    def identity(self) -> dict[str, Any]:
        """Return a fingerprint of the data, so that a position saved on other data is refused."""
        return {"data": self.table.fingerprint()}


class Batches(Iterator[Batch]):
    """This iterator gives one rank's batches, for one or more epochs."""

    def __init__(self, rows: TableRows, order: Order) -> None:
        self._rows, self._order = rows, order
        total = int(rows.counts.sum())
        self._position = Position(order, total, rows.table.version, rows.identity())
        if order.epochs is None and order.workers == 1 and not self._position.schedule.batches:
            raise InputError(
                f"there is no batch to repeat: rank {order.rank} gets none from {total:,} rows.\n"
                "Use more rows, fewer ranks or, with drop_last, a smaller batch."
            )
        self._stream: RowStream | None = None

    def __len__(self) -> int:
        """Return the number of batches from start to end, including those already given."""
        if self._order.epochs is None:
            raise TypeError("batches that repeat without end have no length")
        return int(self._position.schedule.batches)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        schedule, done = self._position.schedule, self._position.done
        # A stream that has raised cannot go on. Dropping it makes the next call try the same batch again.
        stream, self._stream = self._stream, None
        if done >= schedule.batches:
            self._position.is_finished = True
            raise StopIteration
        given = schedule.rows_in(done)
        stream = stream or RowStream(self._rows, schedule, given)
        batch = self._rows.present(stream.take(schedule.rows_in(done + 1) - given))
        self._stream, self._position.done = stream, done + 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        """Return the iterator's position, as a few plain values that fit JSON."""
        return self._position.state_dict()

    def load_state_dict(self, state: Saved) -> None:
        """Go on from a position saved with the same data and arguments, but for the number of ranks.

        Give a list with the position of each rank, or that of one rank if all had taken as many batches.
        """
        self._position.load(states_in(state), self._order.epoch)
        self._stream = None


class RowStream:
    """This gives the rows of a schedule that follow the first `done`, as many at a time as are asked for."""

    def __init__(self, rows: TableRows, schedule: Schedule, done: int) -> None:
        pools = _pools(rows, schedule, done)
        self._ahead = pools if rows.table.is_small else _read_ahead(pools)
        self._pick: Picker | None = None
        self._waiting = np.arange(0)

    def take(self, size: int) -> Columns:
        parts = []
        while size:
            if not len(self._waiting):
                self._pick = None  # frees this pool before the one after the next is begun
                self._pick, self._waiting = next(self._ahead)
            assert self._pick
            chosen, self._waiting = self._waiting[:size], self._waiting[size:]
            parts.append(self._pick(chosen))
            size -= len(chosen)
        return concatenate(parts)


def _pools(rows: TableRows, schedule: Schedule, done: int) -> Iterator[tuple[Picker, np.ndarray]]:
    order = schedule.order
    for epoch, start, stop in schedule.stretches(done):
        for groups, chosen in order.stretch(rows.table, rows.counts, order.epoch + epoch, start, stop):
            yield rows.picker(rows.table.read(groups, rows.names)), chosen


def _read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield the same items, making each in a thread while the one before it is in use."""
    executor = ThreadPoolExecutor(1, "rlprep-ahead")
    try:
        coming = executor.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = executor.submit(next, items, None)
            yield item
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
