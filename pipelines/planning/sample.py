"""The layout of a log is inferred from a fixed sample of its rows, which this module reads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.decode.columns import Column, Columns, is_all_null, wanted_by
from rlprep.pipelines.sources.base import InputSplit, Wanted
from rlprep.pipelines.sources.chunking import regrouped
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.stages.read.prepare import Preparation, RowStep

Result = TypeVar("Result")
_SAMPLE_BYTES = 32 << 20  # of the input splits that are sampled, where they are small
_DECODED_BYTES = 128 << 20  # of all parts together
_FEWEST_SPLITS, _MOST_SPLITS = 4, 64


class Sample:
    """A sample holds the first rows of input splits that are spread evenly over the input, each as one part."""

    def __init__(self, input_splits: Sequence[InputSplit], wanted: Wanted, preparation: Preparation) -> None:
        self.preparation = preparation
        self.size = sum(input_split.size for input_split in input_splits)
        fitting = _SAMPLE_BYTES * len(input_splits) // max(self.size, 1)
        count = min(max(fitting, _FEWEST_SPLITS), _MOST_SPLITS, len(input_splits))
        chosen = dict.fromkeys(np.linspace(0, len(input_splits) - 1, count).round().astype(int).tolist())
        self.parts: list[LoggedRows] = []
        self._unfiltered: list[Columns] = []  # rows of the chunks from which a filter took some
        self._part_bytes = _DECODED_BYTES // max(count, 1)
        self._unreadable = ""
        self._bytes = sum(self._read(input_splits[index], wanted) for index in chosen)
        for index, input_split in enumerate(input_splits):
            if not self.parts and index not in chosen:
                self._bytes += self._read(input_split, wanted)
        if self._unreadable and self.is_empty:
            raise InputError(
                f"no row can be read: {self._unreadable}.\nCheck the file, or name its format in input.format."
            )

    def _read(self, input_split: InputSplit, wanted: Wanted) -> float:
        """Add the first rows that pass the filters as a part, and return the stored bytes up to the last of them."""
        share_before = 0.0
        for rows in self.preparation.rows(input_split, wanted):
            chunk, count = rows.chunk, len(rows.positions)
            if chunk.unreadable and not self._unreadable:
                position, text = chunk.unreadable[0]
                self._unreadable = f"{input_split.place(position)} is {excerpt(text)}"
            if rows.filtered and len(self._unfiltered) < _MOST_SPLITS:
                self._unfiltered.append(_head(rows.filtered[0][0], chunk.size, _DECODED_BYTES // _MOST_SPLITS))
            if count:
                first = _head(rows.columns, chunk.size * count // len(chunk.positions), self._part_bytes)
                positions = rows.positions[: len(first)]
                own = replace(chunk, rows=first.rows, positions=positions)
                self.parts.append(LoggedRows(input_split, own, first, positions))
                return input_split.size * (share_before + (chunk.share - share_before) * len(first) / count)
            share_before = chunk.share
        return input_split.size

    @property
    def is_empty(self) -> bool:
        """Return whether the input has no row at all, whatever the filters say."""
        return not self.parts and not self._unfiltered

    @property
    def scale(self) -> float:
        """Return how many times larger the input is than the sample."""
        return self.size / self._bytes if self._bytes else 1.0

    def has(self, name: str) -> bool:
        return any(
            columns.get(name) is not None for columns in [part.columns for part in self.parts] or self._unfiltered
        )

    def had_before_filter(self, name: str) -> bool:
        return self.has(name) or any(columns.get(name) is not None for columns in self._unfiltered)

    def each(self, name: str, look: Callable[[Column, LoggedRows], Result]) -> list[Result]:
        """Return what `look` finds in each part where the column has a value."""
        results: list[Result] = []
        for part in self.parts:
            with part.located():
                column = part.columns.get(name)
                if column is not None and not is_all_null(column):
                    results.append(look(column, part))
        return results


class Preview:
    """Holds sampled rows as the steps of preparation that are planned so far leave them, to plan the next one by."""

    def __init__(self, input_splits: Sequence[InputSplit], names: Sequence[str], preparation: Preparation) -> None:
        self.preparation = preparation
        self._parts = Sample(input_splits, wanted_by(names), preparation).parts
        self._pending: list[RowStep] = []

    @property
    def parts(self) -> list[LoggedRows]:
        while self._pending:
            step, parts = self._pending.pop(0), []
            for part in self._parts:
                with part.located():
                    parts.append(step.apply(part))
            self._parts = [part for part in parts if len(part.positions)]
        return self._parts

    def add(self, step: RowStep) -> None:
        self.preparation = replace(self.preparation, steps=(*self.preparation.steps, step))
        self._pending.append(step)

    def has(self, name: str) -> bool:
        return any(part.columns.get(name) is not None for part in self.parts)

    def first_chunks(self, names: Sequence[str]) -> Iterator[LoggedRows]:
        """Yield the whole chunks from which the parts were taken, with only these columns and so at their longest."""
        for part in self.parts:
            every = self.preparation.rows(part.input_split, wanted_by(names))
            yield next(rows for rows in every if len(rows.positions))

    def all_names(self) -> list[str]:
        """Return the names of the first part's columns, with those that nothing reads."""
        every = self.preparation.rows(self.parts[0].input_split, lambda _: True)
        return next((rows.columns.names for rows in every if len(rows.positions)), [])


def _head(columns: Columns, size_as_dicts: int, size: int) -> Columns:
    """Return as many of the first rows as take about `size` bytes."""
    total = len(columns)
    if isinstance(columns.rows, list):
        return columns.head(min(max(total * size // size_as_dicts, 1), total)) if size_as_dicts else columns
    if columns.rows.get_total_buffer_size() <= size:
        return columns
    return columns.head(len(next(regrouped(columns.rows.to_batches(), size, total))))
