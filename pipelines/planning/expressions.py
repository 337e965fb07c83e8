"""This checks the spec's SQL expressions against a sample of the log, and settles the types of what they read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import pyarrow as pa

from rlprep.errors import InputError, listing
from rlprep.pipelines.decode.columns import ORDER_COLUMNS, Columns, wanted_by
from rlprep.pipelines.decode.kinds import ColumnType
from rlprep.pipelines.decode.paths import Cells, Path
from rlprep.pipelines.decode.sql.expression import Expression, shown
from rlprep.pipelines.decode.sql.purity import CLOCK_WORDS
from rlprep.pipelines.decode.sql.session import SqlError
from rlprep.pipelines.planning.sample import Preview
from rlprep.pipelines.stages.read.derive import Derive, Evaluation
from rlprep.pipelines.stages.sql_filter import SqlFilter
from rlprep.pipelines.stages.unsampled import Unsampled
from rlprep.schemas.spec import Input
from rlprep.transform.values import fold

_SAMPLED_ROWS = 20_000  # of each part


def parse_derive(section: str, derive: Mapping[str, str], where: dict[str, list[Any]], condition: str | None) -> Derive:
    """Return the step for a section's expressions, still without types."""
    derived = {name: Expression.parse(f"{section}.derive.{name}", text) for name, text in derive.items()}
    parsed = None if condition is None else Expression.parse(f"{section}.filter", condition, is_condition=True)
    return Derive(derived, where, parsed)


def settled_derive(step: Derive, preview: Preview, options: Input, declared: Mapping[str, str]) -> Derive:
    """Return the step with its types. `declared` holds those that the spec gives, as the roles see the columns."""
    declared = {name: kind for name, kind in declared.items() if fold(name) not in map(fold, step.derived)}
    work = [Evaluation(each.columns.head(min(len(each.columns), _SAMPLED_ROWS))) for each in preview.parts]
    derived, unsampled, condition = {}, Unsampled(), step.condition
    is_read = wanted_by(step.reads())
    for name, expression in step.derived.items():
        later = [each for each in step.derived if each not in derived]
        derived[name], own = _settled(expression, [each.columns for each in work], preview, options, declared, later)
        unsampled |= own
        for part, each in zip(preview.parts, work, strict=True) if is_read(name) else ():
            with part.located():
                each.derive(name, derived[name])
    if condition:
        condition, own = _settled(condition, [each.columns for each in work], preview, options, declared)
        unsampled |= own
    return Derive(derived, step.where, condition, unsampled)


def parse_episode_filter(text: str) -> SqlFilter:
    return SqlFilter(Expression.parse("episodes.filter", text, is_condition=True, is_aggregate=True), Unsampled())


def settled_episode_filter(test: SqlFilter, preview: Preview, options: Input, declared: Mapping[str, str]) -> SqlFilter:
    return SqlFilter(*_settled(test.expression, [each.columns for each in preview.parts], preview, options, declared))


def _settled(
    expression: Expression,
    parts: list[Columns],
    preview: Preview,
    options: Input,
    declared: Mapping[str, str],
    later: Sequence[str] = (),
) -> tuple[Expression, Unsampled]:
    """Return the expression with its types, and those of its paths that the sample lacks."""
    types, values, lacking, fields = {}, {}, {}, set()
    for path in expression.paths:
        found: list[Cells] = []
        for part, columns in zip(preview.parts, parts, strict=True):
            with part.located():
                found += filter(None, [path.find(columns)])
        if parts and not found:
            _check_may_come(expression, path, parts, preview, later)
            lacking[path] = expression.key
            fields |= {path} if any(map(path.column_in, parts)) else set()
        types[path] = ColumnType.of(str(path), options, found, declared.get(str(path)))
        values[path] = found[0] if found else Cells(pa.nulls(0))
    expression = replace(expression, types=types)
    try:
        expression.check(values)
    except SqlError as error:
        kinds = listing(f"{path} is {own.kind.name.lower()}" for path, own in types.items())
        raise InputError(
            f"{expression.key} is {shown(expression.text)}, which DuckDB refuses: {error}.\n"
            f"Correct the expression.{f' In the rows sampled, {kinds}.' if kinds else ''}"
        ) from None
    return expression, Unsampled(lacking, frozenset(fields))


def _check_may_come(
    expression: Expression, path: Path, parts: list[Columns], preview: Preview, later: Sequence[str]
) -> None:
    """Refuse a path that the sample lacks, unless it may be a key that only later rows of JSON have."""
    start, name = f"{expression.key} is {shown(expression.text)}", path.dotted
    if name.lower() in CLOCK_WORDS:
        raise InputError(f"{start}, and {name} reads the clock.\nAn expression may depend only on its own row.")
    if fold(path.names[0]) in map(fold, later[1:]) and not any(map(path.column_in, parts)):
        raise InputError(f'{start}, and "{path.names[0]}" is derived after it.\nPut that one first.')
    owners = [(columns, own) for columns in parts if (own := path.column_in(columns))]
    if owners:
        values = [columns.get(own) for columns, own in owners]
        if not all(isinstance(each, pa.Array) and pa.types.is_struct(each.type) for each in values):
            return
        names = owners[0][0].matching(f"{owners[0][1]}.*")
    elif any(isinstance(columns.rows, list) for columns in parts):
        return
    else:
        names = list(
            dict.fromkeys(each for each in (*preview.all_names(), *parts[0].names) if each not in ORDER_COLUMNS)
        )
    guess = "".join(f' Did you mean "{each}"?' for each in get_close_matches(name, names, 1))
    raise InputError(
        f'{start}, and {preview.parts[0].input_split.path} has no column "{name}". It has: {listing(names, 30)}.\n'
        f"Correct the name.{guess or ' A string goes in single quotes.'}"
    )
