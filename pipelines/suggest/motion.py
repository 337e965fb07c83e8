"""This module measures how the state moves from row to row: a little within an episode, and far at a reset."""

from functools import cached_property
from itertools import compress

import numpy as np
from scipy.special import gammaincc

from rlprep.pipelines.kernels.segments import Flags, Floats, Ints
from rlprep.pipelines.suggest.fields import Field
from rlprep.pipelines.suggest.steps import Steps

CHANCE = 1e-4  # a pattern that is less likely than this is no accident
_FEWEST_PAIRS = 20
_MOST_FIELDS = 100
_STEADY = 0.7  # a coordinate's move to the next row, as a share of its distance to any row


class Motion:
    """A `shift` names a pair of rows by an end flag: 0 is the flagged row and the next, and 1 is the pair after."""

    def __init__(self, steps: Steps, fields: list[Field]) -> None:
        self._steps = steps
        fields = fields[:: len(fields) // _MOST_FIELDS + 1]
        parts = [
            (each.fingerprints[:, None], True) if each.kind == "text" else (each.coordinates, False) for each in fields
        ]
        values = np.hstack([np.empty((len(steps.rows), 0)), *(part for part, _ in parts)])
        self._values = np.where(np.isfinite(values), values, np.nan)
        self._is_text = np.array([is_text for part, is_text in parts for _ in part.T], bool)
        # The row after a flag may be a reset too.
        plain = np.setdiff1d(steps.inner, steps.next[steps.ends])
        self._inner = plain if len(plain) >= _FEWEST_PAIRS else steps.inner
        usual = _mean(self._distances(self._inner, steps.next[self._inner]))
        apart = _mean(
            self._distances(self._inner, np.random.default_rng(0).integers(len(values), size=len(self._inner)))
        )
        self._varies = apart > 0
        self._is_steady = (usual < _STEADY * apart) & (len(self._inner) >= _FEWEST_PAIRS)
        owners = [each for each, (part, _) in zip(fields, parts, strict=True) for _ in part.T]
        self.steady = set(compress(owners, self._is_steady))  # the fields that move little from row to row
        self._scale = (usual + 0.05 * apart)[self._is_steady]

    @property
    def is_smooth(self) -> bool:
        """Say whether most of the state stays near where it was, one row later."""
        return bool(self._is_steady.any() and 2 * self._is_steady.sum() >= self._varies.sum())

    def surprise(self, shift: int) -> Floats:
        """Return, for each end, minus the log of the share of ordinary steps that move the state as far."""
        before = self._rows_at(shift)
        if not self._is_steady.any():
            return np.zeros(len(before))
        as_far = len(self._usual) - np.searchsorted(self._usual, self._moves(before) * (1 - 1e-9))
        return -np.log((as_far + 1) / (len(self._usual) + 1))

    def jumps(self, shift: int) -> bool:
        """Say whether the state moves much further there than in an ordinary step."""
        found = self.surprise(shift)
        return bool(len(found) and found.mean() > 1.3 and gammaincc(len(found), found.sum()) < CHANCE)

    def restarts(self, shift: int) -> Flags:
        """Mark the coordinates that, in the second row of each such pair, are as in each stream's first row."""
        steps = self._steps
        rows = np.concatenate([steps.starts, steps.next[self._rows_at(shift)]])
        if not len(steps.starts) or len(rows) < len(steps.starts) + 3:
            return np.zeros(len(self._varies), bool)
        return (self._values[rows] == self._values[rows[0]]).all(axis=0) & self._varies

    def resets(self, shift: int) -> bool:
        """Say whether the state starts afresh there, by a jump or by a return to where each stream began."""
        fixed = self._values[:, self.restarts(shift) & self._is_steady]
        shares = (fixed == fixed[self._steps.starts[:1]]).mean(axis=0) if fixed.size else np.ones(0)
        return self.jumps(shift) or bool((shares ** len(self._rows_at(shift)) < CHANCE).any())

    @cached_property
    def _usual(self) -> Floats:
        return np.sort(self._moves(self._inner))

    def _rows_at(self, shift: int) -> Ints:
        steps = self._steps
        rows = {-1: steps.previous[steps.ends], 0: steps.ends, 1: steps.next[steps.ends]}[shift]
        return rows[steps.next[rows] >= 0]

    def _moves(self, before: Ints) -> Floats:
        return np.nansum(self._distances(before, self._steps.next[before])[:, self._is_steady] / self._scale, axis=1)

    def _distances(self, before: Ints, after: Ints) -> Floats:
        with np.errstate(over="ignore"):
            distances = np.abs(self._values[after] - self._values[before])
        return np.where(self._is_text, np.sign(distances), np.minimum(distances, 1e100))


def _mean(distances: Floats) -> Floats:
    return np.nansum(distances, axis=0) / np.maximum((~np.isnan(distances)).sum(axis=0), 1)
