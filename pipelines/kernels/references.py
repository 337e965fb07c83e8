"""Lets packed rows be moved by reference, so that their entries are copied only where they are used.

A reference is an Arrow binary view: 16 bytes that give a value's length and its place in a buffer.
"""

from collections.abc import Collection
from typing import Any

import pyarrow as pa

_REACH = 2**31 - 1  # a view's offset into its buffer has 31 bits


def referenced(column: Any) -> Any:
    """Return references to the rows of a packed column, without a copy. Any other column is returned as it is."""
    if column.type != pa.large_binary():
        return column
    if column.get_total_buffer_size() <= _REACH:
        return column.cast(pa.binary_view())
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array(list(map(referenced, column.chunks)), pa.binary_view())
    halves = column[: len(column) // 2], column[len(column) // 2 :]
    return pa.concat_arrays([referenced(pa.concat_arrays([half])) for half in halves])


def gathered(column: Any) -> Any:
    """Copy the rows that a column refers to into a packed column. Any other column is returned as it is."""
    return column.cast(pa.large_binary()) if column.type == pa.binary_view() else column


def with_references(table: pa.Table, packed: Collection[str]) -> pa.Table:
    """Return the table with references in place of the columns that are named in `packed`."""
    for place, field in enumerate(table.schema):
        if field.name in packed and field.type == pa.large_binary():
            table = table.set_column(place, field.with_type(pa.binary_view()), referenced(table.column(place)))
    return table


def without_references(table: pa.Table) -> pa.Table:
    """Return the table with a copy of every row that it refers to."""
    for place in [place for place, kind in enumerate(table.schema.types) if pa.types.is_binary_view(kind)]:
        table = table.set_column(place, table.field(place).with_type(pa.large_binary()), gathered(table.column(place)))
    return table
