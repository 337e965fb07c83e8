"""The invariants of a shard's rows. A build checks the rows that it writes, and `check` those that it reads back."""

from collections.abc import Callable, Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import sorted_by, take
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.kernels.segments import Flags, Ints, is_list, owners, to_numpy, unlist
from rlprep.pipelines.quality.findings import MOST_EXAMPLES, Findings, name_row
from rlprep.schemas.tables import RESERVED

Arrays = dict[str, pa.Array]


def row_invariants(actions: type[ActionSpace], tables: Collection[str]) -> list[str]:
    """Name the invariants that `RowChecks` can find broken in such a dataset."""
    return ["not_finite", *actions.invariants(tables), "repeated_key"]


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
    """Takes one shard, a row group at a time."""

    def __init__(self, table: str) -> None:
        self._is_episodes = table == "episodes"
        self._findings = Findings()
        self._keys: list[pa.Table] = []

    def add(self, group: pa.Table) -> None:
        for batch in group.to_batches():
            # Pass-through columns hold what was logged, NaN included.
            self._add({name: batch[name] for name in batch.schema.names if name in RESERVED})

    def finish(self, is_shuffled: bool) -> Findings:
        """The shuffle orders rows by a hash of their key, so it puts equal keys side by side in one shard."""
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

        floats = {name: rows for name, column in columns.items() if len(rows := _not_finite(column))}
        if floats:
            rows = np.unique(np.concatenate(list(floats.values())))
            self._note("not_finite", keys, rows, lambda row: ", ".join(name for name in floats if row in floats[name]))
        if "possible_actions_mask" in columns:
            self._check_actions(keys, columns["action"], columns["possible_actions_mask"])
        if "possible_next_actions_mask" in columns:
            masks, goes_on = columns["possible_next_actions_mask"], to_numpy(columns["not_terminal"], True)
            unsure = np.flatnonzero(goes_on & ~_allows(masks, to_numpy(columns["next_action"], -1)))
            allowed = to_numpy(take(masks, unsure).flatten(), False).reshape(len(unsure), masks.type.list_size)
            self._note("no_next_action", keys, unsure[~allowed.any(axis=1)], None)

    def _check_actions(self, keys: pa.Table, actions: pa.Array, masks: pa.Array) -> None:
        if self._is_episodes:
            counts, steps = unlist(actions)
            wrong = np.unique(owners(counts)[~_allows(masks.flatten(), to_numpy(steps, -1))])
            self._note("action_outside_mask", keys, wrong, None)
        else:
            wrong = np.flatnonzero(~_allows(masks, to_numpy(actions, -1)))
            self._note("action_outside_mask", keys, wrong, lambda row: f"action {actions[row]}")

    def _note(self, check: str, keys: pa.Table, rows: Ints, detail: Callable[[int], str] | None) -> None:
        examples = [
            name_row(keys["id"][row].as_py(), None if self._is_episodes else keys["number"][row].as_py())
            + (f": {detail(row)}" if detail else "")
            for row in rows[:MOST_EXAMPLES].tolist()
        ]
        self._findings.note(check, len(rows), examples)


def _not_finite(column: pa.Array) -> Ints:
    """The rows that hold NaN or an infinity, at any depth."""
    levels = [column]
    while is_list(levels[-1].type):
        levels.append(levels[-1].flatten())
    values = levels.pop()
    if not pa.types.is_floating(values.type) or (is_finite := np.isfinite(to_numpy(values, 0))).all():
        return np.zeros(0, np.int64)
    rows = np.flatnonzero(~is_finite)
    for level in reversed(levels):
        rows = np.unique(owners(unlist(level)[0])[rows])
    return rows


def _allows(masks: pa.Array, actions: Ints) -> Flags:
    width, bits = masks.type.list_size, masks.flatten()
    if len(bits) != width * len(actions) or not width:
        return np.zeros(len(actions), bool)
    is_known = (actions >= 0) & (actions < width)
    return is_known & to_numpy(take(bits, np.arange(len(actions)) * width + actions * is_known), False)
