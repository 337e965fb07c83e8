"""This chooses the type in which DuckDB gets each input.

The text 12345 is a number in `zip > 3` and a string in `zip like '1%'`. Each kind of cell has a usual reading and some
others, and the reading that departs least from the usual ones, of those that DuckDB accepts, is chosen.
"""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import orjson
import pyarrow as pa

from rlprep.pipelines.decode.kinds import ColumnType, Kind
from rlprep.pipelines.decode.sql import session, tree
from rlprep.pipelines.decode.sql.session import Node, SqlError
from rlprep.pipelines.decode.sql.tree import POSITION, Use

EPISODE = "#episode"  # the input by which an aggregate's rows are grouped
_MOST_TRIES = 100  # for each node
_READINGS = {
    Kind.NULL: (Kind.NULL, Kind.FLOAT, Kind.TIME, Kind.FLAG, Kind.INTEGER, Kind.TEXT),
    Kind.INTEGER: (Kind.INTEGER, Kind.FLAG, Kind.TEXT),
    Kind.FLOAT: (Kind.FLOAT, Kind.TEXT),
    Kind.FLAG: (Kind.FLAG, Kind.INTEGER, Kind.TEXT),
    Kind.TIME: (Kind.TIME, Kind.TEXT),
    Kind.DATE: (Kind.DATE, Kind.TEXT),
    Kind.CODE: (Kind.TEXT, Kind.INTEGER, Kind.FLAG),
    Kind.TEXT: (Kind.TEXT, Kind.FLOAT, Kind.TIME, Kind.FLAG, Kind.INTEGER),
    Kind.NESTED: (Kind.NESTED, Kind.MAP, Kind.TEXT),
    Kind.ODD: (Kind.ODD, Kind.MAP),
    Kind.OTHER: (Kind.OTHER,),
}
# For each use, the kinds that are read as they were spelled.
_AS_TEXT = {
    Use.RESULT: (Kind.TIME, Kind.DATE),
    Use.TEXT: (Kind.INTEGER, Kind.FLOAT, Kind.TIME, Kind.DATE),
    Use.JSON: (Kind.NESTED, Kind.ODD),
    Use.WORD: (Kind.INTEGER, Kind.FLOAT, Kind.TIME, Kind.DATE),
    Use.NAME: (Kind.INTEGER,),
}
_CASTS = {
    Kind.INTEGER: "BIGINT",
    Kind.FLOAT: "DOUBLE",
    Kind.FLAG: "BOOLEAN",
    Kind.TIME: "TIMESTAMPTZ",
    Kind.DATE: "DATE",
}


@dataclass(frozen=True)
class Choices:
    """Lists the ways to read one input, with the usual one first."""

    name: str
    readings: tuple[tuple[Kind, pa.DataType], ...]
    is_text: bool  # as it was logged, so that a reading may fail on some cells


@dataclass(frozen=True)
class Bound:
    readings: tuple[Kind, ...]  # by input
    sql: str
    probe: str  # it is null exactly on the rows where `sql` fails


def readings_of(kind: Kind, use: Use, is_text: bool, column: ColumnType) -> list[Kind]:
    """Return the kinds as which cells of one kind may be read, the usual one first."""
    readings = list(_READINGS[kind])
    is_spelled = kind in _AS_TEXT.get(use, ()) and (
        is_text or kind == Kind.INTEGER or (kind, use) == (Kind.FLOAT, Use.WORD)
    )
    if is_spelled or (kind in (Kind.NESTED, Kind.ODD) and column.is_quoted):
        first = Kind.TEXT
    elif kind in (Kind.CODE, Kind.TEXT) and (use == Use.NUMBER or (use == Use.ORDER and column.is_mostly_numbers)):
        first = readings[1]
    else:
        first = readings[0]
    # To compare numbers or times by their spelling would be silently wrong.
    if first != Kind.TEXT and kind != Kind.NULL and (use == Use.ORDER or not (is_text or kind == Kind.INTEGER)):
        readings = [each for each in readings if each != Kind.TEXT]
    return list(dict.fromkeys([first, *readings]))


