"""What one day takes over from the days before, and what it hands on."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.hashing import combine
from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Flags
from rlprep.pipelines.stages.bucket import Bucket
from rlprep.pipelines.stages.quarantine import CARRIED_IN
from rlprep.pipelines.stages.reward_join import RewardJoin
from rlprep.pipelines.stages.rows import Fate, Rows
from rlprep.schemas.tables import REASONS


def drop_remembered(bucket: Bucket) -> Rows:
    """A row of what an earlier day has finished with is a duplicate if it was seen before, and else late."""
    rows, memory = bucket.rows, bucket.memory
    is_closed = rows.number <= memory.through[rows.episode]
    may_be_quarantined = bucket.plan.spec.episodes.continuing and rows.values("piece") != CARRIED_IN
    suspects = np.flatnonzero(is_closed | may_be_quarantined)
    fingerprints = bucket.fingerprints(rows.where(suspects))
    is_seen, is_first_copy = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    is_seen[suspects] = memory.has_seen(fingerprints)
    is_first_copy[suspects[np.unique(fingerprints, return_index=True)[1]]] = True

    remembered, late = rows.index[is_closed | is_seen], rows.index[is_closed & is_first_copy & ~is_seen]
    bucket.fate[remembered], bucket.is_remembered[remembered] = Fate.DUPLICATE, True
    bucket.fate[late], bucket.reason[late], bucket.at_fault[late] = Fate.QUARANTINED, REASONS.index("late"), True
    return rows.where(~is_closed & ~is_seen)


def hand_on(bucket: Bucket, distinct: Rows, join: RewardJoin | None) -> Iterator[tuple[str, str, pa.Table]]:
    """The rows to carry and the additions to memory, each with its table and its log."""
    plan, memory = bucket.plan, bucket.memory
    progressed = _advance(bucket, distinct.where(bucket.fate[distinct.index] != Fate.CARRIED_OUT))

    carried = bucket.rows.where(bucket.fate[bucket.rows.index] == Fate.CARRIED_OUT)
    columns = {name: carried[name] for name in carried.columns}
    through, offset = memory.through[carried.episode], memory.offset[carried.episode]
    if plan.spec.episodes.continuing:  # so that a slow episode outlasts `memory`
        columns |= {"through": pa.array(through), "offset": pa.array(offset)}
    digest = combine(combine(bucket.fingerprints(carried, with_time=True), through), offset).sum()
    bucket.stats.tallies["carry digest"] += int(digest)
    yield "carry", "steps", pa.table(columns)

    done = bucket.rows.where(_is_worth_remembering(bucket))
    episodes, fingerprints = [done.episode], [bucket.fingerprints(done)]
    if join:
        waiting, own = join.fate == Fate.CARRIED_OUT, join.fingerprints()
        bucket.stats.tallies["carry digest"] += int(own[waiting].sum())
        yield "carry", "rewards", pa.table(bucket.rewards).take(join.rows.index[waiting])
        is_settled = ~waiting & (join.fate != Fate.DUPLICATE)
        episodes.append(join.rows.episode[is_settled])
        fingerprints.append(own[is_settled])
    if plan.layout.ids and plan.memory_days:
        bucket.stats.tallies["finished twice"] += memory.count_clashes(plan, progressed)
        additions = memory.to_table(
            plan, bucket.ids, progressed, np.concatenate(episodes), np.concatenate(fingerprints)
        )
        yield "memory", "steps", additions


def _advance(bucket: Bucket, finished: Rows) -> Flags:
    """Marks in memory how far each episode has come, and says which have moved."""
    memory = bucket.memory
    if bucket.plan.spec.episodes.continuing:
        through = np.where(bucket.fate[finished.index] == Fate.QUARANTINED, LOWEST, finished.number)
        steps = finished.episodes.count(finished.has("action"))
        memory.advance(finished.episode, through, memory.offset[finished.episode] + steps)
    else:
        memory.through[finished.episode] = HIGHEST
    return np.bincount(finished.episode, minlength=len(bucket.ids)) > 0


def _is_worth_remembering(bucket: Bucket) -> Flags:
    rows = bucket.rows
    if not bucket.plan.layout.ids:
        return np.zeros(len(rows), bool)
    fate = bucket.fate[rows.index]
    # Under `latest`, a duplicate may differ from the row that stays.
    is_superseded = ~bucket.is_remembered[rows.index] & (bucket.plan.spec.episodes.on_conflict == "latest")
    if bucket.plan.spec.episodes.continuing:
        is_superseded &= rows.number <= bucket.memory.through[rows.episode]
    return (fate != Fate.CARRIED_OUT) & ((fate != Fate.DUPLICATE) | is_superseded)
