"""Keeps the rows of a chunk that pass `input.where`, still under the log's own column names."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.errors import InputError
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, Columns
from rlprep.pipelines.kernels.segments import Flags, Ints, to_numpy
from rlprep.pipelines.sources.base import Chunk, InputSplit
from rlprep.transform.values import text_of


@dataclass(frozen=True)
class LoggedRows:
    input_split: InputSplit
    chunk: Chunk
    columns: Columns
    positions: Ints

    @classmethod
    def of(cls, input_split: InputSplit, chunk: Chunk, where: dict[str, list[Any]]) -> "LoggedRows":
        rows = cls(input_split, chunk, Columns(chunk.rows, chunk.untyped, input_split.constants), chunk.positions)
        if not where:
            return rows
        with rows.located():
            kept = np.logical_and.reduce([_is_among(rows.columns, name, values) for name, values in where.items()])
        return cls(input_split, chunk, rows.columns.where(kept), chunk.positions[kept])

    @contextmanager
    def located(self) -> Iterator[None]:
        """Add the file and the position to an error about one of these rows."""
        try:
            yield
        except CellError as error:
            place = (
                self.input_split.place(int(self.positions[error.row])) if len(self.positions) else self.input_split.path
            )
            raise InputError(f"{place}: {error}") from None
        except (UnicodeError, RecursionError) as error:
            cause = "text that is not Unicode" if isinstance(error, UnicodeError) else "a value nested too deep"
            place = self.input_split.place(int(self.positions[0]))
            raise InputError(f"{place} or a later row holds {cause}.\nFix it, or leave its column out.") from None


def _is_among(columns: Columns, name: str, values: list[Any]) -> Flags:
    logged = scalars.texts(columns.or_nulls(name), name, columns.untyped)
    found = pc.is_in(logged, pa.array([text_of(value) or None for value in values], pa.string()))
    numeric = [float(value) for value in values if isinstance(value, int | float) and abs(value) < 2**53]
    if not numeric or not (columns.untyped or any(isinstance(value, bool) for value in values)):
        return to_numpy(found)
    return to_numpy(found) | np.isin(scalars.numbers(logged, name).values, numeric)
