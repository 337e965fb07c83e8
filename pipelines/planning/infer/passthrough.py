"""This infers the type in which each pass-through column is stored."""

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.decode import passthrough
from rlprep.pipelines.decode.columns import is_all_null
from rlprep.pipelines.kernels.segments import Flags, is_valid
from rlprep.pipelines.planning.infer.evidence import Evidence
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.schemas.spec import listed
from rlprep.schemas.tables import RESERVED
from rlprep.transform.values import fold

PASSED_ROLES = {"metrics": passthrough.NAMED_NUMBERS, "reward_timeline": passthrough.NAMED_NUMBERS, "info": pa.string()}


def passed_types(log: Evidence, roles: dict[str, str], reserved: tuple[str, ...] = ()) -> dict[str, pa.DataType]:
    """Return each pass-through column's type. `reserved` are the names that this dataset uses beyond the usual."""
    columns, types = log.spec.columns, {}
    clashes = RESERVED | {*map(str.lower, reserved), *(f"next_{name.lower()}" for name in columns.observations)}
    clashes |= {role for role in PASSED_ROLES if roles.get(role, role) != role}
    for name in dict.fromkeys([*columns.observations, *columns.keep]):
        if name == "reward_timeline" == roles.get(name):  # the role passes it through
            continue
        key = "columns.observations" if name in columns.observations else "columns.keep"
        if name.lower() in clashes or fold(name) == "split":  # Spark and DuckDB ignore case
            raise InputError(
                f'{key} lists "{name}", and the dataset has a column of that name.\n'
                "Remove it from the list, or rename it in the log."
            )
        log.require(key, [name])
        types[name] = _type_of(log, name)
    return types | {role: kind for role, kind in PASSED_ROLES.items() if role in roles and role not in types}


def _type_of(log: Evidence, name: str) -> pa.DataType:
    declared: str | None = log.spec.columns.types.get(name)
    if declared in passthrough.DECLARED:
        return passthrough.DECLARED[declared]
    if log.previous and name in log.previous.passed.names:
        return log.previous.passed.field(name).type
    has_values, kind, has_gaps = log.has_values(name), pa.null(), False
    for part in log.sample.parts:
        with part.located():
            column, untyped = part.columns.with_shapes().get(name), part.columns.is_untyped(name)
            # The type that a writer gave to an empty column counts only if there is no other.
            if column is None or (has_values and is_all_null(column)):
                has_gaps |= bool(_is_published(log, name, part).any())
                continue
            array = passthrough.as_logged(column, name, untyped, log.spec.input.decimal)
            if (gaps := passthrough.null_tensors(array)).any():
                has_gaps |= bool((gaps & _is_published(log, name, part)).any())
            found = passthrough.unsized(array.type) if declared == "list" else array.type
            common = passthrough.common_type(kind, found)
            if common is None and not (untyped and not pa.types.is_nested(found) and not pa.types.is_nested(kind)):
                raise passthrough.mismatch(name, found, kind)
            kind = pa.string() if common is None else common
    if has_gaps and kind != passthrough.unsized(kind):
        log.notices.append(f'"{name}" has nulls, so it is stored as plain lists, not as lists of a fixed size')
        kind = passthrough.unsized(kind)
    return passthrough.storable(kind)


def _is_published(log: Evidence, name: str, part: LoggedRows) -> Flags:
    """Mark the rows whose value in a column is published. Of a closing row, only the observations are."""
    action = part.columns.get(listed(log.spec.columns.action)[0])
    if name in log.spec.columns.observations or action is None:
        return np.ones(len(part.columns), bool)
    return np.array([cell is not None for cell in action]) if isinstance(action, list) else is_valid(action)
