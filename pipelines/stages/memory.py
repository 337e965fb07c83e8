"""What a dated build remembers of the ids that other days have met. Each day adds one entry for each of its ids."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.kernels.hashing import combine
from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Flags, Hashes, Ints, lists, to_numpy
from rlprep.pipelines.stages.faults import SOUND
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.rows import Rows

MEMORY = pa.schema(
    {
        "id": pa.string(),
        "day": pa.int32(),  # as an ordinal
        "took_over": pa.uint32(),  # a digest of the standing that the day began with
        "seen": pa.list_(pa.uint64()),  # fingerprints of rows, which tell a duplicate from a late row
        "through": pa.int64(),  # for continuing episodes, the rest of `Standing` follows
    }
)


@dataclass(frozen=True)
class Standing:
    """How far each id in the bucket has come."""

    through: Ints  # a row numbered at or below this is too late
    offset: Ints  # steps so far, from which a continuing episode's step_index goes on
    spoiled: Ints  # the highest number that a continuing episode has lost to the quarantine
    reason: Ints  # and why
    placed: Ints  # the hash that chose a continuing episode's split, under `splits.by`

    @classmethod
    def of(cls, count: int, *sources: Rows) -> "Standing":
        """The furthest that any of these entries or carried rows says."""
        standing = cls(*(np.full(count, blank) for blank in (LOWEST, 0, LOWEST, SOUND, LOWEST)))
        for name, own in vars(standing).items():
            fold, blank = np.minimum if name == "reason" else np.maximum, int(own[0]) if count else 0
            for rows in sources:
                if name in rows:
                    fold.at(own, rows.episode, rows.values(name, blank))
        return standing

    def digest(self) -> np.ndarray:
        return reduce(combine, (self.offset, self.spoiled, self.placed), self.through.view(np.uint64)).astype(np.uint32)


class Memory:
    def __init__(self, plan: Plan, count: int, entries: Rows, steps: Rows) -> None:
        """Only a day that is run again has entries of later days."""
        self._plan, self._count = plan, count
        self._today = plan.day.toordinal() if plan.day else 0
        is_past = entries.values("day") < self._today
        self._past, self._later = entries.where(is_past), entries.where(~is_past)
        self.standing = Standing.of(count, self._past, steps)

    @property
    def offset(self) -> Ints:
        return self.standing.offset

    def has_seen(self, episode: Ints, fingerprints: Hashes) -> Flags:
        is_asked = np.bincount(episode, minlength=self._count) > 0
        return np.isin(fingerprints, to_numpy(self._past.where(is_asked[self._past.episode])["seen"].flatten()))

    def additions(self, ids: pa.Array, met: Ints, reached: Standing, episode: Ints, seen: Hashes) -> Rows:
        """Today's entries. `reached` is blank for an id that did not move, so late rows keep no id remembered."""
        names = vars(reached) if self._plan.spec.episodes.continuing else ["through"]
        columns = {
            "id": take(ids, met),
            "day": pa.array(np.full(len(met), self._today, np.int32)),
            "took_over": pa.array(self.standing.digest()[met]),
            "seen": lists(
                pa.array(seen[np.argsort(episode, kind="stable")]), np.bincount(episode, minlength=len(ids))[met]
            ),
            **{name: pa.array(getattr(reached, name)[met]) for name in names},
        }
        return Rows(columns, np.arange(len(met)), met)

    def count_misled(self, additions: Rows, carried: Ints) -> int:
        """Ids whose next day was built on another standing than it would find now, as when both days publish one.

        Ids with carried steps are passed over, since the digest of the carried rows answers for them.
        """
        if not len(self._later):
            return 0
        next_day = np.full(self._count, HIGHEST)
        np.minimum.at(next_day, self._later.episode, self._later.values("day").astype(np.int64))
        next_day[carried] = HIGHEST
        following = self._later.where(self._later.values("day") == next_day[self._later.episode])
        in_reach = self._past.where(self._past.values("day") >= next_day[self._past.episode] - self._plan.memory_days)
        found = Standing.of(self._count, in_reach, additions).digest()
        return int((found[following.episode] != following.values("took_over")).sum())
