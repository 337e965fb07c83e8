"""Batches for torch's DataLoader. Importing this imports torch."""

from dataclasses import replace

import torch

from rlprep.loader.batch import Batch
from rlprep.loader.batches import Batches, Rows
from rlprep.loader.order import Order, whole_number


class _TensorBatches(Batches):
    def __next__(self) -> Batch:
        return super().__next__().to_torch()


class TorchDataset(torch.utils.data.IterableDataset):
    """For `DataLoader(batch_size=None)`. A rank gets the same batches with any number of workers."""

    def __init__(self, rows: Rows, order: Order) -> None:
        self._rows, self._order = rows, order
        self._all = Batches(rows, order)  # never started: it checks the arguments and counts
        self._epoch = torch.tensor(order.epoch).share_memory_()  # so that persistent workers see it change

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass."""
        self._epoch.fill_(whole_number("epoch", epoch, 0))

    def __len__(self) -> int:
        return len(self._all)

    def __iter__(self) -> Batches:
        worker = torch.utils.data.get_worker_info()
        share = {"worker": worker.id, "workers": worker.num_workers} if worker else {}
        return _TensorBatches(self._rows, replace(self._order, epoch=int(self._epoch), **share))


def process_group() -> dict[str, int]:
    """This process's place in distributed training, if that has been set up."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return {}
    return {"rank": torch.distributed.get_rank(), "world_size": torch.distributed.get_world_size()}
