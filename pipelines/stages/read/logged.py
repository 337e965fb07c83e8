"""Holds the rows of a chunk while they are still under the log's own column names."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.decode.columns import CellError, Columns
from rlprep.pipelines.kernels.segments import Flags, Ints
from rlprep.pipelines.sources.base import Chunk, InputSplit
from rlprep.pipelines.stages.stats import Stats


@dataclass(frozen=True)
class LoggedRows:
    input_split: InputSplit
    chunk: Chunk  # as it was read, before any filter
    columns: Columns
    positions: Ints
    filtered: tuple[tuple[Columns, Flags], ...] = ()  # for each filter, the rows that it saw and which it took
    unreadable_rows: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # their `_row`, if that is in use
    counted: tuple[Stats, ...] = ()  # by the steps that prepared the rows

    @classmethod
    def of(cls, input_split: InputSplit, chunk: Chunk) -> "LoggedRows":
        return cls(input_split, chunk, Columns(chunk.rows, chunk.untyped, input_split.constants), chunk.positions)

    def where(self, kept: Flags) -> "LoggedRows":
        """Return the rows that are marked. The ledger counts the others as filtered."""
        if kept.all():
            return self
        filtered = (*self.filtered, (self.columns, ~kept))
        return replace(self, columns=self.columns.where(kept), positions=self.positions[kept], filtered=filtered)

    def with_columns(self, added: Mapping[str, pa.Array]) -> "LoggedRows":
        return replace(self, columns=self.columns.with_columns(added))

    def counting(self, counts: Mapping[str, int]) -> "LoggedRows":
        """Return the rows with these counts for `Stats.prepared`."""
        return replace(self, counted=(*self.counted, Stats(prepared=Counter(counts)))) if counts else self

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
