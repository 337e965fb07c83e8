"""This module applies the normalization types to sparse feature values. The formulas of the first ten are ReAgent's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats32 = NDArray[np.float32]
Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

# Imported parameters order their columns like this.
TYPES = (
    "BINARY", "PROBABILITY", "CONTINUOUS", "BOXCOX", "ENUM", "QUANTILE",
    "CONTINUOUS_ACTION", "DISCRETE_ACTION", "DO_NOT_PREPROCESS", "CLIP_LOG",
)  # fmt: skip
SCALINGS = ("STANDARD", "MINMAX", "PERCENTILE")  # these only shift and scale, and never clamp
LIMIT = 11.513
TINY = 1e-6


@dataclass(frozen=True)
class Feature:
    """This holds one logged feature's name, its normalization type, and the parameters fitted for that type."""

    name: str
    type: str | None = None  # None: not normalized
    categories: list[str] | None = None  # of a string feature
    possible_values: list[float] | None = None  # of a numeric ENUM
    quantiles: list[float] | None = None
    boxcox_lambda: float | None = None
    boxcox_shift: float | None = None
    mean: float | None = None
    stddev: float | None = None
    min_value: float | None = None
    max_value: float | None = None
    is_list: bool | None = None  # a string feature that is logged as a list of its categories
    # A transform that has grown has a value's column at the end of the matrix, apart from those of its siblings.
    later_columns: list[int] | None = None  # the columns of its last categories or possible values, which came later
    first_column: int | None = None  # where it begins, if it came after such a column
    statistics: dict[str, Any] | None = None  # of a numeric feature in `train`; the output does not depend on them


def boxcox(values: Floats, shift: Floats | float, power: Floats | float) -> Floats:
    """Return (x^power - 1) / power for x = values + shift, in a form that stays exact as the power nears 0."""
    power = np.where(power == 0, 1e-30, power)
    with np.errstate(over="ignore"):
        return np.expm1(power * np.log(np.maximum(values + shift, TINY))) / power


class Grid:
    """This lays each feature's sorted points end to end, so that one binary search serves every feature."""

    def __init__(self, points: Sequence[Sequence[float]]) -> None:
        self.counts = np.array([len(own) for own in points], np.intp)
        self.starts = np.cumsum(self.counts) - self.counts
        self.points = np.array([point for own in points for point in sorted(own)], np.float32)
        self._keys = self._key(np.repeat(np.arange(len(points)), self.counts), self.points)

    def floor(self, feature: Ints, values: Floats32) -> Ints:
        """Return the index in `points` of the feature's last point at or below each value, or else of its first."""
        found = self._keys.searchsorted(self._key(feature, values), "right") - 1
        return np.maximum(found, self.starts[feature])

    @staticmethod
    def _key(feature: Ints, values: Floats32) -> NDArray[np.int64]:
        bits = (values + np.float32(0)).view(np.int32)  # adding 0 turns -0 into 0
        return (feature.astype(np.int64) << 32) + (bits ^ ((bits >> 31) & 0x7FFFFFFF))


