"""This module measures how many whole episodes the logs are worth to a uniform policy."""

from dataclasses import dataclass, field

import numpy as np

from rlprep.pipelines.kernels.segments import Floats, Ints, Segments


@dataclass
class EpisodeWeights:
    """An episode's weight is the product of its steps' 1 / (propensity * possible actions), kept as a logarithm.

    A step with no list allows every action, and their number is not known until the fit. So the episodes are tallied
    by how many such steps they have.
    """

    # Each has the logarithms of three sums: of 1, of the weights and of their squares.
    sums: dict[int, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, propensities: Floats, options: Ints, episodes: Segments, reach: Ints) -> "EpisodeWeights":
        """Tally the episodes that log each propensity. `reach` has the steps within each one's horizon."""
        logs, is_unlisted = -np.log(propensities * np.maximum(options, 1)), options == 0
        if (reach < episodes.lengths).any():
            is_inside = episodes.place < episodes.spread(reach)
            logs, is_unlisted = np.where(is_inside, logs, 0), is_unlisted & is_inside
        logs, unlisted = (np.add.reduceat(each, episodes.starts, dtype=float) for each in (logs, is_unlisted))
        logs, unlisted = logs[~np.isnan(logs)], unlisted[~np.isnan(logs)].astype(np.intp)
        counts = np.bincount(unlisted)
        np.maximum.at(scales := np.full(len(counts), -np.inf), unlisted, logs)
        weights = np.exp(logs - scales[unlisted])
        sums = np.stack([counts, np.bincount(unlisted, weights), np.bincount(unlisted, weights**2)], axis=1)
        return cls({at: np.log(sums[at]) + scales[at] * np.arange(3) for at in np.flatnonzero(counts).tolist()})

    def add(self, other: "EpisodeWeights") -> None:
        self.sums |= {at: np.logaddexp(self.sums.get(at, -np.inf), own) for at, own in other.sums.items()}

    def effective(self, actions: int) -> tuple[float, int] | None:
        """Return the effective sample size, and of how many episodes. `actions` is 0 unless they are discrete."""
        powers = np.log(max(actions, 1)) * np.arange(3)
        known = [own - at * powers for at, own in sorted(self.sums.items()) if actions or not at]
        if not known:
            return None
        count, total, squares = np.logaddexp.reduce(known)
        # The last digits depend on the order of the tasks.
        return float(f"{np.exp(2 * total - squares):.6g}"), round(np.exp(count))
