"""This module holds what an evaluation found, and judges whether the logs support it."""

import math
from dataclasses import dataclass

from rlprep.errors import counted

LEAST_ESS = 30
MOST_UNSUPPORTED = 0.05
RATIO_RANGE = (0.8, 1.25)


@dataclass(frozen=True)
class Estimate:
    """An estimate of the mean discounted return, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Weights:
    """This describes the episodes' last weights."""

    count: int
    ess: float
    mean: float


@dataclass(frozen=True)
class Support:
    """This says how well the logged steps cover a policy's choices."""

    steps: int
    mean_ratio: float
    impossible: float  # the policy's mean mass on actions that were not possible
    untried: float  # and on those that were possible, but never logged
    untried_names: str  # the latter, with the most mass first; empty if they have no names


@dataclass(frozen=True)
class Evaluation:
    """This is the result of `rlprep.evaluate`. Trust the estimates only if it is `reliable`."""

    reliable: bool
    causes: list[str]  # why it is not
    estimates: dict[str, Estimate]  # ips and snips; with q, also dm, dr and wdr
    ess: float  # the effective number of episodes, from their last weights
    unsupported: float  # the policy's mean mass on actions that were not possible or never logged
    mean_ratio: float  # of the policy's probability to the logged one, over steps
    episodes: int
    steps: int
    notices: list[str]

    def __str__(self) -> str:
        verdict = f"The logs {'can' if self.reliable else 'cannot'} judge this policy."
        form = _number_format(list(self.estimates.values()))
        table = [
            f"  {name:8}{each.value:>12{form}}   {each.low:{form}} to {each.high:{form}}"
            for name, each in self.estimates.items()
        ]
        return "\n".join(
            [
                verdict,
                *(f"  {cause}" for cause in self.causes),
                "",
                f"  {'':8}{'return':>12}   95% interval{'' if self.reliable else ', not to be trusted'}",
                *table,
                "",
                f"  effective episodes  {self.ess:,.0f} of {self.episodes:,}, in {counted(self.steps, 'step')}",
                f"  unsupported mass    {self.unsupported:.1%}",
                f"  mean ratio          {self.mean_ratio:.3f}",
            ]
        )


def _number_format(estimates: list[Estimate]) -> str:
    """Return one format for the whole table, with four digits of the least estimate and two of any interval's width."""
    sizes = [max(abs(each.low), abs(each.value), abs(each.high)) for each in estimates]
    widths = [
        each.high - each.low for each, size in zip(estimates, sizes, strict=True) if each.high - each.low > size / 1e6
    ]
    if not (sizes := [size for size in sizes if 0 < size < math.inf]):
        return ".3f"
    decimals = max(0, 3 - math.floor(math.log10(min(sizes))), *(1 - math.floor(math.log10(each)) for each in widths))
    return f",.{decimals}f" if decimals <= 8 and max(sizes) < 1e9 else ".3e"


def judged(estimates: dict[str, Estimate], weights: Weights, support: Support, notices: list[str]) -> Evaluation:
    ess, episodes = weights.ess, weights.count
    # A long sum's last digits must not decide the verdict: one action of 20 is 0.05, and not more.
    causes, unsupported = [], round(support.impossible + support.untried, 9)
    mean_ratio = float(f"{support.mean_ratio:.10g}")
    if unsupported > MOST_UNSUPPORTED:
        named = f" ({support.untried_names})" if support.untried_names else ""
        kinds = {"were never tried" + named: support.untried, "were not possible": support.impossible}
        shares = " and ".join(f"{mass:.1%} on actions that {kind}" for kind, mass in kinds.items() if mass >= 0.0005)
        causes.append(f"Of its probability, it puts {shares}. The logs cannot say what those earn.")
    if ess < LEAST_ESS:
        remedy = "Log more episodes" + (", or evaluate a policy closer to the logged one" * (episodes >= LEAST_ESS))
        causes.append(f"There are too few effective episodes: {ess:.1f}, where {LEAST_ESS} are needed. {remedy}.")
    if not RATIO_RANGE[0] <= mean_ratio <= RATIO_RANGE[1]:
        cause = "the propensities are wrong, or there are too few steps"
        if mean_ratio < 1:
            cause = f"it takes actions that the logging policy did not take in those states, {cause}"
        causes.append(f"Its probabilities average {mean_ratio:.3g} times the logged ones, not 1: {cause}.")
    elif weights.mean < RATIO_RANGE[0]:
        notices = [
            f"the episodes' weights average {weights.mean:.2g}, not 1, so the logs lack episodes that this policy "
            "would often have; ips is too near 0, and every interval may be too narrow",
            *notices,
        ]
    return Evaluation(not causes, causes, estimates, ess, unsupported, mean_ratio, episodes, support.steps, notices)
