"""This module measures a shard's rows for the invariants, as a build writes them and as `check` reads them."""

from collections.abc import Callable, Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import sorted_by, take
from rlprep.pipelines.kernels.segments import Flags, Ints, is_list, owners, sums, to_numpy, unlist
from rlprep.pipelines.quality.findings import MOST_EXAMPLES, Findings, name_row
from rlprep.schemas.suite import TERMINAL_DISCOUNT, column_ranges
from rlprep.schemas.tables import RESERVED

Arrays = dict[str, pa.Array]

_RANGED = tuple(column_ranges(1, has_densities=False))


def schema_differences(found: pa.Schema, expected: pa.Schema) -> list[str]:
    differences = [f"{name} is missing" for name in expected.names if name not in found.names]
    for field in found:
        if field.name not in expected.names:
            differences.append(f"{field.name} is extra")
        elif field.type != (wanted := expected.field(field.name)).type:
            differences.append(f"{field.name} is {field.type}, not {wanted.type}")
        elif field.nullable != wanted.nullable:
            differences.append(f"{field.name} is {'' if field.nullable else 'not '}nullable")
    return differences or ([] if found.names == expected.names else ["the columns are in another order"])


class RowChecks:
    """This checks one shard, a row group at a time."""

    def __init__(self, table: str, own_columns: Collection[str] = ()) -> None:
        self._table, self._is_episodes = table, table == "episodes"
        self.checked = RESERVED | set(own_columns)
        self._findings = Findings()
        self._keys: list[pa.Table] = []

    def add(self, group: pa.Table) -> None:
        for batch in group.to_batches():
            # Pass-through columns hold what was logged, NaN included.
            self._add({name: batch[name] for name in batch.schema.names if name in self.checked})

    def finish(self, is_shuffled: bool) -> Findings:
        """Return the findings. Shuffled rows need no sort, since ordering by hash puts equal keys side by side."""
        if self._keys:
            keys = pa.concat_tables(self._keys)
            keys = keys if is_shuffled else sorted_by(keys, *keys.column_names)
            is_same = pc.and_(*(pc.equal(column[1:], column[:-1]) for column in keys.columns))
            self._note("repeated_key", keys, np.flatnonzero(to_numpy(is_same.combine_chunks(), False)), None)
        return self._findings

    def _add(self, columns: Arrays) -> None:
        numbers = columns["sequence_number"]
        if self._is_episodes:  # a continuing or joined id may have several rows, each with its own first step
            numbers = take(numbers.values, pc.min_element_wise(numbers.offsets[:-1], len(numbers.values) - 1))
        keys = pa.table({"id": columns["mdp_id"], "number": numbers})
        self._keys.append(keys)
        self._findings.judged["rows"] += len(keys)
        self._findings.steps[self._table] += (
            (pc.sum(columns["length"]).as_py() or 0) if self._is_episodes else len(keys)
        )

        self._measure_ranges(keys, columns)
        floats = {name: rows for name, column in columns.items() if len(rows := _not_finite(column))}
        if floats:
            rows = np.unique(np.concatenate(list(floats.values())))
            self._note("not_finite", keys, rows, lambda row: ", ".join(name for name in floats if row in floats[name]))
        if "possible_actions_mask" in columns:
            self._check_actions(keys, columns["action"], columns["possible_actions_mask"])
        if "possible_next_actions_mask" in columns:
            masks, goes_on = columns["possible_next_actions_mask"], to_numpy(columns["not_terminal"], True)
            following = columns["next_action"]
            is_taken = np.zeros(len(masks), bool) if is_list(following.type) else _allows(masks, following)
            unsure = np.flatnonzero(goes_on & ~is_taken)
            allowed = to_numpy(take(masks, unsure).flatten(), False).reshape(len(unsure), masks.type.list_size)
            self._note("no_next_action", keys, unsure[~allowed.any(axis=1)], None)

    def _measure_ranges(self, keys: pa.Table, columns: Arrays) -> None:
        """Record the minimum and maximum of each column that has a range. Nulls and NaN play no part in them."""
        if "discount" in columns and not self._is_episodes:
            columns = columns | {TERMINAL_DISCOUNT: pc.if_else(columns["terminated"], columns["discount"], None)}
        for name in filter(columns.__contains__, _RANGED):
            *lists, values = _levels(columns[name])
            extremes = pc.min_max(values).values()
            if min(places := [pc.index(values, each).as_py() for each in extremes]) >= 0:
                names = [self._name(keys, row) for row in _rows_of(lists, np.array(places)).tolist()]
                self._findings.widen(name, *zip((each.as_py() for each in extremes), names, strict=True))

    def _check_actions(self, keys: pa.Table, actions: pa.Array, masks: pa.Array) -> None:
        if self._is_episodes:
            counts, steps = unlist(actions)
            wrong = np.unique(owners(counts)[~_allows(masks.flatten(), steps)])
            self._note("action_outside_mask", keys, wrong, None)
        else:
            wrong = np.flatnonzero(~_allows(masks, actions))
            self._note("action_outside_mask", keys, wrong, lambda row: f"action {actions[row]}")

    def _note(self, check: str, keys: pa.Table, rows: Ints, detail: Callable[[int], str] | None) -> None:
        examples = [
            self._name(keys, row) + (f": {detail(row)}" if detail else "") for row in rows[:MOST_EXAMPLES].tolist()
        ]
        self._findings.note(check, len(rows), examples)

    def _name(self, keys: pa.Table, row: int) -> str:
        return name_row(keys["id"][row].as_py(), None if self._is_episodes else keys["number"][row].as_py())


def _levels(column: pa.Array) -> list[pa.Array]:
    """Return a column and then the items of its lists, level by level, down to the plain values."""
    return [column, *_levels(column.flatten())] if is_list(column.type) else [column]


def _rows_of(lists: list[pa.Array], places: Ints) -> Ints:
    """Return the row that holds each of these places among the plain values of nested lists."""
    for level in reversed(lists):
        places = np.searchsorted(np.cumsum(unlist(level)[0]), places, "right")
    return places


@np.errstate(over="ignore", invalid="ignore")
def _not_finite(column: pa.Array) -> Ints:
    """Return the rows that hold NaN or an infinity, at any depth. A finite sum shows in one pass that none does."""
    *lists, values = _levels(column)
    if not pa.types.is_floating(values.type) or np.isfinite((numbers := to_numpy(values, 0)).sum()):
        return np.zeros(0, np.int64)
    return np.unique(_rows_of(lists, np.flatnonzero(~np.isfinite(numbers))))


def _allows(masks: pa.Array, chosen: pa.Array) -> Flags:
    """Mark the rows whose mask allows their action, or every item of their slate."""
    if not is_list(chosen.type):
        return _are_set(masks, np.arange(len(chosen)), to_numpy(chosen, -1), len(chosen))
    counts, items = unlist(chosen)
    return sums(~_are_set(masks, owners(counts), to_numpy(items, -1), len(chosen)), counts) == 0


def _are_set(masks: pa.Array, rows: Ints, actions: Ints, count: int) -> Flags:
    width, bits = masks.type.list_size, masks.flatten()
    if len(bits) != width * count or not width:
        return np.zeros(len(actions), bool)
    is_known = (actions >= 0) & (actions < width)
    return is_known & to_numpy(take(bits, rows * width + actions * is_known), False)
