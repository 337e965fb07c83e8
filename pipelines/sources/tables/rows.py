"""This reads the live rows of a table's Parquet file. Tasks need only Arrow for that, and no table library."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from rlprep.arrays import keep
from rlprep.errors import InputError
from rlprep.pipelines.sources.base import Chunk, File, InputSplit, Wanted
from rlprep.pipelines.sources.parquet import ParquetSplit, open_parquet, row_group_runs
from rlprep.pipelines.sources.tables.columns import Column, has_ids
from rlprep.pipelines.sources.tables.deletes import DeletedPositions, EqualityDeletes, KeySet


@dataclass(frozen=True)
class LiveRows:
    """This holds what a table's metadata says about one of its files."""

    columns: tuple[Column, ...]
    partition: dict[str, Any] = field(default_factory=dict)  # the values of columns that the file need not hold
    deleted: DeletedPositions = field(default_factory=DeletedPositions)
    deleted_keys: tuple[EqualityDeletes, ...] = ()

    def digest(self, of_columns: int) -> int:
        """Return a hash that changes whenever the file would give other rows. `of_columns` hashes the columns."""
        return xxhash.xxh3_64_intdigest(repr((self.partition, self.deleted, self.deleted_keys)).encode(), of_columns)

    def input_splits(self, file: File) -> list[InputSplit]:
        # A partition column that a task does not ask for is offered as a folder's is, which `init` goes by.
        folders = {name: "" if value is None else str(value) for name, value in self.partition.items()}
        return [LiveSplit(file.path, *run, live=self, constants=folders) for run in row_group_runs(file)]


@dataclass(frozen=True)
class LiveSplit(ParquetSplit):
    """This input split leaves out deleted rows. Its positions are those in the file, where they still count."""

    live: LiveRows = field(kw_only=True)

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        live = self.live
        columns = [column for column in live.columns if wanted(column.name)] or [live.columns[0]]
        keys = [key for deletes in live.deleted_keys for key in deletes.keys]
        deleted_keys = [(deletes.keys, _read_keys(deletes)) for deletes in live.deleted_keys]
        with open_parquet(self.path, int96_unit="us") as parquet:
            stored = _Stored(self.path, parquet.schema_arrow, [*columns, *keys], live.partition)
            is_deleted = live.deleted.flags(parquet.metadata.num_rows) if live.deleted.bits else None
            for chunk in self.read(parquet, stored.names):
                rows = pa.table(stored.values(chunk.rows, columns), [column.name for column in columns])
                gone = [known.holds(stored.values(chunk.rows, own)) for own, known in deleted_keys]
                gone += [] if is_deleted is None else [is_deleted[chunk.positions - 1]]
                if gone:
                    is_live = ~np.logical_or.reduce(gone)
                    yield Chunk(keep(rows, is_live), chunk.positions[is_live], chunk.share)
                else:
                    yield Chunk(rows, chunk.positions, chunk.share)


class _Stored:
    """This knows where one file holds some of its table's columns."""

    def __init__(self, path: str, schema: pa.Schema, columns: Sequence[Column], partition: dict[str, Any]) -> None:
        fields = list(schema)
        if not has_ids(fields) and not any(column.stored_as or column.field_id is None for column in columns):
            raise InputError(
                f"{path} has no field ids, and its table has no name mapping for it.\n"
                "Set the table's property schema.name-mapping.default, or rewrite the file."
            )
        places = {id(column): column.place_in(fields) for column in columns}
        self._names = {key: fields[place].name for key, place in places.items() if place is not None}
        self._path, self._partition = path, partition
        self.names = list(dict.fromkeys(self._names.values()))

    def values(self, rows: pa.Table, columns: Sequence[Column]) -> list[pa.Array]:
        return [self._values(rows, column) for column in columns]

    def _values(self, rows: pa.Table, column: Column) -> pa.Array:
        if id(column) not in self._names:
            return column.repeated(self._partition.get(column.name, column.default), len(rows))
        stored = rows[self._names[id(column)]]
        try:
            return column.conform(stored.chunk(0) if stored.num_chunks == 1 else stored.combine_chunks())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise InputError(
                f'{self._path} holds "{column.name}" as {stored.type}, and its table says {column.type}: {error}\n'
                "Rewrite the file with the table's own tools, or leave the column out."
            ) from None


def _read_keys(deletes: EqualityDeletes) -> KeySet:
    parts = []
    for path in deletes.paths:
        with open_parquet(path, int96_unit="us") as parquet:
            stored = _Stored(path, parquet.schema_arrow, deletes.keys, {})
            parts.append(stored.values(parquet.read(stored.names, use_threads=False), deletes.keys))
    return KeySet([pa.concat_arrays(list(column)) for column in zip(*parts, strict=True)])
