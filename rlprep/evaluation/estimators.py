"""These are the estimators of Thomas and Brunskill (2016), computed for the logs and for each resample of them.

With w[t] the product of the ratios up to step t, d[t] the discount that reaches it, and v the policy's mean of q:

    ips = mean over episodes of the sum of w[t] d[t] r[t]
    dm  = mean over episodes of v[0]
    dr  = dm + mean over episodes of the sum of w[t] (d[t] (r[t] - q[t]) + d[t+1] v[t+1])

snips and wdr are ips and dr with each w[t] divided by its mean, in which an ended episode keeps its last weight.
"""

import numpy as np

from rlprep.evaluation.episodes import Episodes
from rlprep.evaluation.log import Steps
from rlprep.evaluation.resampling import RESAMPLES, Resamples
from rlprep.evaluation.result import Estimate, Weights

_LOWEST = -1e300  # stands for the logarithm of 0 where one is subtracted
_HIGHEST = 700.0  # its exponential is still finite


@np.errstate(all="ignore")
def estimate(episodes: Episodes, seed: int) -> tuple[dict[str, Estimate], Weights]:
    """Return the estimates, and what the last weights are like. Weights stay logarithms until they are scaled."""
    resamples, count, has_q = Resamples(episodes.count, seed), episodes.count, "v" in episodes.steps
    log_weight, log_discount = np.zeros(count), np.zeros(count)  # of each episode, as far as it has come
    totals, normalized = np.zeros((1 + has_q, count)), _Normalized(resamples, 1 + has_q)
    for block, after in episodes.blocks():
        running = block["ratio"].shape[1]
        weights = _running_sums(log_weight[:running], np.log(block["ratio"]))
        discounts = log_discount[:running] + np.zeros_like(weights)
        if "log_factor" in block:
            discounts[1:] = _running_sums(log_discount[:running], block["log_factor"])[:-1]
        gains = [block["reward"], _surprises(block, after)] if has_q else [block["reward"]]
        scales = np.exp(weights + discounts)
        for total, gain in zip(totals, gains, strict=True):
            total[:running] += np.where(gain != 0, scales * gain, 0).sum(axis=0)
        normalized.add(weights, np.exp(discounts), gains, going_on=len(after["ratio"]))

    first = [episodes.steps["v"][None, :count]] if has_q else []
    (sizes,), sums, *direct = resamples.sums(np.ones((1, count)), totals, *first)
    found = {"ips": sums[0] / sizes, "snips": normalized.sums[0]}
    if has_q:
        dm = direct[0][0] / sizes
        found |= {"dm": dm, "dr": dm + sums[1] / sizes, "wdr": dm + normalized.sums[1]}
    return {name: _with_interval(values) for name, values in found.items()}, _summarized(log_weight)


class _Normalized:
    """This sums the gains of each time, with weights that add up to 1 in each resample."""

    def __init__(self, resamples: Resamples, kinds: int) -> None:
        self._resamples, self.sums = resamples, np.zeros((kinds, RESAMPLES + 1))
        self._log_ended = np.full(RESAMPLES + 1, -np.inf)  # the sum of the last weights of the episodes that ended

    def add(self, log_weights: np.ndarray, discounts: np.ndarray, gains: list[np.ndarray], going_on: int) -> None:
        """Add a block of times, after which only its first `going_on` episodes have further steps."""
        gains, has_ends = [discounts * gain for gain in gains], 0 < going_on < log_weights.shape[1]
        if not has_ends and not any(gain.any() for gain in gains):
            return
        scale = log_weights.max(axis=1, keepdims=True, initial=_LOWEST)
        weights, ending = np.exp(log_weights - scale), np.zeros((int(has_ends), log_weights.shape[1]))
        if has_ends:
            ending_scale = log_weights[-1, going_on:].max(initial=_LOWEST)
            ending[0, going_on:] = np.exp(log_weights[-1, going_on:] - ending_scale)
        ending, totals, *sums = self._resamples.sums(ending, weights, *(weights * gain for gain in gains))

        ended_scale = self._log_ended.max(initial=_LOWEST)
        totals += np.exp(np.minimum(ended_scale - scale, _HIGHEST)) * np.exp(self._log_ended - ended_scale)
        np.maximum(totals, np.finfo(float).tiny, out=totals)  # where all weights are 0, so is the term
        self.sums += [np.divide(each, totals, out=each).sum(axis=0) for each in sums]
        if has_ends:
            self._log_ended = np.logaddexp(self._log_ended, np.log(ending[0]) + ending_scale)


def _running_sums(carried: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Return the sums of `terms` over time, from `carried` on, and move `carried` on to the last of them."""
    sums = carried + (terms.cumsum(axis=0) if len(terms) > 1 else terms)
    carried[:] = sums[-1]
    return sums


def _surprises(block: Steps, after: Steps) -> np.ndarray:
    """Return how much more each step gave than q expected. Nothing follows an episode's last step."""
    surprises = block["reward"] - block["q"]
    if "log_factor" in block:
        following = np.zeros_like(surprises)
        following[:-1], following[-1, : len(after["v"])] = block["v"][1:], after["v"]
        surprises += np.exp(block["log_factor"]) * following
    return surprises


def _with_interval(values: np.ndarray) -> Estimate:
    if not np.isfinite(values).all():
        return Estimate(float(values[0]), -np.inf, np.inf)
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return Estimate(float(values[0]), float(low), float(high))


def _summarized(log_weights: np.ndarray) -> Weights:
    weights = np.exp(log_weights - (scale := log_weights.max(initial=_LOWEST)))
    # Rounding keeps 30 equal weights from counting as 29.999...
    ess = round(float(weights.sum() ** 2 / (weights @ weights)), 9) if weights.any() else 0.0
    return Weights(len(weights), ess, float(np.exp(scale + np.log(weights.mean()))))
