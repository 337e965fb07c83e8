"""Puts the main log of steps and the reward log behind one interface."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, Column, Columns, is_text
from rlprep.pipelines.decode.layout import Layout, Tokens
from rlprep.pipelines.decode.rewards import RewardColumns, stepless_ids
from rlprep.pipelines.decode.steps import StepDecoder, episode_ids, require_columns, time_columns
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import Flags, is_valid, to_numpy
from rlprep.pipelines.stages.counts import Ledger, Remarks, RewardLedger
from rlprep.pipelines.stages.episode_filter import EpisodeFilter
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.stages.read.prepare import Preparation
from rlprep.pipelines.stages.read.routing import Router
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.spec import Spec

_MOST_SKIPPED = 100  # filtered rows that cannot be decoded; each costs its chunk another try
FILTERED = pa.schema({"id": pa.string(), "number": pa.int64(), "ends": pa.bool_()})  # whether it has an end flag
REWARDS = pa.schema(
    {
        "id": pa.string(), "number": pa.int64(), "time": pa.int64(), "time_ns": pa.int16(), "reward": pa.float64(),
        "piece": pa.int32(), "position": pa.int64(), "file": pa.string(), "unit": pa.string(),
        "section": pa.int16(), "key": pa.string(), "event": pa.string(),
        "others": pa.uint64(),  # a hash of the columns that have no role
        # The passes over the reward logs fill these. A route stands for the id of a step that has none yet.
        "is_repeat": pa.bool_(), "is_late": pa.bool_(), "route": pa.uint64(),
    }
)  # fmt: skip


def step_key(section: int) -> str:
    """Return the column of the decoded steps that holds the key of a reward log."""
    return f"key.{section}"


class LogDecoder(ABC):
    """Decodes the chunks of one task, and remembers the names that it has met."""

    tokens: Tokens

    @abstractmethod
    def decode(self, rows: LoggedRows) -> tuple[pa.Table, dict[str, Flags]]:
        """Return the decoded rows, and for each reason those that are quarantined alone."""

    def filtered(self, columns: Columns, taken: Flags) -> pa.Table:
        """Return the id and the number of each row that a filter has taken."""
        return FILTERED.empty_table()

    @abstractmethod
    def stats(self, read: int, filtered: int, quarantined: int) -> Stats:
        """Enter the task's counts in this log's ledger, along with what decoding has noticed."""


@dataclass(frozen=True)
class Log(ABC):
    name: ClassVar[str]

    spec: Spec
    layout: Layout
    columns: list[str]  # the names and globs that may be read
    preparation: Preparation
    schema: pa.Schema  # of the decoded rows
    router: Router = field(default_factory=Router, kw_only=True)

    @abstractmethod
    def decoder(self) -> LogDecoder: ...


@dataclass(frozen=True)
class StepLog(Log):
    name = "steps"

    actions: ActionSpace
    packing: Packing
    reads_time: bool
    splits: list[str] | None  # if the source gives each row its split
    episode_filter: EpisodeFilter
    keys: dict[int, list[str]] = field(default_factory=dict)  # the columns that each reward log is joined by

    def decoder(self) -> LogDecoder:
        return _Steps(self)

    def with_keys(self, keys: dict[int, list[str]]) -> "StepLog":
        """Return the log that also reads these keys of the reward logs."""
        fields = [*self.schema, *((step_key(section), pa.string()) for section in keys)]
        return replace(self, keys=keys, schema=pa.schema(fields), columns=[*self.columns, *chain(*keys.values())])

    def for_keys(self) -> "StepLog":
        """Return a log that reads no more than it takes to tell which step has each key."""
        if not self.layout.ids:  # the id is a digest of the whole row
            return self
        layout, kept = self.layout, ("id", "number", "time", "piece", "position", *map(step_key, self.keys))
        single = (layout.number, layout.roles.get("timestamp"), layout.roles.get("action"))
        columns = [*layout.ids, *filter(None, single), *chain(*self.keys.values())]
        schema = pa.schema(each for each in self.schema if each.name in kept)
        return replace(_KeyLog(**vars(self)), columns=columns, schema=schema)


class _KeyLog(StepLog):
    def decoder(self) -> LogDecoder:
        return _Keys(self)


@dataclass(frozen=True)
class RewardLog(Log):
    name = "rewards"

    roles: RewardColumns
    needs_time: bool  # even in a row that names its step
    needs_only_an_id: bool  # or a key
    section: int

    def decoder(self) -> LogDecoder:
        return _Rewards(self)


class _Steps(LogDecoder):
    def __init__(self, log: StepLog) -> None:
        self._log, packing = log, log.packing
        self._steps = StepDecoder(log.spec, log.layout, log.actions, packing.tokens, packing.known, log.reads_time)
        self.tokens = self._steps.tokens
        self._checked = {space: len(tokens) for space, tokens in self.tokens.items()}
        self._skipped = 0

    def decode(self, rows: LoggedRows) -> tuple[pa.Table, dict[str, Flags]]:
        log, table = self._log, self._steps.decode(rows.columns)
        for name, column in log.episode_filter.decode(rows.columns).items():
            table = table.append_column(name, column)
        for name, column in self._keys(rows.columns).items():
            table = table.append_column(name, column)
        if log.splits:
            split = log.splits.index(rows.chunk.split or "train")
            table = table.append_column("split", pa.array(np.full(len(table), split, np.int16)))
        log.actions.check_size(self.tokens["action"])
        for space, tokens in self.tokens.items():
            if len(tokens) > self._checked[space]:
                log.packing.check_size(space, tokens)
                self._checked[space] = len(tokens)
        has_id = is_valid(table["id"].chunk(0)) | (not log.layout.ids)
        return table, {"unreadable": ~(has_id & is_valid(table["number"].chunk(0)))}

    def filtered(self, columns: Columns, taken: Flags) -> pa.Table:
        if not self._log.layout.number:
            return super().filtered(columns, taken)
        try:
            keys, ends = self._steps.keys(own := columns.where(taken)), self._ends(own)
        except CellError as error:  # a filtered row may not fail the build, so go on without that one
            (index,), rest = taken.nonzero(), taken.copy()
            self._skipped += 1
            if self._skipped > _MOST_SKIPPED or not len(index):
                return super().filtered(columns, taken)
            rest[index[error.row]] = False
            return self.filtered(columns, rest)
        return keep(
            pa.table([keys["id"], keys["number"], ends], FILTERED), is_valid(keys["id"]) & is_valid(keys["number"])
        )

    def _ends(self, columns: Columns) -> Flags:
        """Mark the rows that have an end flag, if streams are cut by it."""
        options, roles, ends = self._log.spec.episodes, self._log.layout.roles, np.zeros(len(columns), bool)
        for role in roles.keys() & {"terminated", "truncated"} if options.cut.flags or options.autoreset else ():
            ends |= scalars.flags(columns.or_nulls(roles[role]), roles[role])
        return ends

    def _keys(self, columns: Columns) -> Arrays:
        require_columns(columns, chain(*self._log.keys.values()))
        return {
            step_key(section): episode_ids(columns, names, self._log.spec) for section, names in self._log.keys.items()
        }

    def stats(self, read: int, filtered: int, quarantined: int) -> Stats:
        steps = self._steps
        return Stats(
            ledger=Ledger(read=read, filtered=filtered, quarantined=quarantined),
            remarks=Remarks(null_like_ids=steps.null_like_ids),
            rounded=Counter(
                {(space, name): n for space, own in steps.spaces.items() for name, n in own.rounded.items()}
            ),
            roles_met=steps.roles_met,
            notices=steps.notices,
        )


class _Keys(_Steps):
    def decode(self, rows: LoggedRows) -> tuple[pa.Table, dict[str, Flags]]:
        log, columns = self._log, rows.columns
        steps = self._steps.keys(columns) | self._keys(columns)
        if name := log.layout.roles.get("timestamp"):
            steps["time"] = time_columns("time", columns.or_nulls(name), name, log.spec)["time"]
        elif log.layout.number_is_time:
            steps["time"] = steps["number"]
        is_step = is_valid(steps["id"]) & is_valid(steps["number"])
        if (name := log.layout.roles.get("action")) and not log.spec.episodes.joined:
            is_step = is_step & _is_filled(columns.or_nulls(name))
        return pa.table(steps), {"unreadable": ~is_step}

    def filtered(self, columns: Columns, taken: Flags) -> pa.Table:
        return FILTERED.empty_table()


def _is_filled(column: Column) -> Flags:
    if isinstance(column, list):
        return np.array([cell is not None and (type(cell) is not str or cell != "") for cell in column], bool)
    return to_numpy(pc.not_equal(column, ""), False) if is_text(column.type) else is_valid(column)


class _Rewards(LogDecoder):
    def __init__(self, log: RewardLog) -> None:
        self._log, self.tokens = log, {}

    def decode(self, rows: LoggedRows) -> tuple[pa.Table, dict[str, Flags]]:
        log = self._log
        table, is_garbled = log.roles.decode(rows.columns, log.spec, log.layout)
        has = {name: is_valid(table[name].chunk(0)) for name in ("id", "key", "number", "time")}
        is_placed = has["time"] if log.needs_time else has["time"] | has["number"] | log.needs_only_an_id
        unreadable = is_garbled | ~(has["id"] | has["key"]) | ~is_placed
        bad_reward = ~unreadable & ~(np.abs(table["reward"].to_numpy()) < 3.4e38)
        if log.roles.key:
            table = table.set_column(0, "id", pc.if_else(unreadable | bad_reward, None, stepless_ids(table["key"])))
        table = table.append_column("section", pa.array(np.full(len(table), log.section, np.int16)))
        return table, {"unreadable": unreadable, "bad_reward": bad_reward}

    def stats(self, read: int, filtered: int, quarantined: int) -> Stats:
        ledger = RewardLedger(read=read, quarantined=quarantined, filtered=filtered)
        remarks = Remarks(unusable_rewards=quarantined, filtered_rewards=filtered)
        return Stats.of_reward_log(self._log.section, ledger, remarks)