class Normalizer:
    """This normalizes values. Each type is a curve, which may be the identity, then an offset, a scale and a clamp."""

    def __init__(self, features: Sequence[Feature]) -> None:
        curves = {
            "BINARY": self._binary,
            "PROBABILITY": self._logit,
            "BOXCOX": self._boxcox,
            "QUANTILE": self._quantile,
            "CLIP_LOG": self._log,
        }
        used = [name for name in curves if any(feature.type == name for feature in features)]
        self._curves = [curves[name] for name in used]
        self._curve = np.array([used.index(each.type) if each.type in used else -1 for each in features], np.int8)
        self._offset, self._scale, self._limit = np.array([_affine(each) for each in features]).reshape(-1, 3).T.copy()
        self._shift = np.array([feature.boxcox_shift or 0.0 for feature in features])
        self._power = np.array([feature.boxcox_lambda or 0.0 for feature in features])
        self._boundaries = Grid([feature.quantiles or () for feature in features])

    def __call__(self, feature: Ints, values: Floats32) -> Floats32:
        result = values.astype(np.float64)
        curve = self._curve.take(feature)
        for number, apply in enumerate(self._curves):
            (chosen,) = (curve == number).nonzero()
            result[chosen] = apply(feature.take(chosen), values.take(chosen))
        result -= self._offset.take(feature)
        result /= self._scale.take(feature)
        limit = self._limit.take(feature)
        np.minimum(result, limit, out=result)
        return np.maximum(result, np.negative(limit, out=limit), out=result).astype(np.float32)

    def _binary(self, _: Ints, values: Floats32) -> Floats:
        return (values != 0).astype(np.float64)

    def _logit(self, _: Ints, values: Floats32) -> Floats:
        clamped = np.minimum(np.maximum(values, np.float32(1e-5)), np.float32(1 - 1e-5))
        return -np.log((1 / clamped - 1).astype(np.float64))

    def _boxcox(self, feature: Ints, values: Floats32) -> Floats:
        return boxcox(values.astype(np.float64), self._shift[feature], self._power[feature])

    def _quantile(self, feature: Ints, values: Floats32) -> Floats:
        grid = self._boundaries
        first, spans = grid.starts[feature], grid.counts[feature] - 1
        left = grid.floor(feature, values)
        low = grid.points[left].astype(np.float64)
        width = grid.points[np.minimum(left + 1, first + spans)] - low
        within = np.maximum(values - low, 0) / np.where(width > 0, width, np.inf)
        return (left - first + within) / np.maximum(spans, 1)

    def _log(self, _: Ints, values: Floats32) -> Floats:
        return np.log(np.maximum(values.astype(np.float64), TINY))


def _affine(feature: Feature) -> tuple[float, float, float]:
    """Return the offset, the scale and the clamp that follow the feature's curve."""
    if feature.type in ("CONTINUOUS", "BOXCOX"):
        return feature.mean or 0.0, feature.stddev or 1.0, LIMIT
    if feature.type == "STANDARD":
        return feature.mean or 0.0, feature.stddev or 1.0, np.inf
    if feature.type in ("MINMAX", "PERCENTILE"):
        low, high = feature.min_value or 0.0, feature.max_value or 0.0
        return (low + high) / 2, (high - low) / 2 or 1.0, np.inf
    if feature.type == "CONTINUOUS_ACTION":
        low, high = feature.min_value or 0.0, feature.max_value or 0.0
        return (low + high) / 2, (high - low) / 2 / (1 - TINY) or 1.0, 1 - TINY
    return 0.0, 1.0, np.inf if feature.type in (None, "ENUM", "DO_NOT_PREPROCESS") else LIMIT


def undone(feature: Feature, outputs: Floats) -> Floats:
    """Return the logged values that give these outputs. One that was clamped comes back as its bound."""
    offset, scale, _ = _affine(feature)
    values = outputs * scale + offset
    with np.errstate(over="ignore", divide="ignore"):
        if feature.type == "BOXCOX":
            power = feature.boxcox_lambda or 1e-30
            return np.exp(np.log1p(np.maximum(power * values, -1)) / power) - (feature.boxcox_shift or 0.0)
        if feature.type == "QUANTILE" and feature.quantiles:
            return np.interp(values, np.linspace(0, 1, len(feature.quantiles)), sorted(feature.quantiles))
        if feature.type == "PROBABILITY":
            return 1 / (1 + np.exp(-values))
        return np.exp(values) if feature.type == "CLIP_LOG" else values


def unclamped_range(feature: Feature) -> tuple[float, float]:
    """Return the lowest and the highest logged value that normalization still tells from those beyond it."""
    offset, scale, limit = _affine(feature)
    low, high = offset - scale * limit, offset + scale * limit
    if feature.type == "BOXCOX":
        power = feature.boxcox_lambda or 1e-30
        with np.errstate(divide="ignore", over="ignore"):
            low, high = np.exp(np.log1p(np.maximum(power * np.array([low, high]), -1)) / power)
        return low - (feature.boxcox_shift or 0.0), high - (feature.boxcox_shift or 0.0)
    if feature.type == "QUANTILE" and feature.quantiles:
        return min(feature.quantiles), max(feature.quantiles)
    if feature.type == "CONTINUOUS_ACTION":
        return feature.min_value or 0.0, feature.max_value or 0.0
    own = {"BINARY": (0.0, 1.0), "PROBABILITY": (1e-5, 1 - 1e-5), "CLIP_LOG": (np.exp(-LIMIT), np.exp(LIMIT))}
    return own.get(feature.type or "", (low, high))
