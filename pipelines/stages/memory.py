"""What a dated build remembers of the episodes that it has finished with."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Flags, Hashes, Ints, lists, to_numpy, unlist
from rlprep.pipelines.stages.plan import Plan

MEMORY = pa.schema(
    {
        "id": pa.string(),
        "day": pa.int32(),  # as an ordinal
        "through": pa.int64(),  # a row numbered at or below this is too late
        "offset": pa.int64(),  # steps so far, from which a continuing episode's step_index goes on
        "seen": pa.list_(pa.uint64()),  # fingerprints of rows, which tell a duplicate from a late row
    }
)


@dataclass
class Memory:
    """Arrays with an entry for each id in the bucket."""

    through: Ints
    offset: Ints
    seen: Hashes
    finished_on: Ints  # the last day up to now on which the whole episode was finished, or LOWEST
    finished_later: Ints  # the first later day that finished it, or HIGHEST; only a day that is run again has any

    @classmethod
    def of(cls, plan: Plan, stored: dict[str, pa.Array], episode: Ints, count: int) -> "Memory":
        day, through, offset = (to_numpy(stored[name]).astype(np.int64) for name in ("day", "through", "offset"))
        is_past = day < (plan.day.toordinal() if plan.day else 0)
        counts, seen = unlist(stored["seen"])
        lowest = np.full(count, LOWEST)
        memory = cls(lowest.copy(), np.zeros(count, np.int64), to_numpy(seen)[is_past.repeat(counts)], lowest, ~lowest)
        memory.advance(episode[is_past], through[is_past], offset[is_past])
        earlier, later = is_past & (through == HIGHEST), ~is_past & (through == HIGHEST)
        np.maximum.at(memory.finished_on, episode[earlier], day[earlier])
        np.minimum.at(memory.finished_later, episode[later], day[later])
        return memory

    def advance(self, episode: Ints, through: Ints, offset: Ints) -> None:
        np.maximum.at(self.through, episode, through)
        np.maximum.at(self.offset, episode, offset)

    def has_seen(self, fingerprints: Hashes) -> Flags:
        if not len(fingerprints) or not len(self.seen):
            return np.zeros(len(fingerprints), bool)
        seen = np.sort(self.seen)
        return seen[np.minimum(seen.searchsorted(fingerprints), len(seen) - 1)] == fingerprints

    def count_clashes(self, plan: Plan, progressed: Flags) -> int:
        """Episodes that a later day published too, since this day did not have them when that day was built."""
        assert plan.day
        finished = np.where(progressed & (self.through == HIGHEST), plan.day.toordinal(), self.finished_on)
        return int((self.finished_later <= finished + plan.memory_days).sum())

    def to_table(self, plan: Plan, ids: pa.Array, progressed: Flags, episode: Ints, fingerprints: Hashes) -> pa.Table:
        """Today's additions. Late rows add only their fingerprints, so they do not keep an id remembered."""
        assert plan.day
        counts = np.bincount(episode, minlength=len(ids))
        touched = np.flatnonzero(counts)
        columns = [
            ids.take(touched),
            np.full(len(touched), plan.day.toordinal(), np.int32),
            np.where(progressed, self.through, LOWEST)[touched],
            np.where(progressed, self.offset, 0)[touched],
            lists(pa.array(fingerprints[np.argsort(episode, kind="stable")]), counts[touched]),
        ]
        return pa.table(columns, MEMORY)
