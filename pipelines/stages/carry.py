"""What one day takes over from the days before, and what it hands on."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.kernels.hashing import combine
from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Hashes, Ints
from rlprep.pipelines.stages.bucket import Bucket
from rlprep.pipelines.stages.memory import Standing
from rlprep.pipelines.stages.reward_join import RewardJoin
from rlprep.pipelines.stages.rows import CARRIED_STANDING, Fate, Rows
from rlprep.schemas.tables import REASONS


def drop_remembered(bucket: Bucket) -> Rows:
    """A row of what an earlier day has finished with is a duplicate if it was seen before, and else quarantined.

    It is late, unless it lies among the quarantined rows of a continuing episode. Then it shares their reason: kept,
    it would be linked to later steps across the gap that they left.
    """
    rows, standing = bucket.rows, bucket.memory.standing
    is_past = rows.number <= standing.through[rows.episode]
    is_closed = is_past | (rows.number <= standing.spoiled[rows.episode])
    may_have_closed = ~rows.has("action") & (standing.through[rows.episode] != LOWEST)
    at = np.flatnonzero(is_closed | may_have_closed)
    if not len(at):
        return rows
    suspects = rows.where(at)
    fingerprints = bucket.fingerprints(suspects)
    is_seen, is_first_copy = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    is_seen[at] = bucket.memory.has_seen(suspects.episode, fingerprints)
    if bucket.plan.spec.episodes.on_conflict == "latest":
        is_seen[at] |= bucket.memory.has_seen(suspects.episode, bucket.fingerprints(suspects, with_time=True))
    is_first_copy[at[np.unique(fingerprints, return_index=True)[1]]] = True

    remembered, is_new = rows.index[is_closed | is_seen], is_closed & is_first_copy & ~is_seen
    bucket.fate[remembered], bucket.is_remembered[remembered] = Fate.DUPLICATE, True
    new, is_late = rows.index[is_new], is_past[is_new]
    bucket.fate[new], bucket.at_fault[new] = Fate.QUARANTINED, is_late
    bucket.reason[new] = np.where(is_late, REASONS.index("late"), standing.reason[rows.episode[is_new]])
    return rows.where(~is_closed & ~is_seen)


def hand_on(bucket: Bucket, distinct: Rows, join: RewardJoin | None) -> Iterator[tuple[str, str, pa.Table]]:
    """The rows to carry and the additions to memory, each with its table and its log."""
    plan, memory, tallies = bucket.plan, bucket.memory, bucket.stats.tallies
    reached = _reached(bucket, distinct.where(bucket.fate[distinct.index] != Fate.CARRIED_OUT))

    carried = bucket.rows.where(bucket.fate[bucket.rows.index] == Fate.CARRIED_OUT)
    columns = {name: carried[name] for name in carried.columns}
    digests = bucket.fingerprints(carried, with_time=True)
    for name in CARRIED_STANDING if plan.spec.episodes.continuing else ():
        values = np.maximum(getattr(memory.standing, name), getattr(reached, name))[carried.episode]
        columns[name], digests = pa.array(values), combine(digests, values)
    tallies["carry digest"] += int(digests.sum())
    yield "carry", "steps", pa.table(columns)
    if join:
        waiting = join.fate == Fate.CARRIED_OUT
        tallies["carry digest"] += int(join.fingerprints[waiting].sum())
        yield "carry", "rewards", take(pa.table(bucket.rewards), join.rows.index[waiting])

    if plan.layout.ids and plan.memory_days:
        episodes, seen = zip(*_settled(bucket), *([join.settled()] if join else []), strict=True)
        additions = memory.additions(bucket.ids, bucket.met(), reached, np.concatenate(episodes), np.concatenate(seen))
        tallies["misled ids"] += memory.count_misled(additions, carried.episode)
        yield "memory", "steps", pa.table(additions.columns)


def _reached(bucket: Bucket, finished: Rows) -> Standing:
    """How far today's finished rows take their ids. The other ids are left blank."""
    before, episode = bucket.memory.standing, finished.episode
    marks = {"through": np.full(len(finished), HIGHEST)}
    if bucket.plan.spec.episodes.continuing:
        is_step, is_lost = finished.has("action"), bucket.fate[finished.index] == Fate.QUARANTINED
        marks = {
            "through": np.where(is_step & ~is_lost, finished.number, before.through[episode]),
            "offset": before.offset[episode] + finished.episodes.count(is_step),
            "spoiled": np.where(is_lost, finished.number, LOWEST),
            "reason": bucket.reason[finished.index],
            "placed": bucket.placed[episode],
        }
    columns = {name: pa.array(values) for name, values in marks.items()}
    return Standing.of(len(bucket.ids), Rows(columns, np.arange(len(finished)), episode))


def _settled(bucket: Bucket) -> Iterator[tuple[Ints, Hashes]]:
    """The episode and the fingerprint of each row that is worth remembering."""
    rows, fate = bucket.rows, bucket.fate[bucket.rows.index]
    done = rows.where((fate != Fate.CARRIED_OUT) & (fate != Fate.DUPLICATE))
    yield done.episode, bucket.fingerprints(done)
    if bucket.plan.spec.episodes.on_conflict == "latest":
        # With its time, since the same values at a later time would have won.
        superseded = rows.where((fate == Fate.DUPLICATE) & ~bucket.is_remembered[rows.index])
        yield superseded.episode, bucket.fingerprints(superseded, with_time=True)
