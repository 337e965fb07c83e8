"""This module iterates over batches. The iterator reads ahead, and can save its position and resume from it."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from rlprep.errors import InputError, listing
from rlprep.loader.batch import Batch
from rlprep.loader.columns import Columns, concatenate, take
from rlprep.loader.order import Order, whole_number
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
        self._edges = order.batch_edges(total)
        if order.epochs is None and order.workers == 1 and len(self._edges) == 1:
            raise InputError(
                f"there is no batch to repeat: rank {order.rank} gets none from {total:,} rows.\n"
                "Use more rows, fewer ranks or, with drop_last, a smaller batch."
            )
        self._done = 0
        self._stream: Iterator[Batch] | None = None

    def __len__(self) -> int:
        """Return the number of batches from start to end, including those already given."""
        if self._order.epochs is None:
            raise TypeError("batches that repeat without end have no length")
        return (len(self._edges) - 1) * self._order.epochs

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        # A generator that has raised would seem finished. Dropping it makes the next call try the same batch again.
        stream, self._stream = self._stream or _stream(self._rows, self._order, self._edges, self._done), None
        batch = next(stream)
        self._stream, self._done = stream, self._done + 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        """Return the iterator's position, as a few plain values that fit JSON."""
        return {"batches": self._done, "version": self._rows.table.version, **self._settings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a position saved by an iterator with the same data and arguments."""
        if changed := [name for name, value in self._settings.items() if state.get(name) != value]:
            was = listing(f"other {name}" if name == "data" else f"{name}={state.get(name)}" for name in changed)
            raise InputError(
                f"this position was saved with {was}.\n"
                f"Resume with the same arguments, split and days, on rlprep.load(..., version={state.get('version')})."
            )
        self._done, self._stream = whole_number("batches", state.get("batches"), 0), None

    @cached_property
    def _settings(self) -> dict[str, Any]:
        order = {name: value for name, value in asdict(self._order).items() if name != "repeat"}
        return {**self._rows.identity(), **order}


def _stream(rows: TableRows, order: Order, edges: np.ndarray, done: int) -> Iterator[Batch]:
    """Yield the batches that follow the first `done`. `edges` says where each batch of an epoch starts and ends."""
    if len(edges) == 1:
        return
    first_epoch, first_batch = divmod(done, len(edges) - 1)

    def epochs() -> Iterator[tuple[int, np.ndarray]]:
        for number in itertools.islice(itertools.count(), first_epoch, order.epochs):
            yield order.epoch + number, edges[first_batch if number == first_epoch else 0 :]

    def pools() -> Iterator[tuple[Picker, np.ndarray]]:
        for epoch, left in epochs():
            for groups, chosen in order.stretch(rows.table, rows.counts, epoch, left[0], left[-1]):
                yield rows.picker(rows.table.read(groups, rows.names)), chosen

    ahead = pools() if rows.table.is_small else _read_ahead(pools())
    waiting = np.arange(0)
    for _, left in epochs():
        for size in np.diff(left):
            parts = []
            while size:
                if not len(waiting):
                    pick = None  # frees this pool before the one after the next is begun
                    pick, waiting = next(ahead)
                assert pick
                chosen, waiting = waiting[:size], waiting[size:]
                parts.append(pick(chosen))
                size -= len(chosen)
            yield rows.present(concatenate(parts))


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
