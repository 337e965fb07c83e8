"""Gives every row of a bucket, from every log, to the episode that it has been cut into."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep, take
from rlprep.pipelines.kernels.references import referenced
from rlprep.pipelines.kernels.rows import EpisodeRows, arrays_of
from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Flags, Ints, Segments, latest_before, pick, to_numpy
from rlprep.pipelines.kernels.stream_parts import part_names
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.assemble.bucket import SEEN_TABLE, Bucket, Episodes
from rlprep.pipelines.stages.assemble.repeats import RepeatRules, drop_repeats
from rlprep.pipelines.stages.assemble.streams import cuts
from rlprep.pipelines.stages.assemble.streams.cuts import CutRules, Marks
from rlprep.pipelines.stages.assemble.streams.finished import enclosing, extents_of, finished_episodes
from rlprep.pipelines.stages.assemble.streams.windows import Bound
from rlprep.pipelines.stages.blocks import Block, Merged
from rlprep.pipelines.stages.read.logs import FILTERED
from rlprep.pipelines.stages.read.spreading import AFTER, UNREADABLE

_IGNORED = ("action", "reward", "terms", "slate")  # how the columns begin that count for nothing in a reset row


class Parts:
    """Holds the episodes of a bucket whose ids are streams. Only the rows before `bound` are cut, if there is one.

    The episodes are numbered in order. After them comes one for each stream, which takes the rows that belong to none.
    """

    def __init__(
        self, rules: CutRules, repeats: RepeatRules, bucket: Bucket, today: int = 0, bound: Bound | None = None
    ) -> None:
        self._rules, self._bucket, self._bound = rules, bucket, bound
        filtered = arrays_of(bucket.tables["filtered"] if "filtered" in bucket.tables else FILTERED.empty_table())
        self._streams = pa.concat_arrays([bucket.ids, filtered["id"]]).unique() if len(filtered["id"]) else bucket.ids
        stream = to_numpy(pc.index_in(filtered["id"], self._streams)).astype(np.int64)
        self._filtered = self._before_bound(EpisodeRows(filtered, np.arange(len(stream)), stream))
        self._rows = rows = self._before_bound(bucket.rows)

        finished = finished_episodes(bucket.tables.get(SEEN_TABLE) if today else None, self._streams, today)
        finished = finished.where(self._is_before(finished.stream, finished.low, bound.number if bound else 0))
        distinct = drop_repeats(repeats, bucket, rows)[0]
        telling = self._filtered.where(self._filtered.values("ends", False) | rules.autoreset)
        own, within = _marks(distinct, distinct.has_end_flag, ~distinct.has("action"), cuts.ROW, finished)
        others = _marks(telling, telling.values("ends", False), np.zeros(len(telling), bool), cuts.FILTERED, finished)[
            0
        ]
        self._marks, places = cuts.in_order(own, others, finished)
        self._cuts = cuts.cut(rules, self._marks)

        is_reset = self._cuts.is_reset[places[: len(own)]]
        if len(finished):  # a reset row that is sent again must be recognized as the one that was published
            was_reset = (finished.traits[within] & cuts.RESET > 0) & (distinct.number == finished.high[within])
            is_reset |= (within >= 0) & was_reset
        copies = slice(None) if distinct is rows else _first_copies(rows, distinct)
        self._of_rows, self._is_reset = self._cuts.of_marks[places[: len(own)]][copies], is_reset[copies]

    def with_closing_rows(self) -> Bucket:
        """Return the bucket, without the action and the reward of each reset row."""
        bucket, columns = self._bucket, self._bucket.rows.columns
        if not self._is_reset.any():
            return bucket
        index = np.arange(len(columns["id"]))
        index[self._rows.index[self._is_reset]] = -1
        emptied = {name: pick(column, index) for name, column in columns.items() if name.startswith(_IGNORED)}
        references = {name: referenced(column) for name, column in emptied.items() if name in bucket.references}
        rows = replace(bucket.rows, columns=columns | emptied)
        return replace(bucket, rows=rows, references=bucket.references | references)

    def as_episodes(self, files: Ints, resumed: tuple[str, int]) -> Bucket:
        """Return the bucket of whole episodes. `resumed` is a stream and the last step that an earlier window took."""
        bucket = self.with_closing_rows()
        rows, rewards, filtered = (own.where(~self._is_held[own.episode]) for own in self._by_episode)
        is_used = np.zeros(len(self._is_held), bool)
        for own in (rows, rewards, filtered):
            is_used[own.episode] = True
        used, place = np.flatnonzero(is_used), np.cumsum(is_used) - 1
        episodes, none = self._cuts.episodes, np.full(len(self._streams), LOWEST)
        rest = Marks.of_rows(np.arange(len(none)), none, none, np.zeros(len(none)), cuts.FILTERED)
        every = Marks(*map(np.concatenate, zip(vars(episodes).values(), vars(rest).values(), strict=True))).where(used)
        streams = take(self._streams, every.stream)
        ids = part_names(streams, pa.array(every.named, mask=every.kind == cuts.FILTERED))

        def renamed(own: EpisodeRows, columns: dict[str, pa.Array]) -> EpisodeRows:
            index = np.full(len(columns["id"]), -1)
            index[own.index] = place[own.episode]
            return EpisodeRows(columns | {"id": pick(ids, index)}, own.index, place[own.episode])

        tables = {"filtered": take(pa.table(renamed(filtered, filtered.columns).columns), filtered.index)}
        if seen := bucket.tables.get(SEEN_TABLE):
            tables[SEEN_TABLE] = keep(seen, ~self._holds_seen | (to_numpy(seen["named"]) == LOWEST))
        known = Episodes(
            logged_ids=streams,
            has_ended=np.append(self._has_ended, none == 0)[used],
            is_spoiled=np.append(self._spoiled(files, resumed), none == 0)[used],
            extents=extents_of(every, streams),
        )
        rows, rewards = renamed(rows, bucket.rows.columns), renamed(rewards, rewards.columns)
        return replace(bucket, ids=ids, rows=rows, rewards=rewards, tables=tables, episodes=known)

    def held(self, merged: Merged) -> Iterator[Block]:
        """Yield the rows that a later window must cut."""
        if self._bound is None:
            return
        for kind, own in zip(("steps", "rewards", "filtered"), self._by_episode, strict=True):
            if kind in merged.tables:
                is_left = np.ones(len(merged.tables[kind]), bool)
                is_left[own.index[~self._is_held[own.episode]]] = False
                label = blocks.label(self._bucket.packing, kind, merged.tokens)
                yield keep(self._bucket.tables[kind], is_left).replace_schema_metadata(label)
        for kind in merged.tables.keys() & {SEEN_TABLE, "unreadable"}:
            table = merged.tables[kind].replace_schema_metadata(blocks.label(self._bucket.packing, kind))
            yield keep(table, self._holds_seen) if kind == SEEN_TABLE else table

    def resumed(self, before: tuple[str, int]) -> tuple[str, int]:
        """Return the stream that the next window goes on with, and the number of its last step so far."""
        after = self._cuts.after[self._is_held[: len(self._cuts.after)]].max(initial=LOWEST)
        return (self._bound.stream, int(after)) if self._bound and after != LOWEST else before

    @cached_property
    def _sides(self) -> Ints:
        """For each stream, tell whether it comes before the bound's (-1), is that one (0) or comes after it (1)."""
        assert self._bound
        before, after = (to_numpy(test(self._streams, self._bound.stream)) for test in (pc.less, pc.greater))
        return after.astype(np.int64) - before

    def _is_before(self, stream: Ints, values: Ints, limit: int) -> Flags:
        if self._bound is None:
            return np.ones(len(stream), bool)
        return (self._sides[stream] < 0) | ((self._sides[stream] == 0) & (values < limit))

    def _before_bound(self, rows: EpisodeRows) -> EpisodeRows:
        return rows.where(self._is_before(rows.episode, rows.number, self._bound.number)) if self._bound else rows

    @cached_property
    def _is_held(self) -> Flags:
        """Mark the episode that reaches the bound, since it may go on. A last, extra entry marks later rewards."""
        is_open = ~self._cuts.is_followed & (self._bound is not None and self._sides[self._cuts.episodes.stream] == 0)
        return np.concatenate([is_open, np.zeros(len(self._streams), bool), [True]])

    @cached_property
    def _limits(self) -> tuple[int, int]:
        """Return the least number and the least time among the bound's stream's rows that a later window gets."""
        if self._bound is None:
            return HIGHEST, HIGHEST
        is_open, rows = self._is_held[: len(self._cuts.after)], self._bucket.rows
        later = rows.where((self._sides[rows.episode] == 0) & (rows.number >= self._bound.number))
        time = min(
            self._cuts.earliest[is_open].min(initial=HIGHEST), later.values("time", HIGHEST).min(initial=HIGHEST)
        )
        return int(self._cuts.episodes.low[is_open].min(initial=self._bound.number)), min(int(time), self._bound.time)

    @cached_property
    def _holds_seen(self) -> Flags:
        seen = self._bucket.tables[SEEN_TABLE]
        if self._bound is None:
            return np.zeros(len(seen), bool)
        named = to_numpy(seen["named"])
        goes_on = to_numpy(pc.equal(seen["stream"], self._bound.stream)) & (
            (named >= self._limits[0]) | (named == LOWEST)
        )
        return to_numpy(pc.greater(seen["stream"], self._bound.stream)) | goes_on

    @cached_property
    def _has_ended(self) -> Flags:
        ending = cuts.CLOSED | cuts.FLAGGED * self._rules.flags
        return self._cuts.is_followed | (self._cuts.episodes.traits & ending > 0)

    @cached_property
    def _by_episode(self) -> tuple[EpisodeRows, EpisodeRows, EpisodeRows]:
        """Return the steps, the rewards and the filtered rows, each with its episode in place of its stream."""
        rewards, filtered = self._bucket.rewards, self._filtered
        number, time = rewards.values("number", LOWEST), rewards.values("time", LOWEST)
        found = np.where(
            number != LOWEST, self._at_number(rewards.episode, number), self._at_time(rewards.episode, time)
        )
        is_before = np.where(
            number != LOWEST,
            *(self._is_before(rewards.episode, *each) for each in zip((number, time), self._limits, strict=True)),
        )
        of_rewards = np.where(is_before, self._or_rest(found, rewards.episode), len(self._is_held) - 1)
        of_filtered = self._or_rest(self._at_number(filtered.episode, filtered.number), filtered.episode)
        return (
            replace(self._rows, episode=self._of_rows),
            replace(rewards, episode=of_rewards),
            replace(filtered, episode=of_filtered),
        )

    def _or_rest(self, found: Ints, stream: Ints) -> Ints:
        is_named = (
            np.append(self._cuts.episodes.kind != cuts.FILTERED, False) | self._is_held[: len(self._cuts.after) + 1]
        )
        return np.where((found >= 0) & is_named[found], found, len(self._cuts.after) + stream)

    def _at_number(self, stream: Ints, number: Ints) -> Ints:
        """Return the episode that covers each number, or that may still grow to it, or else -1."""
        episodes = self._cuts.episodes
        if not len(stream) or not len(episodes):
            return np.full(len(stream), -1)
        found = latest_before(episodes.stream, episodes.low, stream, number)
        return np.where((number <= episodes.high[found]) | ~self._has_ended[found], found, -1)

    def _at_time(self, stream: Ints, time: Ints) -> Ints:
        """Return the last episode that has a row at or before each time, or -1."""
        episodes, earliest = self._cuts.episodes, self._cuts.earliest
        if not len(stream):
            return stream
        order = np.lexsort((earliest, episodes.stream))
        from_here_on = earliest[order[np.minimum.accumulate(np.argsort(order)[::-1])[::-1]]]
        return latest_before(episodes.stream, from_here_on, stream, time)

    def _spoiled(self, files: Ints, resumed: tuple[str, int]) -> Flags:
        """Mark the episodes that an unreadable row of their file may belong to. Their numbers are `_row`."""
        episodes, after = self._cuts.episodes, self._cuts.after
        is_spoiled = np.zeros(len(episodes), bool)
        if "unreadable" not in self._bucket.tables or not len(self._rows):
            return is_spoiled
        broken = arrays_of(self._bucket.tables["unreadable"].select(UNREADABLE.names))
        runs = Segments(self._of_rows)
        at, input_split = self._of_rows[runs.starts], np.maximum.reduceat(self._rows.values("piece"), runs.starts)
        files_of = (
            np.take(files, np.minimum(each, len(files) - 1)) for each in (to_numpy(broken["piece"]), input_split)
        )
        numbers, is_resumed = to_numpy(broken["number"]), to_numpy(pc.equal(self._streams, resumed[0]))
        awaits_reset = self._rules.autoreset & (episodes.traits & cuts.RESET == 0) & ~self._cuts.is_followed
        until = np.where(self._has_ended & ~awaits_reset, episodes.high, HIGHEST)[at]
        found = latest_before(next(files_of), numbers, next(files_of), until)
        after = np.where(is_resumed[episodes.stream] & (after == LOWEST), resumed[1], after)
        after[at] = np.maximum(after[at], np.maximum.reduceat(self._rows.values(AFTER, LOWEST), runs.starts))
        is_spoiled[at] = (found >= 0) & (numbers[found] > after[at])
        return is_spoiled


def _marks(rows: EpisodeRows, flagged: Flags, no_action: Flags, kind: int, finished: Marks) -> tuple[Marks, Ints]:
    """Return the rows' marks, and the finished episode that each lies within. Such a row joins that one's mark."""
    within = enclosing(finished, rows.episode, rows.number)
    number = np.where(within >= 0, finished.low[within], rows.number) if len(finished) else rows.number
    traits = flagged * np.int8(cuts.FLAGGED) + no_action * np.int8(cuts.NO_ACTION)
    return Marks.of_rows(rows.episode, number, rows.values("time", LOWEST), traits, kind), within


def _first_copies(rows: EpisodeRows, distinct: EpisodeRows) -> Ints:
    """For each row, return the place of the first distinct row that has its id and number."""
    return Segments(rows.episode, rows.number).spread(Segments(distinct.episode, distinct.number).starts)
