"""Adds a log's derived columns, and then applies its filters."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rlprep.pipelines.decode.columns import CellError, Columns, wanted_by
from rlprep.pipelines.decode.paths import Path
from rlprep.pipelines.decode.sql.expression import Expression, Values, evaluate_together
from rlprep.pipelines.decode.sql.results import for_roles
from rlprep.pipelines.kernels.segments import Flags, is_valid, pick, to_numpy
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.stages.read.prepare import RowStep, is_among
from rlprep.pipelines.stages.unsampled import Unsampled
from rlprep.transform.values import fold


@dataclass(frozen=True)
class Derive(RowStep):
    """Deriving and filtering are one step, since an expression may fail on a row that a filter then takes."""

    derived: dict[str, Expression]
    where: dict[str, list[Any]] = field(default_factory=dict)
    condition: Expression | None = None
    unsampled: Unsampled = field(default_factory=Unsampled)

    def reads(self) -> list[str]:
        expressions = [*self.derived.values(), *filter(None, [self.condition])]
        return [*self.where, *(path.dotted for each in expressions for path in each.paths)]

    def only_for(self, name: str) -> "Derive":
        """Return the step that derives one column and those that it needs, and filters nothing."""
        needed, names = {}, [name]
        for own, expression in reversed(self.derived.items()):
            if wanted_by(names)(own):
                needed[own] = expression
                names = [
                    *(each for each in names if not wanted_by([each])(own)),
                    *(each.dotted for each in expression.paths),
                ]
        return Derive(dict(reversed(needed.items())))

    def with_derived(self, columns: Columns) -> Columns:
        """Return the columns with the derived ones, which are null where they fail."""
        work = self._evaluated(columns)
        if work.unclear:
            raise work.unclear
        return columns.with_columns(work.for_roles())

    def apply(self, rows: LoggedRows) -> LoggedRows:
        kept = np.ones(len(rows.positions), bool)
        while True:  # a cell that is unclear spoils its column until the filters have taken its row
            work, before = self._evaluated(rows.columns, kept), kept
            derived = rows.with_columns(work.for_roles())
            kept = before & self._may_keep(derived.columns, work)
            if not work.unclear or kept.sum() in (0, before.sum()):
                break
        work.raise_first_failure(kept)
        return derived.counting(self.unsampled.met_in(rows.columns, work.columns)).where(kept)

    def notices(self, counts: Counter[str], is_dated: bool) -> list[str]:
        return self.unsampled.notices(counts, is_dated)

    def _may_keep(self, columns: Columns, work: "Evaluation") -> Flags:
        kept = np.ones(len(columns), bool)
        for name, values in self.where.items():
            kept &= is_among(columns, name, values) | work.is_spoiled(Path((name,)))
        return kept & work.may_hold(self.condition) if self.condition else kept

    def _evaluated(self, columns: Columns, needed: Flags | None = None) -> "Evaluation":
        work = Evaluation(columns, needed)
        for batch in self._batches:
            work.run_ahead([expression for _, expression in batch])
            for name, expression in batch:
                if name is not None:
                    work.derive(name, expression)
        return work

    @cached_property
    def _batches(self) -> list[list[tuple[str | None, Expression]]]:
        """Divide the expressions into runs in which none reads another's column. The condition has no name."""
        batches: list[list[tuple[str | None, Expression]]] = []
        for name, expression in [*self.derived.items(), *([(None, self.condition)] if self.condition else [])]:
            is_read = wanted_by(path.dotted for path in expression.paths)
            if not batches or any(is_read(own or "") for own, _ in batches[-1]):
                batches.append([])
            batches[-1].append((name, expression))
        return batches


class _Failure(NamedTuple):
    expression: Expression
    values: Values
    rows: Flags
    unclear: CellError | None = None  # why its columns cannot be read at all


