"""Measures how far a sample is from normal. SciPy could, but it takes longer to import than these take to run."""

import numpy as np

from rlprep.pipelines.kernels.segments import Floats

_POWERS = (-3.0, 3.0)
_GOLDEN = (5**0.5 - 1) / 2


def best_power(logs: Floats) -> float:
    """Return Box-Cox's lambda of highest likelihood, to three decimals, for the values with these logarithms."""
    centred = logs - logs.mean()  # then the likelihood depends on the variance alone

    def spread(power: float) -> float:
        return float(np.expm1(power * centred).var() / power**2)

    low, high = _POWERS
    inner = low + _GOLDEN * (high - low)
    with np.errstate(over="ignore", invalid="ignore"):
        least = spread(inner)
        while abs(high - low) > 1e-3:  # golden-section search, with `inner` the nearer to `high`
            trial = high - _GOLDEN * (high - low)
            if (found := spread(trial)) < least:
                high, inner, least = inner, trial, found
            else:
                low, high = high, trial
    return round(inner, 3)


def departure_from_normal(sample: Floats) -> float:
    """Return D'Agostino and Pearson's K2, from the skewness and the kurtosis. It needs 20 values or more."""
    n = len(sample)
    with np.errstate(all="ignore"):
        scaled = (sample - sample.mean()) / sample.std()
        squares = scaled * scaled
        skewness, kurtosis = (squares * scaled).mean(), (squares * squares).mean()

        beta = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
        w2 = np.sqrt(2 * (beta - 1)) - 1
        y = skewness * np.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
        skewness_z = np.arcsinh(y * np.sqrt((w2 - 1) / 2)) / np.sqrt(np.log(w2) / 2)

        x = (kurtosis - 3 * (n - 1) / (n + 1)) / np.sqrt(
            24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
        )
        third = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9)) * np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
        a = 6 + 8 / third * (2 / third + np.sqrt(1 + 4 / third**2))
        kurtosis_z = (1 - 2 / (9 * a) - np.cbrt((1 - 2 / a) / (1 + x * np.sqrt(2 / (a - 4))))) / np.sqrt(2 / (9 * a))
    return float(skewness_z**2 + kurtosis_z**2)
