"""The fixed sample of the input from which the layout is inferred."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.decode.columns import Column, Columns, is_all_null
from rlprep.pipelines.sources.base import InputSplit, Wanted
from rlprep.pipelines.stages.read.logged import LoggedRows

Result = TypeVar("Result")
_SAMPLE_BYTES = 32 << 20
_FEWEST_SPLITS, _MOST_SPLITS = 4, 64


class Sample:
    """The first rows of input splits that are spread evenly over the input."""

    def __init__(self, input_splits: Sequence[InputSplit], wanted: Wanted, where: dict[str, list[Any]]) -> None:
        self.size = sum(input_split.size for input_split in input_splits)
        count = min(
            max(_SAMPLE_BYTES * len(input_splits) // max(self.size, 1), _FEWEST_SPLITS), _MOST_SPLITS, len(input_splits)
        )
        chosen = dict.fromkeys(np.linspace(0, len(input_splits) - 1, count).round().astype(int).tolist())
        self.parts: list[LoggedRows] = []
        self._unfiltered: list[Columns] = []
        self._bytes = 0.0
        unreadable = None
        for number, index in enumerate(
            [*chosen, *(index for index in range(len(input_splits)) if index not in chosen)]
        ):
            if number >= len(chosen) and self.parts:
                break
            input_split, share = input_splits[index], 1.0
            for chunk in input_split.chunks(wanted):
                if chunk.unreadable and not unreadable:
                    unreadable = f"{input_split.place(chunk.unreadable[0][0])} is {excerpt(chunk.unreadable[0][1])}"
                if len(chunk.positions):
                    self._unfiltered.append(Columns(chunk.rows, chunk.untyped, input_split.constants))
                    rows = LoggedRows.of(input_split, chunk, where)
                    if len(rows.positions):
                        self.parts.append(rows)
                        share = chunk.share
                        break
                    del self._unfiltered[_MOST_SPLITS:]
            self._bytes += input_split.size * share
        if unreadable and not self._unfiltered:
            raise InputError(f"no row can be read: {unreadable}.\nCheck the file, or name its format in input.format.")

    @property
    def is_empty(self) -> bool:
        """The input has no row at all, whatever `input.where` says."""
        return not self._unfiltered

    @property
    def scale(self) -> float:
        """How many times larger the input is."""
        return self.size / self._bytes if self._bytes else 1.0

    def has(self, name: str) -> bool:
        return any(
            columns.get(name) is not None for columns in [part.columns for part in self.parts] or self._unfiltered
        )

    def had_before_filter(self, name: str) -> bool:
        return any(columns.get(name) is not None for columns in self._unfiltered)

    def each(self, name: str, look: Callable[[Column, LoggedRows], Result]) -> list[Result]:
        """What `look` finds in each part where the column has a value."""
        results: list[Result] = []
        for part in self.parts:
            with part.located():
                column = part.columns.get(name)
                if column is not None and not is_all_null(column):
                    results.append(look(column, part))
        return results
