"""Seen rows let a dated build tell a duplicate from a late row. Each day stores one entry of them for each id."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep
from rlprep.pipelines.kernels.hashing import combine
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows, arrays_of
from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Flags, Hashes, Ints, lists, to_numpy
from rlprep.pipelines.stages.assemble.bucket import SEEN_TABLE, Bucket
from rlprep.pipelines.stages.quarantine import SOUND

_ENTRIES = pa.schema(
    {
        "id": pa.string(),
        "day": pa.int32(),  # as an ordinal
        "took_over": pa.uint32(),  # a digest of the `Progress` that the day began with
        "seen": pa.list_(pa.uint64()),  # fingerprints of rows
        "through": pa.int64(),  # for continuing episodes, the other fields of `Progress` follow
    }
)


@dataclass(frozen=True)
class Progress:
    """For each id in a bucket, this records how much of its episode earlier days have published or quarantined."""

    through: Ints  # a row numbered at or below this is late
    offset: Ints  # the steps so far, from which a continuing episode's step_index goes on
    spoiled: Ints  # the highest number that a continuing episode has lost to the quarantine
    reason: Ints  # and why
    placed: Ints  # the hash that chose a continuing episode's split, under `splits.by`

    @classmethod
    def of(cls, count: int, *sources: EpisodeRows) -> "Progress":
        """For each of `count` ids, return the furthest progress that any of these entries or carried rows records."""
        progress = cls(*(np.full(count, blank) for blank in (LOWEST, 0, LOWEST, SOUND, LOWEST)))
        for name, own in vars(progress).items():
            fold, blank = np.minimum if name == "reason" else np.maximum, int(own[0]) if count else 0
            for rows in sources:
                if name in rows:
                    fold.at(own, rows.episode, rows.values(name, blank))
        return progress

    def digest(self) -> np.ndarray:
        return reduce(combine, (self.offset, self.spoiled, self.placed), self.through.view(np.uint64)).astype(np.uint32)


class SeenRows:
    """This holds the stored entries for a bucket's ids. Later days have entries only if a day is being rebuilt."""

    def __init__(self, bucket: Bucket, today: int) -> None:
        stored = arrays_of(bucket.tables[SEEN_TABLE] if SEEN_TABLE in bucket.tables else _ENTRIES.empty_table())
        # An id that only earlier days met plays no part. One that a later day met may have been misled.
        ids = pa.concat_arrays([bucket.ids, keep(stored["id"], to_numpy(stored["day"]) > today)]).unique()
        episode = to_numpy(pc.index_in(stored["id"], ids), -1).astype(np.int64)
        entries = EpisodeRows(stored, np.arange(len(episode)), episode).where(episode >= 0)
        is_past = entries.values("day") < today
        self._ids, self._count, self._today = bucket.ids, len(ids), today
        self._extents = bucket.episodes.extents
        self._past, self._later = entries.where(is_past), entries.where(~is_past)
        self.progress = Progress.of(len(ids), self._past, bucket.rows)

    def has_seen(self, episode: Ints, fingerprints: Hashes) -> Flags:
        is_asked = np.bincount(episode, minlength=self._count) > 0
        return np.isin(fingerprints, to_numpy(self._past.where(is_asked[self._past.episode])["seen"].flatten()))

    def entries(self, reached: dict[str, Ints], episode: Ints, seen: Hashes) -> Arrays:
        """Return today's entries. An id that made no progress is blank in `reached`, so a late row renews nothing."""
        count = len(self._ids)
        return {
            "id": self._ids,
            "day": pa.array(np.full(count, self._today, np.int32)),
            "took_over": pa.array(self.progress.digest()[:count]),
            "seen": lists(pa.array(seen[np.argsort(episode, kind="stable")]), np.bincount(episode, minlength=count)),
            **{name: pa.array(values) for name, values in reached.items()},
            **self._extents,
        }

    def count_misled(self, entries: Arrays, carried: Ints, days_kept: int) -> int:
        """Count the ids for which a later day took over other progress than it would find after this rebuild.

        That happens, for example, when both days publish the same episode. Ids with carried steps are not counted,
        since the digest of the carried rows already covers them.
        """
        if not len(self._later):
            return 0
        next_day = np.full(self._count, HIGHEST)
        np.minimum.at(next_day, self._later.episode, self._later.values("day").astype(np.int64))
        next_day[carried] = HIGHEST
        following = self._later.where(self._later.values("day") == next_day[self._later.episode])
        in_reach = self._past.where(self._past.values("day") >= next_day[self._past.episode] - days_kept)
        found = Progress.of(self._count, in_reach, EpisodeRows.each_alone(entries, np.arange(len(self._ids)))).digest()
        return int((found[following.episode] != following.values("took_over")).sum())
