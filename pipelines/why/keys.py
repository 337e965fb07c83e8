"""A reward that is joined by key gets an id only from its step. One that never meets its step is found by the key."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rlprep.pipelines.decode.rewards import stepless_ids
from rlprep.pipelines.kernels.segments import Flags, plain
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.blocks import Block
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.stages.read.logs import StepLog, step_key
from rlprep.pipelines.stages.screen import Screen
from rlprep.pipelines.why.asked import Asked
from rlprep.pipelines.why.rows import STEPS, Row

# A step's logged id and number, by a reward log and by the id that a reward with its key has until they meet.
Keys = dict[tuple[str, str], tuple[str, int | None]]


def keys_of(log: StepLog, parts: Iterable[Block], filtered: list[dict[str, Any]], asked: Asked) -> Keys:
    """Return the keys of these steps, and of those that a filter has taken."""
    names, rows = {"id", "stream", "number", *map(step_key, log.keys)}, list(filtered)
    for block in (each for each in parts if blocks.kind_of(each) == STEPS):
        rows += block.select([name for name in block.column_names if name in names]).to_pylist()
    steps = [(row.get("stream") or row["id"] or asked.text, row["number"]) for row in rows]  # a digest comes later
    keys: Keys = {}
    for section in log.keys:
        ids = stepless_ids(pa.array([row.get(step_key(section)) for row in rows], pa.string())).to_pylist()
        title = log.spec.rewards.title(section)
        keys |= {(title, name): step for name, step in zip(ids, steps, strict=True) if name}
    return keys


def with_their_steps(rows: list[Row], keys: Keys, asked: Asked) -> Iterator[Row]:
    """Give each reward that was found by a key to the episode of the step that has the key."""
    steps = {(row.logged_id, row.sequence_number): row for row in rows if row.log == STEPS}
    for row in rows:
        if row.logged_id not in asked.stepless:
            yield row
        elif (key := (row.log, row.logged_id)) in keys and (step := steps.get(keys[key])):
            yield replace(row, mdp_id=step.mdp_id, logged_id=step.logged_id, sequence_number=step.sequence_number)


@dataclass(frozen=True)
class KeyedScreen(Screen):
    """The read stage gives an unusable reward no id. This gives it the one of its key, and then applies `screen`."""

    screen: Screen

    def decoded(self, log: str, table: pa.Table, is_bad: Flags, parts: list[LoggedRows]) -> tuple[pa.Table, Flags]:
        if log != STEPS and is_bad.any():
            table = table.set_column(0, "id", pc.coalesce(plain(table["id"]), stepless_ids(plain(table["key"]))))
        return self.screen.decoded(log, table, is_bad, parts)
