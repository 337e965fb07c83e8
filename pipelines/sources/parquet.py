"""Parquet files. A large one is shared among tasks by row group."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlprep.errors import InputError
from rlprep.pipelines.sources.base import CHUNK_BYTES, SPLIT_BYTES, Chunk, File, InputSplit, Wanted
from rlprep.schemas.spec import Spec
from rlprep.storage import is_outage, open_file

_FIRST_ROWS = 64


def parquet_splits(file: File, spec: Spec) -> list[InputSplit]:
    return [ParquetSplit(file.path, *run) for run in row_group_runs(file)]


def row_group_runs(file: File) -> list[tuple[int, list[int] | None, int]]:
    """For each input split of a file: its bytes, its row groups, and the rows before them."""
    if file.size <= SPLIT_BYTES:
        return [(file.size, None, 0)]
    with open_parquet(file.path) as parquet:
        rows = np.array([parquet.metadata.row_group(at).num_rows for at in range(parquet.num_row_groups)])
    before, total = np.cumsum(rows) - rows, max(rows.sum(), 1)
    part = before * -(-file.size // SPLIT_BYTES) // total
    return [
        (int(file.size * rows[groups].sum() // total), groups.tolist(), int(before[groups[0]]))
        for groups in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(part)) + 1)
        if len(groups)
    ]


@dataclass(frozen=True)
class ParquetSplit(InputSplit):
    is_native = True

    groups: list[int] | None = None  # None: all
    rows_before: int = 0

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        with open_parquet(self.path) as parquet:
            yield from self.read(parquet, [name for name in parquet.schema_arrow.names if wanted(name)])

    def read(self, parquet: pq.ParquetFile, columns: list[str]) -> Iterator[Chunk]:
        groups = list(range(parquet.num_row_groups)) if self.groups is None else self.groups
        total = sum(parquet.metadata.row_group(at).num_rows for at in groups)
        if not total:
            return
        chosen = {"row_groups": groups, "columns": columns or parquet.schema_arrow.names[:1], "use_threads": False}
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
        if done != total:
            raise pa.ArrowInvalid(f"it holds {done:,} rows where its footer says {total:,}")


@contextmanager
def open_parquet(path: str, int96_unit: str = "ns") -> Iterator[pq.ParquetFile]:
    with open_file(path) as file:
        try:
            yield pq.ParquetFile(
                file,
                buffer_size=1 << 20,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=int96_unit,
            )
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            if is_outage(error):
                raise
            raise InputError(
                f"{path} is cut off, damaged or not Parquet: {str(error).strip()}\n"
                "Copy the file again, or remove it from the input."
            ) from None
