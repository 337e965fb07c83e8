"""This reads Parquet files. A large one is shared among tasks by row group."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.sources.base import CHUNK_BYTES, SPLIT_BYTES, Chunk, File, InputSplit, Wanted
from rlprep.pipelines.sources.chunking import regrouped, widened
from rlprep.pipelines.sources.row_groups import OpenParquet, RowGroups
from rlprep.schemas.spec import Spec
from rlprep.storage import is_outage, open_file


def parquet_splits(file: File, spec: Spec) -> list[InputSplit]:
    return [ParquetSplit(file.path, *run) for run in row_group_runs(file)]


def row_group_runs(file: File) -> list[tuple[int, list[int] | None, int]]:
    """Return, for each input split of a file, its bytes, its row groups and the count of rows before them."""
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
    is_native = knows_rows = True

    groups: list[int] | None = None  # None: all
    rows_before: int = 0

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        with open_parquet(self.path) as parquet:
            yield from self.read(parquet, [name for name in parquet.schema_arrow.names if wanted(name)])

    def read(self, parquet: OpenParquet, columns: list[str]) -> Iterator[Chunk]:
        groups = list(range(parquet.num_row_groups)) if self.groups is None else self.groups
        total = sum(parquet.metadata.row_group(at).num_rows for at in groups)
        if not total:
            return
        done, size = 0, widened(CHUNK_BYTES, len(columns))
        batches = RowGroups(parquet, columns or parquet.schema_arrow.names[:1]).batches(groups, size)
        for table in regrouped(batches, size):
            positions = np.arange(len(table)) + (self.rows_before + done + 1)
            done += len(table)
            yield Chunk(table.combine_chunks(), positions, done / total)
        if done != total:
            raise pa.ArrowInvalid(f"it holds {done:,} rows where its footer says {total:,}")


@contextmanager
def open_parquet(path: str, int96_unit: str = "ns") -> Iterator[OpenParquet]:
    with open_file(path) as file:
        try:
            yield OpenParquet(file, int96_unit)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            if is_outage(error):
                raise
            raise InputError(
                f"{path} is cut off, damaged or not Parquet: {str(error).strip()}\n"
                "Copy the file again, or remove it from the input."
            ) from None