class Evaluation:
    """Evaluates expressions in turn on one chunk, and remembers the rows on which they have failed.

    How dates and numbers are spelled is judged from a whole column, so an unclear cell such as 01/02/2026 makes an
    expression fail on every row. It is then tried on the `needed` rows alone.
    """

    def __init__(self, columns: Columns, needed: Flags | None = None) -> None:
        self.columns = columns
        self._needed = np.ones(len(columns), bool) if needed is None else needed
        self._results: dict[str, pa.Array] = {}
        self._failures: list[_Failure] = []
        self._spoiled: dict[str, Flags] = {}  # by derived column, where it has failed or reads one that has
        self._ahead: dict[str, pa.Array] = {}  # by the expression's key

    @property
    def unclear(self) -> CellError | None:
        return next((each.unclear for each in self._failures if each.unclear), None)

    def run_ahead(self, expressions: list[Expression]) -> None:
        """Evaluate expressions that do not depend on each other in one query, as far as nothing fails."""
        if len(expressions) > 1:
            with suppress(CellError):
                results = evaluate_together(expressions, self._values(*expressions), len(self.columns))
                self._ahead = {each.key: own for each, own in zip(expressions, results, strict=True) if own is not None}

    def derive(self, name: str, expression: Expression) -> None:
        result, failed = self._evaluate(expression)
        self._spoiled[fold(name)] = failed | self._reads_spoiled(expression)
        self._results[name] = result
        self.columns = self.columns.with_columns({name: result})

    def for_roles(self) -> dict[str, pa.Array]:
        return {name: for_roles(result) for name, result in self._results.items()}

    def is_spoiled(self, path: Path) -> Flags:
        return self._spoiled.get(fold(path.column_in(self.columns) or ""), np.zeros(len(self.columns), bool))

    def may_hold(self, condition: Expression) -> Flags:
        """Mark the rows on which a condition is true, or on which only a failure keeps it from being known."""
        earlier = len(self._failures)
        result, _ = self._evaluate(condition)
        if not self._failures:
            return _is_true(result)
        del self._failures[earlier:]
        # DuckDB evaluates both sides of AND, although one side is enough to filter a row.
        return np.logical_and.reduce(list(self._may_hold_by_term(condition)))

    def raise_first_failure(self, among: Flags) -> None:
        found = [(int(own.argmax()), at) for at, each in enumerate(self._failures) if (own := each.rows & among).any()]
        if found:
            row, at = min(found)
            expression, values, _, unclear = self._failures[at]
            raise unclear or CellError(row, expression.failure(expression.cause(values, row)))

    def _may_hold_by_term(self, condition: Expression) -> Iterator[Flags]:
        for term in condition.terms:
            result, failed = self._evaluate(term)
            yield _is_true(result) | failed | (~is_valid(result) & self._reads_spoiled(term))

    def _values(self, *expressions: Expression) -> Values:
        return {path: path.cells(self.columns) for path in {path for each in expressions for path in each.paths}}

    def _evaluate(self, expression: Expression) -> tuple[pa.Array, Flags]:
        if expression.key in self._ahead:
            return self._ahead.pop(expression.key), np.zeros(len(self.columns), bool)
        values = self._values(expression)
        try:
            (result, failed), unclear = expression.evaluate(values, len(self.columns)), None
        except CellError:
            result, failed, unclear = self._where_needed(expression, values)
        if failed.any():
            self._failures.append(_Failure(expression, values, failed, unclear))
        return result, failed

    def _where_needed(self, expression: Expression, values: Values) -> tuple[pa.Array, Flags, CellError | None]:
        index, failed = np.flatnonzero(self._needed), np.ones(len(self.columns), bool)
        try:
            result, failed[index] = expression.evaluate(
                {path: each.at(index) for path, each in values.items()}, len(index)
            )
        except CellError as error:
            return pa.nulls(len(failed)), failed, CellError(index[error.row], str(error))
        return pick(result, np.where(self._needed, np.cumsum(self._needed) - 1, -1)), failed, None

    def _reads_spoiled(self, expression: Expression) -> Flags:
        return np.logical_or.reduce([np.zeros(len(self.columns), bool), *map(self.is_spoiled, expression.paths)])


def _is_true(result: pa.Array) -> Flags:
    return to_numpy(result.cast(pa.bool_()), False)
