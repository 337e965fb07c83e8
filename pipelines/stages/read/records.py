"""Takes the lists out of a chunk's records, and makes rows of their entries, in Arrow or as dicts."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.codecs.printed import parse_cell
from rlprep.pipelines.decode.columns import SQL_NULL, CellError, Column, Columns, is_text
from rlprep.pipelines.decode.entries import holds_objects
from rlprep.pipelines.kernels.segments import Flags, Ints, is_list, is_valid, offsets_of, pick, unlist
from rlprep.pipelines.sources.base import Chunk, Wanted
from rlprep.pipelines.sources.chunking import RowSizes
from rlprep.transform.values import fold

Rows: TypeAlias = pa.Table | list[dict[str, Any]]
_DICT_BYTES, _KEY_BYTES = 200, 50


@dataclass(frozen=True)
class Lists:
    """Holds the entries of one column's lists, end to end."""

    name: str
    path: list[str]  # the keys that lead to it
    entries: Column
    counts: Ints
    is_list: Flags  # a null is none
    is_broken: Flags  # neither a list nor a null


class Records(ABC):
    """Holds records without their lists, and those lists. The fields of the `spread` ones become columns too."""

    def __init__(self, rows: Rows, names: Sequence[str], spread: Sequence[str], wanted: Wanted) -> None:
        self.lists: list[Lists] = []
        for name in names:
            if found := self._detached(Columns(rows), name):
                rows, path, column = found
                self.lists.append(self._lists(name, path, column))
        self._wanted, self.outer = wanted, self._narrowed(rows, wanted)
        self._starts = [offsets_of(each.counts) for each in self.lists]
        self._spread = {each.name for each in self.lists if each.name in spread and holds_objects(each.entries)}

    def rows(self, records: Ints, places: Ints) -> Rows:
        """Return a row for each of these places in these records. Past the end of a list, its entry is null."""
        rows, objects = self._repeated(records), []
        for each, starts in zip(self.lists, self._starts, strict=True):
            entries = self._picked(each.entries, np.where(places < each.counts[records], starts[records] + places, -1))
            rows = self.put(rows, each.path, entries)
            objects += [entries] if each.name in self._spread else []
        for entries in objects:
            rows = self._with_fields(rows, entries)
        return rows

    def _detached(self, columns: Columns, name: str) -> tuple[Rows, list[str], Column] | None:
        """Return the rows with nulls in place of a column, the keys that lead to it, and the column."""
        logged = set(map(fold, columns.names))
        if fold(name) in logged:
            return self._replaced(columns.rows, name, None), [name], columns.or_nulls(name)
        for dot in re.finditer(r"\.", name):
            head, rest = name[: dot.start()], name[dot.end() :]
            if fold(head) in logged and (found := self._detached(columns.child(head), rest)):
                return self._replaced(columns.rows, head, found[0]), [head, *found[1]], found[2]
        return None

    @abstractmethod
    def sizes(self, counts: Ints) -> Ints:
        """Return about how many bytes each record takes, once it is this many rows."""

    @abstractmethod
    def put(self, rows: Any, path: list[str], values: Any) -> Rows:
        """Return rows that `rows` has made, with these values at a path."""

    @abstractmethod
    def _replaced(self, rows: Any, name: str, fields: Any) -> Rows:
        """Return a copy in which a column, however it was spelled, is null or has these fields."""

    @abstractmethod
    def _lists(self, name: str, path: list[str], column: Any) -> Lists: ...

    @abstractmethod
    def _narrowed(self, rows: Any, wanted: Wanted) -> Any: ...

    @abstractmethod
    def _repeated(self, records: Ints) -> Rows: ...

    @abstractmethod
    def _picked(self, entries: Any, index: Ints) -> Column: ...

    @abstractmethod
    def _with_fields(self, rows: Any, entries: Any) -> Rows:
        """Add each field of the entries as a column, unless the rows have one of that name."""


def records_of(chunk: Chunk, names: Sequence[str], spread: Sequence[str], wanted: Wanted) -> Records:
    """Keep a table in Arrow if its lists are typed, and turn it into dicts if they lie in text or in maps."""
    if isinstance(chunk.rows, list):
        return DictRecords(chunk.rows, names, spread, wanted, chunk.size)
    table, columns = chunk.rows, Columns(chunk.rows)
    found = {name: columns.get(name) for name in names}
    for name, column in found.items():
        if column is None and fold(name.partition(".")[0]) not in map(fold, columns.names):
            raise CellError(0, f'input.unnest names "{name}", and there is no such column.\nCorrect the name.')
    if not any(isinstance(each, list) or (each is not None and is_text(each.type)) for each in found.values()):
        return ArrowRecords(table, names, spread, wanted)
    rows = table.select([place for place, name in enumerate(table.column_names) if wanted(name)]).to_pylist()
    if chunk.untyped:
        rows = [{name: None if cell in ("", SQL_NULL) else cell for name, cell in row.items()} for row in rows]
    return DictRecords(rows, names, spread, wanted, 4 * table.nbytes)


