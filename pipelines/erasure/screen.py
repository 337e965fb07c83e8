"""This is what the tasks of a build do to keep forgotten rows out of a dataset."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep, take, without_nulls
from rlprep.pipelines.decode.columns import Column, Columns, holds_nested, nested
from rlprep.pipelines.decode.layout import Tokens, passed
from rlprep.pipelines.decode.scalars import texts
from rlprep.pipelines.erasure.carried import censored_ids, has_forgotten_key
from rlprep.pipelines.erasure.censor import GONE, Censor, is_gone
from rlprep.pipelines.erasure.hashes import HashSet
from rlprep.pipelines.erasure.seen import NAMELESS
from rlprep.pipelines.erasure.target import among, items_of, rows_with, strings
from rlprep.pipelines.kernels.ids import IdCounts
from rlprep.pipelines.kernels.rows import EpisodeRows, arrays_of
from rlprep.pipelines.kernels.segments import Flags, plain, sums, to_numpy
from rlprep.pipelines.stages.assemble.bucket import SEEN_TABLE, Bucket
from rlprep.pipelines.stages.counts import Ledger, Remarks, RewardLedger
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.stages.screen import Screen
from rlprep.pipelines.stages.stats import Stats
from rlprep.transform.values import NESTED

# This column of the decoded steps is true in a row with a forgotten value, and else null, which no digest counts.
MARK = "has_forgotten_value"


@dataclass(frozen=True)
class ForgottenScreen(Screen):
    censor: Censor
    key_columns: list[str]  # of each reward log, as `key_names` gives them
    joins_by_key: bool
    has_ids: bool
    has_discrete_actions: bool
    today: int  # as an ordinal, in a dated build
    stores_seen_rows: bool

    def lines(self, texts: Sequence[str]) -> Sequence[str | None]:
        return self.censor.lines(texts)

    def decoded(self, log: str, table: pa.Table, is_bad: Flags, parts: list[LoggedRows]) -> tuple[pa.Table, Flags]:
        """Take the rows with a forgotten id, unless rewards must find them by key, and mark those with a value."""
        columns = arrays_of(table)
        goes = self.censor.logged_ids(columns["id"])
        if self.today or is_bad.any():  # a full build sees for itself which of its episodes have a value
            goes |= self.censor.forgotten.episodes.has(columns["id"]) & (is_bad | bool(self.today))
        if log == "rewards":
            goes |= self._named_after_a_value(columns["id"], is_bad)
            return table, goes | has_forgotten_key(self.censor, columns, self.key_columns)
        has_value = np.zeros(len(table), bool)
        for name in self.censor.columns:
            values = self.censor.forgotten.of(name)
            if (cells := columns.get(passed(name))) is not None:
                has_value |= rows_with(cells, values.has(items_of(cells, name)))
            else:
                has_value |= np.concatenate([_as_logged(part, name, values) for part in parts])
        columns |= censored_ids(self.censor, columns)
        columns[MARK] = pa.array(has_value, mask=~has_value)
        return pa.table(columns), ((goes | has_value) & is_bad) | (goes & (not self.joins_by_key))

    def sifted(self, bucket: Bucket) -> tuple[Bucket, Stats]:
        """Take out the forgotten episodes with their rewards, at once, so that none is carried or remembered."""
        forgotten, logged = self.censor.forgotten, self._logged_ids(bucket)
        rows, rewards = bucket.rows, bucket.rewards
        has_value = np.bincount(rows.episode[rows.has(MARK)], minlength=len(bucket.ids)) > 0
        is_named = self.censor.logged_ids(logged)
        goes = has_value | is_named | self._named_parts(bucket)
        goes |= self._named_after_a_value(logged, np.bincount(rows.episode, minlength=len(goes)) == 0)
        if self.today:
            goes |= forgotten.episodes.has(bucket.ids)
            if forgotten.keys:
                is_stepless = to_numpy(pc.starts_with(logged, "\0"), False)
                goes |= is_stepless & forgotten.keys.has(pc.utf8_slice_codeunits(logged, 1))
        rest = replace(only(bucket, ~goes), tokens=self.tokens(bucket.tokens))
        if seen := bucket.tables.get(SEEN_TABLE):
            rest = replace(rest, tables=bucket.tables | {SEEN_TABLE: self._of_others(seen, keep(bucket.ids, goes))})
        if not goes.any():
            return rest, Stats()

        steps = rows.where(goes[rows.episode])
        stats = Stats(ledger=Ledger(filtered=len(steps)))
        for section, count in enumerate(np.bincount(rewards.values("section", 0)[goes[rewards.episode]]).tolist()):
            stats.add(Stats.of_reward_log(section, RewardLedger(filtered=count), Remarks(filtered_rewards=count)))
        if self.today:
            episodes = forgotten.episodes.hashes_of(keep(bucket.ids, has_value & self.has_ids))
            keys = (without_nulls(steps[name]) for name in steps.columns if name.startswith("key."))
            stats.forgotten = {("episodes", each) for each in episodes}
            stats.forgotten |= {("keys", each) for own in keys for each in forgotten.keys.hashes_of(own)}
        had_steps = np.bincount(steps.episode, minlength=len(goes)) > 0
        return self._with_places(rest, bucket, had_steps & ~is_named), stats

    def tokens(self, tokens: Tokens) -> Tokens:
        """Return the tokens without the forgotten values that other episodes have among their features or actions."""
        discrete = "action" if self.has_discrete_actions else None
        return {space: self.censor.tokens(own, space == discrete) for space, own in tokens.items()}

    def unlearned(self, stats: Stats) -> Stats:
        def known(counts: dict[str, Counter]) -> dict[str, Counter]:
            return {space: Counter({t: n for t, n in own.items() if not is_gone(t)}) for space, own in counts.items()}

        def known_ids(counts: IdCounts) -> IdCounts:
            parts = ((ids, numbers, to_numpy(pc.not_equal(ids, GONE))) for ids, numbers in counts.parts)
            return IdCounts(tuple((keep(ids, stays), numbers[stays]) for ids, numbers, stays in parts))

        surveyed = replace(stats.surveyed, ids={name: known_ids(own) for name, own in stats.surveyed.ids.items()})
        return replace(stats, train=known(stats.train), elsewhere=known(stats.elsewhere), surveyed=surveyed)

    def _logged_ids(self, bucket: Bucket) -> pa.Array:
        return bucket.ids

    def _named_parts(self, bucket: Bucket) -> Flags:
        """Mark the episodes that were forgotten as STREAM#NUMBER, which only a stream has."""
        return np.zeros(len(bucket.ids), bool)

    def _with_places(self, rest: Bucket, bucket: Bucket, gone: Flags) -> Bucket:
        """Add to the rest of a bucket what later days must know of the episodes that have gone, which is nothing."""
        return rest

    def _named_after_a_value(self, ids: pa.Array, chosen: Flags) -> Flags:
        """Mark those of the chosen ids, such as ann-17, that hold a value of a kept column. No step tells whose."""
        if not (self.censor.columns and chosen.any()):
            return np.zeros(len(ids), bool)
        searched = without_nulls(keep(ids, chosen)).unique().to_pylist()
        return chosen & among(ids, strings(self.censor.of_columns.mentioning(searched)))

    def _of_others(self, seen: pa.Table, gone: pa.Array) -> pa.Table:
        """Leave out the later days' entries for forgotten episodes, by which those days would seem stale."""
        (later,), stays = (to_numpy(plain(seen["day"])) > self.today).nonzero(), np.ones(len(seen), bool)
        ids = take(plain(seen["id"]), later)
        stays[later] = ~(among(ids, gone) | self.censor.forgotten.episodes.has(ids) | among(ids, strings([NAMELESS])))
        return seen if stays.all() else keep(seen, stays)


