"""This module measures a bucket's steps before the shuffle, while each episode's steps still lie together."""

import numpy as np

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.kernels.hashing import combine, hash_values, salt
from rlprep.pipelines.kernels.packed import count_keys, unpack
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import Hashes, Ints, Segments, is_list, is_valid, places, sums, to_numpy, unlist
from rlprep.pipelines.quality.findings import MOST_EXAMPLES, Findings, name_row
from rlprep.pipelines.quality.measuring.episode_weights import EpisodeWeights
from rlprep.pipelines.quality.measuring.samples import Spread
from rlprep.pipelines.quality.measuring.tallies import SAMPLED_REWARDS, SAMPLED_STEPS, StepTallies
from rlprep.pipelines.stages.assemble.emit import Output
from rlprep.pipelines.stages.assemble.linked import Steps
from rlprep.pipelines.stages.samples import StepSample
from rlprep.schemas.tables import SLATE_COLUMNS

_CERTAIN = 0.999
_TOLERANCE = 1e-6  # relative to the terms of the recurrence


def measure_steps(assembled: Steps, tokens: Tokens, output: Output, has_reward: bool) -> StepTallies:
    linked, tallies = assembled.linked, StepTallies()
    at = np.flatnonzero(assembled.chosen)
    if not len(at):
        return tallies
    steps, rewards = linked.steps.where(assembled.chosen), linked.step_reward[at]
    hashes = combine(hash_values(assembled.ids, salt("measure", output.seed))[steps.episode], steps.number)
    episodes = Segments(np.cumsum(linked.episodes.first)[at])
    tallies.spreads["length"] = Spread.of(episodes.lengths.astype(np.float64), hashes[episodes.starts])
    if has_reward:
        tallies.spreads["reward"] = Spread.of(rewards, hashes)
        tallies.spreads["value"] = Spread.of(linked.value[at[episodes.starts]], hashes[episodes.starts])
        with np.errstate(over="ignore", invalid="ignore"):
            tallies.spreads["return"] = Spread.of(np.add.reduceat(rewards, episodes.starts), hashes[episodes.starts])

    tallies.taken = output.actions.count_taken(steps, tokens["action"])
    options = _count_options(steps, tokens, tallies)
    if output.actions.is_slate:
        _measure_slates(steps, hashes, tallies)
    elif "probability" in steps:
        _measure_propensities(steps, options, hashes, tallies)
        reach = linked.reach[at[episodes.starts]]
        tallies.episode_weights = EpisodeWeights.of(steps.values("probability", np.nan), options, episodes, reach)

    spaces = [name for name in output.packing.feature_spaces if name in steps]
    packed, paid = {space: steps.columns[space] for space in spaces}, np.flatnonzero(rewards)
    tallies.sample = StepSample.of(hashes, rewards, steps.index, packed, tokens, SAMPLED_STEPS)
    tallies.rewarded = StepSample.of(hashes[paid], rewards[paid], steps.index[paid], packed, tokens, SAMPLED_REWARDS)
    return tallies


def _count_options(steps: EpisodeRows, tokens: Tokens, tallies: StepTallies) -> Ints:
    """Return how many actions each step lists as possible, or 0 if it has no list, and tally those actions."""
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
        tallies.possible, options = count_keys(keys, [name for name, _ in tokens["action"]]), counts[steps.index]
    tallies.counts["unlisted"] = int((options == 0).sum())
    return options


def _measure_slates(steps: EpisodeRows, hashes: Hashes, tallies: StepTallies) -> None:
    """Tally each position of the slates. They get no weights, since the log does not say which slates were possible."""
    slates = steps.columns["action"]
    lengths = (unlist(slates) if is_list(slates.type) else unpack(slates))[0][steps.index]
    tallies.spreads["slate"] = Spread.of(lengths.astype(np.float64), hashes)
    tallies.count_positions("shown", places(lengths))
    if "probability" in steps:
        tallies.spreads["propensity"] = Spread.of(steps.values("probability", np.nan), hashes)
    for name in filter(steps.__contains__, SLATE_COLUMNS):
        counts, items = unlist(steps[name])
        is_logged = is_valid(items)
        tallies.count_positions(f"logged {name}", at := places(counts)[is_logged])
        tallies.count_positions(name, at, to_numpy(items, 0.0)[is_logged])


def _measure_propensities(steps: EpisodeRows, options: Ints, hashes: Hashes, tallies: StepTallies) -> None:
    """Tally the propensities and the weights, which are a uniform policy's probability over the logged one.

    A step with no list allows every action. Their number is not known yet, so its weight is 1/p for now.
    """
    logged = steps.values("probability", np.nan)
    tallies.spreads["propensity"] = Spread.of(logged, hashes)
    with np.errstate(over="ignore"):
        weights = 1 / (logged * np.maximum(options, 1))
    for name, own in (("listed", options > 1), ("unlisted", options == 0)):
        tallies.spreads[f"{name} weight"] = Spread.of(weights[own], hashes[own])
        tallies.counts[f"{name} certain"] = int((logged[own] >= _CERTAIN).sum())


@np.errstate(over="ignore", invalid="ignore")
def check_recurrence(assembled: Steps) -> Findings:
    """Check that value[t] = reward[t] + discount[t] * value[t + 1], where nothing follows an episode's last step."""
    linked, findings = assembled.linked, Findings()
    later = linked.discount * np.where(linked.episodes.last, 0, np.roll(linked.value, -1))
    expected = linked.reward + later
    allowed = _TOLERANCE * (np.abs(linked.reward) + np.abs(later)) + np.finfo(np.float32).tiny
    wrong = np.flatnonzero(assembled.chosen & ~(np.abs(linked.value - expected) <= allowed))
    examples = [
        f"{name_row(assembled.ids[linked.steps.episode[at]].as_py(), linked.steps.number[at])}: "
        f"episode_value is {linked.value[at]:.7g}, not {expected[at]:.7g}"
        for at in wrong[:MOST_EXAMPLES]
    ]
    findings.note("discount_recurrence", len(wrong), examples)
    return findings
