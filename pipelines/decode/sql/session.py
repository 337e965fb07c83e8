"""This is the only module that calls DuckDB, which it keeps from files, the network and extensions."""

import re
from functools import cache
from typing import Any

import duckdb
import orjson
import pyarrow as pa
import pyarrow.compute as pc

Node = dict[str, Any]  # of an expression's tree, as DuckDB's parser gives it

_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,  # each task runs its queries in its own thread
}


class SqlError(Exception):
    """DuckDB has refused a query, or failed on its values."""


@cache
def _database() -> Any:
    database = duckdb.connect(config=_SETTINGS)
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET lock_configuration = true")
    return database


def _ask(query: str, *parameters: str) -> list[tuple[Any, ...]]:
    with _database().cursor() as cursor:
        return list(cursor.execute(query, parameters).fetchall())


def parsed(text: str) -> Node:
    """Return the tree of one expression."""
    query = orjson.loads(_ask("SELECT json_serialize_sql(?)", f"SELECT {text}")[0][0])
    if query["error"]:
        raise SqlError(query["error_message"])
    (statement, *others), blank = query["statements"], _blank_query()["statements"][0]["node"]
    items = statement["node"].get("select_list", [])
    if others or len(items) != 1 or items[0]["alias"] or statement["node"] | {"select_list": []} != blank:
        raise SqlError("it must be a single expression, with no AS, FROM or other clause")
    node: Node = items[0]
    return node


def written(node: Node) -> str:
    """Return the SQL of an expression's tree."""
    blank = _blank_query()
    statement = blank["statements"][0] | {"node": blank["statements"][0]["node"] | {"select_list": [node]}}
    query = orjson.dumps(blank | {"statements": [statement]}).decode()
    return str(_ask("SELECT json_deserialize_sql(?)", query)[0][0]).removeprefix("SELECT ")


@cache
def _blank_query() -> Node:
    query: Node = orjson.loads(_ask("SELECT json_serialize_sql('SELECT 1')")[0][0])
    query["statements"][0]["node"]["select_list"] = []
    return query


def functions() -> list[tuple[Any, ...]]:
    """Return the name, type, stability, count of parameters and macro body of each of DuckDB's functions."""
    return _ask(
        "SELECT lower(function_name), function_type, stability, len(parameters), macro_definition "
        "FROM duckdb_functions()"
    )


def selected(table: pa.Table, select: str, group_by: str | None = None) -> pa.Table:
    """Run a select list on a table."""
    try:
        with _database().cursor() as cursor:
            rows = cursor.from_arrow(table)
            rows = rows.aggregate(select, group_by) if group_by else rows.project(select)
            is_unsigned, result = [str(kind) == "UHUGEINT" for kind in rows.types], rows.to_arrow_table()
    except duckdb.Error as error:
        raise SqlError(_cause(error)) from None
    columns = [_unsigned(each) if own else each for each, own in zip(result.columns, is_unsigned, strict=True)]
    return pa.table(columns, result.column_names)


def _unsigned(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return a UHUGEINT as text if it has its top bit set, since Arrow's decimal takes that for a sign."""
    if (pc.min(column).as_py() or 0) >= 0:
        return column
    return pa.array([None if each is None else str(int(each) % 2**128) for each in column.to_pylist()])


def refusal(schema: pa.Schema, select: str, group_by: str | None = None) -> str | None:
    """Return why a select list does not fit columns of these types, or None if it does. Nothing is run."""
    try:
        with _database().cursor() as cursor:
            cursor.register("input", schema.empty_table())
            cursor.sql(f"SELECT {select} FROM input" + (f" GROUP BY {group_by}" if group_by else "")).types  # noqa: B018
    except duckdb.Error as error:
        return _cause(error)
    return None


def _cause(error: Exception) -> str:
    """Return the first line of DuckDB's message, without its advice on settings, which are locked."""
    line = re.sub(r"^[\w ]+ Error: ", "", str(error).strip().partition("\n")[0])
    return re.sub(r",? or SET .*| when casting from source column .*", "", line)[:300].rstrip(". ")
