"""This gives the rows of any format as Arrow columns with types, for a transform or a lookup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import Columns
from rlprep.pipelines.decode.kinds import ColumnType, Kind
from rlprep.pipelines.decode.paths import Cells, Path
from rlprep.pipelines.decode.stacks import AMOUNT
from rlprep.pipelines.kernels.segments import matches
from rlprep.schemas.spec import Input
from rlprep.transform.values import fold

_SAMPLED_ROWS = 5_000  # of each part


@dataclass(frozen=True)
class TableType:
    options: Input
    columns: dict[str, ColumnType]  # those of the sample, in its order

    @classmethod
    def of(cls, options: Input, sample: Sequence[Columns], declared: Mapping[str, str]) -> "TableType":
        heads = [each.head(min(len(each), _SAMPLED_ROWS)) for each in sample]
        names = dict.fromkeys(name for each in sample for name in each.names)
        cells = {name: [Path((name,)).cells(each) for each in heads] for name in names}
        return cls(options, {name: ColumnType.of(name, options, cells[name], declared.get(name)) for name in names})

    def arrays(self, columns: Columns, leave_out: Sequence[str] = ()) -> dict[str, pa.Array]:
        """Return each of the sample's columns, which is null if these rows lack it, and then any new one."""
        names = [name for name in self._names(columns) if fold(name) not in map(fold, leave_out)]
        return {name: self.array(name, Path((name,)).cells(columns)) for name in names}

    def array(self, name: str, cells: Cells) -> pa.Array:
        return (self.columns.get(name) or ColumnType(name, self.options, decimal=self.options.decimal)).array(cells)

    def holds_numbers(self, name: str, sample: Sequence[Columns]) -> bool:
        """Tell whether most of a column's values are numbers, perhaps with a unit, and none is a code such as 007."""
        own, counts = ColumnType(name, self.options, decimal=self.columns[name].decimal), np.zeros(len(Kind), np.int64)
        for cells in (Path((name,)).cells(each.head(min(len(each), _SAMPLED_ROWS))) for each in sample):
            kinds = own.kinds(cells)
            if len(words := np.flatnonzero(kinds == Kind.TEXT)) and cells.untyped:
                text = scalars.texts(cells.at(words).values, name)
                kinds[words[scalars.numbers(text, name, own.decimal or ".").null]] = Kind.NULL
                kinds[words[matches(text, AMOUNT)]] = Kind.FLOAT
            counts += np.bincount(kinds, minlength=len(Kind))
        return bool(counts[Kind.INTEGER] + counts[Kind.FLOAT] > counts[Kind.TEXT] and not counts[Kind.CODE])

    def _names(self, columns: Columns) -> list[str]:
        known = set(map(fold, self.columns))
        return [*self.columns, *(name for name in columns.names if fold(name) not in known)]
