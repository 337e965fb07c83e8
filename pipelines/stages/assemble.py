"""The second stage: give each row of a bucket its fate, and cut what is written into blocks by shard."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.kernels.segments import Flags, Ints
from rlprep.pipelines.quality.steps import measure_steps
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.blocks import Block, Keyed
from rlprep.pipelines.stages.bucket import Bucket
from rlprep.pipelines.stages.carry import drop_remembered, hand_on
from rlprep.pipelines.stages.due import episodes_due, steps_due
from rlprep.pipelines.stages.emit import Emitter
from rlprep.pipelines.stages.faults import SOUND, closing_rows, first_faults
from rlprep.pipelines.stages.gaps import count_gaps
from rlprep.pipelines.stages.link import Linked, is_empty, link
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.quarantine import rejects
from rlprep.pipelines.stages.repeats import find_repeats
from rlprep.pipelines.stages.reward_join import RewardJoin
from rlprep.pipelines.stages.rows import Fate, Rows, count_fates
from rlprep.pipelines.stages.splits import TRAIN, assign_splits, crosses_cut
from rlprep.pipelines.stages.stats import STATS
from rlprep.pipelines.stages.survey import survey


def assemble(plan: Plan, number: int, parts: Iterable[Block]) -> Iterator[Keyed]:
    bucket = Bucket(plan, blocks.merge(plan, parts))
    rows, conflict = _drop_duplicates(bucket, drop_remembered(bucket) if plan.day else bucket.rows)
    join = _join_rewards(bucket, rows) if plan.rewards else None
    sound, due = _quarantine(bucket, rows, conflict)
    yield from _settle(bucket, sound, due).cut(bucket.tokens)
    if join:
        _settle_rewards(bucket, join, rows)

    gaps, waiting = count_gaps(bucket.filtered, bucket.ids, rows, bucket.fate[rows.index])
    bucket.stats.tallies["gapped episodes"] += gaps

    aside = [("carry", "filtered", waiting), *_quarantined(bucket), *(hand_on(bucket, rows, join) if plan.day else ())]
    for name, log, table in aside:
        if len(table):
            target = plan.target(name, log)
            keys = np.full(len(table), target.first_key + number * target.count // plan.buckets)
            yield from blocks.cut(
                keys, partial(take, table), table.nbytes / len(table), blocks.label(plan, name, bucket.tokens)
            )
    bucket.stats.ledger.update(count_fates(bucket.fate))
    yield STATS, bucket.stats.to_bytes()


def empty_rows(plan: Plan, table: str) -> pa.Table:
    """What `assemble` emits for a table, without a row. It fixes the schema even if no row is published."""
    bucket = Bucket(plan, blocks.merge(plan, []))
    return _settle(bucket, bucket.rows, np.zeros(0, bool)).empty(table)


def _drop_duplicates(bucket: Bucket, rows: Rows) -> tuple[Rows, Flags]:
    duplicate, conflict = find_repeats(bucket.plan, rows, bucket.tokens)
    bucket.fate[rows.index[duplicate]] = Fate.DUPLICATE
    return rows.where(~duplicate), conflict[~duplicate]


def _join_rewards(bucket: Bucket, rows: Rows) -> RewardJoin:
    steps = rows.where(~closing_rows(bucket.plan, rows))
    join = RewardJoin(bucket.plan, bucket.rewards, bucket.reward_episode, steps, bucket.memory)
    bucket.reward[steps.index] += join.combined()
    return join


def _quarantine(bucket: Bucket, rows: Rows, conflict: Flags) -> tuple[Rows, Flags]:
    """The rows of sound episodes, and which of those are due."""
    plan = bucket.plan
    faults = first_faults(plan, rows, conflict, bucket.tokens)
    reason, due = rows.episodes.min(faults), episodes_due(plan, rows)
    is_bad = reason != SOUND
    # An open episode waits, so that all of it is quarantined together. One that never ends cannot wait.
    cannot_wait = plan.spec.episodes.continuing and not plan.hold and rows.episodes.any(rows.has("action"))
    is_taken = is_bad & (due | cannot_wait)
    bucket.fate[rows.index[is_bad]] = Fate.CARRIED_OUT
    bucket.at_fault[rows.index] = is_taken & (faults == reason)
    by_episode = np.full(len(bucket.ids), SOUND)
    by_episode[rows.episode[is_taken]] = reason[is_taken]
    taken = (by_episode[bucket.episode] != SOUND) & ~bucket.is_remembered
    bucket.fate[taken], bucket.reason[taken] = Fate.QUARANTINED, by_episode[bucket.episode[taken]]
    return rows.where(~is_bad), due[~is_bad]


def _settle(bucket: Bucket, rows: Rows, due: Flags) -> Emitter:
    """Filter, link and count the sound episodes."""
    plan, fate, options = bucket.plan, bucket.fate, bucket.plan.spec.episodes
    closing = closing_rows(plan, rows)
    row_split, is_filtered = assign_splits(bucket, rows)
    if options.max_steps:
        is_filtered = is_filtered | (rows.episodes.count(~closing) > options.max_steps)
    fate[rows.index] = np.select([~due, is_filtered], [Fate.CARRIED_OUT, Fate.FILTERED], Fate.CLOSING)

    is_linked = ~is_filtered & (due | (options.continuing and not plan.hold))
    kept = rows.where(is_linked)
    linked = link(plan, kept, bucket.reward[kept.index], ~due[is_linked])
    steps, split, has_ended = linked.steps, row_split[is_linked & ~closing], due[is_linked & ~closing]
    is_due = has_ended if has_ended.all() else has_ended | steps_due(plan, linked)
    chosen = is_due & ~crosses_cut(linked, split) if options.continuing and plan.spec.splits.time else is_due
    fate[steps.index] = np.select(
        [~is_due, ~chosen, linked.covered == 0], [Fate.CARRIED_OUT, Fate.FILTERED, Fate.NO_NEXT_STATE], Fate.PUBLISHED
    )
    _count(bucket, linked, split, chosen, has_ended)

    is_carried = fate[rows.index] == Fate.CARRIED_OUT
    uses_next = np.zeros(len(fate), bool)
    uses_next[steps.index] = ~linked.from_follower
    is_surveyed = ~is_filtered & ~(is_carried & plan.is_fitted)
    uses_next = (uses_next[rows.index] | is_carried)[is_surveyed]
    # A step that a time cut filters is not fitted on, but as an earlier step's next, its actions need ids.
    is_train = (row_split == TRAIN) & (fate[rows.index] != Fate.FILTERED)
    survey(plan, rows.where(is_surveyed), is_train[is_surveyed], uses_next, bucket.tokens, bucket.stats)
    step_index = steps.episodes.place + bucket.memory.offset[steps.episode]
    emitter = Emitter(plan, linked, bucket.ids, split, step_index, chosen)
    if plan.spec.checks.enabled:
        bucket.stats.measured = measure_steps(emitter, bucket.tokens)
    return emitter


def _count(bucket: Bucket, linked: Linked, split: Ints, chosen: Flags, has_ended: Flags) -> None:
    stats, ends = bucket.stats, linked.episodes.last & has_ended
    stats.endings["terminated"] += int((ends & linked.ends_terminated).sum())
    stats.endings["truncated"] += int((ends & ~linked.ends_terminated).sum())
    stats.endings["unflagged"] += int((ends & linked.unflagged).sum())
    for number, name in enumerate(bucket.plan.splits):
        stats.steps[name] += int((chosen & (split == number)).sum())
        stats.transitions[name] += int((chosen & (split == number) & (linked.covered > 0)).sum())
    stats.tallies["broken chains"] += int((ends & ~linked.steps.episodes.last & ~linked.terminated).sum())
    if "truncated" in linked.steps and "terminated" in linked.steps:
        has_both = linked.steps.values("terminated", False) & linked.steps.values("truncated", False)
        stats.tallies["flagged twice"] += int((ends & has_both).sum())
    if "state" in linked.steps:
        stats.tallies["stateless steps"] += int((chosen & ~linked.steps.has("state")).sum())
        at = np.flatnonzero(chosen & linked.episodes.last & linked.has_next & ~linked.ends_terminated)
        closing = Rows(linked.steps.columns, linked.follower[at], at)
        final = np.where(
            linked.from_follower[at], is_empty(closing, "state"), is_empty(linked.steps.where(at), "next_state")
        )
        stats.tallies["empty final states"] += int(final.sum())
    if bucket.plan.layout.action_kind == "features":
        stats.tallies["empty actions"] += int((chosen & is_empty(linked.steps, "action")).sum())


def _settle_rewards(bucket: Bucket, join: RewardJoin, rows: Rows) -> None:
    fates = bucket.fate[rows.index]
    episode_fates = np.full(len(bucket.ids), -1)
    for fate in () if bucket.plan.spec.episodes.continuing else (Fate.QUARANTINED, Fate.CARRIED_OUT):
        episode_fates[rows.episode[fates == fate]] = fate
    step_fates = fates[~closing_rows(bucket.plan, rows)]
    join.settle(step_fates, episode_fates)
    is_kept = np.isin(step_fates, (Fate.PUBLISHED, Fate.NO_NEXT_STATE))
    bucket.stats.tallies["unpaid steps"] += int((join.unpaid() & is_kept).sum())
    bucket.stats.reward_ledger.update(count_fates(join.fate))
    bucket.stats.reward_delays.update(join.delays())
    bucket.stats.tallies["waiting rewards"] += join.count_waiting()
    bucket.stats.tallies["contested rewards"] += join.count_contested()

    reasons = np.full(len(bucket.ids), SOUND)
    np.minimum.at(reasons, bucket.episode, bucket.reason)
    taken = join.rows.where(join.fate == Fate.QUARANTINED)
    rejected = rejects(bucket.rewards, taken.index, reasons[taken.episode], False, "rewards", bucket.stats)
    bucket.rejected["rewards"].append(rejected)


def _quarantined(bucket: Bucket) -> Iterator[tuple[str, str, pa.Table]]:
    index = np.flatnonzero(bucket.fate == Fate.QUARANTINED)
    rejected = rejects(bucket.rows.columns, index, bucket.reason[index], bucket.at_fault[index], "steps", bucket.stats)
    bucket.rejected["steps"].append(rejected)
    for log, tables in bucket.rejected.items():
        yield from (("quarantine", log, table) for table in tables)
