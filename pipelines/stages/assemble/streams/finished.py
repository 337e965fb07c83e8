"""A dated build stores where each episode lay in its stream, so that later days cut the stream in the same places."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows, arrays_of
from rlprep.pipelines.kernels.segments import LOWEST, Ints, Segments, latest_before, to_numpy
from rlprep.pipelines.stages.assemble.streams.cuts import FINISHED, Marks

_STORED = ("low", "high", "named", "first_time", "last_time", "traits")


def extents_of(episodes: Marks, streams: pa.Array) -> Arrays:
    """Return the columns that each episode's entry among the seen rows gets."""
    return {"stream": streams} | {name: pa.array(getattr(episodes, name)) for name in _STORED}


def finished_episodes(seen: pa.Table | None, streams: pa.Array, today: int) -> Marks:
    """Return a mark for each episode of these streams that an earlier day has finished, as it was last stored."""
    none = np.zeros(0, np.int64)
    if seen is None:
        return Marks.of_rows(none, none, none, none, FINISHED)
    stored = arrays_of(seen)
    stream, day = to_numpy(pc.index_in(stored["stream"], streams), -1).astype(np.int64), to_numpy(stored["day"])
    named = to_numpy(stored["named"])
    order = np.lexsort((day, named, stream))
    order = order[(stream[order] >= 0) & (day[order] < today)]
    entries, runs = EpisodeRows(stored, order, stream[order]), Segments(stream[order], named[order])
    latest = entries.where(runs.last & runs.any(entries.values("through") != LOWEST))
    extents = {name: latest.values(name) for name in _STORED}
    return Marks(stream=latest.episode, kind=np.full(len(latest), FINISHED, np.int8), **extents)


def enclosing(finished: Marks, stream: Ints, number: Ints) -> Ints:
    """Return the finished episode that each of these rows lies within, or -1."""
    if not len(finished):
        return np.full(len(stream), -1)
    found = latest_before(finished.stream, finished.low, stream, number)
    return np.where(number <= finished.high[found], found, -1)
