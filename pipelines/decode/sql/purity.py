"""An expression must give the same value whenever and wherever it runs. This finds the part of one that would not."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from rlprep.pipelines.decode.sql import session
from rlprep.pipelines.decode.sql.session import Node

# DuckDB takes these for the time unless a column has the name.
CLOCK_WORDS = frozenset({"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"})
_OUTSIDE = "depends on the clock, on chance or on the session"
_CLASSES = {
    "SUBQUERY": "a subquery reads other rows or a file",
    "WINDOW": "a window reads other rows",
    "STAR": "* and COLUMNS stand for several columns",
    "POSITIONAL_REFERENCE": "a column must be given by its name",
    "PARAMETER": "it has a parameter, which nothing sets",
    "DEFAULT": "DEFAULT is no value",
}
# DuckDB marks these as it marks hour(), which depends only on the time zone, or does not mark them at all.
_OF_THE_SESSION = {"current_setting", "current_schemas", "getvariable", "in_search_path", "json_serialize_plan"}


def nodes_in(tree: Any) -> Iterator[Node]:
    """Yield every expression in a tree, the outer ones first."""
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for part in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from nodes_in(part)


def impurity(tree: Node, may_aggregate: bool) -> str | None:
    """Return why an expression is refused, or None."""
    for node in nodes_in(tree):
        if node["class"] in _CLASSES:
            return _CLASSES[node["class"]]
        if node["class"] == "FUNCTION":
            name = node["function_name"].lower()
            if name == "age" and len(node["arguments"]) == 1:
                return "age() of one time reads the clock"
            if fault := _fault_of(name, may_aggregate):
                return f"{name}() {fault}"
    return None


@cache
def _fault_of(name: str, may_aggregate: bool) -> str | None:
    overloads = _catalogue().get(name, [])
    types = {kind for kind, *_ in overloads}
    if name in ("unnest", "unlist"):
        return "makes several rows of one (see input.unnest)"
    if "aggregate" in types:
        return None if may_aggregate else "reads other rows (see episodes.filter)"
    if types and not types & {"scalar", "macro"}:
        return "reads a file or other rows"
    if name in _OF_THE_SESSION or name in CLOCK_WORDS:
        return _OUTSIDE
    for kind, stability, parameters, body in overloads:
        if name != "error" and (stability == "VOLATILE" or (stability == "CONSISTENT_WITHIN_QUERY" and not parameters)):
            return _OUTSIDE
        if kind == "macro" and (fault := _fault_in_macro(name, session.parsed(body), may_aggregate)):
            return fault
    return None


def _fault_in_macro(name: str, body: Node, may_aggregate: bool) -> str | None:
    for node in nodes_in(body):
        if node["class"] == "SUBQUERY":
            return "reads other rows"
        if node["class"] == "COLUMN_REF" and node["column_names"][-1].lower() in CLOCK_WORDS:
            return _OUTSIDE
        inner = node["function_name"].lower() if node["class"] == "FUNCTION" else name
        if inner != name and (fault := _fault_of(inner, may_aggregate)):
            return fault
    return None


@cache
def _catalogue() -> dict[str, list[tuple[Any, ...]]]:
    catalogue = defaultdict(list)
    for name, *overload in session.functions():
        catalogue[name].append(tuple(overload))
    return dict(catalogue)
