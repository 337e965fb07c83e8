"""This module resamples episodes with replacement, at a cost that does not grow with their number."""

import numpy as np

from rlprep.loader.order import generator

RESAMPLES = 1000
MOST_GROUPS = 1000


class Resamples:
    """Episodes are dealt at random into groups, and a resample draws as many groups with replacement.

    The groups are independent and alike, as the episodes are, so the estimates vary as much. Up to `MOST_GROUPS`
    episodes, each is a group of its own. Resample 0 holds each episode once, and gives the estimate itself.
    """

    def __init__(self, episodes: int, seed: int) -> None:
        random, groups = generator(seed), min(episodes, MOST_GROUPS)
        # The first episodes are the longest. With groups numbered as they appear, late steps touch only the first few.
        dealt = random.randint(groups, size=episodes) if episodes > groups else np.arange(episodes)
        first = np.full(groups, episodes)
        np.minimum.at(first, dealt, np.arange(episodes))
        self._groups = np.argsort(np.argsort(first))[dealt]
        self._reached = np.sort(first)
        drawn = random.randint(groups, size=(RESAMPLES, groups)) + groups * np.arange(RESAMPLES)[:, None]
        times = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        self._times = np.ascontiguousarray(np.vstack([np.ones(groups), times]).T)

    def sums(self, *parts: np.ndarray) -> list[np.ndarray]:
        """Sum each row of these [rows, episodes] over each resample. They cover the first episodes, equally many."""
        episodes = parts[0].shape[1]
        groups, own = int(self._reached.searchsorted(episodes)), self._groups[:episodes]
        if groups < episodes:
            rows = len(max(parts, key=len))
            cells = (own + groups * np.arange(rows)[:, None]).ravel() if rows > 1 else own
            parts = tuple(np.bincount(cells[: each.size], each.ravel()).reshape(-1, groups) for each in parts)
        return np.split(np.vstack(parts) @ self._times[:groups], np.cumsum([len(each) for each in parts[:-1]]))
