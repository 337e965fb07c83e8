"""These input splits hold their rows themselves, as an Arrow table or as dicts."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.segments import offsets_of
from rlprep.pipelines.sources.base import CHUNK_BYTES, Chunk, InputSplit, Wanted
from rlprep.pipelines.sources.chunking import regrouped, runs_of, widened

NAME = "the data"
_DICT_CHUNK_BYTES = 4 * CHUNK_BYTES  # as Python objects, which are several times larger than Arrow's values


@dataclass(frozen=True)
class TableSplit(InputSplit):
    is_native = knows_rows = True

    stream: bytes  # Arrow IPC, since a pickled slice would carry the whole table
    rows_before: int = 0

    @classmethod
    def of(cls, table: pa.Table, path: str = NAME, rows_before: int = 0) -> "TableSplit":
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return cls(path, sink.tell(), sink.getvalue().to_pybytes(), rows_before)

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        table = pa.ipc.open_stream(self.stream).read_all()
        done = 0
        for part in regrouped(table.to_batches(), widened(CHUNK_BYTES, table.num_columns)):
            positions, done = np.arange(len(part)) + (self.rows_before + done + 1), done + len(part)
            yield Chunk(part, positions, done / len(table))


@dataclass(frozen=True)
class DictsSplit(InputSplit):
    knows_rows = True

    rows: list[dict[str, Any]]
    rows_before: int

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        before = offsets_of(np.array([sum(map(sys.getsizeof, row.values())) for row in self.rows], np.int64))
        for start, stop in runs_of(before, _DICT_CHUNK_BYTES):
            positions, size = np.arange(start, stop) + (self.rows_before + 1), int(before[stop] - before[start])
            yield Chunk(self.rows[start:stop], positions, stop / len(self.rows), size=size)
