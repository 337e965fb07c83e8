"""This reads rows that the caller already holds: an Arrow table, a pandas or Spark frame, dicts or trajectories."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.sources.base import SPLIT_BYTES, Source
from rlprep.pipelines.sources.episodic import open_trajectories
from rlprep.pipelines.sources.frame import open_frame
from rlprep.pipelines.sources.held import NAME, DictsSplit, TableSplit
from rlprep.pipelines.sources.staged import Staged
from rlprep.schemas.spec import Spec

_DICTS_PER_SPLIT = 20_000


def open_data(data: Any, spec: Spec) -> Source:
    if isinstance(data, Staged):
        return data.open(spec)
    if hasattr(data, "sparkSession"):
        return open_frame(data, spec)
    if type(data).__module__.startswith("pandas"):
        return _from_pandas(data)
    if hasattr(data, "__arrow_c_stream__"):
        return _from_table(pa.table(data), "Arrow")
    if not isinstance(data, Iterable) or isinstance(data, str | bytes | Mapping):
        raise InputError(
            f"data is {excerpt(data)}.\n"
            "Give an Arrow table, a pandas or Spark frame, or a list of dicts. A path goes in the spec's input.path."
        )
    rows = data if hasattr(data, "__len__") else list(data)
    return open_trajectories(rows, spec) or _from_dicts(list(rows), "dicts")


def _from_pandas(frame: Any) -> Source:
    """Open a pandas frame, whose named index is read as columns."""
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(index) if index else frame).rename(columns=str)
    if repeated := list(frame.columns[frame.columns.duplicated()]):
        raise InputError(f'{NAME} has two columns named "{repeated[0]}".\nRename one of them.')
    # Arrow would read dicts as structs, whose size grows with the number of distinct keys.
    objects = (frame[name] for name, kind in frame.dtypes.items() if kind == np.dtype(object))
    if all(set(map(type, column)) <= {str, bytes, type(None)} for column in objects):
        with suppress(pa.ArrowException, TypeError):
            return _from_table(pa.Table.from_pandas(frame, preserve_index=False), "pandas")
    columns = [_cells(frame[name]) for name in frame.columns]
    return _from_dicts([dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)], "pandas")


def _cells(column: Any) -> list[Any]:
    """Return a column's values as objects. Those of a narrow type, such as float32, stay NumPy scalars."""
    missing = column.isna().to_numpy()
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf"
    if is_plain and missing.any() and column.dtype == np.float64:
        filled = column.fillna(0)
        if ((filled % 1 == 0) & (filled.abs() <= 2**53)).all():
            column = filled.astype(np.int64)  # pandas holds integers with gaps as floats
    cells = list(column.to_numpy()) if is_plain and column.dtype not in (np.int64, np.float64) else column.tolist()
    return [None if is_missing else cell for cell, is_missing in zip(cells, missing, strict=True)]


def _from_table(table: pa.Table, name: str) -> Source:
    rows = max(SPLIT_BYTES * len(table) // max(table.nbytes, 1), 1)
    return Source(name, [TableSplit.of(table.slice(at, rows), rows_before=at) for at in range(0, len(table), rows)])


def _from_dicts(rows: list[Any], name: str) -> Source:
    for position, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise InputError(f"{NAME}, row {position} is {excerpt(row)}.\nGive each step as a dict.")
    parts = {start: rows[start : start + _DICTS_PER_SPLIT] for start in range(0, len(rows), _DICTS_PER_SPLIT)}
    return Source(
        name, [DictsSplit(NAME, len(part) * len(repr(part[0])), part, start) for start, part in parts.items()]
    )
