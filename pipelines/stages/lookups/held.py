"""A task holds all of a small table, and of a large one only the rows that its own keys ask for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.decode.kinds import type_for_all
from rlprep.pipelines.kernels.hashing import hash_values
from rlprep.pipelines.kernels.segments import Flags, Hashes, Ints, plain, to_numpy
from rlprep.pipelines.sources.base import InputSplit
from rlprep.pipelines.stages.lookups.index import Asked, Index
from rlprep.pipelines.stages.lookups.table import OWN_COLUMNS, LookupTable, in_schema
from rlprep.pipelines.stages.passes import Results

BROADCAST_BYTES = 24 << 20  # once decoded; a larger table goes through the engine's exchange


class HeldRows(ABC):
    schema: pa.Schema

    @abstractmethod
    def find(self, asked: Asked) -> tuple[pa.Table, Ints]:
        """Return some of the table's rows, and the place among them of each that is asked for, or -1."""

    def opened(self, input_split: InputSplit) -> "HeldRows":
        return self


@dataclass(frozen=True)
class Indexed(HeldRows):
    rows: pa.Table
    index: Index

    @classmethod
    def of(cls, rows: pa.Table) -> "Indexed":
        rows = rows.combine_chunks()
        return cls(rows, Index.of(plain(rows["key"]), to_numpy(plain(rows["time"]))))

    @property
    def schema(self) -> pa.Schema:
        return self.rows.schema

    def find(self, asked: Asked) -> tuple[pa.Table, Ints]:
        return self.rows, self.index.find(asked)


@dataclass(frozen=True)
class Partial(HeldRows):
    """Holds the rows of a large table for some keys and times. Any other is found by reading the table again."""

    table: LookupTable
    schema: pa.Schema
    size: int  # of the whole table once it is decoded, in bytes
    results: Results | None = None  # of the pass that leaves each input split its rows
    held: Indexed | None = None
    answered: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))  # what `held` answers, in order

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"held": None, "answered": self.answered[:0]}  # a task has no use for the sample's rows

    def opened(self, input_split: InputSplit) -> "Partial":
        if self.results is None or input_split.number < 0:
            return self
        rows, answered = [], [self.answered[:0]]
        for block in self.results.load(input_split.number):
            if block.column_names == ["answered"]:
                answered.append(block["answered"].to_numpy())
            else:
                rows.append(block)
        held = Indexed.of(pa.concat_tables(rows) if rows else self.schema.empty_table())
        return replace(self, held=held, answered=np.sort(np.concatenate(answered)))

    def find(self, asked: Asked) -> tuple[pa.Table, Ints]:
        if self.held and _is_among(np.sort(asked.hashes()), self.answered).all():
            return self.held.find(asked)
        return scan(self.table, lambda: asked, may_hold_all=False).find(asked)


def scan(table: LookupTable, asking: Callable[[], Asked], may_hold_all: bool = True) -> HeldRows:
    """Read a whole table and settle its types. If it proves large, keep only the rows for what `asking` returns."""
    types: dict[str, dict[pa.DataType, bool]] = {name: {kind: True} for name, kind in OWN_COLUMNS.items()}
    chunks: list[pa.Table] = []
    narrowing, size = None, 0
    for chunk in (each for number in range(len(table.input_splits)) for each in table.chunks(number)):
        for name, column in zip(chunk.column_names, chunk.columns, strict=True):
            own = types.setdefault(name, {})
            own[column.type] = own.get(column.type) or column.null_count < len(column)
        chunks.append(chunk)
        size += chunk.nbytes
        if size > BROADCAST_BYTES or not may_hold_all:
            narrowing = narrowing or _Narrowing(asking().distinct())
            narrowing.add(chunks)
            chunks = []
    schema = pa.schema({name: type_for_all(own) for name, own in types.items()})
    parts = [in_schema(each, schema) for each in (narrowing.chunks if narrowing else chunks)]
    rows = pa.concat_tables([schema.empty_table(), *parts]).combine_chunks()
    held = Indexed(rows, table.indexed(rows))
    if narrowing is None:
        return held
    return Partial(table, schema, size, None, held, np.sort(narrowing.asked.hashes()))


class _Narrowing:
    """Collects the rows of a table that answer some keys and times, in memory that does not grow with the table."""

    def __init__(self, asked: Asked) -> None:
        self.asked, self._hashes = asked, np.sort(hash_values(asked.keys, 0))
        self.chunks: list[pa.Table] = []

    def add(self, chunks: Iterable[pa.Table]) -> None:
        for chunk in chunks:
            self.chunks.append(
                take(chunk, np.flatnonzero(_is_among(hash_values(plain(chunk["key"]), 0), self._hashes)))
            )
        if sum(map(len, self.chunks)) > 3 * len(self._hashes):  # these keys have long histories
            keys, times = (pa.concat_arrays([plain(each[name]) for each in self.chunks]) for name in ("key", "time"))
            found = Index.of(keys, to_numpy(times)).find(self.asked)
            found, ends = np.unique(found[found >= 0]), np.cumsum(list(map(len, self.chunks)))
            own = np.split(found, np.searchsorted(found, ends[:-1]))
            parts = zip(self.chunks, own, ends, strict=True)
            self.chunks = [take(chunk, rows - (end - len(chunk))) for chunk, rows, end in parts if len(rows)]


def _is_among(hashes: Hashes, ordered: Hashes) -> Flags:
    if not len(ordered):
        return np.zeros(len(hashes), bool)
    found: Flags = ordered.take(np.searchsorted(ordered, hashes), mode="clip") == hashes
    return found
