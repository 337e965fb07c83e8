"""This survey looks for what a fixed transform lacks, and spares itself the work for the features that are fitted."""

from dataclasses import dataclass, replace

import numpy as np

from rlprep.arrays import take
from rlprep.pipelines.kernels.packed import entries_in
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import Ints
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.assemble.linked import Linked
from rlprep.pipelines.stages.assemble.outcomes import Outcomes
from rlprep.pipelines.stages.assemble.splits import Placement
from rlprep.pipelines.stages.assemble.survey import Survey
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.limits import MAX_CATEGORIES
from rlprep.transform.stored import Fit


@dataclass(frozen=True)
class NewcomerSurvey(Survey):
    known: dict[str, dict[str, list[float] | None]]  # by space, the fitted features, each ENUM with its values

    @classmethod
    def of(cls, survey: Survey, fixed: Fit) -> "NewcomerSurvey":
        known = {space: {each.name: each.possible_values for each in own} for space, own in fixed.by_space.items()}
        return cls(**vars(survey), known=known)

    def count(
        self, bucket: Bucket, rows: EpisodeRows, placement: Placement, linked: Linked, outcomes: Outcomes, carried: bool
    ) -> Stats:
        """Carried rows always count, as on the first day, since a published step may have one as its next."""
        return super().count(bucket, rows, placement, linked, outcomes, carried=True)

    def _count(
        self, stats: Stats, bucket: Bucket, name: str, index: Ints, in_train: bool, is_described: bool = False
    ) -> None:
        super()._count(stats, bucket, name, index, in_train, is_described)
        if in_train and len(index) and any(self.known.get(bucket.packing.spaces[name], {}).values()):
            stats.surveyed = replace(stats.surveyed, levels=stats.surveyed.levels | self._levels(bucket, name, index))

    def _numeric(self, bucket: Bucket, space: str) -> dict[int, str]:
        known = self.known.get(space, {})
        return {key: name for key, name in super()._numeric(bucket, space).items() if name not in known}

    def _levels(self, bucket: Bucket, column: str, index: Ints) -> set[tuple[str, str, float]]:
        """Return the whole numbers that these rows give an ENUM which has no column for them."""
        space, entries = bucket.packing.spaces[column], entries_in(take(bucket.rows.columns[column], index))[1]
        known, tokens = self.known[space], bucket.tokens[space]
        is_enum = np.array([text is None and bool(known.get(name)) for name, text in tokens], bool)
        entries = entries[is_enum[entries["key"]] & (entries["value"] == np.floor(entries["value"]))]
        distinct = np.unique(entries.view(np.uint64)).view(entries.dtype)
        levels: set[tuple[str, str, float]] = set()
        for key in np.unique(distinct["key"]).tolist():
            name, values = tokens[key][0], distinct["value"][distinct["key"] == key] + np.float32(0)
            new = np.setdiff1d(values, np.array(known[name], np.float32))[: MAX_CATEGORIES + 1]  # enough to refuse
            levels.update((space, name, value) for value in new.tolist())
        return levels
