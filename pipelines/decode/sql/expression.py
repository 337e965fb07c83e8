"""An expression of the spec, which is checked once in planning and then evaluated on each chunk."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import orjson
import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.decode import scalars, shapes
from rlprep.pipelines.decode.columns import CellError
from rlprep.pipelines.decode.kinds import ARROW_TYPES, ColumnType, Kind, Kinds, interleaved, is_logged_as_text
from rlprep.pipelines.decode.paths import Cells, Path
from rlprep.pipelines.decode.sql import session, tree
from rlprep.pipelines.decode.sql.binding import Bound, Choices, bound, readings_of
from rlprep.pipelines.decode.sql.purity import impurity
from rlprep.pipelines.decode.sql.results import for_expressions
from rlprep.pipelines.decode.sql.session import Node, SqlError
from rlprep.pipelines.decode.sql.tree import POSITION, Input, Use
from rlprep.pipelines.kernels.segments import Flags, Ints, is_valid, pick, plain

Values = Mapping[Path, Cells]


@dataclass(frozen=True)
class Expression:
    key: str  # in the spec
    text: str
    tree: Node
    inputs: tuple[Input, ...]
    is_aggregate: bool
    types: dict[Path, ColumnType] = field(default_factory=dict)  # planning settles these

    @classmethod
    def parse(cls, key: str, text: str, is_condition: bool = False, is_aggregate: bool = False) -> "Expression":
        """Return an expression, or raise `InputError` unless its value depends on its row or episode alone."""
        start = f"{key} is {shown(text)}"
        try:
            root = session.parsed(text)
            if fault := impurity(root, is_aggregate):
                scope = "the rows of one episode" if is_aggregate else "its own row"
                raise InputError(f"{start}, and {fault}.\nAn expression may depend only on {scope}.")
            root, inputs = tree.with_inputs(root, key)
            orjson.dumps(root)  # the library has a limit of depth too
        except SqlError as error:
            raise InputError(
                f"{start}, which cannot be parsed: {error}.\nWrite an expression in DuckDB's SQL."
            ) from None
        except (RecursionError, orjson.JSONEncodeError, orjson.JSONDecodeError):
            raise InputError(f"{start}, which is nested too deep.\nDerive its parts as columns of their own.") from None
        root = tree.in_row_order(root) if is_aggregate else root
        return cls(key, text, tree.cast(root, "BOOLEAN") if is_condition else root, tuple(inputs), is_aggregate)

    @cached_property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(self.inputs[number].path for number in self._used))

    @cached_property
    def terms(self) -> list["Expression"]:
        """Return the parts of a condition that AND joins."""

        def parts(node: Node) -> Iterator[Node]:
            if node.get("type") != "CONJUNCTION_AND":
                yield node
            for child in node["children"] if node.get("type") == "CONJUNCTION_AND" else ():
                yield from parts(child)

        return [replace(self, tree=tree.cast(part, "BOOLEAN")) for part in parts(self.tree["child"])]

    def failure(self, cause: str, where: str = "this row") -> str:
        remedy = "Fix the log or the expression, filter the row out, or get a null from try(...)."
        return f"{self.key} is {shown(self.text)}, which fails on {where}: {cause}.\n{remedy}"

    def evaluate(self, values: Values, count: int) -> tuple[pa.Array, Flags]:
        """Return the value for each row, and mark the rows on which it fails. Their value is null."""
        if (copied := self.copy_of(values)) is not None:
            return copied, np.zeros(count, bool)
        parts, failed = [], np.zeros(count, bool)
        kinds = {path: self.types[path].kinds(values[path]) for path in self.paths}
        for index, own in alike(kinds, count):
            try:
                result, failed[index] = self._attempt(*self.query(own, values, index))
            except SqlError:
                result, failed[index] = pa.nulls(len(index)), True
            parts.append((index, result))
        return interleaved(parts), failed

    def copy_of(self, values: Values) -> pa.Array | None:
        """Return the values if the expression only names a column that has a type already."""
        cells = values[self.paths[0]] if self.tree["class"] == "INPUT" else None
        return cells.values if cells is not None and isinstance(cells.values, pa.Array) and not cells.untyped else None

    def check(self, sample: Values) -> None:
        """Raise `SqlError` unless DuckDB accepts the expression for cells of the sample's kinds."""
        none = np.arange(0)
        self._bound({path: own.kind for path, own in self.types.items()}, _Readings(self.types, sample, none))

    def cause(self, values: Values, row: int) -> str:
        """Return why the expression fails on a row."""
        index = np.array([row])
        kinds = {path: Kind(self.types[path].kinds(values[path].at(index))[0]) for path in self.paths}
        try:
            query, table = self.query(kinds, values, index)
            session.selected(table, query.sql)
        except SqlError as error:
            return str(error)
        return "its values do not have the types of those in the other rows"

    def query(self, kinds: Mapping[Path, Kind], values: Values, index: Ints) -> tuple[Bound, pa.Table]:
        """Return the SQL and the table for some rows, whose cells at each path are of one kind."""
        read = _Readings(self.types, values, index)
        query = self._bound(kinds, read)
        columns = {self.inputs[at].name: read.array(self.inputs[at].path, query.readings[at]) for at in self._used}
        return query, pa.table(columns | {POSITION: index})

    def _bound(self, kinds: Mapping[Path, Kind], read: "_Readings") -> Bound:
        unused = Choices("unused", ((Kind.NULL, pa.null()),), False)
        choices = tuple(
            read.choices(each, kinds[each.path]) if number in self._used else unused
            for number, each in enumerate(self.inputs)
        )
        query = bound(self._encoded, choices, self.is_aggregate)
        if isinstance(query, SqlError):
            raise SqlError(str(query))
        return query

    @cached_property
    def _used(self) -> dict[int, None]:
        """Return the numbers of the inputs in the tree, which for one of the `terms` are not all."""
        return dict.fromkeys(tree.input_numbers(self.tree))

    @cached_property
    def _encoded(self) -> bytes:
        return orjson.dumps(self.tree)

    def _attempt(self, query: Bound, table: pa.Table) -> tuple[pa.Array, Flags]:
        try:
            return for_expressions(_only_column(session.selected(table, query.sql))), np.zeros(len(table), bool)
        except SqlError:
            wrapped = _only_column(session.selected(table, query.probe))
        is_sound = is_valid(wrapped)
        return pick(for_expressions(wrapped.flatten()), np.where(is_sound, np.cumsum(is_sound) - 1, -1)), ~is_sound


