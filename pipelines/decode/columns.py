"""This finds a chunk's columns by name, dotted path or glob."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import compress, islice
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep, take
from rlprep.errors import InputError
from rlprep.pipelines.codecs.printed import BLANK, parse_cell, spells_nested
from rlprep.pipelines.decode.tensors import has_tensors, shaped
from rlprep.pipelines.kernels.segments import is_list, offsets_of, plain, unlist
from rlprep.transform.values import fold

# Rows from JSON stay Python values until their role is known, since Arrow would read each sparse map as a struct.
Column: TypeAlias = pa.Array | list[Any]
_STACKED_CELLS = 1 << 17
_LONG_RUN = 200  # rows; runs that long are quicker to copy whole than row by row
_ENCODED_NAMES = pa.list_(pa.dictionary(pa.int32(), pa.string()))
ORDER_COLUMNS = ("_file", "_row", "_env", "_group")  # where a row stands in the input; globs pass over them
SQL_NULL = "\\N"  # as PostgreSQL, MySQL and Hive write a null into text


class CellError(InputError):
    """A value stops the build. The reader adds the file and the position of its `row`."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = int(row)


def is_glob(name: str) -> bool:
    return "*" in name or "?" in name


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def wanted_by(names: Iterable[str]) -> Callable[[str], bool]:
    """Return a test of whether a top-level column can serve any of these names, paths and globs."""
    heads = {name[: dot.start()] for name in map(fold, names) for dot in re.finditer(r"\.|$", name)}
    globs = [head for head in heads if is_glob(head)]
    return lambda column: (folded := fold(column)) in heads or any(fnmatchcase(folded, glob) for glob in globs)


def nested(column: Column) -> Column:
    """Parse each cell of text as JSON or as a printed value, and turn each list of pairs into a map."""
    if not isinstance(column, list):
        return nested(column.to_pylist()) if is_text(column.type) else column
    kinds = set(map(type, column))
    if str in kinds:
        column = [parse_cell(cell) if type(cell) is str else cell for cell in column]
    if kinds & {str, list, np.ndarray}:
        first = next((cell for cell in column if isinstance(cell, list | np.ndarray) and len(cell)), None)
        if first is not None and _is_pair(first[0]):
            return list(map(_pairs_as_map, column))
    return column


def _is_pair(item: Any) -> bool:
    """Return whether an item is a map's entry, which Arrow gives as a tuple and BigQuery writes as an object."""
    if type(item) is tuple and len(item) == 2:
        return type(item[0]) is str or (type(item[0]) is int and type(item[1]) is not int)
    return type(item) is dict and item.keys() == {"key", "value"} and type(item["key"]) in (str, int)


def _pairs_as_map(cell: Any) -> Any:
    if not isinstance(cell, list | np.ndarray) or not all(map(_is_pair, cell)):
        return cell
    return dict(item if type(item) is tuple else (item["key"], item["value"]) for item in cell)


def holds_nested(column: Column, parse_text: bool = True) -> bool:
    """Return whether most values are maps or lists, in their own type or written out as text."""
    if not isinstance(column, list) and not is_text(column.type):
        return bool(pa.types.is_nested(column.type))
    cells = column if isinstance(column, list) else column.slice(0, 5000).to_pylist()
    values = list(islice((cell for cell in cells if not _is_blank(cell)), 50))
    return sum(map(_is_nested if parse_text else _is_nested_value, values)) * 2 > len(values)


def _is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().lower() in BLANK
    return cell is None or (isinstance(cell, float) and cell != cell)


def _is_nested(cell: Any) -> bool:
    if isinstance(cell, str):
        return spells_nested(cell)
    return _is_nested_value(cell)


def _is_nested_value(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple) or getattr(value, "ndim", 0) > 0


def is_all_null(column: Column) -> bool:
    if isinstance(column, list):
        return all(cell is None for cell in column)
    is_blank = is_text(column.type) and not pc.any(pc.not_equal(column, "")).as_py()
    return bool(column.null_count == len(column) or is_blank)


