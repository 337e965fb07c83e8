"""Counts and samples the features and actions that the transform will be fitted on."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.kernels.hashing import combine, hash_values, salt
from rlprep.pipelines.kernels.ids import IdCounts
from rlprep.pipelines.kernels.moments import exact_sums, extremes
from rlprep.pipelines.kernels.packed import count_keys, entries_in
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import Flags, Ints, is_list, places, unlist
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.assemble.linked import Linked
from rlprep.pipelines.stages.assemble.outcomes import Outcome, Outcomes
from rlprep.pipelines.stages.assemble.splits import TRAIN, Placement
from rlprep.pipelines.stages.profiles import Profile, normalized_spaces, profile
from rlprep.pipelines.stages.samples import StepSample
from rlprep.pipelines.stages.stats import Stats
from rlprep.pipelines.stages.surveyed import SAMPLED_STEPS, Extent, Surveyed
from rlprep.schemas.spec import Features
from rlprep.schemas.tables import REASONS


@dataclass(frozen=True)
class Survey:
    actions: ActionSpace
    options: Features
    ids: tuple[str, ...]  # the id columns whose vocabularies are still to be learned
    seed: int

    def count(
        self, bucket: Bucket, rows: EpisodeRows, placement: Placement, linked: Linked, outcomes: Outcomes, carried: bool
    ) -> Stats:
        """Survey the rows of sound episodes that are published, and also those that are carried if `carried`."""
        outcome, packing = outcomes.outcome[rows.index], bucket.packing
        stats = Stats(unknown_actions=self._count_unknown(bucket, outcomes))
        is_surveyed = ~placement.is_filtered & (carried | (outcome != Outcome.CARRIED_OUT))
        # A logged next state or action counts only where it reaches the dataset.
        uses_next = outcomes.outcome == Outcome.CARRIED_OUT
        uses_next[linked.steps.index] |= ~linked.from_follower
        # A step that a time cut filters is not fitted on, but as an earlier step's next, its actions need ids.
        is_train = (placement.split == TRAIN) & (outcome != Outcome.FILTERED)
        is_train_step = is_surveyed & is_train & rows.has("action")
        described = [space for space in packing.feature_spaces if space in rows and space not in packing.fitted]
        for name in filter(rows.__contains__, packing.spaces):
            is_used = is_surveyed & uses_next[rows.index] if "next" in name else is_surveyed
            if name == "next_action":
                is_used = is_used & self.actions.names_next_action(rows, bucket.tokens["action"])
            is_described = is_train_step & (name in described)
            self._count(stats, bucket, name, rows.index[is_described], in_train=True, is_described=True)
            self._count(stats, bucket, name, rows.index[is_used & is_train & ~is_described], in_train=True)
            self._count(stats, bucket, name, rows.index[is_used & ~is_train], in_train=False)
        ids = {name: _count_ids(rows, name, is_surveyed & is_train, uses_next[rows.index]) for name in self.ids}
        stats.surveyed = replace(stats.surveyed, ids=ids)
        if unscaled := [space for space in described if not self._is_scaled(space)]:
            stats.surveyed = replace(stats.surveyed, sample=self._sample(bucket, rows.where(is_train_step), unscaled))
        return stats

    def _count(
        self, stats: Stats, bucket: Bucket, name: str, index: Ints, in_train: bool, is_described: bool = False
    ) -> None:
        """Add some rows of one packed column to `stats`. The statistics describe the states and actions of steps."""
        if not len(index):
            return
        space, column = bucket.packing.spaces[name], bucket.rows.columns[name]
        index, tokens = _in_order(index, len(column)), bucket.tokens[space]
        array = column if len(index) == len(column) else take(column, index)
        vectors, entries = array.flatten() if is_list(array.type) else array, entries_in(array)[1]
        stats.vectors[space] += len(vectors) - vectors.null_count
        is_normalized = space in normalized_spaces(self.options) and space in bucket.packing.feature_spaces
        is_normalized &= in_train and space not in bucket.packing.fitted
        if is_normalized and (is_described or self.options.method == "reagent"):
            stats.add_profiles(space, self._profiles(bucket, index, name, array))
        if not is_described:
            (stats.train if in_train else stats.elsewhere)[space].update(count_keys(entries["key"], tokens))
            return
        counts, low, high = (each.tolist() for each in extremes(entries, len(tokens)))
        stats.train[space].update({token: count for token, count in zip(tokens, counts, strict=True) if count})
        names = {key: (space, each) for key, each in self._numeric(bucket, space).items() if counts[key]}
        sums = exact_sums(entries) if self._is_scaled(space) and names else {}
        extents = {feature: Extent(counts[key], low[key], high[key]) for key, feature in names.items()}
        stats.surveyed = stats.surveyed.merged(
            Surveyed(extents, {names[key]: sums[key] for key in names.keys() & sums})
        )

    def _is_scaled(self, space: str) -> bool:
        return self.options.method != "reagent" and space in normalized_spaces(self.options)

    def _count_unknown(self, bucket: Bucket, outcomes: Outcomes) -> Counter[str]:
        index = np.flatnonzero(outcomes.at_fault & (outcomes.reason == REASONS.index("unknown_action")))
        culprits = EpisodeRows.each_alone(bucket.rows.columns, index)
        return self.actions.count_unknown(culprits, bucket.tokens["action"]) if len(index) else Counter()

    def _sample(self, bucket: Bucket, steps: EpisodeRows, spaces: list[str]) -> StepSample:
        hashes = combine(hash_values(bucket.ids, salt("describe", self.seed))[steps.episode], steps.number)
        packed = {space: steps.columns[space] for space in spaces}
        return StepSample.of(hashes, np.zeros(len(steps)), steps.index, packed, bucket.tokens, SAMPLED_STEPS)

    def _profiles(self, bucket: Bucket, index: Ints, name: str, array: pa.Array) -> dict[str, Profile]:
        rows, space = EpisodeRows.each_alone(bucket.rows.columns, index), bucket.packing.spaces[name]
        hashes = combine(hash_values(rows["id"], salt("sample", name, self.seed)), rows.number)
        if is_list(array.type):
            candidates = unlist(array)[0]
            hashes = combine(hashes.repeat(candidates), places(candidates))
        return profile(*entries_in(array), hashes, self._numeric(bucket, space))

    def _numeric(self, bucket: Bucket, space: str) -> dict[int, str]:
        """Return the name for each key that stands for a numeric feature which is to be fitted."""
        known, tokens = bucket.packing.known[space], enumerate(bucket.tokens[space])
        return {key: name for key, (name, text) in tokens if text is None and (known is None or name in known)}


def _count_ids(rows: EpisodeRows, name: str, is_used: Flags, uses_next: Flags) -> IdCounts:
    """A logged next id counts only at an episode's end, since elsewhere the next row has it too."""
    own, following = rows.where(is_used), rows.where(is_used & uses_next & rows.episodes.last)
    return IdCounts.of(pa.concat_arrays([own[f"ids.{name}"].flatten(), following[f"next_ids.{name}"].flatten()]))


def _in_order(index: Ints, rows: int) -> Ints:
    """Sort distinct row numbers, in linear time."""
    is_chosen = np.zeros(rows, bool)
    is_chosen[index] = True
    return np.flatnonzero(is_chosen)
