"""The fixed sample of the input from which the layout is inferred."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, Column, Columns, is_all_null
from rlprep.pipelines.kernels.segments import Flags, Ints, to_numpy
from rlprep.pipelines.sources.base import Chunk, Piece, Wanted
from rlprep.transform.values import text_of

Result = TypeVar("Result")
_SAMPLE_BYTES = 32 << 20
_FEWEST_PIECES, _MOST_PIECES = 4, 64


@dataclass(frozen=True)
class Rows:
    """The rows of a chunk that pass `input.where`."""

    piece: Piece
    chunk: Chunk
    columns: Columns
    positions: Ints

    @classmethod
    def of(cls, piece: Piece, chunk: Chunk, where: dict[str, list[Any]]) -> "Rows":
        rows = cls(piece, chunk, Columns(chunk.rows, chunk.untyped, piece.constants), chunk.positions)
        if not where:
            return rows
        with rows.located():
            kept = np.logical_and.reduce([_is_among(rows.columns, name, values) for name, values in where.items()])
        return cls(piece, chunk, rows.columns.where(kept), chunk.positions[kept])

    @contextmanager
    def located(self) -> Iterator[None]:
        """Adds the file and the position to an error about one of these rows."""
        try:
            yield
        except CellError as error:
            place = self.piece.place(int(self.positions[error.row])) if len(self.positions) else self.piece.path
            raise InputError(f"{place}: {error}") from None
        except (UnicodeError, RecursionError) as error:
            cause = "text that is not Unicode" if isinstance(error, UnicodeError) else "a value nested too deep"
            place = self.piece.place(int(self.positions[0]))
            raise InputError(f"{place} or a later row holds {cause}.\nMend it, or leave its column out.") from None


class Sample:
    """The first rows of pieces that are spread evenly over the input."""

    def __init__(self, pieces: Sequence[Piece], wanted: Wanted, where: dict[str, list[Any]]) -> None:
        self.size = sum(piece.size for piece in pieces)
        count = min(max(_SAMPLE_BYTES * len(pieces) // max(self.size, 1), _FEWEST_PIECES), _MOST_PIECES, len(pieces))
        chosen = dict.fromkeys(np.linspace(0, len(pieces) - 1, count).round().astype(int).tolist())
        self.parts: list[Rows] = []
        self._unfiltered: list[Columns] = []
        self._bytes = 0.0
        unreadable = None
        for number, index in enumerate([*chosen, *(index for index in range(len(pieces)) if index not in chosen)]):
            if number >= len(chosen) and self.parts:
                break
            piece, share = pieces[index], 1.0
            for chunk in piece.chunks(wanted):
                if chunk.unreadable and not unreadable:
                    unreadable = f"{piece.place(chunk.unreadable[0][0])} is {excerpt(chunk.unreadable[0][1])}"
                if len(chunk.positions):
                    self._unfiltered.append(Columns(chunk.rows, chunk.untyped, piece.constants))
                    rows = Rows.of(piece, chunk, where)
                    if len(rows.positions):
                        self.parts.append(rows)
                        share = chunk.share
                        break
                    del self._unfiltered[_MOST_PIECES:]
            self._bytes += piece.size * share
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

    def each(self, name: str, look: Callable[[Column, Rows], Result]) -> list[Result]:
        """What `look` finds in each part where the column has a value."""
        results: list[Result] = []
        for part in self.parts:
            with part.located():
                column = part.columns.get(name)
                if column is not None and not is_all_null(column):
                    results.append(look(column, part))
        return results


def _is_among(columns: Columns, name: str, values: list[Any]) -> Flags:
    logged = scalars.texts(columns.or_nulls(name), name, columns.untyped)
    found = pc.is_in(logged, pa.array([text_of(value) or None for value in values], pa.string()))
    numeric = [float(value) for value in values if isinstance(value, int | float) and abs(value) < 2**53]
    if not numeric or not (columns.untyped or any(isinstance(value, bool) for value in values)):
        return to_numpy(found)
    return to_numpy(found) | np.isin(scalars.numbers(logged, name).values, numeric)
