"""This module recognizes a whole table that pandas' `to_json` has written as one object."""

from typing import Any


def rows_of_frame(record: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the rows if `orient` was "columns", "split" or "table", and None for any other object."""
    names, data, schema = record.get("columns"), record.get("data"), record.get("schema")
    if record.keys() == {"schema", "data"} and isinstance(schema, dict) and "fields" in schema:
        return data if isinstance(data, list) and all(isinstance(row, dict) for row in data) else None
    if record.keys() - {"index"} == {"columns", "data"} and isinstance(names, list) and isinstance(data, list):
        is_table = all(isinstance(row, list) and len(row) == len(names) for row in data)
        return [dict(zip(map(str, names), row, strict=True)) for row in data] if is_table else None
    labels = next(iter(record.values()), None)
    if len(record) < 2 or not isinstance(labels, dict) or not labels or not all(map(str.isdigit, labels)):
        return None
    if not all(isinstance(column, dict) and column.keys() == labels.keys() for column in record.values()):
        return None
    return [{name: column[label] for name, column in record.items()} for label in labels]
