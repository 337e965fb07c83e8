"""These steps of preparation add a lookup's struct column, and give actions their features from a catalogue."""

from abc import abstractmethod
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.errors import counted
from rlprep.pipelines.actions.base import AS_LIST
from rlprep.pipelines.actions.slates import slate_items
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import Columns
from rlprep.pipelines.decode.features import items_of, list_items
from rlprep.pipelines.decode.kinds import ColumnType
from rlprep.pipelines.decode.paths import Cells, Path
from rlprep.pipelines.decode.times import instants
from rlprep.pipelines.kernels.segments import Flags, Ints, is_valid, lists, owners, pick, plain
from rlprep.pipelines.sources.base import InputSplit
from rlprep.pipelines.stages.lookups.held import HeldRows
from rlprep.pipelines.stages.lookups.index import Asked, joined_key
from rlprep.pipelines.stages.lookups.table import FIELD, key_parts
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.stages.read.prepare import RowStep
from rlprep.pipelines.stages.unsampled import Unsampled
from rlprep.schemas.spec import Input
from rlprep.schemas.tables import ACTION_ID

if TYPE_CHECKING:
    from rlprep.pipelines.stages.read.derive import Derive


@dataclass(frozen=True)
class Clock:
    """Reads each step's timestamp. One that the spec derives is derived here too, since lookups come first."""

    column: str
    options: Input
    derive: "Derive | None" = None

    def reads(self) -> list[str]:
        return [self.column, *(self.derive.reads() if self.derive else ())]

    def times(self, columns: Columns) -> pa.Array:
        columns = self.derive.with_derived(columns) if self.derive else columns
        return instants(columns.or_nulls(self.column), self.column, self.options)


@dataclass(frozen=True)
class LookupStep(RowStep):
    name: str
    key: list[str]  # the log's columns
    clock: Clock | None  # if the table has times
    unsampled: Unsampled
    fields: list[str]  # the table's columns that it adds
    held: HeldRows

    @abstractmethod
    def asked(self, columns: Columns) -> Asked:
        """Return the keys and times that `apply` looks up."""

    def reads(self) -> list[str]:
        return [*self.key, *(self.clock.reads() if self.clock else ())]

    def opened(self, input_split: InputSplit) -> Self:
        return replace(self, held=self.held.opened(input_split))

    def _times(self, columns: Columns) -> pa.Array | None:
        return self.clock.times(columns) if self.clock else None

    def _struct(self, table: pa.Table, found: Ints, is_null: Flags) -> pa.Array:
        """Return the fields of the rows that were found. A table of nothing but keys gives those."""
        names = {name: FIELD + name for name in self.fields} or {"key": "key"}
        fields = [pick(plain(table[column]), found) for column in names.values()]
        return pa.StructArray.from_arrays(fields, list(names), mask=pa.array(is_null))

    def _misses(self, which: str) -> str:
        in_time = " from before the step's timestamp" if self.clock else ""
        return f"lookups.{self.name} misses {which}, which find no row in its table{in_time}"


@dataclass(frozen=True)
class StructLookup(LookupStep):
    def asked(self, columns: Columns) -> Asked:
        return Asked.of(joined_key(key_parts(columns, self.key)), self._times(columns))

    def apply(self, rows: LoggedRows) -> LoggedRows:
        table, found = self.held.find(asked := self.asked(rows.columns))
        counts = {"rows": len(found), "misses": int((found < 0).sum()), "keyless": asked.keys.null_count}
        counts = {f"lookups.{self.name} {name}": count for name, count in counts.items()}
        rows = rows.counting(counts | self.unsampled.met_in(rows.columns, rows.columns))
        return rows.with_columns({self.name: self._struct(table, found, found < 0)})

    def notices(self, counts: Counter[str], is_dated: bool) -> list[str]:
        rows, misses, keyless = (counts[f"lookups.{self.name} {name}"] for name in ("rows", "misses", "keyless"))
        notice = self._misses(f"{misses:,} of {counted(rows, 'row')}") + " and get null"
        notice += f"; {keyless:,} of them have no key{' or no time' if self.clock else ''}" if keyless else ""
        return [*self.unsampled.notices(counts, is_dated), *([notice] if misses else [])]


