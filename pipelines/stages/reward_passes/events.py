"""Rows with one `event_id` are one event, whatever else they hold, and the earliest of them counts."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows
from rlprep.pipelines.kernels.segments import HIGHEST, Segments, ranks
from rlprep.pipelines.stages.job import Job
from rlprep.pipelines.stages.marks import routes
from rlprep.pipelines.stages.reward_passes.base import RewardPass
from rlprep.pipelines.stages.stats import Stats


class EventPass(RewardPass):
    role = "event"

    def settled(
        self, job: Job, rewards: EpisodeRows, marks: Arrays, tables: dict[str, pa.Table]
    ) -> tuple[Arrays, Stats]:
        rows, is_repeat = rewards.where(rewards.has("event")), np.zeros(len(rewards), bool)
        section, event = rows.values("section", 0), rows["event"].dictionary_encode().indices.to_numpy()
        # Copies with one time are told apart by their values, so that the order of the input does not matter.
        number = np.where(rows.has("key"), 0, rows.values("number", 0))
        ties = (rows.values("reward"), number, ranks(pc.coalesce(rows["key"], rows["id"])))
        order = np.lexsort((*ties, rows.values("time_ns", 0), rows.values("time", HIGHEST), event, section))
        is_repeat[rows.index[order]] = ~Segments(section[order], event[order]).first
        is_repeat[rows.index] |= np.isin(routes(rows["event"], "event", section), marks["mark"].to_numpy())
        return {"is_repeat": pa.array(is_repeat)}, Stats()
