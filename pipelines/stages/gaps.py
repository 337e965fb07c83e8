"""Counting the episodes from whose middle `input.where` took a row, so that its neighbours were linked."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep
from rlprep.pipelines.kernels.segments import to_numpy
from rlprep.pipelines.stages.rows import Fate, Rows

FILTERED = pa.schema({"id": pa.string(), "number": pa.int64()})


def count_gaps(filtered: pa.Table | None, ids: pa.Array, rows: Rows, fates: np.ndarray) -> tuple[int, pa.Table]:
    """Return the count, and the filtered rows that a later day must look at since their episode is carried."""
    if filtered is None:
        return 0, FILTERED.empty_table()
    episode = to_numpy(pc.index_in(filtered["id"], ids).combine_chunks(), len(ids))
    number = to_numpy(filtered["number"].combine_chunks())
    # Sorted among the kept rows, a filtered one lies in a gap if its neighbours are of its episode and differ from it.
    order = np.lexsort((np.concatenate([rows.number, number]), np.concatenate([rows.episode, episode])))
    is_kept = order < len(rows)
    before = np.empty(len(number), np.int64)
    before[order[~is_kept] - len(rows)] = np.cumsum(is_kept)[~is_kept] - 1
    follows = (np.append(rows.episode, -1)[before] == episode) & (np.append(rows.number, 0)[before] < number)
    fate = np.append(fates, -1)[before]
    is_gap = (
        follows & ~np.append(rows.episodes.last, True)[before] & np.isin(fate, (Fate.PUBLISHED, Fate.NO_NEXT_STATE))
    )
    return len(np.unique(episode[is_gap])), keep(filtered, follows & (fate == Fate.CARRIED_OUT))
