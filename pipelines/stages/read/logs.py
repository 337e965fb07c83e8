"""Puts the main log of steps and the reward log behind one interface."""

from abc import ABC, abstractmethod
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from rlprep.arrays import keep
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.decode.columns import CellError, Columns
from rlprep.pipelines.decode.layout import Layout, Tokens
from rlprep.pipelines.decode.rewards import RewardColumns
from rlprep.pipelines.decode.steps import StepDecoder
from rlprep.pipelines.kernels.segments import Flags, is_valid
from rlprep.pipelines.stages.counts import Ledger, Remarks, RewardLedger
from rlprep.pipelines.stages.episode_filter import EpisodeFilter
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.stages.read.prepare import Preparation
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.spec import Spec

FILTERED = pa.schema({"id": pa.string(), "number": pa.int64()})
REWARDS = pa.schema(
    {
        "id": pa.string(), "number": pa.int64(), "time": pa.int64(), "time_ns": pa.int16(), "reward": pa.float64(),
        "piece": pa.int32(), "position": pa.int64(), "file": pa.string(), "unit": pa.string(),
    }
)  # fmt: skip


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

    def decoder(self) -> LogDecoder:
        return _Steps(self)


@dataclass(frozen=True)
class RewardLog(Log):
    name = "rewards"

    roles: RewardColumns
    needs_time: bool  # even in a row that names its step

    def decoder(self) -> LogDecoder:
        return _Rewards(self)


class _Steps(LogDecoder):
    def __init__(self, log: StepLog) -> None:
        self._log, packing = log, log.packing
        self._steps = StepDecoder(log.spec, log.layout, log.actions, packing.tokens, packing.known, log.reads_time)
        self.tokens = self._steps.tokens
        self._checked = {space: len(tokens) for space, tokens in self.tokens.items()}

    def decode(self, rows: LoggedRows) -> tuple[pa.Table, dict[str, Flags]]:
        log, table = self._log, self._steps.decode(rows.columns)
        for name, column in log.episode_filter.decode(rows.columns).items():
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
        with suppress(CellError):  # a filtered row may not fail the build
            if self._log.layout.number:
                keys = self._steps.keys(columns)
                is_placed = is_valid(keys["id"]) & is_valid(keys["number"])
                table = pa.table([keys["id"], keys["number"]], FILTERED)
                return keep(table, is_placed & taken)
        return super().filtered(columns, taken)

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


class _Rewards(LogDecoder):
    def __init__(self, log: RewardLog) -> None:
        self._log, self.tokens = log, {}

    def decode(self, rows: LoggedRows) -> tuple[pa.Table, dict[str, Flags]]:
        log = self._log
        table, is_garbled = log.roles.decode(rows.columns, log.spec, log.layout)
        has = {name: is_valid(table[name].chunk(0)) for name in ("id", "number", "time")}
        is_placed = has["time"] if log.needs_time else has["time"] | has["number"] | (log.layout.number is None)
        unreadable = is_garbled | ~has["id"] | ~is_placed
        return table, {
            "unreadable": unreadable,
            "bad_reward": ~unreadable & ~(np.abs(table["reward"].to_numpy()) < 3.4e38),
        }

    def stats(self, read: int, filtered: int, quarantined: int) -> Stats:
        ledger = RewardLedger(read=read, quarantined=quarantined)
        return Stats(reward_ledger=ledger, remarks=Remarks(unusable_rewards=quarantined))
