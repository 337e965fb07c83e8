"""Counts the episodes from whose middle a filter took a row, so that its neighbours were linked."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep, take
from rlprep.pipelines.kernels.rows import EpisodeRows, arrays_of
from rlprep.pipelines.kernels.segments import latest_before, to_numpy
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.assemble.outcomes import Outcome, Outcomes
from rlprep.pipelines.stages.counts import Remarks
from rlprep.pipelines.stages.read.logs import FILTERED
from rlprep.pipelines.stages.stats import Stats


def count_gaps(bucket: Bucket, rows: EpisodeRows, outcomes: Outcomes) -> tuple[Stats, pa.Table]:
    """Return the count, and the filtered rows that a later day must look at since the row before them is carried."""
    if "filtered" not in bucket.tables:
        return Stats(), FILTERED.empty_table()
    filtered = arrays_of(bucket.tables["filtered"])
    episode, number = to_numpy(pc.index_in(filtered["id"], bucket.ids), len(bucket.ids)), to_numpy(filtered["number"])
    before = latest_before(rows.episode, rows.number, episode, number)
    is_beside = np.append(rows.number, 0)[before] == number  # a step, and not between two
    outcome = np.append(outcomes.outcome[rows.index], -1)[before]
    is_gap = ~np.append(rows.episodes.last, True)[before] & np.isin(outcome, (Outcome.PUBLISHED, Outcome.NO_NEXT_STATE))
    remarks = Remarks(gapped_episodes=len(np.unique(episode[is_gap & ~is_beside])))
    is_needed = (outcome == Outcome.CARRIED_OUT) & (~is_beside | to_numpy(filtered["ends"], False))
    carried = keep(bucket.tables["filtered"], is_needed)
    return Stats(remarks=remarks), carried.set_column(0, "id", take(bucket.episodes.logged_ids, episode[is_needed]))
