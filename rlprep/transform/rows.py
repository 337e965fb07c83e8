"""This module reads feature names and values from the containers in which a service holds its rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rlprep.errors import InputError, excerpt, listing
from rlprep.transform.values import NESTED


def rows_of(given: Any, is_known: Callable[[str], bool]) -> Any:
    """Return a table's rows. If no column is a feature, its only column or `state_features` must hold them all."""
    if isinstance(given, Mapping):
        raise InputError("the transform takes a list of rows.\nFor one row, call transform([row]).")
    if hasattr(given, "to_pylist"):
        names, rows = getattr(given, "column_names", None), given.to_pylist()
    elif hasattr(given, "notna") and hasattr(given, "columns"):
        names, rows = list(given.columns), given.astype(object).where(given.notna(), None).to_dict("records")
    else:
        return given
    if names is None or any(is_known(str(name)) for name in names):
        return rows
    holder = "state_features" if "state_features" in names else names[0] if len(names) == 1 else None
    if holder is None or not all(row[holder] is None or isinstance(row[holder], NESTED) for row in rows):
        raise InputError(f"no column of this table is a feature: {listing(names)}.\nGive the columns that were logged.")
    return [row[holder] for row in rows]


def items_of(row: Any, places: Sequence[str]) -> Iterable[tuple[Any, Any]]:
    """Return a row's names and values. `places` names the values of a row that is a plain list."""
    if row is None or isinstance(row, Mapping):
        return (row or {}).items()
    if isinstance(row, NESTED):
        if (pairs := as_pairs(row)) is not None:
            return pairs
        if len(row) == len(places):
            return zip(places, row, strict=True)
    raise InputError(
        f"cannot read the row {excerpt(row)}.\nGive a dict, or one value for each of {len(places)} inputs."
    )


def as_pairs(items: Any) -> list[tuple[Any, Any]] | None:
    """Return the entries of a map that Arrow or pandas gave as pairs or as key and value structs, or else None."""
    if all(type(item) is tuple and len(item) == 2 and isinstance(item[0], str | int) for item in items):
        return list(items)
    if all(isinstance(item, Mapping) and item.keys() == {"key", "value"} for item in items):
        return [(item["key"], item["value"]) for item in items]
    return None
