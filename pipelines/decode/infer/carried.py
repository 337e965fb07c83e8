"""The type in which each carried column is stored."""

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.decode import carried
from rlprep.pipelines.decode.columns import is_all_null
from rlprep.pipelines.decode.infer.evidence import Evidence, listed
from rlprep.pipelines.decode.sample import Rows
from rlprep.pipelines.kernels.segments import Flags, is_valid
from rlprep.schemas.tables import RESERVED
from rlprep.transform.values import fold

CARRIED_ROLES = {"metrics": carried.NAMED_NUMBERS, "reward_timeline": carried.NAMED_NUMBERS, "info": pa.string()}


def carried_types(log: Evidence, roles: dict[str, str]) -> dict[str, pa.DataType]:
    columns, types = log.spec.columns, {}
    clashes = RESERVED | {f"next_{name.lower()}" for name in columns.observations}
    clashes |= {role for role in CARRIED_ROLES if roles.get(role, role) != role}
    for name in dict.fromkeys([*columns.observations, *columns.keep]):
        if name == "reward_timeline" == roles.get(name):  # the role carries it
            continue
        key = "columns.observations" if name in columns.observations else "columns.keep"
        if name.lower() in clashes or fold(name) == "split":  # Spark and DuckDB ignore case
            raise InputError(
                f'{key} lists "{name}", and the dataset has a column of that name.\n'
                "Remove it from the list, or rename it in the log."
            )
        log.require(key, [name])
        types[name] = _type_of(log, name)
    return types | {role: kind for role, kind in CARRIED_ROLES.items() if role in roles and role not in types}


def _type_of(log: Evidence, name: str) -> pa.DataType:
    declared: str | None = log.spec.columns.types.get(name)
    if declared in carried.DECLARED:
        return carried.DECLARED[declared]
    if log.previous and name in log.previous.carried.names:
        return log.previous.carried.field(name).type
    has_values, kind, has_gaps = log.has_values(name), pa.null(), False
    for part in log.sample.parts:
        with part.located():
            column, untyped = part.columns.get(name), part.columns.untyped
            # The type that a writer gave to an empty column counts only if there is no other.
            if column is None or (has_values and is_all_null(column)):
                has_gaps |= bool(_is_published(log, name, part).any())
                continue
            array = carried.as_logged(column, name, untyped, log.spec.input.decimal)
            if (gaps := carried.null_tensors(array)).any():
                has_gaps |= bool((gaps & _is_published(log, name, part)).any())
            found = carried.unsized(array.type) if declared == "list" else array.type
            common = carried.common_type(kind, found)
            if common is None and not (untyped and not pa.types.is_nested(found) and not pa.types.is_nested(kind)):
                raise carried.mismatch(name, found, kind)
            kind = pa.string() if common is None else common
    if has_gaps and kind != carried.unsized(kind):
        log.notices.append(f'"{name}" has nulls, so it is stored as plain lists, not as lists of a fixed size')
        kind = carried.unsized(kind)
    return carried.storable(kind)


def _is_published(log: Evidence, name: str, part: Rows) -> Flags:
    """Of a closing row, only the observations are."""
    action = part.columns.get(listed(log.spec.columns.action)[0])
    if name in log.spec.columns.observations or action is None:
        return np.ones(len(part.columns), bool)
    return np.array([cell is not None for cell in action]) if isinstance(action, list) else is_valid(action)
