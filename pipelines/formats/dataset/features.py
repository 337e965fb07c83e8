"""This module turns the dense vectors of a published table back into features as a log holds them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.kernels.dense import vectors
from rlprep.pipelines.kernels.segments import Flags, lists, offsets_of
from rlprep.pipelines.sources.episodic.trees import to_numpy
from rlprep.transform.normalization import Feature
from rlprep.transform.space import FeatureSpace

UNSEEN = "(unseen)"  # stands for a string that has no column, since the dataset does not say which it was
_MOST_FIELDS = 1000  # more features than this are given as a map, since each field of a struct has a fixed cost


@dataclass(frozen=True)
class LoggedFeatures:
    """This describes the features of states or of actions, and the shape in which they are given back."""

    features: list[Feature]  # each has at least one column
    is_vector: bool
    numbered: frozenset[str] = frozenset()  # categories that were logged as numbers, and are given as such
    may_be_map: bool = True

    @cached_property
    def names(self) -> list[str]:
        return [each.name for each in self.features]

    @property
    def texts(self) -> list[str]:
        """Name the features that are given as one string in each row."""
        strings = (each.name for each in self.features if each.categories and not each.is_list)
        return [name for name in strings if name not in self.numbered]

    @property
    def is_map(self) -> bool:
        is_wide = self.may_be_map and len(self.features) > _MOST_FIELDS
        return is_wide and not any(each.categories for each in self.features)

    @cached_property
    def raw_places(self) -> list[list[int]]:
        """Return each feature's columns among the raw values."""
        return _places([replace(each, type=None, possible_values=None) for each in self.features])

    @cached_property
    def _places(self) -> list[list[int]]:
        """Return each feature's columns once it is normalized, when an ENUM of numbers has several."""
        return _places(self.features)

    def of(self, values: pa.Array, presence: pa.Array, has_raw_presence: bool = False) -> "Values":
        """Take vectors of raw values, and their presence as the table has it."""
        firsts = [places[0] for places in (self.raw_places if has_raw_presence else self._places)]
        present = to_numpy(presence)
        return Values(self, to_numpy(values), present if len(firsts) == present.shape[1] else present[:, firsts])


def _places(features: list[Feature]) -> list[list[int]]:
    if not any(each.categories or each.possible_values for each in features):
        return [[at] for at in range(len(features))]
    place = {column: at for at, column in enumerate(FeatureSpace(features).columns)}
    return [[place[column] for column in FeatureSpace([each]).columns] for each in features]


@dataclass(frozen=True)
class Values:
    """This holds the features of some rows."""

    logged: LoggedFeatures
    matrix: np.ndarray  # [rows, raw columns]
    present: Flags  # [rows, features]

    def whole(self) -> pa.Array:
        """Return a vector, a struct or a map for each row."""
        logged, present = self.logged, self.present
        if logged.is_vector:
            return vectors(self.matrix if present.all() else np.where(present, self.matrix, np.float32("nan")))
        if logged.is_map:
            offsets = pa.array(offsets_of(present.sum(axis=1)), pa.int32())
            keys = take(pa.array(logged.names), present.nonzero()[1])
            return pa.MapArray.from_arrays(offsets, keys, pa.array(self.matrix[present]))
        return pa.StructArray.from_arrays(list(self.by_name.values()), logged.names)

    @cached_property
    def by_name(self) -> dict[str, pa.Array]:
        return {name: self._column(at) for at, name in enumerate(self.logged.names)}

    @property
    def with_unseen(self) -> list[str]:
        """Name the features that are present in some row with a value that has no column."""
        return [
            each.name
            for at, each in enumerate(self.logged.features)
            if each.categories and not each.is_list and (self.present[:, at] & ~self._block(at).any(axis=1)).any()
        ]

    def _block(self, at: int) -> np.ndarray:
        return self.matrix[:, self.logged.raw_places[at]]

    def _column(self, at: int) -> pa.Array:
        feature, block, present = self.logged.features[at], self._block(at), self.present[:, at]
        absent = None if present.all() else ~present
        if not feature.categories:
            return pa.array(block[:, 0], mask=absent)
        names = pa.array([*feature.categories, UNSEEN])
        if feature.is_list:
            return lists(take(names, block.nonzero()[1]), np.count_nonzero(block, axis=1), present)
        if feature.name in self.logged.numbered:
            names = pa.array([*map(float, feature.categories), None])
        return take(names, pa.array(np.where(block.any(axis=1), block.argmax(axis=1), len(names) - 1), mask=absent))
