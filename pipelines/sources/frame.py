"""A Spark frame. The driver sees its first rows and its count, and the executors read the rest."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rlprep.pipelines.sources.base import Chunk, Piece, Wanted

FRAME = "the frame"


@dataclass(frozen=True)
class PartitionPiece(Piece):
    """Made on the executor that reads it."""

    partition: int
    batches: Iterator[pa.RecordBatch]

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        rows = 0
        for batch in self.batches:
            positions, rows = np.arange(len(batch)) + rows + 1, rows + len(batch)
            yield Chunk(pa.table(batch), positions, extent=rows)

    def place(self, position: int) -> str:
        return f"{self.path}, partition {self.partition}, row {position}"
