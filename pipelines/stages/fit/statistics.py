"""This describes each numeric feature of `train`, and fits the methods that only shift and scale it."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rlprep.pipelines.kernels.segments import Floats
from rlprep.pipelines.stages.profiles import sample_size
from rlprep.pipelines.stages.stats import Stats
from rlprep.transform.normalization import Feature

Statistics = dict[str, Any]


class Describer:
    """This gives the statistics of one space's features, over the steps of `train`."""

    def __init__(self, stats: Stats, space: str) -> None:
        self._surveyed, self._profiles, self._space = stats.surveyed, stats.profiles[space], space

    def __call__(self, name: str) -> Statistics:
        """The count and the extremes are exact. `estimated` names those of the rest that come from a sample."""
        key = self._space, name
        if not (extent := self._surveyed.extents.get(key)):
            return {"count": 0}
        sums, count, values = self._surveyed.sums.get(key), extent.size, self._sample(name)
        found: Statistics = {"count": count, "mean": None, "stddev": None, "min": extent.low, "max": extent.high}
        if sums:
            found |= {"mean": sums.mean(count), "stddev": sums.stddev(count)}
        elif len(values):  # a running sum adds in one order on every processor, and `sum` may not
            mean = float(values.cumsum()[-1]) / len(values)
            found |= {"mean": mean, "stddev": math.sqrt(np.square(values - mean).cumsum()[-1] / len(values))}
        found |= {"p1": _percentile(values, 1), "p99": _percentile(values, 99)}
        if len(values) < count:
            found |= {"estimated": [*(() if sums else ("mean", "stddev")), "p1", "p99"], "sampled": len(values)}
        return found

    def _sample(self, name: str) -> Floats:
        """Return sorted values: the feature's own sample if it is to be scaled, and else those of some whole steps."""
        if (self._space, name) in self._surveyed.sums:
            values = self._profiles[name].cut_to(sample_size(len(self._profiles))).sample
        else:
            values = self._of_steps.get((self._space, name), (None, np.zeros(0)))[1]
        return np.sort(values).astype(np.float64) + 0.0

    @cached_property
    def _of_steps(self) -> dict[tuple[str, str], tuple[Any, Any]]:
        return self._surveyed.sample.numbers()


def scaled(name: str, method: str, found: Statistics) -> Feature:
    """Return a feature under `standard`, `minmax` or `quantile`. One that no step has is left as it is."""
    if not found["count"]:
        found = dict.fromkeys(("mean", "stddev", "min", "max", "p1", "p99"), 0.0)
    feature = Feature(name, {"standard": "STANDARD", "minmax": "MINMAX", "quantile": "PERCENTILE"}[method])
    if method == "standard":
        return replace(feature, mean=found["mean"], stddev=found["stddev"] or 1.0)
    low, high = ("min", "max") if method == "minmax" else ("p1", "p99")
    return replace(feature, min_value=found[low], max_value=found[high])


def _percentile(ordered: Floats, percent: int) -> float | None:
    """Interpolate between the two nearest values, as NumPy does by default."""
    if not len(ordered):
        return None
    below, hundredths = divmod((len(ordered) - 1) * percent, 100)
    return float(ordered[below] + (ordered[min(below + 1, len(ordered) - 1)] - ordered[below]) * hundredths / 100)