class Columns:
    """This looks up a chunk's columns. An exact name wins, then one in another case or spacing, then a dotted path."""

    def __init__(
        self,
        rows: pa.Table | list[Any],
        untyped: bool = False,
        constants: Mapping[str, str] | None = None,
        added: Mapping[str, pa.Array] | None = None,
    ) -> None:
        self.rows, self.untyped, self.constants = rows, untyped, constants or {}
        self.added = added or {}  # columns that were not logged; each hides a logged one of its name
        self._added = {fold(name): column for name, column in self.added.items()}
        self._children: dict[str, Columns] = {}

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> list[str]:
        if not self.added:
            return self._logged_names
        return [*(name for name in self._logged_names if fold(name) not in self._added), *self.added]

    @cached_property
    def _logged_names(self) -> list[str]:
        if not isinstance(self.rows, list):
            return list(dict.fromkeys([*self.rows.column_names, *self.constants]))
        first = list(self.rows[0]) if self.rows else []
        others = sorted(set().union(*self.rows).difference(first), key=str)
        return list(dict.fromkeys(name for name in (*first, *others, *self.constants) if isinstance(name, str)))

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        return _spellings(tuple(self.names))

    def with_shapes(self) -> "Columns":
        """Return these columns with the axes of each Arrow tensor, which otherwise reads as one flat vector."""
        rows = self.rows
        if isinstance(rows, list) or not any(map(has_tensors, rows.schema.types)):
            return self
        arrays = [shaped(each.combine_chunks()) if has_tensors(each.type) else each for each in rows.columns]
        return Columns(pa.Table.from_arrays(arrays, rows.column_names), self.untyped, self.constants, self.added)

    def get(self, name: str) -> Column | None:
        if fold(name) in self._added:
            return self._added[fold(name)]
        spellings = self._spellings.get(fold(name))
        if spellings:
            return self._spelled(name, spellings)
        for dot in re.finditer(r"\.", name):
            if fold(name[: dot.start()]) in self._spellings:
                found = self.child(name[: dot.start()]).get(name[dot.end() :])
                if found is not None:
                    return found
        return None

    def is_untyped(self, name: str) -> bool:
        """Tell whether a column's text may stand for any type. That of a CSV file may, and an added column's not."""
        if not (self.untyped and self.added):
            return self.untyped
        return not any(fold(name[: dot.start()]) in self._added for dot in re.finditer(r"\.|$", name))

    def has_whole(self, name: str) -> bool:
        """Tell whether a column has this name, as opposed to a field of one."""
        return fold(name) in self._spellings

    def or_nulls(self, name: str) -> Column:
        column = self.get(name)
        return pa.nulls(len(self)) if column is None else column

    def encoded(self, name: str) -> Column:
        """Return a column as `or_nulls` does, except that lists of dictionary-encoded strings stay encoded."""
        is_logged = not isinstance(self.rows, list) and fold(name) not in self._added
        if is_logged and (place := self.rows.schema.get_field_index(name)) >= 0:  # type: ignore[union-attr]
            column = self.rows[place]
            if column.type == _ENCODED_NAMES and column.num_chunks == 1:
                return column.chunk(0)
        return self.or_nulls(name)

    def stacked(self, names: Iterable[str]) -> Iterator[tuple[list[str], pa.Array]]:
        """Yield groups of flat columns of one type, each as its names and their cells laid end to end.

        A name is passed over unless it is the exact name of one such column of a table.
        """
        if isinstance(self.rows, list) or not len(self.rows):
            return
        stored = self.rows.column_names
        places = {name: place for place, name in enumerate(stored)}
        if len(places) < len(stored):
            return
        names = [name for name in names if fold(name) not in self._added] if self.added else names
        table = self.rows.select([places[name] for name in names if name in places])
        count, groups = max(_STACKED_CELLS // len(table), 1), defaultdict(list)
        for place, kind in enumerate(table.schema.types):
            if pa.types.is_primitive(kind) or is_text(kind):
                groups[kind].append(place)
        for group in groups.values():
            for start in range(0, len(group), count):
                part = table.select(group[start : start + count]).combine_chunks().to_batches()[0]
                yield part.schema.names, self._without_sql_nulls(pa.concat_arrays(part.columns))

    def matching(self, pattern: str) -> list[str]:
        """Return the names and dotted paths that a glob matches."""
        found = list(_matching(tuple(self.names), pattern))
        for dot in re.finditer(r"\.", pattern):
            for name in _matching(tuple(self.names), pattern[: dot.start()]):
                found += [f"{name}.{path}" for path in self.child(name).matching(pattern[dot.end() :])]
        return list(dict.fromkeys(found))

    def child(self, name: str) -> "Columns":
        """Return the fields of a nested column as columns. A scalar column has none."""
        if name not in self._children:
            self._children[name] = Columns(fields_of(nested(self.or_nulls(name))))
        return self._children[name]

    def where(self, kept: Any) -> "Columns":
        rows = list(compress(self.rows, kept)) if isinstance(self.rows, list) else _kept_rows(self.rows, kept)
        return Columns(rows, self.untyped, self.constants, {name: keep(own, kept) for name, own in self.added.items()})

    def head(self, count: int) -> "Columns":
        """Return the first rows as a copy, so that the others can be freed."""
        first = np.arange(count)
        rows = self.rows[:count] if isinstance(self.rows, list) else take(self.rows, first)
        return Columns(rows, self.untyped, self.constants, {name: take(own, first) for name, own in self.added.items()})

    def with_columns(self, added: Mapping[str, pa.Array]) -> "Columns":
        """Return these columns and some more, which replace any of the same name."""
        hidden = set(map(fold, added))
        earlier = {name: column for name, column in self.added.items() if fold(name) not in hidden}
        columns = Columns(self.rows, self.untyped, self.constants, earlier | dict(added))
        columns._logged_names = self._logged_names  # finding those of dicts takes a look at every row
        return columns

    def without(self, names: Collection[str]) -> "Columns":
        """Return the columns that have none of these exact names."""
        if not names:
            return self
        if isinstance(self.rows, list):
            rows = [{name: value for name, value in row.items() if name not in names} for row in self.rows]
        else:
            rows = self.rows.select([place for place, name in enumerate(self.rows.column_names) if name not in names])
        constants = {name: value for name, value in self.constants.items() if name not in names}
        return Columns(
            rows, self.untyped, constants, {name: self.added[name] for name in self.added if name not in names}
        )

    def _spelled(self, name: str, spellings: list[str]) -> Column:
        if isinstance(self.rows, list):
            if len(spellings) == 1:
                spelling, constant = spellings[0], self.constants.get(spellings[0])
                return [row.get(spelling, constant) for row in self.rows]
            # Keys that meet in one row, such as t and T, are two columns.
            if not any(sum(key in row for key in spellings) > 1 for row in self.rows):
                return [next((row[key] for key in spellings if key in row), None) for row in self.rows]
            if name in spellings:
                return [row.get(name) for row in self.rows]
        if name not in spellings and len(spellings) > 1:
            raise CellError(0, f'"{name}" could mean "{spellings[0]}" or "{spellings[1]}".\nWrite it as the log does.')
        exact = name if name in spellings else spellings[0]
        assert not isinstance(self.rows, list)
        places = self.rows.schema.get_all_field_indices(exact)
        if len(places) > 1:
            raise CellError(0, f'two columns are named "{exact}".\nRename one of them.')
        if not places:
            return pa.repeat(self.constants[exact], len(self))
        return self._without_sql_nulls(plain(self.rows.column(places[0])))

    def _without_sql_nulls(self, column: pa.Array) -> pa.Array:
        if self.untyped and is_text(column.type) and (is_null := pc.equal(column, SQL_NULL)).true_count:
            return pc.if_else(is_null, "", column)
        return column


# The chunks of a file have the same names, and there may be thousands of them.
@lru_cache(16)
def _spellings(names: tuple[str, ...]) -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(fold(name), []).append(name)
    return spellings


@lru_cache(16)
def _matching(names: tuple[str, ...], pattern: str) -> tuple[str, ...]:
    folded = fold(pattern)
    return tuple(name for name in names if fnmatchcase(fold(name), folded) and name not in ORDER_COLUMNS)


def _kept_rows(table: pa.Table, kept: Any) -> pa.Table:
    """Do what `keep` does, but several times as fast on maps: by copying runs, or by filtering flat arrays."""

    def of_map(column: pa.Array) -> pa.Array:
        counts, pairs = unlist(column)
        entries, offsets = pa.array(np.repeat(kept, counts)), pa.array(offsets_of(counts[kept]), pa.int32())
        keys, items = (keep(each, entries) for each in pairs.flatten())
        nulls = keep(column.is_null(), kept) if column.null_count else None
        return pa.MapArray.from_arrays(offsets, keys, items, type=column.type, mask=nulls)

    is_map = [_is_flat_map(kind) for kind in table.schema.types]
    if not any(is_map) or not np.any(kept):
        return keep(table, kept)
    runs = np.flatnonzero(np.diff(np.asarray(kept, bool), prepend=False, append=False)).reshape(-1, 2)
    if len(runs) * _LONG_RUN < len(table) and len(batches := table.to_batches()) == 1:
        slices = [batches[0].slice(start, stop - start) for start, stop in runs.tolist()]
        return pa.Table.from_batches([pa.concat_batches(slices)])
    columns = [
        of_map(plain(each)) if own else keep(each, kept) for each, own in zip(table.columns, is_map, strict=True)
    ]
    return pa.Table.from_arrays(columns, table.column_names, metadata=table.schema.metadata)


def _is_flat_map(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) and all(
        pa.types.is_primitive(each) or is_text(each) for each in (kind.key_type, kind.item_type)
    )


def fields_of(column: Column) -> pa.Table | list[Any]:
    """Return the fields of a nested column as the rows of a table."""
    if not isinstance(column, list) and pa.types.is_struct(column.type) and column.type.num_fields:
        return pa.Table.from_arrays(column.flatten(), column.type.names)
    if isinstance(column, list):
        if set(map(type, column)) == {dict} and all(type(key) is str for key in set().union(*column)):
            return column
        cells = column
    elif is_list(column.type) or pa.types.is_map(column.type):
        cells = as_map(column).to_pylist(maps_as_pydicts="lossy")
    else:
        cells = [None] * len(column)
    pairs = (
        cell.items() if isinstance(cell, Mapping) else enumerate(cell) if _is_nested_value(cell) else ()
        for cell in cells
    )
    return [{str(key): value for key, value in each} for each in pairs]


def as_map(array: pa.Array) -> pa.Array:
    """Return a list of key and value structs as the map that it stands for, and any other array as it is."""
    if not (is_list(array.type) and pa.types.is_struct(array.type.value_type)):
        return array
    if array.type.value_type.names != ["key", "value"]:
        return array
    counts, pairs = unlist(array)
    offsets = pa.array([0, *counts.cumsum()], pa.int32())
    return pa.MapArray.from_arrays(offsets, *pairs.flatten(), mask=array.is_null())
