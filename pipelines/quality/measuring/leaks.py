"""This module finds the features that leak the reward, by being equal to the reward of their own step."""

import numpy as np

from rlprep.pipelines.quality.measuring.tallies import StepTallies
from rlprep.pipelines.stages.samples import StepSample

_SLACK, _FEWEST = 0.02, 5


def leaking_features(tallies: StepTallies) -> set[tuple[str, str]]:
    """Return the space and name of each feature that equals the reward.

    Only rewards other than the most common one count as evidence, or a feature that is always 0 would match a log of
    rare clicks.
    """
    levels, counts = np.unique(tallies.sample.rewards, return_counts=True)
    if not len(levels):
        return set()
    usual = levels[counts.argmax()]
    everywhere, rewarded = _agreement(tallies.sample, usual), _agreement(tallies.rewarded, usual)
    leaks = set()
    for feature in everywhere.keys() | rewarded.keys():
        (hits, misses), (paid_hits, paid_misses) = (each.get(feature, (0, 0)) for each in (everywhere, rewarded))
        if max(hits, paid_hits) >= _FEWEST and misses <= _SLACK * hits and paid_misses <= _SLACK * paid_hits:
            leaks.add(feature)
    return leaks


def _agreement(sample: StepSample, usual: float) -> dict[tuple[str, str], tuple[int, int]]:
    """For each feature, count the steps where it equals an unusual reward, and those where it is not the reward."""
    found, paid = {}, np.count_nonzero(sample.rewards)
    for feature, (steps, values) in sample.numbers().items():
        rewards = sample.rewards[steps]
        is_equal = np.abs(values - rewards) <= 1e-5 * np.abs(rewards)
        misses = int((~is_equal).sum())
        if values.min() == values.max():  # a sparse flag says as much by its absence
            misses += int(paid - np.count_nonzero(rewards))
        found[feature] = int((is_equal & (rewards != usual)).sum()), misses
    return found
