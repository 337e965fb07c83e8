"""Finds where streams are cut into episodes. This looks only at each row's number, time, end flag and action."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Flags, Ints, Segments

# What a mark stands for. Where several have one number, the first of these decides.
FINISHED, ROW, FILTERED = 0, 1, 2
# The bits of a mark's `traits`. The last two are results, which only a finished episode brings along.
FLAGGED, NO_ACTION, RESET, CLOSED = 1, 2, 4, 8


@dataclass(frozen=True)
class CutRules:
    flags: bool
    gap: int | None  # in microseconds
    autoreset: bool
    has_closing_rows: bool


@dataclass(frozen=True)
class Marks:
    """Each mark is a distinct row of a stream, a filtered row, or a whole episode that an earlier day finished."""

    stream: Ints
    low: Ints  # the first sequence number that it covers
    high: Ints
    named: Ints  # the number that its episode is named after, if it comes first
    first_time: Ints  # LOWEST if it has none
    last_time: Ints
    traits: np.ndarray  # of its last row
    kind: np.ndarray

    @classmethod
    def of_rows(cls, stream: Ints, number: Ints, time: Ints, traits: np.ndarray, kind: int) -> Self:
        return cls(
            stream, number, number, number, time, time, traits.astype(np.int8), np.full(len(time), kind, np.int8)
        )

    def __len__(self) -> int:
        return len(self.stream)

    def where(self, chosen: Flags | Ints) -> "Marks":
        return Marks(*(values[chosen] for values in vars(self).values()))


def in_order(rows: Marks, *others: Marks) -> tuple[Marks, Ints]:
    """Merge marks into one for each number of each stream, given `rows` in order. Also return where each one went."""
    if not any(map(len, others)) and Segments(rows.stream, rows.low).first.all():
        return rows, np.arange(len(rows))
    every = Marks(*(np.concatenate([getattr(own, each.name) for own in (rows, *others)]) for each in fields(Marks)))
    order = np.lexsort((every.kind, every.low, every.stream))
    runs, places = Segments(every.stream[order], every.low[order]), np.empty(len(order), np.int64)
    places[order] = np.cumsum(runs.first) - 1
    merged = every.where(order[runs.starts])
    flagged = np.bitwise_or.reduceat(every.traits[order] & FLAGGED, runs.starts)
    merged.traits[merged.kind != FINISHED] |= flagged[merged.kind != FINISHED]
    return merged, places


@dataclass(frozen=True)
class Cuts:
    """Holds the episodes that marks fall into. `of_marks` and `is_reset` are by mark, and the rest by episode."""

    of_marks: Ints
    is_reset: Flags  # the row follows an end flag, and only gives the final state
    episodes: Marks  # each as one mark; its kind is that of the mark which names it
    earliest: Ints  # the least of its times, or HIGHEST
    after: Ints  # the number of the last step before it in its stream, or LOWEST
    is_followed: Flags  # by another episode of its stream


def cut(rules: CutRules, marks: Marks) -> Cuts:
    streams, traits, is_finished = Segments(marks.stream), marks.traits, marks.kind == FINISHED
    before = np.roll(traits, 1) * ~streams.first
    follows_flag, last_time = before & FLAGGED > 0, _carried_forward(marks.last_time, streams)
    is_wanted = follows_flag & rules.flags
    if rules.gap is not None:
        earlier = np.roll(last_time, 1)
        is_timed = (marks.first_time != LOWEST) & (earlier != LOWEST) & ~streams.first
        is_wanted |= is_timed & (marks.first_time - earlier > rules.gap)

    may_close = ~is_finished & (before & CLOSED == 0)
    is_reset = np.zeros(len(marks), bool)
    if rules.autoreset:  # a flag on a reset row counts for nothing, so in a run of flags every other one does
        is_reset = follows_flag & may_close & (before & RESET == 0)
        is_reset &= Segments(is_reset).place % 2 == 0
        may_close &= ~np.roll(is_reset, 1) | streams.first
    is_closing = (traits & NO_ACTION > 0) & (before & NO_ACTION == 0) & may_close & rules.has_closing_rows
    closes = is_wanted & (is_reset | is_closing)  # the cut comes after this row
    traits = traits | (is_reset * RESET + closes * CLOSED).astype(np.int8)
    begins = streams.first | (is_wanted & ~closes) | (np.roll(traits, 1) & CLOSED > 0)
    if is_finished.any():  # a late row cannot make one episode of two that have been published
        at = np.flatnonzero(is_finished)
        begins[at[~Segments(np.cumsum(begins)[at]).first]] = True

    of_marks = np.cumsum(begins) - 1
    runs = Segments(of_marks)
    first, last = runs.starts, runs.ends
    namer = np.minimum.reduceat(marks.kind.astype(np.int64) * len(marks) + np.arange(len(marks)), first) % max(
        len(marks), 1
    )
    episodes = Marks(
        marks.stream[first], marks.low[first], marks.high[last], marks.named[namer],
        marks.first_time[namer], last_time[last], traits[last], marks.kind[namer],
    )  # fmt: skip
    earliest = np.minimum.reduceat(np.where(marks.first_time == LOWEST, HIGHEST, marks.first_time), first)
    # If a reset row was unreadable, the next episode's first step has been taken for it.
    last_step = marks.high[first - 1 - is_reset[first - 1]]
    return Cuts(
        of_marks, is_reset, episodes, earliest, np.where(streams.first[first], LOWEST, last_step), ~streams.last[last]
    )


def _carried_forward(times: Ints, streams: Segments) -> Ints:
    """Give each mark without a time that of the last one before it in its stream."""
    is_known = (times != LOWEST) | streams.first
    return times if is_known.all() else times[np.maximum.accumulate(np.arange(len(times)) * is_known)]
