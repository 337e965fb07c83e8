"""A column of features, actions or ids is compared by the names that its places stand for, and not by the places."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.pipelines.actions import action_space
from rlprep.pipelines.kernels.hashing import combine, hash_values, mix, salt
from rlprep.pipelines.kernels.segments import Hashes, is_list, is_valid, lists, pick, places, sums, to_numpy, unlist
from rlprep.schemas.manifest import Manifest
from rlprep.transform.normalization import Feature
from rlprep.transform.space import FeatureSpace
from rlprep.transform.stored import Fit

_SEED = salt("diff")


class Names:
    """This hashes and shows the columns of one version. What is null, absent or not possible counts as not there."""

    def __init__(self, manifest: Manifest, fit: Fit) -> None:
        observed = [*manifest.inferred.get("observations", ()), *(f"{name}_ids" for name in fit.ids)]
        self.states = {"state_features", "state_features_presence", *observed}
        self._vectors: dict[str, list[str]] = {}  # for each column of vectors, the name of each place
        self._numbered: dict[str, list[str]] = {}  # for each column of ids, the name of each id
        self._add_features(["state_features", "next_state_features"], manifest.features, fit.state_features)
        if fit.action_features:
            columns = ["action", "next_action", "possible_actions", "possible_next_actions"]
            self._add_features(columns, manifest.actions, fit.action_features)
        if action_space(manifest.action_kind).has_ids:
            self._vectors |= dict.fromkeys(["possible_actions_mask", "possible_next_actions_mask"], manifest.actions)
            self._numbered |= dict.fromkeys(["action", "next_action"], manifest.actions)
        for name, known in fit.ids.items():
            self._numbered[f"{name}_ids"] = self._numbered[f"next_{name}_ids"] = ["(none)", "(unseen)", *known.values]

    def agree(self, other: "Names") -> bool:
        """Tell whether equal bytes mean the same in both. A name that was appended leaves the others in place."""
        pairs = ((self._vectors, other._vectors), (self._numbered, other._numbered))
        return all(
            mine.keys() == theirs.keys() and all(_is_prefix(mine[name], theirs[name]) for name in mine)
            for mine, theirs in pairs
        )

    def hashes(self, name: str, column: pa.Array) -> Hashes:
        if name in self._vectors:
            return _hash_vectors(column, self._weights[name])
        return hash_values(self._spelled(name, column), _SEED)

    def value(self, name: str, cell: pa.Array) -> Any:
        """Return an array's only value for Python, with names in place of places and ids."""
        cell = self._spelled(name, cell)
        value = (cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell).to_pylist()[0]
        return _by_name(value, self._vectors[name]) if name in self._vectors and value is not None else value

    def _add_features(self, columns: list[str], names: list[str], features: list[Feature] | None) -> None:
        self._vectors |= dict.fromkeys(columns, names)
        raw = [replace(each, type=None, possible_values=None) for each in features or ()]  # an ENUM is one column there
        self._vectors[f"raw_{columns[0]}"] = FeatureSpace(raw).columns
        presence = _presence_names(names, {each.name for each in features or ()})
        self._vectors |= dict.fromkeys((f"{column}_presence" for column in columns), presence)

    @cached_property
    def _weights(self) -> dict[str, Hashes]:
        return {
            column: (hash_values(pa.array(names, pa.string()), _SEED) | np.uint64(1)) * (np.array(names, object) != "")
            for column, names in self._vectors.items()
        }

    @cached_property
    def _texts(self) -> dict[str, pa.Array]:
        return {column: pa.array(names, pa.string()) for column, names in self._numbered.items()}

    def _spelled(self, name: str, column: pa.Array) -> pa.Array:
        if name not in self._numbered:
            is_open_id = name in ("action", "next_action") and pa.types.is_integer(column.type)
            return column.cast(pa.string()) if is_open_id else column
        if is_list(column.type):
            counts, items = unlist(column)
            return lists(self._spelled(name, items), counts, is_valid(column))
        return pick(self._texts[name], to_numpy(column, -1))


def _is_prefix(one: list[str], other: list[str]) -> bool:
    return one[: len(other)] == other[: len(one)]


def _presence_names(columns: list[str], features: set[str]) -> list[str]:
    """Name the first of each feature's columns after the feature, and leave the others blank, since they repeat it."""
    names, met = [], set()
    for column in columns:
        heads = (column[:at] for at, char in enumerate(column) if char == "=")
        owner = column if column in features else next(filter(features.__contains__, heads), column)
        names.append("" if owner in met else owner)
        met.add(owner)
    return names


def _hash_vectors(column: pa.Array, weights: Hashes) -> Hashes:
    """Sum each value's bits times its name's weight, so that neither the order nor a further 0 changes the hash."""
    if not pa.types.is_fixed_size_list(column.type):  # each row lists the vectors of its candidates
        counts, items = unlist(column)
        return sums(combine(_hash_vectors(items, weights), places(counts)), counts)
    width, valid, hashes = column.type.list_size, is_valid(column), np.zeros(len(column), np.uint64)
    matrix = to_numpy(column.flatten()).reshape(int(valid.sum()), width)
    if matrix.dtype != bool:
        matrix = np.where(matrix == matrix, matrix + np.float32(0), np.float32(np.nan)).view(np.uint32)
    total = np.einsum("rc,c->r", matrix, weights[:width], dtype=np.uint64)
    hashes[valid] = mix(total) * (total != 0)
    return hashes


def _by_name(value: Any, names: list[str]) -> Any:
    if value and isinstance(value[0], list):
        return [_by_name(each, names) for each in value]
    return {name: each for name, each in zip(names, value, strict=False) if name}
