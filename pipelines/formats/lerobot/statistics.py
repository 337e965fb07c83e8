"""This module computes the statistics by which LeRobot's policies normalize: for each feature, and each channel."""

from typing import Any

import numpy as np

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MOST_SAMPLED_VALUES = 4 << 20
_LEAST_SAMPLED_ROWS = 1024
_PIXELS_ALONG_A_SIDE = 64


class Statistics:
    """These describe a feature's steps so far. Quantiles come from an even sample, once there are very many."""

    def __init__(self, is_camera: bool) -> None:
        self._is_camera = is_camera
        self._steps = self._rows = 0
        self._mean = self._squares = np.float64(0)  # the second sums the squared distances from the first
        self._least, self._most = np.float64(np.inf), np.float64(-np.inf)
        self._sample: list[np.ndarray] = []
        self._sampled, self._stride = 0, 1

    def add(self, steps: np.ndarray) -> None:
        self._steps += len(steps)
        if self._is_camera:  # every pixel of a grid is a row, and colours run from 0 to 1
            down, across = (max(size // _PIXELS_ALONG_A_SIDE, 1) for size in steps.shape[1:3])
            grid = np.moveaxis(steps[:, ::down, ::across], -1, 0).reshape(steps.shape[-1], -1)
            rows = (np.ascontiguousarray(grid) / (255 if steps.dtype == np.uint8 else 1)).T
        else:
            rows = steps.reshape(len(steps), *(steps.shape[1:] or (1,))).astype(np.float64)
        with np.errstate(invalid="ignore"):
            mean = rows.mean(axis=0)
            shift, total = mean - self._mean, self._rows + len(rows)
            self._squares = self._squares + ((rows - mean) ** 2).sum(axis=0) + shift**2 * self._rows * len(rows) / total
            self._mean = self._mean + shift * len(rows) / total
        self._least, self._most = np.minimum(self._least, rows.min(axis=0)), np.maximum(self._most, rows.max(axis=0))
        self._keep(rows)
        self._rows = total

    def _keep(self, rows: np.ndarray) -> None:
        """Keep each row with the same chance. A fixed stride could fall in step with the episodes or the pixels."""
        chance = np.random.default_rng(self._rows)
        self._sample.append(rows if self._stride == 1 else rows[chance.random(len(rows)) * self._stride < 1])
        self._sampled += len(self._sample[-1])
        most = _MOST_SAMPLED_VALUES // (64 if self._is_camera else 1) // max(rows[0].size, 1)
        while self._sampled > max(most, _LEAST_SAMPLED_ROWS):
            self._sample = [np.concatenate(self._sample)[chance.random(self._sampled) < 0.5]]
            self._sampled, self._stride = len(self._sample[0]), 2 * self._stride

    def stored(self) -> dict[str, Any]:
        with np.errstate(invalid="ignore"):
            quantiles = np.quantile(np.concatenate(self._sample), list(QUANTILES.values()), axis=0)
        found = {"min": self._least, "max": self._most, "mean": self._mean, "std": np.sqrt(self._squares / self._rows)}
        found |= dict(zip(QUANTILES, quantiles, strict=True))
        shaped = {name: each.reshape(-1, 1, 1) if self._is_camera else each for name, each in found.items()}
        return {name: each.tolist() for name, each in shaped.items()} | {"count": [self._steps]}
