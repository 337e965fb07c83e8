"""This rewrites an expression's tree so that each path into the row is an input of its own."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any

from rlprep.pipelines.decode.paths import Path
from rlprep.pipelines.decode.sql import session
from rlprep.pipelines.decode.sql.purity import nodes_in
from rlprep.pipelines.decode.sql.session import Node

POSITION = "#position"  # the input by which an episode's rows are ordered
_TAKES_LAMBDA = re.compile(r"((list|array)_)?(transform|apply|filter|reduce)")
_JOINS_TEXT = re.compile(r"\|\||concat(_ws)?")
_READS_JSON = re.compile(r"->>|from_json\w*|json(_(?!array$|object$|quote$|group)\w+)?")
_PASSES_ON = re.compile(r"if|ifnull|nullif|first|last|any_value|arbitrary")
_ORDERS = re.compile(r"min|max|least|greatest")
_IN_ORDER = re.compile(r"first|last|list|array_agg|string_agg|listagg|group_concat|any_value|arbitrary")
_SCHEMAS = ("main", "system", "pg_catalog")


class Use(Enum):
    """What an expression does with an input. Where text could be read in two ways, this decides."""

    RESULT = auto()  # returns it as it is
    TEXT = auto()  # joins it to other text
    JSON = auto()  # parses it as JSON
    WORD = auto()  # tests whether it equals a string that has no digit
    NAME = auto()  # tests whether it equals another string
    NUMBER = auto()  # tests whether it equals a number
    ORDER = auto()  # tests whether it is less or greater
    OTHER = auto()


@dataclass(frozen=True)
class Input:
    name: str  # of the column that DuckDB is given; no other expression's input has it
    path: Path
    use: Use


def with_inputs(tree: Node, owner: str) -> tuple[Node, list[Input]]:
    """Return the tree with a node of the class INPUT in place of each path, and the inputs that those number."""
    inputs: list[Input] = []

    def visit(node: Node, use: Use, parameters: frozenset[str]) -> Node:
        if (path := _path_of(node)) and path.names[0].lower() not in parameters:
            inputs.append(Input(f"{path} #{len(inputs) + 1} of {owner}", path, use))
            return {"class": "INPUT", "number": len(inputs) - 1, "alias": node["alias"]}
        if node["class"] == "FUNCTION":
            node = _plain_call(node)
        if node["class"] == "LAMBDA" and node["syntax_type"] == "LAMBDA_KEYWORD":
            own = {each["column_names"][0].lower() for each in nodes_in(node["lhs"]) if "column_names" in each}
            return node | {"expr": visit(node["expr"], Use.OTHER, parameters | own)}
        use_of = _uses_in(node, use)
        return with_children(node, lambda child: visit(child, use_of(child), parameters))

    return visit(tree, Use.RESULT, frozenset()), inputs


def with_children(node: Node, change: Callable[[Node], Node]) -> Node:
    """Return a copy of a node in which each expression right below it has been changed."""

    def within(part: Any) -> Any:
        if isinstance(part, dict):
            return change(part) if "class" in part else {key: within(value) for key, value in part.items()}
        return list(map(within, part)) if isinstance(part, list) else part

    return {key: within(value) for key, value in node.items()}


def children(node: Node) -> list[Node]:
    found: list[Node] = []
    with_children(node, lambda child: found.append(child) or child)  # type: ignore[func-returns-value]
    return found


def input_numbers(node: Node) -> list[int]:
    return [each["number"] for each in nodes_in(node) if each["class"] == "INPUT"]


def column(name: str, alias: str = "") -> Node:
    return _template("x") | {"column_names": [name], "alias": alias}


def cast(node: Node, to: str) -> Node:
    return _template(f"CAST(x AS {to})") | {"child": node | {"alias": ""}, "alias": node["alias"]}


def cast_type(node: Node) -> str:
    """Return the name of the type to which a node casts, or "" if it is no cast."""
    return str(node["type_expr"].get("type_name", "")).upper() if node["class"] == "CAST" else ""


def in_row_order(node: Node) -> Node:
    """Make aggregates such as last() follow the order of an episode's rows, unless they name another."""
    node = with_children(node, in_row_order)
    if _name_of(node, _IN_ORDER) and not node["distinct"] and not node["order_bys"]["orders"]:
        return node | {"order_bys": _template(f'first(x ORDER BY "{POSITION}")')["order_bys"]}
    return node