def only(bucket: Bucket, chosen: Flags) -> Bucket:
    """Return the bucket with only these of its ids."""
    if chosen.all():
        return bucket
    (index,), place, known = chosen.nonzero(), np.cumsum(chosen) - 1, bucket.episodes

    def narrowed(rows: EpisodeRows) -> EpisodeRows:
        own = rows.where(chosen[rows.episode])
        return EpisodeRows(own.columns, own.index, place[own.episode])

    def of_chosen(values: Any) -> Any:
        if isinstance(values, dict):
            return {name: of_chosen(own) for name, own in values.items()}
        return values[index] if isinstance(values, np.ndarray) else take(values, index)

    known = replace(known, **of_chosen(vars(known)))  # every field has an entry for each id
    ids = take(bucket.ids, index)
    return replace(bucket, ids=ids, rows=narrowed(bucket.rows), rewards=narrowed(bucket.rewards), episodes=known)


def _as_logged(rows: LoggedRows, name: str, values: HashSet) -> Flags:
    """Mark the rows that have one of the values in a column that the spec no longer keeps."""
    columns: Columns = rows.columns
    with rows.located():
        cells: Column = columns.or_nulls(name)
        if not holds_nested(cells):
            return values.has(texts(cells, name, columns.untyped))
        if not isinstance(cells := nested(cells), list):
            return rows_with(plain(cells), values.has(items_of(cells, name)))
        items = list(map(_scalars_in, cells))
        found = values.has(texts([item for own in items for item in own], name))
        return sums(found, np.array(list(map(len, items)), np.int64)) > 0


def _scalars_in(cell: object) -> list[object]:
    found, waiting = [], [cell]
    while waiting:
        if isinstance(each := waiting.pop(), NESTED):
            waiting.extend(each.values() if isinstance(each, Mapping) else each)
        else:
            found.append(each)
    return found
