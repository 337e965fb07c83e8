"""This module decides which rows a day has already seen, which episodes are due, and what the next day receives."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import take
from rlprep.pipelines.decode.rewards import stepless_ids
from rlprep.pipelines.incremental.marks import finished_marks
from rlprep.pipelines.incremental.seen import SeenRows
from rlprep.pipelines.kernels.hashing import combine, hash_values, mix
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows
from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Flags, Hashes, Ints
from rlprep.pipelines.stages.assemble.bucket import SEEN_TABLE, Bucket, SetAside
from rlprep.pipelines.stages.assemble.increment import History, Increment, Settled
from rlprep.pipelines.stages.assemble.logs.base import LogKind
from rlprep.pipelines.stages.assemble.matches import Matches
from rlprep.pipelines.stages.assemble.outcomes import Decided, Outcome
from rlprep.pipelines.stages.counts import Handover
from rlprep.pipelines.stages.marks import MARKS_TABLE
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.spec import Episodes, microseconds
from rlprep.schemas.tables import REASONS


def days_kept(options: Episodes) -> int:
    """Return the number of days for which seen rows are kept, rounded up."""
    return -(-microseconds(options.memory) // microseconds("1d"))


@dataclass(frozen=True, kw_only=True)
class Day(Increment):
    """This holds what the tasks of a dated build need to know about their day."""

    day: date = field(kw_only=False)
    kind: type["DayHistory"]
    log: LogKind
    options: Episodes
    window: int | None  # of the reward log
    is_fitted: bool  # an earlier build has fixed the transform
    may_hold: bool  # no earlier day has published, and the spec leaves something to fit

    def history(self, bucket: Bucket) -> History:
        return self.kind(bucket, self)

    def second_try(self, stats: Stats) -> "Day | None":
        """Return a day that carries every row, if this one has steps but none in `train` to fit the transform on."""
        lacks_train = stats.steps.total() > 0 and not stats.steps["train"]
        return replace(self, holds=True) if self.may_hold and lacks_train else None

    def waits(self, bucket: Bucket, rows: EpisodeRows) -> list[tuple[Flags, str]]:
        """Ask the day's own rule which rows are due, with one wait after the other taken out."""
        if self.holds or self.options.continuing:
            return [(np.ones(len(rows), bool), "held" if self.holds else "horizon")]
        unpaid = replace(self, window=None)
        ungraced = replace(unpaid, options=self.options.model_copy(update={"grace": "0s"}))
        due = [each.history(bucket).episodes_due(rows) for each in (unpaid, ungraced)]
        return [(due[0], "window"), (due[1], "grace"), (~due[1], "open")]

    def notices(self) -> list[str]:
        return ["all rows are carried until a day has train rows, which fix the transform"] * self.holds

    def shard_counts(self, buckets: int) -> dict[tuple[str, str], int]:
        counts = {("carry", kind): math.ceil(buckets / 2) for kind in ("steps", "rewards")}
        return counts | dict.fromkeys(
            [("carry", "filtered"), (SEEN_TABLE, "steps"), (MARKS_TABLE, "rewards")], math.ceil(buckets / 16)
        )

    @property
    def midnight(self) -> int:
        """Return the end of the day, in UTC microseconds."""
        return ((self.day - date(1970, 1, 1)).days + 1) * microseconds("1d")


