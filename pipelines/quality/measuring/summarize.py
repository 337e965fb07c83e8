"""This module turns the merged statistics of the tasks into the measures that a build stores."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from rlprep.pipelines.kernels.segments import Floats
from rlprep.pipelines.quality.measures import (
    Distribution,
    FeatureMeasures,
    Histogram,
    Measures,
    Position,
    Quantity,
    Weights,
)
from rlprep.pipelines.quality.measuring.leaks import leaking_features
from rlprep.pipelines.quality.measuring.samples import Spread
from rlprep.pipelines.quality.measuring.tallies import StepTallies, tallies_of
from rlprep.pipelines.stages.job import Fitted
from rlprep.pipelines.stages.quarantine import locate_examples
from rlprep.pipelines.stages.stats import Stats
from rlprep.pipelines.stages.write import Written
from rlprep.transform.normalization import Normalizer
from rlprep.transform.stored import Fit
from rlprep.transform.values import LISTED

MOST_DESCRIBED = 2000  # features of each space whose distribution is kept
_POINTS, _BINS = 64, 30


def summarize(stats: Stats, fitted: Fitted, written: Sequence[Written] = ()) -> Measures:
    tallies, fit = tallies_of(stats), fitted.fit
    features = _features(stats, fit)
    leaks, unlaunched = leaking_features(tallies), set(fit.news.unlaunched)
    return Measures(
        steps=stats.steps.total(),
        episodes=tallies.spreads["length"].count,
        sampled=len(tallies.sample.hashes),
        quantities={
            name: _quantity(tallies.spreads[name])
            for name in ("length", "reward", "return", "value", "propensity", "slate")
            if tallies.spreads[name].count
        },
        actions={
            name: (tallies.taken[name], tallies.possible[name] + tallies.counts["unlisted"] * (at not in unlaunched))
            for at, name in enumerate(fit.actions or ())
        }
        or {name: (count, 0) for name, count in sorted(tallies.taken.items())},  # by action_id
        weights=_weights(tallies, len(fit.actions or ()) - len(unlaunched)),
        effective_episodes=tallies.episode_weights.effective(len(fit.actions or ()) - len(unlaunched)),
        features=features,
        leaks=[each.title for each in features if (each.space, each.name) in leaks],
        reward_delays=[stats.reward_delays[bits] for bits in range(max(stats.reward_delays, default=-1) + 1)],
        quarantined=locate_examples(stats, fitted.origins),
        positions=_positions(tallies.positions),
        newcomers=list(fit.news.newcomers),
        ids={
            name: (own.length, own.count, sum(each.unseen[name] for each in written)) for name, own in fit.ids.items()
        },
    )


def _positions(totals: dict[str, Floats]) -> list[Position]:
    def mean(name: str, at: int) -> float | None:
        count = totals[f"logged {name}"][at] if name in totals else 0
        return _rounded(totals[name][at] / count) if count else None

    return [
        Position(int(shown), mean("slate_rewards", at), mean("slate_probabilities", at))
        for at, shown in enumerate(totals.get("shown", ()))
        if shown
    ]


def _rounded(value: float) -> float:
    """Round away the last digits of a sum, which depend on the order of the tasks."""
    return float(f"{value:.7g}")


def _quantity(spread: Spread) -> Quantity:
    mean = spread.total / spread.count
    deviation = 0 if spread.low == spread.high else math.sqrt(max(spread.squares / spread.count - mean**2, 0))
    sample = _distribution(spread.values)
    return Quantity(spread.count, spread.low, spread.high, _rounded(mean), _rounded(deviation), sample)


def _distribution(values: Floats) -> Distribution:
    ordered, points = np.sort(values), min(len(values), _POINTS)
    chosen = ordered[(2 * np.arange(points) + 1) * len(values) // (2 * points)]
    return Distribution(len(values), list(map(_rounded, chosen.tolist())), _histogram(ordered))


def _histogram(values: Floats) -> Histogram:
    low, high = float(values.min()), float(values.max())
    whole = low == high or (high - low < 2 * _BINS and bool((values == np.floor(values)).all()))
    bins = values - low if whole else np.minimum((values - low) / (high - low) * _BINS, _BINS - 1)
    return Histogram(low, high, np.bincount(bins.astype(np.intp)).tolist(), whole)


def _weights(tallies: StepTallies, actions: int) -> Weights | None:
    """Summarize the weights. Steps with no list of possible actions count only if there are several discrete ones."""
    scales = {"listed": 1} | ({"unlisted": actions} if actions > 1 else {})
    spreads = [(tallies.spreads[f"{name} weight"], scale) for name, scale in scales.items()]
    count = sum(spread.count for spread, _ in spreads)
    total = sum(spread.total / scale for spread, scale in spreads)
    squares = sum(spread.squares / scale**2 for spread, scale in spreads)
    if not count:
        return None
    certain = sum(tallies.counts[f"{name} certain"] for name in scales)
    return Weights(count, _rounded(total / count), _rounded(total**2 / squares), certain)


def _features(stats: Stats, fit: Fit) -> list[FeatureMeasures]:
    numbers, measured = tallies_of(stats).sample.numbers(), []
    for space, features in fit.by_space.items():
        if not features:
            continue
        vectors = stats.vectors[space] + stats.remarks.stateless_steps * (space == "state")
        present: Counter[str] = Counter()
        categories: dict[str, Counter[str]] = defaultdict(Counter)
        for (name, category), count in stats.met(space).items():
            present[name] += count
            if category is not None:
                categories[name][category] += count
        lists = {name: own.pop(LISTED) for name, own in categories.items() if LISTED in own}
        present = Counter({**present, **lists})
        normalize = Normalizer(features)
        described = set(sorted(range(len(features)), key=lambda at: -present[features[at].name])[:MOST_DESCRIBED])
        for place, feature in enumerate(features):
            raw, normalized = None, None
            if place in described and (space, feature.name) in numbers:
                _, values = numbers[space, feature.name]
                raw = _distribution(values.astype(np.float64))
                if feature.type not in (None, "ENUM"):
                    normalized = _histogram(np.nan_to_num(normalize(np.full(len(values), place), values)).astype(float))
            presence = min(present[feature.name] / max(vectors, 1), 1.0)
            ranked = dict(sorted(categories[feature.name].items(), key=lambda item: (-item[1], item[0])))
            measured.append(
                FeatureMeasures(
                    space, feature.name, feature.type, presence, ranked, raw, normalized, lists.get(feature.name, 0)
                )
            )
    return measured
