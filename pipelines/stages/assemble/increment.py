"""Defines what `assemble` asks about other days. These classes answer for a full build, which has none.

`pipelines/incremental/` has the answers of a dated build.
"""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import LOWEST, Flags, Ints
from rlprep.pipelines.stages.assemble.bucket import Bucket, SetAside
from rlprep.pipelines.stages.assemble.linked import Linked
from rlprep.pipelines.stages.assemble.matches import Matches, SettledRewards
from rlprep.pipelines.stages.assemble.outcomes import Decided, Outcome, Outcomes
from rlprep.pipelines.stages.stats import Stats


@dataclass(frozen=True)
class Settled:
    """Holds all that `assemble` has decided about a bucket, from which a dated build works out what to keep."""

    distinct: EpisodeRows  # the rows that were neither seen before nor repeats
    outcomes: Outcomes
    seen: Decided  # by `History.drop_seen`
    placed: Ints  # for each id, the hash that chose its split
    rewards: SettledRewards
    filtered: pa.Table  # the keys of filtered rows that follow a carried row


class History:
    """Tells what earlier days know of a bucket's ids. Each array has one entry for each id."""

    publishes_open_episodes = False  # step by step, as their values become final
    fits_on_carried = False

    def __init__(self, bucket: Bucket) -> None:
        self.through = np.full(len(bucket.ids), LOWEST)  # a row numbered at or below this is late
        self.offset = np.zeros(len(bucket.ids), np.int64)  # the steps so far, from which `step_index` goes on
        self.placed = np.full(len(bucket.ids), LOWEST)  # the hash that chose the split, under `splits.by`

    def drop_seen(self, rows: EpisodeRows) -> tuple[EpisodeRows, Decided]:
        """Keep the rows that no earlier day has finished with."""
        return rows, Decided(rows.index[:0], Outcome.DUPLICATE)

    def episodes_due(self, rows: EpisodeRows) -> Flags:
        """Mark the rows of the episodes for which nothing more is to come."""
        return np.ones(len(rows), bool)

    def may_quarantine(self, rows: EpisodeRows) -> Flags:
        """Mark the rows of the episodes that would be quarantined now if they were bad."""
        return self.episodes_due(rows)

    def steps_due(self, linked: Linked) -> Flags:
        """Mark the steps of open episodes whose values are final."""
        return np.zeros(len(linked.steps), bool)

    def seen_rewards(self, matches: Matches) -> Flags:
        """Mark the rewards that an earlier day has counted."""
        return np.zeros(len(matches.rows), bool)

    def awaited_rewards(self, matches: Matches) -> Flags:
        """Mark the rewards whose step may still come."""
        return np.zeros(len(matches.rows), bool)

    def hand_on(self, settled: Settled) -> tuple[list[SetAside], Stats]:
        """Return what is stored for later days."""
        return [], Stats()


@dataclass(frozen=True)
class Increment:
    day: date | None = None
    holds: bool = False  # everything is carried, since no row of train has fixed the transform yet

    def history(self, bucket: Bucket) -> History:
        return History(bucket)

    def second_try(self, stats: Stats) -> "Increment | None":
        """Return the increment with which the job has to run again, if its counts show that it must."""
        return None

    def waits(self, bucket: Bucket, rows: EpisodeRows) -> list[tuple[Flags, str]]:
        """Mark the rows that each named cause would keep from being due. The first that marks a row explains it."""
        return []

    def notices(self) -> list[str]:
        return []

    def shard_counts(self, buckets: int) -> dict[tuple[str, str], int]:
        """Say in how many files each table and kind of `History.hand_on` is written."""
        return {}
