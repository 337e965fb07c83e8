"""Reads a lookup's table, and checks that no key has two different rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rlprep.arrays import keep, take
from rlprep.errors import InputError, excerpt
from rlprep.pipelines.decode import passthrough, scalars
from rlprep.pipelines.decode.columns import CellError, Columns, is_text
from rlprep.pipelines.decode.kinds import cast_to
from rlprep.pipelines.decode.times import instants
from rlprep.pipelines.decode.typed_table import TableType
from rlprep.pipelines.kernels.hashing import hash_values
from rlprep.pipelines.kernels.rows import arrays_of
from rlprep.pipelines.kernels.segments import Flags, is_valid, plain, to_numpy
from rlprep.pipelines.sources.base import InputSplit
from rlprep.pipelines.stages.lookups.index import Index, joined_key
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.transform.values import fold

FIELD = "field."  # begins the name of each column that the lookup may add
OWN_COLUMNS = {"key": pa.string(), "time": pa.int64(), "piece": pa.int32(), "position": pa.int64()}


def key_parts(columns: Columns, names: Iterable[str]) -> list[pa.Array]:
    """Return a key's columns as text, in which 7, 7.0 and "7" agree."""
    return [scalars.texts(columns.or_nulls(name), name, columns.is_untyped(name)) for name in names]


@dataclass(frozen=True)
class LookupTable:
    name: str
    input_splits: Sequence[InputSplit]
    key: list[str]
    as_of: str | None
    table_type: TableType
    numeric: tuple[str, ...] = ()  # its features that are numbers in most rows

    def chunks(self, number: int) -> Iterator[pa.Table]:
        """Yield the rows of one input split that have a key, with `OWN_COLUMNS` and then their fields."""
        input_split = self.input_splits[number]
        for chunk in input_split.chunks(lambda _: True):
            for position, text in chunk.unreadable[:1]:
                raise InputError(
                    f"{input_split.place(position)} is {excerpt(text)}, which lookups.{self.name} cannot read.\n"
                    "Fix or remove that row."
                )
            if len(chunk.positions):
                with (rows := LoggedRows.of(input_split, chunk)).located():
                    table = self._decoded(rows, number)
                yield keep(table, table["key"].is_valid()) if table["key"].null_count else table

    def indexed(self, rows: pa.Table) -> Index:
        """Return the index of some rows, or raise `InputError` if two of them differ and share a key and a time."""
        index = Index.of(plain(rows["key"]), to_numpy(plain(rows["time"])))
        pairs = index.repeats()
        for name in rows.column_names if len(pairs[0]) else ():
            # The times agree, however they are spelled.
            if name.startswith(FIELD) and fold(name) != fold(f"{FIELD}{self.as_of}"):
                cells = [plain(take(rows[name], each)) for each in pairs]
                one, other = (hash_values(passthrough.as_logged(each, name, False), 0) for each in cells)
                if len(differing := np.flatnonzero(one != other)):
                    raise self._conflict(take(rows, [each[differing[0]] for each in pairs]), name)
        return index

    def _decoded(self, rows: LoggedRows, number: int) -> pa.Table:
        columns, count = rows.columns, len(rows.positions)
        for name in () if isinstance(columns.rows, list) else [*self.key, *filter(None, [self.as_of])]:
            if columns.get(name) is None:
                raise CellError(0, f'there is no column "{name}" for lookups.{self.name}.\nAdd it to this file.')
        keys, times = joined_key(key_parts(columns, self.key)), pa.array(np.zeros(count, np.int64))
        if self.as_of:
            times = instants(logged := columns.or_nulls(self.as_of), self.as_of, self.table_type.options)
            if (is_timeless := is_valid(keys) & ~is_valid(times)).any():
                raise CellError(
                    row := int(is_timeless.argmax()),
                    f'"{self.as_of}" is {scalars.cell(logged, row)}, and lookups.{self.name}.as_of needs a time.\n'
                    "Give each row the time from which it holds, such as 1970-01-01 if it always has.",
                )
        fields = self.table_type.arrays(columns, leave_out=self.key)
        for name in (each for each in self.numeric if is_text(fields[each].type)):
            self._check_numbers(name, fields[name], is_valid(keys))
        own = [keys, times, pa.array(np.full(count, number, np.int32)), pa.array(rows.positions)]
        return pa.table(dict(zip(OWN_COLUMNS, own, strict=True)) | {FIELD + name: fields[name] for name in fields})

    def _check_numbers(self, name: str, text: pa.Array, has_key: Flags) -> None:
        """Refuse a word among a feature's numbers, which would turn each of them into a category."""
        if (is_word := scalars.numbers(text, name, self.table_type.columns[name].decimal).garbage & has_key).any():
            raise CellError(
                row := int(is_word.argmax()),
                f'the feature "{name}" is {scalars.cell(text, row)}, and most of its values are numbers.\nGive the '
                f"number alone, or read the feature as categories with columns.types: {{{self.name}.{name}: string}}.",
            )

    def _conflict(self, pair: pa.Table, column: str) -> InputError:
        rows = sorted(pair.select([*OWN_COLUMNS, column]).to_pylist(), key=lambda row: (row["piece"], row["position"]))
        places = [self.input_splits[row["piece"]].place(row["position"]) for row in rows]
        return InputError(
            f"lookups.{self.name} has two different rows with the key {excerpt(rows[0]['key'])}"
            f'{" and one time" if self.as_of else ""}: "{column.removeprefix(FIELD)}" is '
            f"{excerpt(rows[0][column])} in {places[0]}, and {excerpt(rows[1][column])} in {places[1]}.\n"
            + ("Remove one of them." if self.as_of else "Remove one, or name the column of their times in as_of.")
        )


def in_schema(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return a chunk in the types that were settled for the whole table."""
    arrays, nulls = arrays_of(rows), pa.nulls(len(rows))
    return pa.table([cast_to(arrays.get(each.name, nulls), each.type) for each in schema], schema)
