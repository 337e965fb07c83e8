"""This module measures how far a build's data has drifted from that of earlier builds."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from rlprep.pipelines.quality.measures import Distribution, Measures, Quantity, Shift

_FAR = 0.2
_CHANCE = 2.7  # Kolmogorov's bound: two samples of one distribution exceed it once in a million times
_FAR_MEAN, _ERRORS = 0.5, 5
_DRAWS = 3  # an episode's actions and rewards count as this many independent ones, at most


def shifts(now: Measures, baselines: list[Measures], has_lengths: bool) -> list[Shift]:
    """Return each measure's shift from the baseline most like it, so that a weekend is no drift, largest first."""
    nearest: dict[tuple[str, str], Shift] = {}
    for before in baselines:
        for shift in _compare(now, before, has_lengths) if now.steps and before.steps else ():
            known = nearest.setdefault((shift.what, shift.how), shift)
            nearest[shift.what, shift.how] = min(known, shift, key=_excess)
    return sorted(nearest.values(), key=_excess, reverse=True)


def _excess(shift: Shift) -> float:
    return shift.distance / shift.limit


def _compare(now: Measures, before: Measures, has_lengths: bool) -> Iterator[Shift]:
    # A feature may be constant within an episode, so only episodes count as independent draws of it.
    episodes = (now.episodes, before.episodes)
    choices = (min(now.steps, _DRAWS * now.episodes), min(before.steps, _DRAWS * before.episodes))
    if has_lengths:
        yield _of_numbers(
            "episode lengths", now.quantities["length"].sample, before.quantities["length"].sample, episodes
        )
    if (reward := now.quantities.get("reward")) and (earlier_reward := before.quantities.get("reward")):
        yield _of_numbers("rewards", reward.sample, earlier_reward.sample, choices)
        yield from _of_means("rewards", reward, earlier_reward, choices)
    taken, taken_before = ({name: pair[0] for name, pair in each.actions.items()} for each in (now, before))
    if any(taken.values()) and any(taken_before.values()):
        yield _of_shares("actions", taken, taken_before, choices)

    ours, theirs = ({each.title: each for each in measures.features} for measures in (now, before))
    for title in ours | theirs:
        what, feature, earlier = f"feature {title}", ours.get(title), theirs.get(title)
        presence, earlier_presence = (each.presence if each else 0 for each in (feature, earlier))
        yield Shift(what, "presence", abs(presence - earlier_presence), max(_FAR, _CHANCE * _noise(*episodes)))
        if feature and earlier and feature.raw and earlier.raw:
            yield _of_numbers(what, feature.raw, earlier.raw, episodes)
        if feature and earlier and feature.categories and earlier.categories:
            yield _of_shares(what, feature.categories, earlier.categories, episodes)


def _noise(size: float, other_size: float) -> float:
    return math.sqrt(1 / size + 1 / other_size)


def _of_numbers(what: str, now: Distribution, before: Distribution, draws: tuple[int, int]) -> Shift:
    """Return the Kolmogorov-Smirnov distance, which is the widest gap between two cumulative distributions."""
    points = [*now.points, *before.points]
    ours, theirs = (np.searchsorted(each.points, points, "right") / len(each.points) for each in (now, before))
    noise = _noise(min(now.size, draws[0]), min(before.size, draws[1]))
    return Shift(what, "distribution", float(np.abs(ours - theirs).max()), max(_FAR, _CHANCE * noise))


def _of_shares(what: str, now: Mapping[str, int], before: Mapping[str, int], draws: tuple[int, int]) -> Shift:
    """Return the total variation distance. Its limit grows with the number of categories, as chance would."""
    kinds, total, total_before = sorted({*now, *before}), sum(now.values()), sum(before.values())
    distance = sum(abs(now.get(kind, 0) / total - before.get(kind, 0) / total_before) for kind in kinds) / 2
    noise = _noise(min(total, draws[0]), min(total_before, draws[1]))
    return Shift(what, "shares", distance, max(_FAR, (_CHANCE + math.sqrt(len(kinds)) / 2) * noise))


def _of_means(what: str, now: Quantity, before: Quantity, draws: tuple[int, int]) -> Iterator[Shift]:
    """Yield the relative change of a mean, which shows rare rewards vanishing. The values must have one sign."""
    scale = max(abs(now.mean), abs(before.mean))
    if scale and not min(now.low, before.low) < 0 < max(now.high, before.high):
        error = math.sqrt(now.deviation**2 / draws[0] + before.deviation**2 / draws[1])
        yield Shift(what, "mean", abs(now.mean - before.mean) / scale, max(_FAR_MEAN, _ERRORS * error / scale))
