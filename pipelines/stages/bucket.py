"""A bucket: all rows of some episodes, with what has been decided about each."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep
from rlprep.pipelines.kernels.hashing import combine, hash_values
from rlprep.pipelines.kernels.segments import Floats, Hashes, Ints, to_numpy
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.faults import SOUND
from rlprep.pipelines.stages.memory import MEMORY, Memory
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.read import REWARD_SCHEMA
from rlprep.pipelines.stages.repeats import digest_ids
from rlprep.pipelines.stages.rows import Rows, digests
from rlprep.pipelines.stages.stats import Stats


class Bucket:
    """Its arrays have an entry for each row of the main log, in the order in which the rows came."""

    def __init__(self, plan: Plan, merged: blocks.Merged) -> None:
        self.plan, self.tokens, self.stats = plan, merged.tokens, Stats()
        self.filtered = merged.tables.get("filtered")
        self.rejected = {
            log: [table for kind, table in merged.tables.items() if kind == f"rejected {log}"]
            for log in ("steps", "rewards")
        }
        steps, self.rewards, stored = (
            blocks.arrays_of(merged.tables[kind] if kind in merged.tables else schema.empty_table())
            for kind, schema in (("steps", plan.step_schema), ("rewards", REWARD_SCHEMA), ("memory", MEMORY))
        )
        if steps["id"].null_count:
            steps["id"] = digest_ids(plan, steps, self.tokens)

        # An id that only earlier days met plays no part. One that a later day met may have been misled.
        later = keep(stored["id"], to_numpy(stored["day"]) > (plan.day.toordinal() if plan.day else 0))
        encoded = pa.concat_arrays([steps["id"], self.rewards["id"], later]).dictionary_encode()
        self.ids = encoded.dictionary
        bounds = np.cumsum([len(steps["id"]), len(self.rewards["id"])])
        self.episode, self.reward_episode, _ = np.split(to_numpy(encoded.indices).astype(np.int64), bounds)
        order = np.lexsort((to_numpy(steps["number"]), self.episode))
        self.rows = Rows(steps, order, self.episode[order])
        self.memory = Memory(plan, len(self.ids), self._entries(stored), self.rows)

        self.placed = self.memory.standing.placed.copy()  # for each id
        self.fate = np.full(len(order), -1, np.int8)
        self.reason = np.full(len(order), SOUND)
        self.at_fault = np.zeros(len(order), bool)
        self.is_remembered = np.zeros(len(order), bool)  # an earlier day finished with this part of the episode
        self.reward: Floats = np.array(to_numpy(steps["reward"], 0.0)) if "reward" in steps else np.zeros(len(order))

    def fingerprints(self, rows: Rows, with_time: bool = False) -> Hashes:
        return combine(hash_values(rows["id"], 0), digests(self.plan, rows, self.tokens, 0, with_time, lasting=True))

    def met(self) -> Ints:
        """The ids that today's rows have. They come first in `ids`."""
        return np.arange(max(self.episode.max(initial=-1), self.reward_episode.max(initial=-1)) + 1)

    def _entries(self, stored: dict[str, pa.Array]) -> Rows:
        episode = to_numpy(pc.index_in(stored["id"], self.ids), -1) if len(stored["id"]) else np.zeros(0)
        index = np.flatnonzero(episode >= 0)
        return Rows(stored, index, episode[index].astype(np.int64))