@dataclass(frozen=True)
class ActionLookup(LookupStep):
    """The first column of `key` is the action. An id that the catalogue lacks gets no features, and stays an action."""

    single: dict[str, str]  # each column of one action, with the column that it makes
    listed: dict[str, str]  # likewise for the columns of candidates
    id_type: ColumnType
    is_slate: bool  # each column of `single` holds a list of actions

    def reads(self) -> list[str]:
        return [*super().reads(), *self.single, *self.listed]

    def roles(self) -> dict[str, str]:
        made = self.single | self.listed
        logged = {f"ids of {new}": name for name, new in made.items() if new != name}
        return logged | {ACTION_ID: ACTION_ID, "catalogue": self.name}

    def asked(self, columns: Columns) -> Asked:
        return Asked.joined([each.asked for each in self._ids(columns)])

    def apply(self, rows: LoggedRows) -> LoggedRows:
        parts = self._ids(rows.columns)
        table, found = self.held.find(Asked.joined([each.asked for each in parts]))
        logged, chosen = self.id_type.array(logged_ids(rows.columns, self.key[0], self.is_slate)), parts[0]
        added = {ACTION_ID: chosen.by_row(logged)}
        counts, made = Counter(self.unsampled.met_in(rows.columns, rows.columns)), self.single | self.listed
        for ids, own in zip(parts, np.split(found, np.cumsum([len(each.is_id) for each in parts])[:-1]), strict=True):
            is_chosen = ids.column in self.single
            added[made[ids.column]] = ids.by_row(self._struct(table, own, ~ids.is_id & is_chosen))
            unit = "action" if is_chosen else "candidate"
            counts[f"actions.lookup {unit}s"] += int(ids.is_id.sum())
            counts[f"actions.lookup {unit} misses"] += int((ids.is_id & (own < 0)).sum())
        return rows.counting(counts).with_columns(added)

    def notices(self, counts: Counter[str], is_dated: bool) -> list[str]:
        missed = [
            f"{misses:,} of {counted(counts[f'actions.lookup {unit}s'], unit)}"
            for unit in ("action", "candidate")
            if (misses := counts[f"actions.lookup {unit} misses"])
        ]
        notice = self._misses(" and ".join(missed)) + "; their features are absent"
        return [*self.unsampled.notices(counts, is_dated), *([notice] if missed else [])]

    def _ids(self, columns: Columns) -> list["_Ids"]:
        others, times, parts = key_parts(columns, self.key[1:]), self._times(columns), []
        for name in (*self.single, *self.listed):
            if columns.get(name) is None and name != self.key[0]:
                continue
            if name in self.single and not self.is_slate:
                (ids,), rows, counts, is_listed = key_parts(columns, [name]), np.arange(len(columns)), None, None
            else:
                column = columns.or_nulls(name)
                is_chosen = name in self.single
                counts, items, is_listed = slate_items(column, name) if is_chosen else list_items(column, name, AS_LIST)
                with items_of(counts):
                    ids, rows = scalars.texts(items, name), owners(counts)
            keys = joined_key([ids, *(take(each, rows) for each in others)])
            asked = Asked.of(keys, None if times is None else take(times, rows))
            parts.append(_Ids(name, asked, is_valid(ids), counts, is_listed))
        return parts


@dataclass(frozen=True)
class _Ids:
    """Holds the ids in one column of actions, or in one of candidates."""

    column: str
    asked: Asked
    is_id: Flags  # as opposed to a null
    counts: Ints | None  # of each row's list
    is_listed: Flags | None

    def by_row(self, values: pa.Array) -> pa.Array:
        """Return a value for each id as a column of the rows."""
        return values if self.counts is None else lists(values, self.counts, self.is_listed)


def logged_ids(columns: Columns, name: str, is_slate: bool) -> Cells:
    """Return the id of each action, or of each item of the slates."""
    return Cells(slate_items(columns.or_nulls(name), name)[1]) if is_slate else Path((name,)).cells(columns)
