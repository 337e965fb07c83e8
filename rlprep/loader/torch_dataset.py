"""This module gives batches to torch's DataLoader. Importing it imports torch.

A dataset is often made before the process group, so its rank is looked up for each pass. A DataLoader's worker may have
no group to ask, so the training process leaves the rank, with the epoch, in memory that its workers share.
"""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any
from weakref import WeakSet

import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import IterableDataset, get_worker_info

from rlprep.errors import InputError
from rlprep.loader.batch import Batch
from rlprep.loader.batches import Batches, TableRows
from rlprep.loader.order import Order, whole_number
from rlprep.loader.position import Position, Saved, State, states_in
from rlprep.loader.ranks import Place, current_place, place_in_group

_datasets: "WeakSet[TorchDataset]" = WeakSet()
# The shared memory holds the epoch, the rank and the number of ranks, and then:
_LOADS = 3  # how many positions the training process has loaded
_IN_WORKERS = 4  # whether the latest pass ran in workers
_TAKEN = 5  # from here, for each worker that has taken the loaded position, the number of workers in its pass
_MOST_WORKERS = 1024


class TorchDataset(IterableDataset):
    """Pass this to `DataLoader(batch_size=None)`. A rank gets the same batches with any number of workers."""

    def __init__(self, rows: TableRows, order: Order, given: Collection[str] = ()) -> None:
        """`given` names the options that the user set. Without a rank among them, the process's own counts."""
        self._rows, self._order = rows, order
        self._finds_rank = "rank" not in given and ("world_size" not in given or order.world_size > 1)
        self._shared = torch.tensor([order.epoch, *Place(), 0, 0, *[0] * _MOST_WORKERS])
        self._has_epoch = "epoch" in given  # if not, a loaded position brings its own
        self._loaded: list[State] | None = None  # where the next pass starts
        self._loads = 0  # as this copy of the dataset knows them
        self._is_own_load = False  # a worker has loaded its own position
        self._position: Position | None = None  # of the latest pass in this process
        self._owner: tuple[int, int] | None = None  # the ids of the process and the object that write to it
        self._update_shared()
        Batches(rows, self._order_now())  # never started: it checks the arguments

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass."""
        self._update_shared()
        self._shared[0] = whole_number("epoch", epoch, 0)
        self._has_epoch = True

    def state_dict(self) -> dict[str, Any]:
        """Return the position of the latest pass, as a few plain values that fit JSON."""
        self._update_shared()
        if self._shared[_IN_WORKERS] and not get_worker_info():
            raise InputError(
                "the batches were made in a DataLoader's workers, so only the loader knows how many were used.\n"
                "Save the state of torchdata's StatefulDataLoader, or use num_workers=0."
            )
        return (self._position or self._begin(self._loaded)._position).state_dict()

    def load_state_dict(self, state: Saved) -> None:
        """Make the next pass go on from a saved position, with any number of ranks and workers.

        Give one rank's position if all had taken as many batches, or else a list with that of each. The state of a
        StatefulDataLoader serves as a position.
        """
        self._update_shared()
        states = states_in(state)
        self._begin(None)._position.check(states)
        self._loaded, self._position, self._is_own_load = states, None, bool(get_worker_info())
        if not self._is_own_load:
            self._loads += 1
            self._shared[_LOADS], self._shared[_IN_WORKERS:] = self._loads, 0

    def __len__(self) -> int:
        self._update_shared()
        return len(Batches(self._rows, self._order_now()))

    def __iter__(self) -> Iterator[Batch]:
        self._update_shared()
        worker = get_worker_info()
        if self._loads != self._shared[_LOADS]:
            return iter(_refuse_late_position, None)  # raising here would end the worker, and lose the message
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        taken = self._shared[_TAKEN:]
        # Each pass gets new copies of the dataset in its workers, and only the first may start from the position.
        is_due = self._is_own_load or (not taken[number] and int(taken.max()) in (0, workers))
        batches = self._begin(self._loaded if is_due else None)
        taken[number], self._shared[_IN_WORKERS] = workers if is_due else int(taken.max()), bool(worker)
        self._loaded, self._position = None, batches._position
        return batches

    def _begin(self, loaded: list[State] | None) -> Batches:
        order = self._order_now()
        if worker := get_worker_info():
            order = replace(order, worker=worker.id, workers=worker.num_workers)
        batches = (_RanksBatches if self._finds_rank else _TensorBatches)(self._rows, order, self._has_epoch)
        if loaded:
            batches.load_state_dict(loaded)
        return batches

    def __getstate__(self) -> dict[str, Any]:
        self._update_shared()  # a worker that is spawned starts from this state
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        _datasets.add(self)

    def _update_shared(self) -> None:
        """In the training process, write the current rank to the memory that the workers read."""
        if get_worker_info() and self._owner:
            return
        if self._owner != (owner := (os.getpid(), id(self))):  # ranks that got one dataset must not share its memory
            self._shared, self._owner = self._shared.clone().share_memory_(), owner
            _datasets.add(self)
        if self._finds_rank and (place := current_place()):  # a rank's own child, which has none, keeps the rank's
            self._shared[1:_LOADS] = torch.tensor(place)

    def _order_now(self) -> Order:
        epoch, rank, world_size = self._shared[:_LOADS].tolist()
        if world_size == 1:
            return replace(self._order, epoch=epoch)
        if self._order.world_size not in (1, world_size):
            raise InputError(
                f"world_size is {self._order.world_size}, but this process is one of {world_size}.\nPass rank too."
            )
        return replace(self._order, epoch=epoch, rank=rank, world_size=world_size)


class _TensorBatches(Batches):
    def __init__(self, rows: TableRows, order: Order, has_epoch: bool) -> None:
        super().__init__(rows, order)
        self._has_epoch = has_epoch

    def load_state_dict(self, state: Saved) -> None:
        """Finish the saved pass. Another epoch may have been set only if that pass has no batch left."""
        states = states_in(state)
        self._position.check(states)
        epoch = whole_number("epoch", states[0].get("epoch"), 0)
        if epoch == self._order.epoch or not self._has_epoch:
            self._position.load(states, epoch)
            self._stream = None
        elif not self._position.has_ended(states):
            raise InputError(
                f"this position lies within epoch {epoch}, and the epoch is set to {self._order.epoch}.\n"
                f"Call set_epoch({epoch}) for the pass that resumes."
            )

    def __next__(self) -> Batch:
        return super().__next__().to_torch()


class _RanksBatches(_TensorBatches):
    """These batches are for a rank that was looked up, and fail if a later process group gives another rank."""

    def __next__(self) -> Batch:
        assumed = Place(self._order.rank, self._order.world_size)
        if get_worker_info():
            return _WorkersBatch.arrive(assumed, super().__next__())
        _check_place(assumed)
        return super().__next__()


class _WorkersBatch(Batch):
    """This is unpickled in the training process as a plain `Batch`, or as an error if it is for another rank.

    Nothing else of ours runs there when a DataLoader begins a pass with workers that are already running.
    """

    @classmethod
    def arrive(cls, assumed: Place, columns: dict[str, Any]) -> Any:
        if get_worker_info():
            batch = cls._of(columns)
            vars(batch)["_assumed"] = assumed
            return batch
        try:
            _check_place(assumed)
        except InputError:
            # DataLoader raises this in the batch's turn, and so not for one that a new pass discards.
            return ExceptionWrapper(where="in a DataLoader's worker")
        return Batch._of(columns)

    def __reduce__(self) -> tuple[Any, ...]:
        columns = dict(self.items())
        return (self.arrive, (self._assumed, columns)) if vars(self) else (Batch._of, (columns,))


def _refuse_late_position() -> Batch:
    raise InputError(
        "the position was loaded after these persistent workers had started, so they do not have it.\n"
        "Call load_state_dict before the first pass, or make a new DataLoader."
    )


def _check_place(assumed: Place) -> None:
    if (actual := place_in_group()) and actual != assumed and actual.world_size > 1:
        raise InputError(
            f"these batches are those of rank {assumed.rank} of {assumed.world_size}, but this process has since "
            f"become rank {actual.rank} of {actual.world_size}.\n"
            "After init_process_group, call set_epoch on the dataset and begin a new pass."
        )


def _before_fork() -> None:
    for dataset in list(_datasets):
        dataset._update_shared()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_before_fork)
