"""Rows that only an engine can reach, such as a PCollection's, are first written to the build's scratch folder.

They are then computed once, and can be sampled, counted and read again as files are.
"""

import hashlib
import pickle
import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import pyarrow as pa

from rlprep.errors import InputError, RunError
from rlprep.pipelines.sources.base import Chunk, InputSplit, Source, Wanted
from rlprep.pipelines.sources.held import DictsSplit, TableSplit
from rlprep.schemas.spec import Spec
from rlprep.storage import Folder, open_file


@dataclass(frozen=True)
class StagedFile:
    location: str
    digest: bytes  # reaches the driver by another way than the file, so that no other file is ever unpickled
    rows: int
    size: int
    is_table: bool


def stage(rows: pa.Table | list[dict[str, Any]], folder: Folder, scratch: str) -> StagedFile:
    """Write some rows under a new name, so that a task which runs twice leaves a file that nobody reads."""
    is_table, name = isinstance(rows, pa.Table), f"{scratch}/input/{uuid.uuid4().hex}"
    data = TableSplit.of(rows).stream if is_table else pickle.dumps(rows)
    folder.write(name, data)
    return StagedFile(folder.locate(name), hashlib.sha256(data).digest(), len(rows), len(data), is_table)


@dataclass(frozen=True)
class _StagedSplit(InputSplit):
    knows_rows = True

    file: StagedFile
    rows_before: int

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        with open_file(self.file.location) as file:
            data = file.read()
        if hashlib.sha256(data).digest() != self.file.digest:
            raise RunError(f"{self.file.location} has changed since this build wrote it.\nRun the build again.")
        if self.file.is_table:
            return TableSplit(self.path, self.size, data, self.rows_before).chunks(wanted)
        return DictsSplit(self.path, self.size, pickle.loads(data), self.rows_before).chunks(wanted)


@dataclass(frozen=True)
class Staged:
    """An engine returns this in place of the data that it was given."""

    format: str
    name: str  # stands for the file in messages and in the quarantine
    files: Sequence[StagedFile]
    is_ordered: bool

    def open(self, spec: Spec) -> Source:
        if not self.is_ordered and re.search(r"\b_row\b", repr(spec)):
            raise InputError(
                f"the spec uses _row, and {self.name} has no order.\nUse a column that numbers or times the steps."
            )
        starts = accumulate((file.rows for file in self.files), initial=0)
        pairs = zip(self.files, starts, strict=False)
        return Source(self.format, [_StagedSplit(self.name, file.size, file, start) for file, start in pairs])
