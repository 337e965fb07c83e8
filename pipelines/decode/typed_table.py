"""This gives the rows of any format as Arrow columns with types, for a transform or a lookup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from rlprep.pipelines.decode.columns import Columns
from rlprep.pipelines.decode.kinds import ColumnType
from rlprep.pipelines.decode.paths import Cells, Path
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

    def _names(self, columns: Columns) -> list[str]:
        known = set(map(fold, self.columns))
        return [*self.columns, *(name for name in columns.names if fold(name) not in known)]