def catchable(node: Node) -> Node:
    """Replace error(), which TRY refuses, by a cast that fails."""
    if _name_of(node, re.compile("error")):
        return _template("""CAST(CAST('!' AS INTEGER) AS "NULL")""")
    return with_children(node, catchable)


@cache
def _template(text: str) -> Node:
    return session.parsed(text)


def _name_of(node: Node, pattern: re.Pattern[str]) -> bool:
    return node["class"] == "FUNCTION" and bool(pattern.fullmatch(node["function_name"].lower()))


def _literal(node: Node) -> tuple[str, str]:
    """Return the kind and the text of a constant, which are empty for any other node."""
    literal = node.get("literal", {}) if node["class"] == "CONSTANT" else {}
    return literal.get("kind", ""), literal.get("text", "")


def _path_of(node: Node) -> Path | None:
    if node["class"] == "COLUMN_REF":
        return Path(tuple(node["column_names"]))
    if node["type"] not in ("ARRAY_EXTRACT", "STRUCT_EXTRACT") or not (path := _path_of(node["children"][0])):
        return None
    kind, text = _literal(node["children"][1])
    if kind == "STRING" or (kind == "INTEGER" and re.fullmatch(r"-?\d{1,18}", text)):
        return Path(path.names, (*path.keys, text if kind == "STRING" else int(text)))
    return None


def _plain_call(node: Node) -> Node:
    """Spell out what a call leaves to DuckDB's binder, which will no longer see the columns' names."""
    *receiver, name = node["qualified_name"]["path"]
    arguments = node["arguments"]
    if receiver and not all(each.lower() in _SCHEMAS for each in receiver):  # page.lower() is lower(page)
        arguments = [{"name": "", "expression": column("") | {"column_names": receiver}}, *arguments]
        node = node | {"schema": "", "catalog": "", "qualified_name": {"path": [name]}}

    def spelled_out(label: str, value: Node) -> Node:
        if value["class"] == "LAMBDA" and _name_of(node, _TAKES_LAMBDA) and value is not arguments[0]["expression"]:
            value = value | {"syntax_type": "LAMBDA_KEYWORD"}  # elsewhere, -> reads from JSON
        if name.lower() == "struct_pack" and not label and value["class"] == "COLUMN_REF":
            label = value["column_names"][-1]
        return {"name": label, "expression": value}

    return node | {"arguments": [spelled_out(each["name"], each["expression"]) for each in arguments]}


def _uses_in(node: Node, use: Use) -> Callable[[Node], Use]:
    """Return what a node does with each of its children, given what is done with its own value."""
    tests = [check["when_expr"] for check in node.get("case_checks", ())]
    if _name_of(node, re.compile("if")):
        tests = children(node)[:1]
    literals = {_literal(child)[0] for child in children(node)}
    if node["class"] == "CASE" or node["type"] == "OPERATOR_COALESCE" or _name_of(node, _PASSES_ON):
        own = Use.TEXT if "STRING" in literals and use == Use.RESULT else use
        return lambda child: Use.OTHER if any(child is test for test in tests) else own
    cast_to = cast_type(node)
    if cast_to == "JSON" or node["class"] == "LAMBDA" or _name_of(node, _READS_JSON):
        own = Use.JSON
    elif cast_to == "VARCHAR" or _name_of(node, _JOINS_TEXT):
        own = Use.TEXT
    elif re.search("THAN|BETWEEN", node["type"]) or _name_of(node, _ORDERS):
        own = Use.ORDER
    elif node["type"].startswith("COMPARE") and literals & {"STRING", "INTEGER", "NUMERIC"}:
        is_word = any(kind == "STRING" and not re.search(r"\d", text) for kind, text in map(_literal, children(node)))
        own = Use.WORD if is_word else Use.NAME if "STRING" in literals else Use.NUMBER
    else:
        own = Use.OTHER
    return lambda _: own
