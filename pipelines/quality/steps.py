"""Measuring a bucket's steps, while each episode still lies in one piece."""

from collections import Counter

import numpy as np

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.decode.vocabulary import Token
from rlprep.pipelines.kernels.hashing import combine, hash_values, salt
from rlprep.pipelines.kernels.packed import unpack
from rlprep.pipelines.kernels.segments import Hashes, Ints, Segments, is_list, sums, unlist
from rlprep.pipelines.quality.findings import MOST_EXAMPLES, Findings, name_row
from rlprep.pipelines.quality.samples import Spread, StepSample
from rlprep.pipelines.quality.tallies import SAMPLED_REWARDS, SAMPLED_STEPS, StepTallies
from rlprep.pipelines.stages.emit import Emitter
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.rows import Rows

_CERTAIN = 0.999
_TOLERANCE = 1e-6  # relative to the terms of the recurrence


def measure_steps(emitter: Emitter, tokens: Tokens) -> StepTallies:
    plan, linked, tallies = emitter.plan, emitter.linked, StepTallies()
    at = np.flatnonzero(emitter.chosen)
    if not len(at):
        return tallies
    steps, rewards = linked.steps.where(emitter.chosen), linked.step_reward[at]
    hashes = combine(hash_values(emitter.ids, salt("measure", plan.spec.seed))[steps.episode], steps.number)
    episodes = Segments(np.cumsum(linked.episodes.first)[at])
    tallies.spreads["length"] = Spread.of(episodes.lengths.astype(np.float64), hashes[episodes.starts])
    if plan.has_reward:
        tallies.spreads["reward"] = Spread.of(rewards, hashes)
        tallies.spreads["value"] = Spread.of(linked.value[at[episodes.starts]], hashes[episodes.starts])
        with np.errstate(over="ignore", invalid="ignore"):
            tallies.spreads["return"] = Spread.of(np.add.reduceat(rewards, episodes.starts), hashes[episodes.starts])
            _check_recurrence(emitter, tallies.findings)

    kind = plan.layout.action_kind
    if kind == "discrete":
        tallies.taken = _by_name(unpack(steps.columns["action"])[1]["key"][_entry_of(steps)], tokens["action"])
    options = _count_options(steps, tokens, tallies)
    if "probability" in steps:
        _measure_propensities(steps, options, hashes, tallies)

    spaces = [name for name in ("state", *(["action"] if kind == "features" else [])) if name in steps]
    packed, paid = {space: steps.columns[space] for space in spaces}, np.flatnonzero(rewards)
    tallies.sample = StepSample.of(hashes, rewards, steps.index, packed, tokens, SAMPLED_STEPS)
    tallies.rewarded = StepSample.of(hashes[paid], rewards[paid], steps.index[paid], packed, tokens, SAMPLED_REWARDS)
    return tallies


def _entry_of(steps: Rows) -> Ints:
    """Where each step's discrete action lies among the column's entries."""
    return (np.cumsum(unpack(steps.columns["action"])[0]) - 1)[steps.index]


def _by_name(keys: Ints, tokens: list[Token]) -> Counter[str]:
    totals = np.bincount(keys)
    return Counter({tokens[key][0]: int(totals[key]) for key in np.flatnonzero(totals)})


def _count_options(steps: Rows, tokens: Tokens, tallies: StepTallies) -> Ints:
    """How many actions each step lists as possible; 0 if it has no list."""
    column = steps.columns.get("possible")
    if column is None:
        options = np.zeros(len(steps), np.int64)
    elif is_list(column.type):
        options = unlist(column)[0][steps.index]
    else:
        counts, entries = unpack(column)
        is_step = np.zeros(len(column), bool)
        is_step[steps.index] = True
        keys, is_allowed = entries["key"], entries["value"] != 0
        if not is_step.all():
            is_allowed &= is_step.repeat(counts)
        if not is_allowed.all():
            keys, counts = keys[is_allowed], sums(is_allowed, counts)
        tallies.possible, options = _by_name(keys, tokens["action"]), counts[steps.index]
    tallies.counts["unlisted"] = int((options == 0).sum())
    return options


def _measure_propensities(steps: Rows, options: Ints, hashes: Hashes, tallies: StepTallies) -> None:
    """A weight is a uniform policy's probability over the logged one.

    A step with no list allows every action. Their number is not known yet, so its weight is 1/p for now.
    """
    logged = steps.values("probability", np.nan)
    tallies.spreads["propensity"] = Spread.of(logged, hashes)
    with np.errstate(over="ignore"):
        weights = 1 / (logged * np.maximum(options, 1))
    for name, own in (("listed", options > 1), ("unlisted", options == 0)):
        tallies.spreads[f"{name} weight"] = Spread.of(weights[own], hashes[own])
        tallies.counts[f"{name} certain"] = int((logged[own] >= _CERTAIN).sum())


def has_recurrence(plan: Plan) -> bool:
    returns = plan.spec.returns
    return plan.has_reward and returns.horizon is None and returns.n_step == 1 and not plan.spec.episodes.joined


def _check_recurrence(emitter: Emitter, findings: Findings) -> None:
    """value[t] = reward[t] + discount[t] * value[t + 1], where nothing follows an episode's last step."""
    linked = emitter.linked
    if not has_recurrence(emitter.plan):
        return
    later = linked.discount * np.where(linked.episodes.last, 0, np.roll(linked.value, -1))
    expected = linked.reward + later
    allowed = _TOLERANCE * (np.abs(linked.reward) + np.abs(later)) + np.finfo(np.float32).tiny
    wrong = np.flatnonzero(emitter.chosen & ~(np.abs(linked.value - expected) <= allowed))
    examples = [
        f"{name_row(emitter.ids[linked.steps.episode[at]].as_py(), linked.steps.number[at])}: "
        f"episode_value is {linked.value[at]:.7g}, not {expected[at]:.7g}"
        for at in wrong[:MOST_EXAMPLES]
    ]
    findings.note("discount_recurrence", len(wrong), examples)
