"""This narrows the read stage to one id. It also notes the id's filtered rows, which the stage itself only counts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.arrays import keep
from rlprep.pipelines.decode.columns import CellError, Columns
from rlprep.pipelines.decode.rewards import RewardColumns, stepless_ids
from rlprep.pipelines.decode.steps import episode_ids, sequence_numbers
from rlprep.pipelines.kernels.hashing import unmix
from rlprep.pipelines.kernels.segments import Flags, Ints, is_valid, plain
from rlprep.pipelines.sources.base import InputSplit, Wanted
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.assemble.ids import digest_halves
from rlprep.pipelines.stages.blocks import Block
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.stages.read.logs import Log, RewardLog, StepLog, step_key
from rlprep.pipelines.stages.read.prepare import Preparation, is_among
from rlprep.pipelines.why.asked import Asked
from rlprep.pipelines.why.causes import Cause
from rlprep.schemas.spec import Spec

_MOST_SKIPPED = 100  # filtered rows of one chunk whose id cannot be decoded


def narrowed(log: Log, asked: Asked, filtered: list[dict[str, Any]], keeps_others: bool = False) -> Log:
    """Return the log that decodes only the id's rows, and adds those that a filter takes to `filtered`."""
    if not isinstance(log, RewardLog) and not log.layout.ids:
        return log
    steps = {each.name: getattr(log.preparation, each.name) for each in fields(Preparation)}
    own = _Narrowed(**steps, log=log, asked=asked, filtered=filtered, keeps_others=keeps_others)
    return replace(log, preparation=own)


def reward_ids(columns: Columns, roles: RewardColumns, spec: Spec) -> pa.Array:
    """Return the ids that rewards have as they are read, before a key has led any to its step."""
    return stepless_ids(episode_ids(columns, roles.key, spec)) if roles.key else episode_ids(columns, roles.ids, spec)


def own_rows(block: Block, asked: Asked, packing: Packing) -> Block:
    """Keep the rows of a block that can bear on the id."""
    kind = blocks.kind_of(block)
    if kind == "unreadable":
        return block
    if kind == "steps" and not asked.columns:
        return keep(block, _may_have_digest(block, asked.text, packing))
    return keep(block, asked.is_logged(plain(block["stream" if "stream" in block.column_names else "id"])))


def _may_have_digest(block: Block, digest: str, packing: Packing) -> Flags:
    """Mark every copy of the row. The day and the copy add the same to both halves of its id, and so cancel out."""
    try:
        first, second = unmix(np.frombuffer(bytes.fromhex(digest), ">u8").astype(np.uint64)).reshape(2, 1)
    except ValueError:
        return np.zeros(len(block), bool)
    merged = blocks.merge(packing, [block])
    halves = digest_halves(packing, merged.tables["steps"], merged.tokens)
    is_own: Flags = halves[0] - halves[1] == first - second
    return is_own


@dataclass(frozen=True, kw_only=True)
class _Narrowed(Preparation):
    log: Log
    asked: Asked
    keeps_others: bool  # for a pass that compares the rows of all ids
    filtered: list[dict[str, Any]] = field(default_factory=list)

    def rows(self, input_split: InputSplit, by_roles: Wanted, first_row: int = 0) -> Iterator[LoggedRows]:
        for rows in super().rows(input_split, by_roles, first_row):
            positions, filtered = rows.chunk.positions, []
            for columns, taken in rows.filtered:
                if (is_own := self._own_among(columns, taken)).any():
                    self._note(input_split, columns.where(is_own), positions[is_own])
                    filtered.append((columns, is_own))
                positions = positions[~taken]
            yield (
                rows
                if self.keeps_others or (not len(rows.positions) and not rows.filtered)
                else self._own(rows, filtered)
            )

    def _ids(self, columns: Columns) -> pa.Array:
        log = self.log
        if isinstance(log, RewardLog):
            return reward_ids(columns, log.roles, log.spec)
        return episode_ids(columns, log.layout.ids, log.spec)

    def _own(self, rows: LoggedRows, filtered: list[tuple[Columns, Flags]]) -> LoggedRows:
        if len(rows.positions):
            with rows.located():
                ids = self._ids(rows.columns)
            is_needed = self.asked.is_logged(ids)
            if self.log.router.reports_unreadable:  # such a row spoils the episode around it, whatever its id
                is_needed = is_needed | ~is_valid(ids)
            rows = rows.where(is_needed)
        return replace(rows, filtered=tuple(filtered))

    def _own_among(self, columns: Columns, taken: Flags) -> Flags:
        """Mark the filtered rows that have the id. A row that is filtered may hold anything, and fails nothing."""
        is_own, rest = np.zeros(len(taken), bool), taken.copy()
        for _ in range(_MOST_SKIPPED):
            try:
                is_own[rest] = self.asked.is_logged(self._ids(columns.where(rest)))
                break
            except CellError as error:
                rest[np.flatnonzero(rest)[error.row : error.row + 1]] = False
        return is_own

    def _note(self, input_split: InputSplit, columns: Columns, positions: Ints) -> None:
        log, numbers = self.log, pa.nulls(len(positions))
        if name := log.layout.number if log.name == "steps" else None:
            with suppress(CellError):
                numbers = sequence_numbers(columns.or_nulls(name), name, log.layout, log.spec)["number"]
        own = {"id": self._ids(columns), "number": numbers, "position": positions}
        for section, names in log.keys.items() if isinstance(log, StepLog) else ():
            with suppress(CellError):
                own[step_key(section)] = episode_ids(columns, names, log.spec)
        shared = {"piece": input_split.number} | ({"section": log.section} if isinstance(log, RewardLog) else {})
        rows = zip(pa.table(own).to_pylist(), self._causes(columns), strict=True)
        self.filtered.extend(shared | row | {"cause": cause} for row, cause in rows)

    def _causes(self, columns: Columns) -> list[Cause]:
        if isinstance(self.log, RewardLog):
            return [Cause("it fails the condition", "filter")] * len(columns)
        found = [Cause("it fails the condition", "input.filter")] * len(columns)
        for name, values in reversed(self.log.spec.input.where.items()):
            for row in np.flatnonzero(~is_among(columns, name, values)):
                found[row] = Cause(f'its "{name}" is not among the values that are kept', "input.where")
        return found
