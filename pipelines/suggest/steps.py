"""This module puts sampled rows in an order that they might have, so that each can be compared with the next."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.stats import rankdata

from rlprep.pipelines.kernels.segments import Flags, Floats, Ints, Segments
from rlprep.pipelines.suggest.fields import Field, combined
from rlprep.pipelines.suggest.rows import SampledRows


class Steps:
    """Links each sampled row to its neighbours in a stream, which is the rows with the same ids. -1 is no row."""

    def __init__(self, rows: SampledRows, ids: Sequence[Field], number: Field, is_flagged: Flags) -> None:
        self.rows, self.is_flagged = rows, is_flagged
        self.stream, self.place = combined(rows.run, *(field.codes for field in ids)), places_of(number)
        order = np.lexsort((self.place, self.stream))
        self.order = order = order[Segments(self.stream[order], self.place[order]).first]  # without repeated rows
        is_linked, gaps = ~Segments(self.stream[order]).first[1:], np.diff(self.place[order])
        if number.path != "_row" and number.kind == "integer" and (gaps[is_linked] == 1).sum() > 0.2 * is_linked.sum():
            is_linked &= gaps == 1  # the sample of a shuffled log lacks some steps
        # The added entry makes the neighbour of no row no row.
        self.next, self.previous = np.full(len(rows) + 1, -1), np.full(len(rows) + 1, -1)
        self.next[order[:-1][is_linked]], self.previous[order[1:][is_linked]] = (
            order[1:][is_linked],
            order[:-1][is_linked],
        )

    @cached_property
    def ends(self) -> Ints:
        """Return the flagged rows that another row follows."""
        return np.flatnonzero(self.is_flagged & (self.next[:-1] >= 0))

    @cached_property
    def inner(self) -> Ints:
        """Return the other rows that another row follows."""
        return np.flatnonzero(~self.is_flagged & (self.next[:-1] >= 0))

    @cached_property
    def starts(self) -> Ints:
        """Return the first row of each stream of each file."""
        first = self.order[Segments(self.stream[self.order]).first]
        return first[self.rows.opens_file[first]]

    @cached_property
    def episodes(self) -> Ints:
        """Return a number for each row, which rows share if no end flag lies between them in their stream."""
        order = np.lexsort((self.place, self.stream))
        is_new = Segments(self.stream[order], self.place[order]).first
        begins = Segments(self.stream[order]).first | (np.roll(self.is_flagged[order], 1) & is_new)
        numbers = np.empty(len(order), np.int64)
        numbers[order] = np.cumsum(begins) - 1
        return numbers

    @cached_property
    def lengths(self) -> Ints:
        """Return the rows of each episode that the sample has from just after one end flag up to the next."""
        episodes, whole = self.episodes, self.next[self.ends[self.rows.is_head[self.ends]]]
        return np.bincount(episodes[self.order])[np.intersect1d(episodes[whole], episodes[self.is_flagged])]


def places_of(number: Field) -> Floats:
    """Return numbers that order the rows as this field does."""
    if number.kind != "time":
        return number.numbers
    return number.numbers if np.isfinite(number.numbers).any() else rankdata(list(map(str, number.cells)), "dense")
