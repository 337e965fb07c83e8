"""This finds the values at a path into a row, such as `cart.items[1].price`, in any format.

Only those values go to DuckDB, which is many times faster than handing it a whole map, and needs no type for the rest.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import take
from rlprep.pipelines.codecs.printed import parse_cell
from rlprep.pipelines.decode.columns import Column, Columns, as_map, fields_of, is_text, nested
from rlprep.pipelines.decode.scalars import nulled
from rlprep.pipelines.kernels.segments import Ints, is_list, matches, offsets_of, pick, to_numpy, unlist
from rlprep.transform.lists import parse_list

MAY_BE_NESTED = r"^\s*([\[{(<]|[\w.]+\()"


@dataclass(frozen=True)
class Cells:
    """Holds one column's values as they were logged."""

    values: Column
    untyped: bool = False  # its text may stand for any type, as in CSV

    def __len__(self) -> int:
        return len(self.values)

    def at(self, index: Ints) -> "Cells":
        """Return the cells at these ascending places."""
        if len(index) == len(self):
            return self
        values = self.values
        return Cells(
            [values[at] for at in index.tolist()] if isinstance(values, list) else take(values, index), self.untyped
        )


@dataclass(frozen=True)
class Path:
    names: tuple[str, ...]  # joined by dots, as in `cart.items`
    keys: tuple[str | int, ...] = ()  # in brackets after those; a list's first item is 1, and its last is -1

    def __str__(self) -> str:
        return self.dotted + "".join(f"[{key!r}]" for key in self.keys)

    @property
    def dotted(self) -> str:
        return ".".join(self.names)

    def column_in(self, columns: Columns) -> str | None:
        """Return the column in which the path begins. A column whose own name holds a dot wins over a field."""
        ends = [dot.start() for dot in re.finditer(r"\.|$", self.dotted)]
        return next((self.dotted[:end] for end in reversed(ends) if columns.has_whole(self.dotted[:end])), None)

    def find(self, columns: Columns) -> Cells | None:
        """Return the path's values, or None if no row has its column or one of its dotted fields."""
        if (name := self.column_in(columns)) is None:
            return None
        values, fields = columns.get(name), self.dotted[len(name) + 1 :]
        untyped = columns.is_untyped(name) or (name in columns.constants and name not in columns.added)
        if untyped and isinstance(values, list) and set(map(type, values)) <= {str}:  # a folder's value, beside JSON
            values = pa.array(values, pa.string())
        if untyped and isinstance(values, pa.Array) and is_text(values.type):
            values = nulled(values, to_numpy(pc.equal(values, ""), False))
        if fields:
            values = _field(values, fields)
        for key in self.keys if values is not None else ():
            values = _item(values, key)
        return None if values is None else Cells(values, untyped and not fields and not self.keys)

    def cells(self, columns: Columns) -> Cells:
        found = self.find(columns)
        return Cells(pa.nulls(len(columns))) if found is None else found


def _field(column: Column, path: str) -> Column | None:
    head, _, rest = path.partition(".")
    if isinstance(column, pa.Array) and pa.types.is_map(as_map(column).type):
        whole: pa.Array = _item(column, path)
        if not rest or whole.null_count < len(whole):
            return whole
        return _field(_item(column, head), rest) if pa.types.is_nested(whole.type) else whole
    fields = Columns(fields_of(nested(column)))
    if fields.has_whole(path) or not rest:
        return fields.get(path)
    inner = fields.get(head)
    return None if inner is None else _field(inner, rest)


def _item(column: Column, key: str | int) -> Column:
    if isinstance(column, list):
        if not any(type(cell) is str for cell in column):
            column = nested(column)
        return [_item_of(cell, key) for cell in column]
    column = column.cast(pa.string()) if pa.types.is_integer(column.type) else as_map(column)  # as if it were CSV
    if pa.types.is_map(column.type):
        try:
            wanted = pa.scalar(key).cast(column.type.key_type)
        except pa.ArrowException:
            return pa.nulls(len(column), column.type.item_type)
        # Arrow's map_lookup takes several times as long.
        (counts, pairs), found = unlist(column), np.full(len(column), -1)
        entries = to_numpy(pc.indices_nonzero(pc.equal(pairs.field(0), wanted))).astype(np.int64)
        found[np.searchsorted(offsets_of(counts), entries, "right") - 1] = entries
        return pick(pairs.field(1), found)
    if is_list(column.type) and isinstance(key, int):
        counts, items = unlist(column)
        place = np.full(len(counts), key - 1) if key >= 0 else counts + key
        return pick(items, np.where((place >= 0) & (place < counts), offsets_of(counts)[:-1] + place, -1))
    if is_text(column.type) and isinstance(key, int) and key and not matches(column, MAY_BE_NESTED).any():
        return pc.utf8_slice_codeunits(column, key - (key > 0), key + (key < 0) or None)
    if is_text(column.type):
        return _item(column.to_pylist(), key)
    field = _field(column, str(key)) if pa.types.is_struct(column.type) else None
    return pa.nulls(len(column)) if field is None else field


def _item_of(cell: Any, key: str | int) -> Any:
    if type(cell) in (str, int):
        cell = str(cell)
        parsed = parse_cell(cell) if re.match(MAY_BE_NESTED, cell) else None
        if isinstance(parsed, str) and isinstance(key, int):  # such as DuckDB's [a, b]
            parsed = parse_list(cell)
        if not isinstance(parsed, dict | list | tuple):
            return None if isinstance(key, str) else cell[key - (key > 0) :][: bool(key) and -key <= len(cell)]
        cell = nested([parsed])[0]
    if isinstance(cell, Mapping):
        return cell[key] if key in cell else cell.get(str(key))
    if isinstance(cell, list | tuple | np.ndarray) and isinstance(key, int) and 0 < abs(key) <= len(cell):
        return cell[key - (key > 0)]
    return None
