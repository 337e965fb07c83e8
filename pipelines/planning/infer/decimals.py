"""Each column of text settles its own decimal mark. Here the columns and files of the sample are compared."""

import pyarrow as pa

from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, is_text
from rlprep.pipelines.decode.stacks import has_comma
from rlprep.pipelines.planning.infer.evidence import Evidence

_INTEGER = r"^\s*[+-]?\d+\s*$"
_THOUSANDS = r"^\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*$"
_DECIMAL_COMMA = r"^\s*[+-]?(0,\d+|[\d.]*\d,(\d\d?|\d{4,}))\s*$"


def check_decimal_mark(log: Evidence) -> None:
    """Refuse a column of the likes of 980 and 1.234 beside numbers such as 2,5, since it may count thousands."""
    untyped = [part.columns for part in log.sample.parts if part.columns.untyped]
    stacks = (cells for columns in untyped for _, cells in columns.stacked(columns.names))
    if log.spec.input.decimal or not any(map(_has_decimal_comma, stacks)):
        return
    stacks = (cells for columns in untyped for _, cells in columns.stacked(columns.names) if is_text(cells.type))
    if not any(scalars.matches(cells, _THOUSANDS).any() for cells in stacks):
        return
    texts = [
        (part, name, text.combine_chunks())
        for part in log.sample.parts
        if part.columns.untyped and not isinstance(table := part.columns.rows, list)
        for name, text in zip(table.column_names, table.columns, strict=True)
    ]
    for part, name, text in texts:
        grouped = scalars.matches(text, _THOUSANDS)
        if grouped.any() and (grouped | scalars.matches(text, _INTEGER) | ~scalars.matches(text, r"\d")).all():
            with part.located():
                raise CellError(
                    row := int(grouped.argmax()),
                    f'"{name}" is {scalars.cell(text, row)}, and other numbers have a decimal comma.\n'
                    'Name the decimal mark in input.decimal: "," or ".".',
                )


def _has_decimal_comma(text: pa.Array) -> bool:
    return has_comma(text) and bool(scalars.matches(text, _DECIMAL_COMMA).any())
