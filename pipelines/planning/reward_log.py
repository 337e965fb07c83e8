"""This settles how the separate reward logs are read and joined."""

from dataclasses import dataclass, field, replace

from rlprep.errors import InputError
from rlprep.pipelines.decode.columns import wanted_by
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.decode.rewards import RewardColumns, key_columns
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.planning.infer import missing_column
from rlprep.pipelines.planning.preparation import plan_reward_preparation
from rlprep.pipelines.planning.sample import Sample
from rlprep.pipelines.sources.base import Source
from rlprep.pipelines.stages.assemble.matches import MatchRules
from rlprep.pipelines.stages.assemble.rewards import RewardLogRules, RewardRules
from rlprep.pipelines.stages.passes import Pass
from rlprep.pipelines.stages.read.logs import REWARDS, RewardLog, StepLog
from rlprep.schemas.spec import Rewards, Spec, listed, microseconds


@dataclass(frozen=True)
class PlannedRewards:
    """This holds the plan for the reward logs. Its defaults stand for a build that has none."""

    logs: list[RewardLog] = field(default_factory=list)
    rules: RewardRules = field(default_factory=RewardRules)
    joins_by_time: bool = False
    rows: float = 0  # in all of them, roughly


def step_keys(spec: Spec) -> dict[int, list[str]]:
    """Return the main log's columns for each section that joins by a key."""
    return {place: key_columns(each.key)[0] for place, each in enumerate(spec.rewards.sections) if each.key}


def plan_rewards(spec: Spec, sources: list[Source], layout: Layout) -> PlannedRewards:
    if not sources:
        return PlannedRewards()
    logs, rules, by_time, rows = zip(
        *(_plan_section(spec, place, source, layout) for place, source in enumerate(sources)), strict=True
    )
    window = microseconds(spec.rewards.window) if spec.rewards.window else None
    return PlannedRewards(list(logs), RewardLogRules(window, sections=rules), any(by_time), sum(rows))


def reward_passes(build: FullBuild, steps: StepLog) -> list[Pass]:
    """Return the passes that the reward logs need before their rows can go to their episodes."""
    passes: list[Pass] = []
    if any(section.columns.event_id for section in build.spec.rewards.sections):
        from rlprep.pipelines.stages.reward_passes.events import EventPass

        passes.append(EventPass(build.marks))
    if steps.keys:
        from rlprep.pipelines.stages.reward_passes.keys import KeyPass

        passes.append(KeyPass(build.marks, steps))
    return passes


def _plan_section(spec: Spec, place: int, source: Source, layout: Layout) -> tuple[RewardLog, MatchRules, bool, float]:
    section, title = spec.rewards.sections[place], spec.rewards.title(place)
    if not layout.ids and not section.key:
        raise InputError(
            f"{title}.path needs an id to join by, and the log has none.\nSet columns.mdp_id, or {title}.key."
        )
    roles, rules = RewardColumns.of(spec, section), MatchRules.of(section, place, by_id_alone=layout.number is None)
    preparation = plan_reward_preparation(spec, section, source)
    sample = Sample(source.input_splits, wanted_by(roles.names()), preparation)
    if section.combine == "count" and section.columns.reward is None and not sample.has(str(roles.reward)):
        roles = replace(roles, reward=1.0)
    by_id = _needs_only_an_id(spec, section, layout)
    by_time = rules.needs_time or not (by_id or not sample.parts or bool(roles.number and sample.has(roles.number)))
    required = [("columns.mdp_id", name) for name in roles.ids] + [("key", name) for name in roles.key]
    required += [("columns.event_id", name) for name in roles.event]
    required += [("columns.timestamp", roles.time or "timestamp")] if by_time else []
    required += [("columns.sequence_number", name) for name in listed(section.columns.sequence_number)]
    required += [("columns.reward", roles.reward)] if isinstance(roles.reward, str) else []
    for key, name in required:
        if sample.parts and not sample.has(name):
            otherwise = {
                "columns.reward": ", or give the number that each row is worth",
                "columns.mdp_id": f", or a column that both logs have ({title}.key)",
            }
            raise missing_column(sample, name, f"{title}.{key}", otherwise.get(key, ""))
    read = roles.names() if roles.event else [*roles.names(), "*"]  # the others tell two events from a repeat
    log = RewardLog(spec, layout, read, preparation, REWARDS, roles, rules.needs_time, by_id, place)
    return log, rules, by_time, sum(len(part.positions) for part in sample.parts) * sample.scale


def _needs_only_an_id(spec: Spec, section: Rewards, layout: Layout) -> bool:
    """Tell whether a row finds its step without a number or a time."""
    return layout.number is None or bool(section.key) or (section.scope == "episode" and not spec.episodes.cut.is_on)
