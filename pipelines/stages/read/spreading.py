"""These routers serve streams whose rows are numbered by `_row`, and are cut into episodes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.hashing import combine, hash_values
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows
from rlprep.pipelines.kernels.segments import Flags, Hashes, Ints, Segments, to_numpy
from rlprep.pipelines.sources.base import InputSplit
from rlprep.pipelines.stages.read.routing import Router

AFTER = "after"  # on the first row of a stretch that was sent on its own: the number of the step before it
UNREADABLE = pa.schema({"id": pa.string(), "number": pa.int64(), "piece": pa.int32()})  # the id is that of its file


@dataclass(frozen=True)
class NumberedStreams(Router):
    """This reports the `_row` of each unreadable row, so that the episode around it can be quarantined."""

    reports_unreadable = True

    def unreadable(self, input_split: InputSplit, numbers: Ints) -> list[pa.Table]:
        names, places = (pa.repeat(each, len(numbers)) for each in (input_split.name, input_split.number))
        return [pa.table([names, numbers, places.cast(pa.int32())], UNREADABLE)] if len(numbers) else []


@dataclass(frozen=True)
class Spreading(NumberedStreams):
    """This lets a read task send the whole episodes that it holds to any bucket, so that a stream is cut in parallel.

    A stream's rows normally all go to one bucket, since a row from any task may move a cut. But if the rows are
    numbered within one file, a task knows that it holds every row between its first and its last.
    """

    autoreset: bool
    has_closing_rows: bool

    def routes(self, columns: Arrays) -> tuple[Hashes, Arrays]:
        """Return the hash that chooses each row's bucket, and the column AFTER."""
        ids = columns["id"].dictionary_encode()
        stream = to_numpy(ids.indices).astype(np.int64)
        order = np.argsort(stream, kind="stable")
        rows = EpisodeRows(columns, order, stream[order])
        begins = self._sure_beginnings(rows)
        stretches = Segments(np.cumsum(begins | rows.episodes.first))
        is_whole = stretches.spread(begins[stretches.starts] & ~rows.episodes.last[stretches.ends])
        home = hash_values(ids.dictionary, 0)[rows.episode]
        own = stretches.spread(combine(home[stretches.starts], rows.number[stretches.starts]))
        routes, after, at = np.empty(len(rows), np.uint64), np.full(len(rows), -1), np.flatnonzero(begins)
        routes[order] = np.where(is_whole, own, home)
        after[order[at]] = rows.number[at - 1 - self.autoreset]
        return routes, {AFTER: pa.array(after, mask=after < 0)}

    def _sure_beginnings(self, rows: EpisodeRows) -> Flags:
        """Mark the rows that begin an episode whatever other tasks hold."""
        flagged, acts, place = rows.has_end_flag, rows.has("action"), rows.episodes.place
        is_closed = (place >= 3) & np.roll(flagged & acts, 2)
        if self.autoreset:
            return is_closed & ~np.roll(flagged, 3)
        is_closed &= ~np.roll(acts, 1) & self.has_closing_rows
        return acts & (is_closed | ((place >= 1) & np.roll(flagged, 1)))