class _Readings:
    """Reads the cells at each path as any kind, and each only once."""

    def __init__(self, types: Mapping[Path, ColumnType], values: Values, index: Ints) -> None:
        self._types, self._index = types, index
        self._values = {path: cells.at(index) for path, cells in values.items()}
        self._is_text = {path: is_logged_as_text(self._values[path] or cells) for path, cells in values.items()}
        self._arrays: dict[tuple[Path, Kind], pa.Array] = {}

    def array(self, path: Path, kind: Kind) -> pa.Array:
        if (path, kind) not in self._arrays:
            try:
                self._arrays[path, kind] = self._types[path].read(self._values[path], kind)
            except CellError as error:
                raise CellError(self._index[error.row], str(error)) from None
        return self._arrays[path, kind]

    def choices(self, own: Input, kind: Kind) -> Choices:
        cells, column, readings = self._values[own.path], self._types[own.path], []
        is_text = self._is_text[own.path]
        if column.kind == Kind.NESTED and kind == Kind.TEXT and own.use == Use.OTHER and not column.is_quoted:
            raise SqlError(f"{own.path} is {scalars.cell(cells.values, 0)}, and elsewhere it is an object or a list")
        for reading in readings_of(kind, own.use, is_text, column):
            if reading in ARROW_TYPES:
                readings.append((reading, ARROW_TYPES[reading]))
            elif reading == Kind.MAP:
                readings.append((reading, shapes.MAP))
            else:
                readings.append((reading, self.array(own.path, reading).type))
        return Choices(own.name, tuple(readings), is_text)


def evaluate_together(expressions: Sequence[Expression], values: Values, count: int) -> list[pa.Array | None]:
    """Evaluate expressions in one query, since each has a fixed cost. Those that need more care get None."""
    queries, columns, index = {}, {POSITION: pa.array(np.arange(count))}, np.arange(count)
    try:
        for place, each in enumerate(expressions):
            if each.copy_of(values) is None:
                (_, kinds), *others = alike({path: each.types[path].kinds(values[path]) for path in each.paths}, count)
                if not others:
                    query, table = each.query(kinds, values, index)
                    queries[place] = f'{query.sql} AS "{place}"'
                    columns.update(zip(table.column_names, table.columns, strict=True))
        results = session.selected(pa.table(columns), ", ".join(queries.values())) if queries else {}
    except SqlError:
        queries = {}
    return [for_expressions(plain(results[str(at)])) if at in queries else None for at in range(len(expressions))]


def alike(kinds: Mapping[Path, Kinds], count: int) -> Iterator[tuple[Ints, dict[Path, Kind]]]:
    """Yield the groups of rows that agree in the kind of every cell, with those kinds. Most often there is one."""
    groups = np.zeros(count, np.int64)
    for own in kinds.values():
        if count and own.min() < own.max():
            groups = np.unique(groups * len(Kind) + own, return_inverse=True)[1]
    for group in range(groups.max(initial=-1) + 1):
        index = np.flatnonzero(groups == group)
        yield index, {path: Kind(own[index[0]]) for path, own in kinds.items()}


def shown(text: str) -> str:
    text = " ".join(text.split())
    return f"`{text if len(text) <= 300 else text[:297] + '...'}`"


def _only_column(table: pa.Table) -> pa.Array:
    return plain(table.column(0))
