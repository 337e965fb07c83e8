"""The second stage decides the outcome of each row of a bucket, and cuts what is written into blocks by shard."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import Flags, Floats
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.assemble.bucket import Bucket, Grouping
from rlprep.pipelines.stages.assemble.emit import Output
from rlprep.pipelines.stages.assemble.faults import FaultRules, quarantine
from rlprep.pipelines.stages.assemble.filters import drop_episodes, drop_spoiled, unwanted_episodes
from rlprep.pipelines.stages.assemble.gaps import count_gaps
from rlprep.pipelines.stages.assemble.increment import History, Increment, Settled
from rlprep.pipelines.stages.assemble.linked import Steps, count_steps
from rlprep.pipelines.stages.assemble.logs.base import LogKind
from rlprep.pipelines.stages.assemble.observer import Decisions, Observer
from rlprep.pipelines.stages.assemble.outcomes import Decided, Outcome, Outcomes
from rlprep.pipelines.stages.assemble.repeats import RepeatRules, drop_repeats
from rlprep.pipelines.stages.assemble.rewards import RewardRules
from rlprep.pipelines.stages.assemble.splits import Placement, Splitter
from rlprep.pipelines.stages.assemble.survey import Survey
from rlprep.pipelines.stages.blocks import Block, Keyed
from rlprep.pipelines.stages.episode_filter import EpisodeFilter
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.partitions import Partitions
from rlprep.pipelines.stages.screen import Screen
from rlprep.pipelines.stages.stats import STATS, Stats


@dataclass(frozen=True)
class EpisodeRules:
    """Holds the objects that planning has chosen for `assemble`, one for each thing that it does."""

    packing: Packing  # which columns of the decoded steps are packed
    grouping: Grouping
    log: LogKind
    increment: Increment
    repeats: RepeatRules
    filter: EpisodeFilter
    rewards: RewardRules
    faults: FaultRules
    splitter: Splitter
    survey: Survey  # counts what the transform is fitted on
    output: Output
    screen: Screen = field(default_factory=Screen)


def assemble(
    rules: EpisodeRules, partitions: Partitions, observer: Observer, number: int, parts: Iterable[Block]
) -> Iterator[Keyed]:
    stats = Stats()
    for bucket in rules.grouping.buckets(parts, partitions.growth):
        bucket, forgotten = rules.screen.sifted(bucket)
        assembled = yield from _assemble(rules, partitions, observer, number, bucket)
        stats.add(forgotten, rules.screen.unlearned(assembled))
        del bucket  # before the next one is made
    yield STATS, stats


def _assemble(
    rules: EpisodeRules, partitions: Partitions, observer: Observer, number: int, bucket: Bucket
) -> Generator[Keyed, None, Stats]:
    """Each call returns the rows that it keeps and what it has decided about the others. None changes its input."""
    history = rules.increment.history(bucket)

    new, seen = history.drop_seen(bucket.rows)
    distinct, repeats, in_conflict = drop_repeats(rules.repeats, bucket, new)
    join = rules.rewards.join(bucket, distinct.where(~rules.log.closing_rows(distinct)), history)
    passes, tested = rules.filter.keeps(distinct, history.episodes_due)
    is_unwanted = unwanted_episodes(distinct, passes, join.lacks_required) & ~bucket.episodes.is_spoiled
    wanted, unwanted = drop_episodes(distinct, is_unwanted, history.episodes_due)
    faults = rules.faults.first_faults(bucket, wanted, in_conflict[~is_unwanted[distinct.episode]])
    sound, bad = quarantine(wanted, new, faults, history.may_quarantine(wanted))
    sound, spoiled = drop_spoiled(sound, wanted, new, faults, bucket.episodes.is_spoiled)
    placement = rules.splitter.place(bucket, sound, history.placed)
    steps, settled = _link(rules, bucket, history, sound, placement, join.rewards)
    outcomes = Outcomes.of(bucket.size, seen, repeats, unwanted, *bad, *spoiled, *settled)

    rewards = join.settle(outcomes, rules.log.outcomes_by_id(distinct, outcomes, len(bucket.ids)), is_unwanted)
    rejected, counted = outcomes.quarantined(bucket.rows.columns)
    gaps, filtered = count_gaps(bucket, distinct, outcomes)
    decided = Settled(distinct, outcomes, seen, placement.placed, rewards, filtered)
    observer.note_decisions(Decisions(bucket, decided, steps, is_unwanted, join.lacks_required))
    for_later_days, day_counts = history.hand_on(decided)
    fitted_on = rules.survey.count(bucket, sound, placement, steps.linked, outcomes, history.fits_on_carried)
    measured = Stats(measured=observer.measure_steps(steps, bucket.tokens))

    yield from rules.output.cut(steps, bucket, partitions)
    aside = [
        ("quarantine", "steps", rejected),
        ("quarantine", "rewards", rewards.rejected),
        *bucket.rejected,
        *for_later_days,
    ]
    for name, kind, table in aside:
        if len(table):
            target = partitions.target(name, kind)
            keys = np.full(len(table), target.first_key + number * target.count // partitions.buckets)
            label = blocks.label(rules.packing, name, bucket.tokens)
            yield from blocks.cut(keys, partial(take, table), table.nbytes / len(table), label)
    published = count_steps(steps, rules.splitter.names, rules.packing.feature_spaces)
    grouped = Stats(remarks=rules.grouping.remarks(distinct))
    return counted.add(published, grouped, tested, rewards.stats, gaps, day_counts, fitted_on, measured)


def empty_rows(rules: EpisodeRules, table: str) -> pa.Table:
    """Return what `assemble` emits for a table, without a row."""
    (bucket,) = rules.grouping.buckets([], 1)
    history = History(bucket)
    placement = rules.splitter.place(bucket, bucket.rows, history.placed)
    return rules.output.empty(_link(rules, bucket, history, bucket.rows, placement, np.zeros(0))[0], table)


def _link(
    rules: EpisodeRules, bucket: Bucket, history: History, rows: EpisodeRows, placement: Placement, rewards: Floats
) -> tuple[Steps, list[Decided]]:
    """Link the steps of sound episodes, and choose those that this build publishes."""
    due: Flags = history.episodes_due(rows)
    is_linked = ~placement.is_filtered & (due | history.publishes_open_episodes)
    kept = rows.where(is_linked)
    linked = rules.log.link(kept, rewards[kept.index], ~due[is_linked])

    is_step = is_linked & ~rules.log.closing_rows(rows)
    split, has_ended = placement.split[is_step], due[is_step]
    is_due = has_ended if has_ended.all() else has_ended | history.steps_due(linked)
    chosen = is_due & ~rules.log.crosses_cut(linked, split)
    step_index = linked.steps.episodes.place + history.offset[linked.steps.episode]

    of_rows = np.select([~due, placement.is_filtered], [Outcome.CARRIED_OUT, Outcome.FILTERED], Outcome.CLOSING)
    of_steps = np.select(
        [~is_due, ~chosen, linked.covered == 0],
        [Outcome.CARRIED_OUT, Outcome.FILTERED, Outcome.NO_NEXT_STATE],
        Outcome.PUBLISHED,
    )
    steps = Steps(linked, bucket.ids, split, step_index, chosen, has_ended)
    return steps, [Decided(rows.index, of_rows), Decided(linked.steps.index, of_steps)]
