"""Parquet files. A large one is shared among tasks by row group."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlprep.errors import InputError
from rlprep.pipelines.sources.base import CHUNK_BYTES, PIECE_BYTES, Chunk, File, Piece, Wanted
from rlprep.schemas.spec import Spec
from rlprep.storage import is_outage, open_file

_FIRST_ROWS = 64


def parquet_pieces(file: File, spec: Spec) -> list[Piece]:
    if file.size <= PIECE_BYTES:
        return [ParquetPiece(file.path, file.size)]
    with _opened(file.path) as parquet:
        rows = np.array([parquet.metadata.row_group(at).num_rows for at in range(parquet.num_row_groups)])
    before, total = np.cumsum(rows) - rows, max(rows.sum(), 1)
    part = before * -(-file.size // PIECE_BYTES) // total
    return [
        ParquetPiece(file.path, int(file.size * rows[groups].sum() // total), groups.tolist(), int(before[groups[0]]))
        for groups in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(part)) + 1)
    ]


@dataclass(frozen=True)
class ParquetPiece(Piece):
    groups: list[int] | None = None  # None: all
    rows_before: int = 0

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        with _opened(self.path) as parquet:
            names = parquet.schema_arrow.names
            groups = list(range(parquet.num_row_groups)) if self.groups is None else self.groups
            total = sum(parquet.metadata.row_group(at).num_rows for at in groups)
            if not total:
                return
            columns = [name for name in names if wanted(name)] or names[:1]
            chosen = {"row_groups": groups, "columns": columns, "use_threads": False}
            size = total
            if total > _FIRST_ROWS:
                # Encoded sizes say little about decoded ones, so a few rows are measured.
                first = next(parquet.iter_batches(_FIRST_ROWS, **chosen))
                size = min(max(CHUNK_BYTES * len(first) // max(first.nbytes, 1), 1), 1 << 17)
            done = 0
            for batch in parquet.iter_batches(size, **chosen):
                positions = np.arange(len(batch)) + (self.rows_before + done + 1)
                done += len(batch)
                yield Chunk(pa.Table.from_batches([batch]), positions, done / total)


@contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    with open_file(path) as file:
        try:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            if is_outage(error):
                raise
            raise InputError(
                f"{path} is cut off, damaged or not Parquet: {str(error).strip()}\n"
                "Copy the file again, or remove it from the input."
            ) from None
