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
        self._widths = np.array([len(own) for own in names], np.intp)
        self._starts = np.cumsum(self._widths) - self._widths
        # Columns are worked out feature by feature. These map between that order and the matrix's.
        order = _matrix_order(features, self._starts, self._widths)
        self._column_at = np.append(np.argsort(order), LEFT_OUT)
        self._is_in_order = bool((order == np.arange(len(order))).all())
        by_feature = [name for own in names for name in own]
        self.columns = [by_feature[at] for at in order.tolist()]
        self.column_features = np.arange(len(features)).repeat(self._widths)[order]  # the feature of each column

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
        self._enum_places = np.array([at for each in features for at in _places_by_size(each)], np.intp)
        self._expands = any(each.categories is not None or each.possible_values for each in features)
        self._expands |= not self._is_in_order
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
            present = present.take(self.column_features, axis=1)
        matrix = np.zeros(present.shape, np.float32)
        matrix.reshape(-1)[cells] = outputs
        return matrix, present

    def inverse(self, matrix: NDArray[np.floating]) -> Floats32:
        """Undo the normalization of a matrix's last axis. The columns of categories stay as they are."""
        logged = matrix.astype(np.float64)
        for feature, column in zip(self.features, self._column_at[self._starts].tolist(), strict=True):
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
            place = columns[chosen] + self._enum_places[found]
            columns[chosen] = np.where(self._enums.points[found] == values, place, LEFT_OUT)
            outputs = outputs.copy()
            outputs[chosen] = 1
        return columns if self._is_in_order else self._column_at[columns], outputs


def _columns(feature: Feature) -> list[str]:
    if feature.categories is not None:
        return [f"{feature.name}={category}" for category in feature.categories]
    if feature.possible_values:
        return [f"{feature.name}={text_of(value)}" for value in _enum_values(feature)]
    return [feature.name]


def _enum_values(feature: Feature) -> list[float]:
    """Return an ENUM's values in column order: those that it began with by size, and then the later ones."""
    values = feature.possible_values or []
    first = len(values) - len(feature.later_columns or ())
    return sorted(values[:first]) + values[first:]


def _places_by_size(feature: Feature) -> list[int]:
    values = _enum_values(feature)
    return sorted(range(len(values)), key=values.__getitem__)


def _matrix_order(features: Sequence[Feature], starts: Ints, widths: Ints) -> Ints:
    """For each column of the matrix, return its place among all columns laid feature by feature.

    The stored columns serve only as ranks, so the order also holds where each ENUM is one raw column.
    """
    ranks = np.full(widths.sum(), -1)
    for feature, start, end in zip(features, starts.tolist(), (starts + widths).tolist(), strict=True):
        if feature.first_column is not None:
            ranks[start:end] = feature.first_column
        if feature.later_columns and (feature.categories or feature.possible_values):
            ranks[end - len(feature.later_columns) : end] = feature.later_columns
    return np.argsort(ranks, kind="stable")
