"""This module turns the sparse entries of an ordered set of features into dense columns."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rlprep.errors import InputError
from rlprep.transform.normalization import Feature, Floats32, Grid, Ints, Normalizer, unclamped_range, undone
from rlprep.transform.values import LISTED, text_of

LEFT_OUT = -1


class NameClashError(InputError):
    """One row gives a feature two values."""

    row = 0  # its place among the rows given


class FeatureSpace:
    """This maps sparse entries, each of which is a slot and a value, to the columns of a matrix.

    Slot i stands for feature i itself. The slots after those stand for the known categories of string features,
    and for their `LISTED` entries, beside which a row may have several categories.
    """

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = list(features)
        self.index = {feature.name: number for number, feature in enumerate(features)}
        names = [_columns(feature) for feature in features]
        self.columns = [name for own in names for name in own]
        self._widths = np.array([len(own) for own in names], np.intp)
        self._starts = np.cumsum(self._widths) - self._widths

        owners = list(range(len(features)))
        targets = [LEFT_OUT if each.categories is not None else self._starts[at] for at, each in enumerate(features)]
        self._category_slots: dict[tuple[str, str], int] = {}
        for number, feature in enumerate(features):
            for place, category in enumerate(feature.categories or ()):
                self._category_slots[feature.name, category] = len(owners)
                owners.append(number)
                targets.append(self._starts[number] + place)
        self._first_listed = len(owners)
        for number, feature in enumerate(features):
            if feature.categories is not None:
                self._category_slots[feature.name, LISTED] = len(owners)
                owners.append(number)
                targets.append(LEFT_OUT)
        self._owner, self._target = np.array(owners, np.intp), np.array(targets, np.intp)

        self._is_enum = np.array([bool(feature.possible_values) for feature in features], bool)
        self._enums = Grid([feature.possible_values or () for feature in features])
        self._expands = any(each.categories is not None or each.possible_values for each in features)
        self._normalize = Normalizer(features) if any(feature.type for feature in features) else None

    def slot(self, name: str, category: str | None = None) -> int:
        """Return an entry's slot. An unseen category gets its feature's, which marks presence and fills no column."""
        own = self.index.get(name, LEFT_OUT)
        if category is None:
            return own
        return self._category_slots.get((name, category), LEFT_OUT if category == LISTED else own)

    def dense(self, counts: Ints, slots: Ints, values: Floats32) -> tuple[Floats32, NDArray[np.bool_]]:
        """Return values and presence, [rows, columns], for rows of `counts` entries. A category's value is 1."""
        if len(slots) and slots.min() == LEFT_OUT:
            kept = slots != LEFT_OUT
            counts = np.bincount(np.arange(len(counts)).repeat(counts)[kept], minlength=len(counts))
            slots, values = slots[kept], values[kept]
        rows = np.arange(len(counts))
        feature = self._owner.take(slots) if self._expands else slots
        cells = (rows * len(self.features)).repeat(counts)
        cells += feature
        present = np.zeros((len(rows), len(self.features)), bool)
        present.reshape(-1)[cells] = True
        if np.count_nonzero(present) < len(cells):
            is_list = np.zeros(present.size, bool)
            is_list[cells[slots >= self._first_listed]] = True
            is_single = ~is_list[cells]
            if np.count_nonzero(present) - np.count_nonzero(is_list) < np.count_nonzero(is_single):
                self._check_repeats_agree(cells[is_single], slots[is_single], values[is_single])
        outputs = self._normalize(feature, values) if self._normalize else values
        if self._expands:
            columns, outputs = self._expand(feature, slots, values, outputs)
            kept = columns != LEFT_OUT
            cells, outputs = ((rows * len(self.columns)).repeat(counts) + columns)[kept], outputs[kept]
            present = present.repeat(self._widths, axis=1)
        matrix = np.zeros(present.shape, np.float32)
        matrix.reshape(-1)[cells] = outputs
        return matrix, present

    def inverse(self, matrix: NDArray[np.floating]) -> Floats32:
        """Undo the normalization of a matrix's last axis. The columns of categories stay as they are."""
        logged = matrix.astype(np.float64)
        for feature, column in zip(self.features, self._starts.tolist(), strict=True):
            if feature.type not in (None, "ENUM") and feature.categories is None:
                logged[..., column] = undone(feature, logged[..., column])
        return logged.astype(np.float32)

    def out_of_range(self, slots: Ints, values: Floats32) -> dict[str, int]:
        """For each feature, count the values that normalization clamps, or that an ENUM has no column for."""
        if not self._normalize:
            return {}
        low, high = self._ranges
        is_out = (values < low.take(slots)) | (values > high.take(slots))
        if self._is_enum.any():
            (chosen,) = np.isin(slots, np.flatnonzero(self._is_enum)).nonzero()
            is_out[chosen] = self._enums.points[self._enums.floor(slots[chosen], values[chosen])] != values[chosen]
        counts = np.bincount(slots[is_out])
        return {self.features[slot].name: int(counts[slot]) for slot in np.flatnonzero(counts)}

    @cached_property
    def _ranges(self) -> Floats32:
        """Return the lowest and the highest unclamped value for each slot, followed by those for LEFT_OUT."""
        unbounded = [(-np.inf, np.inf)] * (len(self._owner) - len(self.features) + 1)
        with np.errstate(over="ignore"):
            return np.array([*map(unclamped_range, self.features), *unbounded]).T.astype(np.float32, order="C")

    def _check_repeats_agree(self, cells: Ints, slots: Ints, values: Floats32) -> None:
        order = np.argsort(cells, kind="stable")
        cells, slots, values = cells[order], slots[order], values[order]
        differs = (cells[1:] == cells[:-1]) & ((slots[1:] != slots[:-1]) | (values[1:] != values[:-1]))
        if differs.any():
            row, feature = divmod(int(cells[differs.argmax()]), len(self.features))
            error = NameClashError(
                f'the feature "{self.features[feature].name}" has two values in one row: its key is repeated, or a '
                "dotted key stands beside a nested one.\nRename one of them, or leave it out of features.names."
            )
            error.row = row
            raise error

    def _expand(self, feature: Ints, slots: Ints, values: Floats32, outputs: Floats32) -> tuple[Ints, Floats32]:
        columns = self._target.take(slots)
        (chosen,) = self._is_enum.take(feature).nonzero()
        if len(chosen):
            feature, values = feature[chosen], values[chosen]
            found = self._enums.floor(feature, values)
            place = columns[chosen] + found - self._enums.starts[feature]
            columns[chosen] = np.where(self._enums.points[found] == values, place, LEFT_OUT)
            outputs = outputs.copy()
            outputs[chosen] = 1
        return columns, outputs


def _columns(feature: Feature) -> list[str]:
    if feature.categories is not None:
        return [f"{feature.name}={category}" for category in feature.categories]
    if feature.possible_values:
        return [f"{feature.name}={text_of(value)}" for value in sorted(feature.possible_values)]
    return [feature.name]