@lru_cache(1024)
def bound(encoded_tree: bytes, inputs: tuple[Choices, ...], is_aggregate: bool) -> Bound | SqlError:
    """Return the SQL for the best readings, or why DuckDB refuses the usual ones."""
    root, search = orjson.loads(encoded_tree), _Search(inputs)
    group_by = f'"{EPISODE}"' if is_aggregate else None
    if search.refusal(root, group_by):
        search.settle(root)
        if cause := search.refusal(root, group_by):
            return SqlError(cause)
    readings = tuple(each.readings[place][0] for each, place in zip(inputs, search.chosen, strict=True))
    filled = search.filled(root)
    return Bound(readings, session.written(filled), f"TRY([{session.written(tree.catchable(filled))}])")


class _Search:
    def __init__(self, inputs: Sequence[Choices]) -> None:
        self._inputs, self.chosen = inputs, [0] * len(inputs)

    def filled(self, node: Node) -> Node:
        """Return the tree with a column in place of each input."""
        if tree.cast_type(node) == "TIME" and self._reading(node["child"]) == Kind.TIME:  # DuckDB lacks this cast
            return node | {"child": tree.cast(self.filled(node["child"]), "TIMESTAMP")}
        if node["class"] != "INPUT":
            return tree.with_children(node, self.filled)
        own = self._inputs[node["number"]]
        kind, column = self._reading(node), tree.column(own.name, node["alias"])
        return tree.cast(column, _CASTS[kind]) if own.is_text and kind in _CASTS else column

    def _reading(self, node: Node) -> Kind | None:
        return self._inputs[node["number"]].readings[self.chosen[node["number"]]][0] if "number" in node else None

    def refusal(self, node: Node, group_by: str | None = None) -> str | None:
        types = {each.name: each.readings[place][1] for each, place in zip(self._inputs, self.chosen, strict=True)}
        schema = pa.schema(types | dict.fromkeys((EPISODE, POSITION), pa.int64()))
        return session.refusal(schema, session.written(self.filled(node | {"alias": ""})), group_by)

    def settle(self, node: Node) -> bool:
        """Choose readings for the inputs below a node, from the inside out, and tell whether DuckDB accepts it."""
        numbers, is_lambda = tree.input_numbers(node), node.get("syntax_type") == "LAMBDA_KEYWORD"
        if not numbers or is_lambda or not self.refusal(node):  # a lambda means nothing without its function
            return True
        if not all(map(self.settle, tree.children(node))):
            return False
        before, direct = list(self.chosen), {each.get("number") for each in tree.children(node)}
        for self.chosen in islice(self._nearest(before, numbers, direct), _MOST_TRIES):  # noqa: B020
            if not self.refusal(node):
                return True
        self.chosen = before
        return False

    def _nearest(self, start: list[int], numbers: list[int], direct: set[int | None]) -> Iterator[list[int]]:
        """Yield the readings in order of their distance from `start`. Text is the last resort."""
        waiting, met = [(0, start)], {tuple(start)}
        for kind in (Kind.FLOAT, Kind.TIME):  # all text at once, as the many arguments of coalesce() may need
            other = list(start)
            for number in numbers:
                kinds = [each for each, _ in self._inputs[number].readings]
                if kinds[start[number]] == Kind.TEXT and kind in kinds:
                    other[number] = kinds.index(kind)
            heapq.heappush(waiting, (7, other))
        while waiting:
            cost, chosen = heapq.heappop(waiting)
            yield chosen
            for number in numbers:
                for place, (kind, _) in enumerate(self._inputs[number].readings):
                    other = [*chosen[:number], place, *chosen[number + 1 :]]
                    if chosen[number] == start[number] and tuple(other) not in met:
                        met.add(tuple(other))
                        step = (2 + place + 8 * (kind == Kind.TEXT)) * (1 if number in direct else 2)
                        heapq.heappush(waiting, (cost + step, other))
