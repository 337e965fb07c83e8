"""Gives rows the columns `_file` and `_row`, which say where in the input they stand."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.segments import Ints
from rlprep.pipelines.sources.base import Chunk, InputSplit
from rlprep.pipelines.stages.read.logged import LoggedRows


class Numbering:
    """Numbers the chunks of one input split, in turn. An unreadable row takes a number, and a blank line does not."""

    def __init__(self, input_split: InputSplit, names: tuple[str, ...], first_row: int, is_unnested: bool) -> None:
        self._input_split, self._names, self._next = input_split, names, input_split.first_row + first_row
        self._by_position = input_split.knows_rows and not is_unnested

    def of(self, rows: LoggedRows) -> LoggedRows:
        if not self._names:
            return rows
        added, unreadable = {}, rows.unreadable_rows
        if "_file" in self._names:
            added["_file"] = pa.repeat(self._input_split.name, len(rows.positions))
        if "_row" in self._names:
            numbers, unreadable = self._numbers(rows.chunk)
            added["_row"] = pa.array(numbers)
        added = {name: column for name, column in added.items() if rows.columns.get(name) is None}
        return replace(rows, columns=rows.columns.with_columns(added), unreadable_rows=unreadable)

    def _numbers(self, chunk: Chunk) -> tuple[Ints, Ints]:
        """Return the numbers of the chunk's rows, and those of its unreadable rows."""
        broken = np.array([position for position, _ in chunk.unreadable], np.int64)
        if self._by_position:
            return chunk.positions - 1, broken - 1
        first, self._next = self._next, self._next + len(chunk.positions) + len(broken)
        return (
            first + np.arange(len(chunk.positions)) + np.searchsorted(broken, chunk.positions),
            first + np.arange(len(broken)) + np.searchsorted(chunk.positions, broken, "right"),
        )
