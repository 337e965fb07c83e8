"""This module lays some steps of a file's arrays out as rows."""

import numpy as np
import pyarrow as pa

from rlprep.pipelines.formats.arrays.roles import Roles, is_among
from rlprep.pipelines.formats.arrays.stored import as_column
from rlprep.pipelines.formats.arrays.survey import Survey
from rlprep.pipelines.sources.episodic.trees import Path, Tree, grow
from rlprep.schemas.spec import microseconds
from rlprep.transform.values import fold


def table_of(found: Survey, names: list[Path], steps: range, roles: Roles) -> pa.Table:
    """Return a row for each step and environment. `steps` may end one past the last step, at the closing row."""
    tree = grow({name: _column(found, name, steps, roles) for name in names})
    columns = {name: _joined(branch) for name, branch in tree.items()}
    if found.envs is not None:
        columns["_row"] = np.arange(steps.start, steps.stop).repeat(found.envs)
        columns["_env"] = np.tile(np.arange(found.envs), len(steps))
    return pa.table(columns)


def _column(found: Survey, name: Path, steps: range, roles: Roles) -> pa.Array:
    array = found.columns[name]
    is_action = is_among(name, roles.action) and not array.dtype.names
    entries = array.read(steps.start, min(steps.stop, found.steps if is_action else array.shape[0]))
    if 0 < len(entries) < len(steps) and not is_action:
        entries = _closed(entries, name, roles)
    if found.envs is not None and entries.ndim == 1:
        entries = entries.repeat(found.envs)
    elif found.envs is not None:
        entries = entries.reshape(len(entries) * found.envs, *entries.shape[2:])
    if entries.shape[1:] == (1,) and not _stays_a_vector(name, entries.dtype, roles):
        entries = entries[:, 0]
    column = as_column(entries)
    missing = len(steps) * (1 if found.envs is None else found.envs) - len(column)
    return pa.concat_arrays([column, pa.nulls(missing, column.type)]) if missing else column


def _closed(entries: np.ndarray, name: Path, roles: Roles) -> np.ndarray:
    """Add an entry for the closing row to an array that has none, if the row needs it to stay with its episode."""
    if entries.dtype.names or is_among(name, [*roles.reward, *roles.flags]):
        return entries
    if is_among(name, roles.number) and entries.dtype.kind in "iufM":
        return np.concatenate([entries, _a_tick_later(entries[-1:], roles.tick)])
    return np.concatenate([entries, entries[-1:]]) if is_among(name, roles.repeated) else entries


def _a_tick_later(numbers: np.ndarray, tick: int | str | None) -> np.ndarray:
    micros = microseconds(tick) if isinstance(tick, str) else 1
    if numbers.dtype.kind == "M":
        return numbers + np.timedelta64(micros, "us")
    if numbers.dtype.kind == "f" and (isinstance(tick, str) or (numbers % 1).any()):
        return numbers.astype(np.float64) + micros / 1e6
    return numbers + np.int64(tick if isinstance(tick, int) else 1)


def _stays_a_vector(name: Path, dtype: np.dtype, roles: Roles) -> bool:
    """Replay buffers store rewards, flags and discrete actions as [steps, 1]. Those are read as single values."""
    if dtype.kind == "f" and roles.has_vector_action and is_among(name, roles.action):
        return True
    inner = f"{fold('.'.join(name))}."
    is_indexed = any(fold(each).startswith(inner) for each in roles.selection.names)
    is_single = is_among(name, [*roles.action, *roles.reward, *roles.flags, *roles.number, *roles.repeated])
    return is_indexed or (is_among(name, roles.vectors) and (roles.has_slates or not is_single))


def _joined(tree: Tree) -> pa.Array:
    """Return a group as a struct, which is null where all of its arrays are."""
    if not isinstance(tree, dict):
        return tree
    fields = [_joined(branch) for branch in tree.values()]
    if not all(field.null_count for field in fields):
        return pa.StructArray.from_arrays(fields, list(tree))
    is_null = np.logical_and.reduce([np.asarray(field.is_null()) for field in fields])
    return pa.StructArray.from_arrays(fields, list(tree), mask=pa.array(is_null))
