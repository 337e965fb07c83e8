"""The type in which each carried column is stored."""

import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.decode import carried
from rlprep.pipelines.decode.columns import fold, is_all_null
from rlprep.pipelines.decode.infer.evidence import Evidence
from rlprep.schemas.tables import RESERVED

CARRIED_ROLES = {"metrics": carried.NAMED_NUMBERS, "reward_timeline": carried.NAMED_NUMBERS, "info": pa.string()}


def carried_types(log: Evidence, roles: dict[str, str]) -> dict[str, pa.DataType]:
    columns, types = log.spec.columns, {}
    clashes = RESERVED | {f"next_{name}" for name in columns.observations}
    for name in dict.fromkeys([*columns.observations, *columns.keep]):
        key = "columns.observations" if name in columns.observations else "columns.keep"
        if name in clashes or fold(name) == "split":
            raise InputError(
                f'{key} lists "{name}", and the dataset has a column of that name.\n'
                "Remove it from the list, or rename it in the log."
            )
        log.require(key, [name])
        types[name] = _type_of(log, name)
    return types | {role: kind for role, kind in CARRIED_ROLES.items() if role in roles and role not in types}


def _type_of(log: Evidence, name: str) -> pa.DataType:
    if declared := log.spec.columns.types.get(name):
        return carried.DECLARED[declared]
    if log.previous and name in log.previous.carried.names:
        return log.previous.carried.field(name).type
    has_values, kind = log.has_values(name), pa.null()
    for part in log.sample.parts:
        with part.located():
            column, untyped = part.columns.get(name), part.columns.untyped
            # The type that a writer gave to an empty column counts only if there is no other.
            if column is None or (has_values and is_all_null(column)):
                continue
            found = carried.as_logged(column, name, untyped).type
            common = carried.common_type(kind, found)
            if common is None and not (untyped and not pa.types.is_nested(found) and not pa.types.is_nested(kind)):
                raise carried.mismatch(name, found, kind)
            kind = pa.string() if common is None else common
    return carried.storable(kind)
