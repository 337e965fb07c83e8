"""Runs `input.transform`, the user's own function of a table."""

import traceback
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from rlprep.errors import InputError, excerpt
from rlprep.functions import UserFunction
from rlprep.pipelines.decode.columns import ORDER_COLUMNS
from rlprep.pipelines.decode.typed_table import TableType
from rlprep.pipelines.kernels.segments import plain
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.stages.read.prepare import RowStep

_SAME_ROWS = "Return the same rows in the same order. To drop rows, add a column and test it in input.filter."


@dataclass(frozen=True)
class Transform(RowStep):
    function: UserFunction
    table_type: TableType

    def reads(self) -> list[str]:
        return ["*"]

    def apply(self, rows: LoggedRows) -> LoggedRows:
        given = self.table_type.arrays(rows.columns)
        result = self._result(pa.table(given), rows)
        columns = dict(zip(result.column_names, result.columns, strict=True))
        if len(result) != len(rows.positions):
            raise self._error(rows, f"returns {len(result):,} rows for {len(rows.positions):,}", _SAME_ROWS)
        if len(columns) < result.num_columns:
            raise self._error(rows, "returns two columns of one name", "Replace a column with Table.set_column.")
        # A column that comes back as it was is decoded as it was logged.
        changed = {name: plain(own) for name, own in columns.items() if not _is_same(own, given.get(name))}
        if "_row" in changed and "_row" in given and changed["_row"].to_pylist() != given["_row"].to_pylist():
            raise self._error(rows, "changes _row, or the order of the rows", _SAME_ROWS)
        dropped = set(rows.columns.names).difference(columns, ORDER_COLUMNS)
        return replace(rows, columns=rows.columns.without(dropped).with_columns(changed))

    def _result(self, table: pa.Table, rows: LoggedRows) -> pa.Table:
        function = self.function.load()
        try:
            result = function(table)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)[1:2]
            place = "".join(f" in {Path(each.filename).name}, line {each.lineno}" for each in frames)
            cause = f"raises {type(error).__name__}{place}: {str(error).strip()[:500]}"
            raise self._error(rows, cause, "Fix the function or the log.") from error
        try:
            return result if isinstance(result, pa.Table) else pa.table(result)
        except (TypeError, ValueError, pa.ArrowException):
            raise self._error(rows, f"returns {excerpt(result)}", "Return an Arrow table.") from None

    def _error(self, rows: LoggedRows, cause: str, remedy: str) -> InputError:
        start = rows.input_split.place(int(rows.positions[0]))
        return InputError(f"{start} and after: input.transform ({self.function!r}) {cause}.\n{remedy}")


def _is_same(returned: pa.ChunkedArray, given: pa.Array | None) -> bool:
    return given is not None and returned.type == given.type and returned.equals(pa.chunked_array([given]))
