"""This settles how a separate reward log is read and joined."""

from dataclasses import dataclass, field

from rlprep.errors import InputError
from rlprep.pipelines.decode.columns import wanted_by
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.decode.rewards import RewardColumns
from rlprep.pipelines.planning.infer import missing_column
from rlprep.pipelines.planning.preparation import plan_reward_preparation
from rlprep.pipelines.planning.sample import Sample
from rlprep.pipelines.sources.base import Source
from rlprep.pipelines.stages.assemble.rewards import RewardLogRules, RewardRules
from rlprep.pipelines.stages.read.logs import REWARDS, RewardLog
from rlprep.schemas.spec import Spec, listed


@dataclass(frozen=True)
class PlannedRewards:
    """This holds the plan for the reward log. Its defaults stand for a build that has none."""

    log: RewardLog | None = None
    rules: RewardRules = field(default_factory=RewardRules)
    joins_by_time: bool = False
    rows: float = 0  # in the whole log, roughly


def plan_rewards(spec: Spec, source: Source | None, layout: Layout) -> PlannedRewards:
    if source is None:
        return PlannedRewards()
    if not layout.ids:
        raise InputError("rewards.path needs an id to join by, and the log has none.\nSet columns.mdp_id.")
    roles, rules = RewardColumns.of(spec), RewardLogRules.of(spec.rewards, by_id_alone=layout.number is None)
    preparation = plan_reward_preparation(spec, spec.rewards, source)
    sample = Sample(source.input_splits, wanted_by(roles.names()), preparation)
    is_numbered = layout.number is None or not sample.parts or bool(roles.number and sample.has(roles.number))
    by_time = rules.needs_time or not is_numbered
    required = [("mdp_id", name) for name in roles.ids] + [("reward", roles.reward)]
    required += [("timestamp", roles.time or "timestamp")] if by_time else []
    required += [("sequence_number", name) for name in listed(spec.rewards.columns.sequence_number)]
    for role, name in required:
        if isinstance(name, str) and sample.parts and not sample.has(name):
            otherwise = ", or give the number that each row is worth" if role == "reward" else ""
            raise missing_column(sample, name, f"rewards.columns.{role}", otherwise)
    log = RewardLog(spec, layout, roles.names(), preparation, REWARDS, roles, rules.needs_time)
    return PlannedRewards(log, rules, by_time, sum(len(part.positions) for part in sample.parts) * sample.scale)
