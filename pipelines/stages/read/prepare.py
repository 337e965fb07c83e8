"""Prepares a log's rows before their columns get roles: it unnests and numbers them, adds columns and filters."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import Columns, wanted_by
from rlprep.pipelines.kernels.segments import Flags, to_numpy
from rlprep.pipelines.sources.base import Chunk, InputSplit, Wanted
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.stages.read.numbering import Numbering
from rlprep.transform.values import text_of

if TYPE_CHECKING:
    from rlprep.pipelines.stages.read.unnest import Unnesting


class RowStep(ABC):
    """One step of preparation. It is pickled, and threads may share it."""

    @abstractmethod
    def reads(self) -> list[str]:
        """Return the names and globs of the logged columns that it needs."""

    @abstractmethod
    def apply(self, rows: LoggedRows) -> LoggedRows:
        """Return the rows with other columns, or fewer of them. Raise `CellError` for a row that stops the build."""

    def opened(self, input_split: InputSplit) -> "RowStep":
        """Return the step for the chunks of one input split."""
        return self

    def roles(self) -> dict[str, str]:
        """Return the columns that it has used up, each under a name for its role. No glob of features takes them."""
        return {}

    def notices(self, counts: Counter[str], is_dated: bool) -> list[str]:
        """Return what the user should know, given `Stats.prepared` of the whole build, or raise `InputError`."""
        return []


@dataclass(frozen=True)
class Preparation:
    unnest: "Unnesting | None" = None
    order_columns: tuple[str, ...] = ()  # those of `_file` and `_row` that the spec uses
    steps: tuple[RowStep, ...] = ()

    def wanted(self, by_roles: Wanted) -> Wanted:
        """Return a test of whether a logged column is needed, by the roles or by the preparation."""
        own = wanted_by(
            [*(self.unnest.reads() if self.unnest else ()), *(name for step in self.steps for name in step.reads())]
        )
        return lambda name: by_roles(name) or own(name)

    def chunks(self, input_split: InputSplit, by_roles: Wanted) -> Iterator[Chunk]:
        """Yield an input split's chunks, unnested."""
        wanted = self.wanted(by_roles)
        return self.unnest.chunks(input_split, wanted) if self.unnest else input_split.chunks(wanted)

    def rows(self, input_split: InputSplit, by_roles: Wanted, first_row: int = 0) -> Iterator[LoggedRows]:
        """Yield the prepared rows of each chunk. `first_row` counts those of the file's earlier input splits."""
        numbering = Numbering(input_split, self.order_columns, first_row, bool(self.unnest))
        steps = [step.opened(input_split) for step in self.steps]
        for chunk in self.chunks(input_split, by_roles):
            rows = numbering.of(LoggedRows.of(input_split, chunk))
            for step in steps:
                with rows.located():
                    rows = step.apply(rows) if len(rows.positions) else rows
            yield rows


@dataclass(frozen=True)
class Where(RowStep):
    """Keeps the rows in which each of these columns has one of its listed values."""

    values: dict[str, list[Any]]

    def reads(self) -> list[str]:
        return list(self.values)

    def apply(self, rows: LoggedRows) -> LoggedRows:
        return rows.where(np.logical_and.reduce([is_among(rows.columns, *each) for each in self.values.items()]))


def is_among(columns: Columns, name: str, values: list[Any]) -> Flags:
    """Mark the rows in which a column has one of these values."""
    logged = scalars.texts(columns.or_nulls(name), name, untyped := columns.is_untyped(name))
    found = pc.is_in(logged, pa.array([text_of(value) or None for value in values], pa.string()))
    numeric = [float(value) for value in values if isinstance(value, int | float) and abs(value) < 2**53]
    if not numeric or not (untyped or any(isinstance(value, bool) for value in values)):
        return to_numpy(found)
    return to_numpy(found) | np.isin(scalars.numbers(logged, name).values, numeric)
