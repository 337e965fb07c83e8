"""These warnings flag valid data that would train a bad policy. Each explains the effect and gives a remedy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from rlprep.errors import counted, excerpt, listing
from rlprep.pipelines.quality.measures import Measures
from rlprep.schemas.manifest import Run
from rlprep.schemas.spec import Spec, microseconds

_FEWEST_STEPS = 20  # to say anything about a policy
_FEWEST_TO_CALIBRATE = 100
_NEARLY_ALL = 0.99
_LOW_ESS = 0.05
_MISCALIBRATED, _ERRORS = 0.1, 4
_GROWTH = 0.25  # of a day's rows


@dataclass(frozen=True)
class Evidence:
    spec: Spec
    measures: Measures
    runs: list[Run]  # the days up to this build, which is the last
    earlier: list[Measures]  # of the days just before; none in a full build


def warnings_of(evidence: Evidence) -> list[dict[str, str]]:
    return [{"check": check, "message": message} for check, test in WARNINGS.items() if (message := test(evidence))]


def _constant_reward(evidence: Evidence) -> str | None:
    reward = evidence.measures.quantities.get("reward")
    if not reward or reward.count < 2 or reward.low != reward.high:
        return None
    can_learn = reward.low and evidence.measures.episodes < reward.count
    effect = "only an episode's length tells actions apart" if can_learn else "no action looks better than another"
    return (
        f"all {reward.count:,} rewards are {reward.low:g}, so {effect}. "
        "Check columns.reward and any reward log. For imitation, set columns.reward: null."
    )


def _no_terminals(evidence: Evidence) -> str | None:
    truncated = evidence.runs[-1].endings["truncated"]
    if evidence.spec.episodes.continuing or not truncated or any(run.endings["terminated"] for run in evidence.runs):
        return None
    return (
        f"no episode terminated ({truncated:,} were truncated), so every TD target bootstraps and no value rests on a "
        "real ending. If episodes do end, check columns.terminated and episodes.unflagged. "
        "If the task never ends, keep returns.gamma below 1."
    )


def _unused_action(evidence: Evidence) -> str | None:
    used = {
        name for each in (evidence.measures, *evidence.earlier) for name, (taken, _) in each.actions.items() if taken
    }
    unused = [name for name, (_, possible) in evidence.measures.actions.items() if possible and name not in used]
    if not unused:
        return None
    return (
        f"possible but never taken: {listing(map(excerpt, unused), 8)}. The data says nothing of their value, and a "
        "learner that maximizes may pick them for that very reason. Explore them, or take them out of "
        "possible_actions and actions.names."
    )


def _is_deterministic(measures: Measures) -> bool:
    weights = measures.weights
    return bool(weights and weights.count >= _FEWEST_STEPS and weights.certain >= _NEARLY_ALL * weights.count)


def _deterministic_policy(evidence: Evidence) -> str | None:
    measures, weights = evidence.measures, evidence.measures.weights
    taken = [name for name, (count, _) in measures.actions.items() if count]
    has_choice = sum(possible for _, possible in measures.actions.values()) > measures.steps
    if weights and _is_deterministic(measures):
        sign = f"the propensity is 1 in {weights.certain:,} of {weights.count:,} steps that had a choice"
    elif not weights and len(taken) == 1 and has_choice and measures.steps >= _FEWEST_STEPS:
        sign = f"all {measures.steps:,} steps took the action {excerpt(taken[0])}"
    else:
        return None
    if "reward" not in measures.quantities:  # an expert need not explore
        return None
    return (
        f"{sign}. Without exploration, no other policy can be evaluated, and one can only be learned by guesswork. "
        "Log with some randomness, such as epsilon-greedy, or train by imitation."
    )


def _low_ess(evidence: Evidence) -> str | None:
    weights = evidence.measures.weights
    if not weights or weights.effective >= _LOW_ESS * weights.count:
        return None
    return (
        f"weighted by 1/propensity, {weights.count:,} steps count as {weights.effective:,.0f} "
        f"({weights.effective / weights.count:.1%}), so a few rare actions will decide any importance-weighted "
        f"estimate. The smallest propensity is {evidence.measures.quantities['propensity'].low:.2g}. "
        "Clip the weights, use a doubly robust estimator, or explore more."
    )


def _miscalibrated_propensity(evidence: Evidence) -> str | None:
    weights = evidence.measures.weights
    if not weights or weights.count < _FEWEST_STEPS or _is_deterministic(evidence.measures):
        return None
    error = weights.mean * math.sqrt(max(1 / weights.effective - 1 / weights.count, 0))
    if weights.mean < 1:  # a short log may lack the rare, heavy weights, and then understates its own error
        error = max(error, 1 / math.sqrt(weights.count) if weights.count < _FEWEST_TO_CALIBRATE else 0)
    if abs(weights.mean - 1) <= max(_MISCALIBRATED, _ERRORS * error):
        return None
    cause = "too small" if weights.mean > 1 else "too large, or some possible actions had no chance"
    return (
        f"the mean of 1/propensity should be the number of possible actions, and is {weights.mean:.3g} times that. "
        f"The logged propensities are {cause}, so off-policy estimates will be biased. Log the probability with "
        "which the action was really drawn, after any filter or rule, and the possible_actions that it was drawn from."
    )


def _reward_leak(evidence: Evidence) -> str | None:
    if not (leaks := evidence.measures.leaks):
        return None
    return (
        f"equal to the reward of the same step: {listing(map(excerpt, leaks), 8)}. A model will read the answer off "
        "it, score well offline, and fail where the reward is not known yet. Log features as they were before the "
        "action, or leave it out with features.names."
    )


def _empty_split(evidence: Evidence) -> str | None:
    splits, day = evidence.spec.splits, evidence.runs[-1].day
    counts = {
        name: sum(run.transitions.get(name, 0) for run in evidence.runs) for name in evidence.runs[-1].transitions
    }
    not_due = {name for name, start in splits.time.items() if day and start.date().isoformat() >= day}
    empty = [
        name for name, count in counts.items() if not count and splits.fractions.get(name, 1) and name not in not_due
    ]
    if not empty or not any(counts.values()):
        return None
    remedy = "Move the times under splits.time" if splits.time else "Check splits.fractions and splits.by"
    return f"no transition lies in {listing(empty)}, so nothing can be trained or scored there. {remedy}, or add data."


def _drift(evidence: Evidence) -> str | None:
    return " ".join(filter(None, (_newcomers(evidence), _shifts(evidence)))) or None


def _newcomers(evidence: Evidence) -> str | None:
    if not evidence.measures.newcomers or len(evidence.runs) < 2:
        return None
    return (
        f"new on this day: {listing(evidence.measures.newcomers, 12)}. A model that was trained before has no weights "
        "for them. Retrain it, and serve the new model with the new features.json."
    )


def _shifts(evidence: Evidence) -> str | None:
    far = [each for each in evidence.measures.drift if each.distance > each.limit]
    if not far:
        return None
    moved = listing((f"{each.what} ({each.how}, {each.distance:.2f})" for each in far), 6)
    return (
        f"unlike {evidence.measures.baseline}, on a scale from 0 to 1: {moved}. A model fitted to the earlier data "
        "may not suit this. Look for a change in the logging or the policy. If the change is real, retrain."
    )


def _carry_growth(evidence: Evidence) -> str | None:
    """Warn if the carried rows keep growing after the first episodes have had time to fall due."""
    spec, runs = evidence.spec, evidence.runs
    waits = (spec.episodes.idle_timeout, spec.episodes.grace, spec.rewards.window)
    waiting_days = math.ceil(max(microseconds(each or "0s") for each in waits) / microseconds("1d"))
    if spec.episodes.continuing or len(runs) < max(waiting_days, 1) + 2:
        return None
    ledgers = [run.ledger for run in runs[-3:]]
    growing = [now["carried_out"] - before["carried_out"] > _GROWTH * now["read"] for before, now in pairwise(ledgers)]
    if not all(growing) or ledgers[-1]["carried_out"] <= ledgers[-1]["read"]:
        return None
    carried = " to ".join(f"{ledger['carried_out']:,}" for ledger in ledgers)
    return (
        f"the carried rows grew from {carried} in {counted(len(ledgers), 'day')}. They reach no training until their "
        "episodes end, and each day takes longer. If ids never end, as users do not, set episodes.continuing: true "
        "and returns.horizon, and build into a new folder. Otherwise shorten episodes.idle_timeout."
    )


WARNINGS: dict[str, Callable[[Evidence], str | None]] = {
    "constant_reward": _constant_reward,
    "no_terminals": _no_terminals,
    "unused_action": _unused_action,
    "deterministic_policy": _deterministic_policy,
    "low_ess": _low_ess,
    "miscalibrated_propensity": _miscalibrated_propensity,
    "reward_leak": _reward_leak,
    "empty_split": _empty_split,
    "drift": _drift,
    "carry_growth": _carry_growth,
}