class DayHistory(History):
    """This history publishes each episode whole, on the first day when no more rows or rewards can come for it."""

    carried_progress: ClassVar[tuple[str, ...]] = ()  # the fields of `Progress` that carried rows hold as columns

    def __init__(self, bucket: Bucket, day: Day) -> None:
        self._bucket, self._day, self._seen = bucket, day, SeenRows(bucket, day.day.toordinal())
        self._progress = progress = self._seen.progress
        self.through, self.offset, self.placed = progress.through, progress.offset, progress.placed
        self.fits_on_carried = not day.is_fitted

    def drop_seen(self, rows: EpisodeRows) -> tuple[EpisodeRows, Decided]:
        """Drop the rows of episodes that an earlier day finished: as duplicates if seen before, else to quarantine.

        The reason is `late`, unless the row lies among the quarantined rows of a continuing episode. Then it shares
        their reason, since it would otherwise be linked to later steps across the gap that they left.
        """
        is_past = rows.number <= self.through[rows.episode]
        is_closed = is_past | (rows.number <= self._progress.spoiled[rows.episode])
        may_have_closed = ~rows.has("action") & (self.through[rows.episode] != LOWEST)
        at = np.flatnonzero(is_closed | may_have_closed)
        if not len(at):
            return super().drop_seen(rows)
        suspects, is_seen, is_first_copy = rows.where(at), np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        is_seen[at] = self._seen.has_seen(suspects.episode, fingerprints := self._fingerprints(suspects))
        if self._day.options.on_conflict == "latest":
            is_seen[at] |= self._seen.has_seen(suspects.episode, self._fingerprints(suspects, with_time=True))
        is_first_copy[at[np.unique(fingerprints, return_index=True)[1]]] = True

        is_new, dropped = is_closed & is_first_copy & ~is_seen, is_closed | is_seen
        outcome = np.where(is_new, Outcome.QUARANTINED, Outcome.DUPLICATE)
        reason = np.where(is_past, REASONS.index("late"), self._progress.reason[rows.episode])
        reason = np.where(is_new, reason, len(REASONS))
        decided = Decided(rows.index[dropped], outcome[dropped], reason[dropped], (is_new & is_past)[dropped])
        return rows.where(~dropped), decided

    def episodes_due(self, rows: EpisodeRows) -> Flags:
        day, options, layout = self._day, self._day.options, self._day.log.layout
        if day.holds or (not layout.ids and day.window is None):
            return np.full(len(rows), not day.holds)
        latest = rows.episodes.max(rows.values("time", LOWEST))
        has_ended = rows.episodes.any(rows.has_end_flag | day.log.closing_rows(rows)) | (layout.number is None)
        has_ended |= self._bucket.episodes.has_ended[rows.episode]
        due = has_ended & (latest < day.midnight - microseconds(options.grace))
        if options.idle_timeout:
            due |= latest < day.midnight - microseconds(options.idle_timeout)
        return due if day.window is None else due & (latest < day.midnight - day.window)

    def seen_rewards(self, matches: Matches) -> Flags:
        episode, fingerprints = matches.rows.episode, matches.fingerprints
        had_no_step = self._seen.has_seen(episode, mix(fingerprints))
        is_marked = matches.rows.has("event") | matches.rows.has("key")  # a pass has looked for those
        return (self._seen.has_seen(episode, fingerprints) | (had_no_step & ~matches.has_step)) & ~is_marked

    def awaited_rewards(self, matches: Matches) -> Flags:
        patience = max(microseconds(self._day.options.grace), matches.rules.window or 0)
        return self._lacks_step(matches) & (matches.time >= self._day.midnight - patience)

    def hand_on(self, settled: Settled) -> tuple[list[SetAside], Stats]:
        """Return the tables that later days read, which are each log's carried rows and today's seen rows."""
        rows, outcome = self._bucket.rows, settled.outcomes.outcome
        reached = self._reached(settled.distinct.where(outcome[settled.distinct.index] != Outcome.CARRIED_OUT), settled)
        carried = rows.where(outcome[rows.index] == Outcome.CARRIED_OUT)
        columns, digests = self._as_logged(carried), self._fingerprints(carried, with_time=True)
        for name in self.carried_progress:
            values = np.maximum(getattr(self._progress, name)[carried.episode], reached[name][carried.episode])
            columns[name], digests = pa.array(values), combine(digests, values)
        tables = [("carry", "steps", pa.table(columns)), ("carry", "filtered", settled.filtered)]
        digest, misled = int(digests.sum()), 0
        for matches, of_rewards in settled.rewards.logs:
            waiting = of_rewards == Outcome.CARRIED_OUT
            digest += int(matches.fingerprints[waiting].sum())
            tables.append(("carry", "rewards", pa.table(self._as_logged(matches.rows.where(waiting)))))
            if days_kept(self._day.options):
                tables.append((MARKS_TABLE, "rewards", finished_marks(matches, of_rewards, outcome)))
        if self._day.log.layout.ids and (days := days_kept(self._day.options)):
            entries = self._seen.entries(reached, *map(np.concatenate, zip(*self._finished(settled), strict=True)))
            misled = self._seen.count_misled(entries, carried.episode, days)
            tables.append((SEEN_TABLE, "steps", pa.table(entries)))
        return tables, Stats(handover=Handover(digest, misled))

    def _as_logged(self, rows: EpisodeRows) -> Arrays:
        """Return the columns of rows that are carried, with the ids under which the next day must read them."""
        ids = take(self._bucket.episodes.logged_ids, rows.episode)
        if "key" in rows:  # a reward finds its step anew each day
            ids = pc.coalesce(stepless_ids(rows["key"]), ids)
        return {name: rows[name] for name in rows.columns} | {"id": ids}

    def _lacks_step(self, matches: Matches) -> Flags:
        episode = matches.rows.episode
        return (self.through[episode] == LOWEST) & ~np.isin(episode, matches.steps.episode)

    def _reached(self, finished: EpisodeRows, settled: Settled) -> dict[str, Ints]:
        """For each id, return the fields of `Progress` that today's finished rows set, or blanks if it has none."""
        through = np.full(len(self._bucket.ids), LOWEST)
        through[finished.episode] = HIGHEST
        return {"through": through}

    def _finished(self, settled: Settled) -> Iterator[tuple[Ints, Hashes]]:
        """Yield the episodes and the fingerprints of the rows that later days must recognize."""
        rows = self._bucket.rows
        outcome = settled.outcomes.outcome[rows.index]
        done = rows.where((outcome != Outcome.CARRIED_OUT) & (outcome != Outcome.DUPLICATE))
        yield done.episode, self._fingerprints(done)
        if self._day.options.on_conflict == "latest":
            # These keep their time, since the same values at a later time would have won.
            superseded = rows.where((outcome == Outcome.DUPLICATE) & ~np.isin(rows.index, settled.seen.index))
            yield superseded.episode, self._fingerprints(superseded, with_time=True)
        for matches, of_rewards in settled.rewards.logs:
            # A reward that had no step is marked, so that it still counts if it is sent again together with its step.
            chosen = (of_rewards != Outcome.CARRIED_OUT) & (of_rewards != Outcome.DUPLICATE)
            marked = np.where(matches.has_step, matches.fingerprints, mix(matches.fingerprints))
            yield matches.rows.episode[chosen], marked[chosen]

    def _fingerprints(self, rows: EpisodeRows, with_time: bool = False) -> Hashes:
        return combine(hash_values(rows["id"], 0), self._bucket.digests(rows, 0, with_time, lasting=True))