class ArrowRecords(Records):
    def sizes(self, counts: Ints) -> Ints:
        sizes = np.diff(_bytes_before(self.outer, np.arange(len(counts) + 1))) * counts
        for each, starts in zip(self.lists, self._starts, strict=True):
            sizes += np.diff(_bytes_before(pa.table({"entries": each.entries}), starts))
        return sizes

    def put(self, rows: pa.Table, path: list[str], values: Any) -> pa.Table:
        if len(path) > 1:
            return self._replaced(rows, path[0], self.put(Columns(rows).child(path[0]).rows, path[1:], values))
        values, spelled = pa.array(values) if isinstance(values, list) else values, rows.column_names
        if (place := _place_of(path[0], spelled)) is None:
            return rows.append_column(path[0], values)
        return rows.set_column(place, spelled[place], values)

    def _replaced(self, rows: pa.Table, name: str, fields: pa.Table | None) -> pa.Table:
        return self.put(rows, [name], pa.nulls(len(rows)) if fields is None else fields.to_struct_array())

    def _lists(self, name: str, path: list[str], column: pa.Array) -> Lists:
        valid = is_valid(column)
        if is_list(column.type):
            counts, entries = unlist(column)
            return Lists(name, path, entries, counts, valid, valid & False)
        if valid.any():
            raise CellError(
                int(valid.argmax()), f'input.unnest names "{name}", which is {column.type}.\nName only lists there.'
            )
        return Lists(name, path, pa.nulls(0), np.zeros(len(column), np.int64), valid, valid)

    def _narrowed(self, rows: pa.Table, wanted: Wanted) -> pa.Table:
        # pandas' note would make the closing rows' nulls a sign that a column of whole floats held integers.
        rows = rows.replace_schema_metadata()
        return rows.select([place for place, name in enumerate(rows.column_names) if wanted(name)]).combine_chunks()

    def _repeated(self, records: Ints) -> pa.Table:
        return take(self.outer, records)

    def _picked(self, entries: pa.Array, index: Ints) -> pa.Array:
        is_run = len(index) and index[0] >= 0 and (np.diff(index) == 1).all()
        return entries.slice(index[0], len(index)) if is_run else pick(entries, index)

    def _with_fields(self, rows: pa.Table, entries: pa.Array) -> pa.Table:
        outer = set(rows.column_names)
        fields = zip(entries.type.names, entries.flatten(), strict=True)
        own = {name: values for name, values in fields if name not in outer and self._wanted(name)}
        return pa.table([*rows.columns, *own.values()], [*rows.column_names, *own])


class DictRecords(Records):
    def __init__(self, rows: Rows, names: Sequence[str], spread: Sequence[str], wanted: Wanted, size: int) -> None:
        self._size = size
        super().__init__(rows, names, spread, wanted)

    def sizes(self, counts: Ints) -> Ints:
        outer = np.fromiter(map(_weight, self.outer), np.int64, len(counts))
        return counts * (outer + self._size // max(int(counts.sum()), 1))

    def put(self, rows: list[dict[str, Any]], path: list[str], values: Any) -> list[dict[str, Any]]:
        key = path[0]
        if len(path) > 1:
            values = self.put([dict(row[key]) for row in rows], path[1:], values)
        for row, value in zip(rows, values, strict=True):
            row[key] = value
        return rows

    def _replaced(self, rows: list[dict[str, Any]], name: str, fields: list[Any] | None) -> list[dict[str, Any]]:
        spellings = [key for key in Columns(rows).names if fold(key) == fold(name)]
        copies = list(map(dict, rows))
        for key in () if name in spellings and len(spellings) == 1 else spellings:
            for row in copies:
                if name not in row:
                    row.pop(key, None)
        return self.put(copies, [name], [None] * len(rows) if fields is None else fields)

    def _lists(self, name: str, path: list[str], column: list[Any]) -> Lists:
        cells = [parse_cell(cell) if type(cell) is str else cell for cell in column]
        valid = np.array([isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0 for cell in cells], bool)
        lists = [cell if ok else () for cell, ok in zip(cells, valid, strict=True)]
        # SQL prints an empty array as {}.
        is_broken = np.array([not (ok or cell is None or cell == {}) for cell, ok in zip(cells, valid, strict=True)])
        entries = [*chain.from_iterable(lists), None]  # the last is what an index of -1 picks
        return Lists(name, path, entries, np.fromiter(map(len, lists), np.int64, len(lists)), valid, is_broken)

    def _narrowed(self, rows: list[dict[str, Any]], wanted: Wanted) -> list[dict[str, Any]]:
        kept = set(filter(wanted, Columns(rows).names))
        return [{key: value for key, value in row.items() if key in kept} for row in rows]

    def _repeated(self, records: Ints) -> list[dict[str, Any]]:
        return list(map(dict.copy, map(self.outer.__getitem__, records.tolist())))

    def _picked(self, entries: list[Any], index: Ints) -> list[Any]:
        return list(map(entries.__getitem__, index.tolist()))

    def _with_fields(self, rows: list[dict[str, Any]], entries: list[Any]) -> list[dict[str, Any]]:
        pairs = zip(rows, entries, strict=True)
        return [{**entry, **row} if type(entry) is dict or isinstance(entry, Mapping) else row for row, entry in pairs]


def _place_of(name: str, names: list[str]) -> int | None:
    folded = list(map(fold, names))
    return names.index(name) if name in names else folded.index(fold(name)) if fold(name) in folded else None


def _bytes_before(table: pa.Table, rows: Ints) -> Ints:
    batches = table.to_batches() if len(table) else []
    return RowSizes(table.schema).before(batches[0], rows) if batches else rows * 0


def _weight(value: Any, depth: int = 0) -> int:
    """Return about how many bytes a value adds to each row that repeats it, once those are decoded."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict | list | tuple) and depth < 4:
        items = value.values() if isinstance(value, dict) else value
        return _DICT_BYTES + sum(_KEY_BYTES + _weight(item, depth + 1) for item in items)
    return int(getattr(value, "nbytes", 0))
