"""Puts together the job that an engine runs. Whatever varies between builds is chosen here, once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa

from rlprep.errors import listing
from rlprep.pipelines.decode.columns import ORDER_COLUMNS, wanted_by
from rlprep.pipelines.decode.entries import fields_named_by_path
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.planning.grouping import check_cut, plan_grouping, with_router
from rlprep.pipelines.planning.infer import Inference, missing_column, named_columns
from rlprep.pipelines.planning.preparation import as_prepared, plan_episode_filter, plan_preparation, preparation_passes
from rlprep.pipelines.planning.reward_log import PlannedRewards, plan_rewards, reward_passes, step_keys
from rlprep.pipelines.planning.sample import Sample
from rlprep.pipelines.planning.sizing import Sizing, are_native, read_tasks
from rlprep.pipelines.planning.step_log import PlannedSteps, plan_steps, with_fixed_ids
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.sources.base import Source
from rlprep.pipelines.stages.assemble import EpisodeRules
from rlprep.pipelines.stages.assemble.emit import Output
from rlprep.pipelines.stages.assemble.faults import FaultRules
from rlprep.pipelines.stages.assemble.logs.base import LogKind
from rlprep.pipelines.stages.assemble.logs.episodes import BanditLog, ContinuingBanditLog, ContinuingLog, EpisodeLog
from rlprep.pipelines.stages.assemble.logs.joined import JoinedLog
from rlprep.pipelines.stages.assemble.repeats import RepeatRules
from rlprep.pipelines.stages.assemble.splits import Splitter, split_names
from rlprep.pipelines.stages.assemble.survey import Survey
from rlprep.pipelines.stages.counts import Decoded
from rlprep.pipelines.stages.fit import FitRules
from rlprep.pipelines.stages.gates import Gates, reward_log_names
from rlprep.pipelines.stages.job import Job, Origin, Work
from rlprep.pipelines.stages.partitions import working_bytes
from rlprep.pipelines.stages.passes import Pass
from rlprep.pipelines.stages.profiles import normalized_spaces
from rlprep.pipelines.stages.read import ReadRules, Task
from rlprep.pipelines.stages.read.prepare import Preparation
from rlprep.pipelines.stages.write import WriteRules
from rlprep.pipelines.stages.write.dense import ColumnRules, Densifier
from rlprep.schemas.spec import Spec
from rlprep.transform.stored import Fit


@dataclass(frozen=True)
class Plan:
    work: Work
    notices: list[str]
    sizing: Sizing
    passes: list[Pass]  # these run before the work

    def resized(self, work: Work, rows: Decoded) -> Work:
        """Size the work for the rows that reading has really found."""
        partitions = replace(self.sizing.partitions(rows), room=math.inf)
        return replace(work, job=replace(work.job, partitions=partitions), size=working_bytes(rows))


def plan_build(build: FullBuild, source: Source, reward_logs: list[Source], into: Publication, workers: int) -> Plan:
    build = with_fixed_ids(build)
    spec = build.spec
    keys = step_keys(spec)
    preparation = plan_preparation(spec, source)
    episode_filter = plan_episode_filter(spec, source, preparation)
    build = replace(build, spec=(spec := as_prepared(spec)))
    sample, unused = _sample(spec, source, preparation, [*episode_filter.reads(), *chain(*keys.values())])
    if sample.is_empty:
        build.allow_empty_input()
    inference = Inference(spec, sample, build.layout)
    layout = inference.layout()
    check_cut(spec, layout, sample)
    for section, name in ((section, name) for section, names in keys.items() for name in names):
        if sample.parts and not sample.has(name):
            raise missing_column(sample, name, f"{spec.rewards.title(section)}.key", ", as {main log's: reward log's}")
    rewards = plan_rewards(spec, reward_logs, layout)
    own_splits = (
        list(dict.fromkeys(["train", *source.splits])) if source.splits and not spec.splits.model_fields_set else None
    )
    steps = plan_steps(
        build, layout, sample, own_splits, rewards.joins_by_time or bool(spec.episodes.cut.gap), episode_filter
    )
    steps = replace(steps, log=with_router(steps.log.with_keys(keys), sample, source, build.day))
    input_splits = [each for log in (source, *reward_logs) for each in log.input_splits]
    origins = list(map(Origin.of, input_splits))
    episodes = _episode_rules(
        build, steps, rewards, origins, into.folder.path(into.scratch) if into.folder.is_local else None
    )

    log, fixed, layout, tables = steps.log, steps.fixed, steps.log.layout, spec.output.tables
    shares = {
        name: 1 if spec.splits.time or own_splits else spec.splits.fractions[name] for name in episodes.splitter.names
    }
    sizing = Sizing(spec.output, shares, log.packing.tokens, build.stored, episodes.increment, workers)
    rows = sizing.estimate(steps.rows, steps.row_bytes, rewards.rows)
    partitions = sizing.partitions(rows)
    logs = {"steps": log} | {f"rewards.{at}" if at else "rewards": each for at, each in enumerate(rewards.logs)}
    columns = ColumnRules(layout, log.actions, has_reward=bool(layout.reward or rewards.logs))
    to_fit = {"state": layout.has_state, "action": log.actions.has_features}
    job = Job(
        reading=ReadRules(logs, log.packing, into.folder),
        episodes=episodes,
        fitting=FitRules(spec.features, layout, log.packing, log.actions, fixed),
        writing=WriteRules(
            columns,
            log.packing,
            tables[0],
            into.folder,
            into.directory,
            build.day,
            spec.output.compression,
            _densifier(spec),
        ),
        gates=Gates(
            spec.checks,
            build.day,
            reward_log_names(spec),
            "episodes" in tables,
            any(to_fit[each] for each in to_fit.keys() - fixed.by_space) or bool(steps.open_ids),
        ),
        partitions=partitions,
        origins=origins,
    )
    job = steps.growth.applied(job)
    tasks = [] if source.frame is not None else read_tasks("steps", source.input_splits, 0, workers, partitions.growth)
    first = len(source.input_splits)
    for name, own in zip(list(logs)[1:], reward_logs, strict=True):
        tasks += read_tasks(name, own.input_splits, first, workers, partitions.growth)
        first += len(own.input_splits)
    tasks += [Task("rewards" if shard.split == "rewards" else "steps", stored=[shard]) for shard in build.stored]

    notices = [*(each for own in (source, *reward_logs) for each in own.notices), *inference.notices]
    notices += [f"columns that are not used: {listing(unused, 12)}"] if unused else []
    notices += job.writing.densifying.check(layout)
    is_native = are_native(input_splits) and not _has_json(sample, layout)
    work = Work(job, tasks, max(working_bytes(rows), sample.size), into.scratch, source.frame, is_native)
    passes = [*_counting_passes(work), *preparation_passes(spec, preparation, workers), *reward_passes(build, log)]
    return Plan(work, list(dict.fromkeys([*notices, *_role_notices(spec, layout, source)])), sizing, passes)


def _episode_rules(
    build: FullBuild, steps: PlannedSteps, rewards: PlannedRewards, origins: list[Origin], scratch: str | None
) -> EpisodeRules:
    spec, layout, actions, packing = build.spec, steps.log.layout, steps.log.actions, steps.log.packing
    log, splits = _log_kind(spec, layout)(layout, spec.returns, actions), steps.log.splits or split_names(spec.splits)
    repeats = RepeatRules(spec.episodes.on_conflict == "latest", layout.number)
    return EpisodeRules(
        packing=packing,
        grouping=plan_grouping(steps.log, repeats, build.day, origins, scratch),
        log=log,
        increment=build.increment(log, rewards.rules.window, _leaves_a_fit(spec, steps)),
        repeats=repeats,
        filter=steps.log.episode_filter,
        rewards=rewards.rules,
        faults=FaultRules(
            log, actions, needs_reward=bool(layout.reward and not rewards.logs), needs_time=steps.needs_time
        ),
        splitter=Splitter(splits, spec.splits, spec.seed, spec.episodes.max_steps, log),
        survey=Survey(actions, spec.features, steps.open_ids, spec.seed),
        output=Output(list(spec.output.tables), splits, spec.seed, layout, actions, packing),
    )


def _log_kind(spec: Spec, layout: Layout) -> type[LogKind]:
    if spec.episodes.joined:
        return JoinedLog
    if spec.episodes.continuing:
        return ContinuingLog if layout.number else ContinuingBanditLog
    return EpisodeLog if layout.number else BanditLog


def _sample(spec: Spec, source: Source, preparation: Preparation, also: list[str]) -> tuple[Sample, list[str]]:
    """Return the sample and the columns that no role reads, since one may be an end flag under another name."""
    is_wanted, offered = preparation.wanted(wanted_by([*named_columns(spec), *also])), set()

    def wanted(name: str) -> bool:
        offered.add(name)
        return is_wanted(name)

    sample = Sample(source.input_splits, wanted, preparation)
    offered.update(
        name
        for part in sample.parts
        for name in part.columns.names
        if name not in (*part.input_split.constants, *ORDER_COLUMNS)
    )
    is_field = wanted_by(fields_named_by_path(spec))
    return sample, [] if source.defaults else sorted(
        name for name in offered if not (is_wanted(name) or is_field(name))
    )


def _has_json(sample: Sample, layout: Layout) -> bool:
    """Tell whether a column of maps or lists is logged as text, which Python has to parse cell by cell."""
    names = [name for each in layout.features.values() if each.shape != "columns" for name in each.columns]
    names += [name for role, name in layout.roles.items() if role.startswith("possible")]
    names += [name for kinds in layout.kinds.values() for name in kinds.groups]
    columns = (column for name in names for column in sample.each(name, lambda column, _: column))
    return any(isinstance(column, list) or not pa.types.is_nested(column.type) for column in columns)


def _leaves_a_fit(spec: Spec, steps: PlannedSteps) -> bool:
    """Tell whether the spec leaves any of the transform or the action ids to the data."""
    features, layout = spec.features, steps.log.layout
    given = steps.fixed if features.from_ else Fit()
    if layout.id_lengths.keys() - given.ids.keys():
        return True
    is_raw = not normalized_spaces(features)
    is_listed = features.names and is_raw and not set(features.names) & set(layout.kinds["state"].text)
    return not steps.log.actions.is_settled_by(given) or (layout.has_state and not (given.state_features or is_listed))


def _role_notices(spec: Spec, layout: Layout, source: Source) -> Iterator[str]:
    """Point out a key or a column that acts in a way which its writer may not have meant."""
    if spec.episodes.time_limit and not source.defaults:
        yield "episodes.time_limit has no effect on a log with ids; see columns.truncated"
    if "discount" in layout.roles and "discount" not in spec.columns.model_fields_set:
        yield (
            'a column or folder named "discount" multiplies gamma; '
            "set columns.discount to discount if that is right, and else to null"
        )
    gaps = [layout.roles[role] for role in ("time_diff", "reward_timeline") if role in layout.roles]
    if gaps and layout.number_is_time:
        yield f"the gaps in {listing(gaps)} are read as microseconds, since the sequence number is a time"
    if "reward_timeline" in layout.roles and spec.rewards.path:
        yield "episode_value comes from the timeline, so it leaves out the reward log"


def _densifier(spec: Spec) -> type[Densifier]:
    if spec.output.images != "encoded":
        return Densifier
    from rlprep.pipelines.stages.write.images import ImageDensifier

    return ImageDensifier


def _counting_passes(work: Work) -> list[Pass]:
    if not any("_row" in log.preparation.order_columns for log in work.job.reading.logs.values()):
        return []
    from rlprep.pipelines.stages.row_counts import RowCounts

    return RowCounts.needed_by(work)
