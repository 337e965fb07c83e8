"""Counts and samples the features and actions that the transform will be fitted on."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.kernels.hashing import combine, hash_values, salt
from rlprep.pipelines.kernels.packed import count_keys, entries_in
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import Ints, is_list, places, unlist
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.assemble.linked import Linked
from rlprep.pipelines.stages.assemble.outcomes import Outcome, Outcomes
from rlprep.pipelines.stages.assemble.splits import TRAIN, Placement
from rlprep.pipelines.stages.profiles import Profile, profile
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.tables import REASONS


@dataclass(frozen=True)
class Survey:
    actions: ActionSpace
    profiled: tuple[str, ...]  # the spaces whose values are sampled, for normalization
    seed: int

    def count(
        self, bucket: Bucket, rows: EpisodeRows, placement: Placement, linked: Linked, outcomes: Outcomes, carried: bool
    ) -> Stats:
        """Survey the rows of sound episodes that are published, and also those that are carried if `carried`."""
        outcome, stats = outcomes.outcome[rows.index], Stats()
        unknown = np.flatnonzero(outcomes.at_fault & (outcomes.reason == REASONS.index("unknown_action")))
        if len(unknown):
            culprits = EpisodeRows.each_alone(bucket.rows.columns, unknown)
            stats.unknown_actions = self.actions.count_unknown(culprits, bucket.tokens["action"])
        is_surveyed = ~placement.is_filtered & (carried | (outcome != Outcome.CARRIED_OUT))
        # A logged next state or action counts only where it reaches the dataset.
        uses_next = outcomes.outcome == Outcome.CARRIED_OUT
        uses_next[linked.steps.index] |= ~linked.from_follower
        # A step that a time cut filters is not fitted on, but as an earlier step's next, its actions need ids.
        is_train = (placement.split == TRAIN) & (outcome != Outcome.FILTERED)
        for name in filter(rows.__contains__, bucket.packing.spaces):
            space, column = bucket.packing.spaces[name], rows.columns[name]
            is_used = is_surveyed & uses_next[rows.index] if "next" in name else is_surveyed
            if name == "next_action":
                is_used = is_used & self.actions.names_next_action(rows, bucket.tokens[space])
            for in_train, counts in ((True, stats.train), (False, stats.elsewhere)):
                if len(index := _in_order(rows.index[is_used & (is_train == in_train)], len(column))):
                    array = column if len(index) == len(column) else take(column, index)
                    counts[space].update(count_keys(entries_in(array)[1]["key"], bucket.tokens[space]))
                    vectors = array.flatten() if is_list(array.type) else array
                    stats.vectors[space] += len(vectors) - vectors.null_count
                    if in_train and space in self.profiled:
                        stats.add_profiles(space, self._profiles(bucket, index, name, array))
        return stats

    def _profiles(self, bucket: Bucket, index: Ints, name: str, array: pa.Array) -> dict[str, Profile]:
        rows, space = EpisodeRows.each_alone(bucket.rows.columns, index), bucket.packing.spaces[name]
        hashes = combine(hash_values(rows["id"], salt("sample", name, self.seed)), rows.number)
        if is_list(array.type):
            candidates = unlist(array)[0]
            hashes = combine(hashes.repeat(candidates), places(candidates))
        known, tokens = bucket.packing.known[space], enumerate(bucket.tokens[space])
        names = {key: each for key, (each, text) in tokens if text is None and (known is None or each in known)}
        return profile(*entries_in(array), hashes, names)


def _in_order(index: Ints, rows: int) -> Ints:
    """Sort distinct row numbers, in linear time."""
    is_chosen = np.zeros(rows, bool)
    is_chosen[index] = True
    return np.flatnonzero(is_chosen)
