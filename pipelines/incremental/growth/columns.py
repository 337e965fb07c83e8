"""This module pads the vectors of a published table to the width of a transform that has grown."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.dense import vectors
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import Ints, lists, to_numpy, unlist
from rlprep.schemas.tables import FOR_REBUILDS
from rlprep.transform.normalization import Feature
from rlprep.transform.space import FeatureSpace
from rlprep.transform.stored import Fit

_STATES = ("state_features", "next_state_features")
_ACTIONS = ("action", "next_action", "possible_actions", "possible_next_actions")
_MASKS = ("possible_actions_mask", "possible_next_actions_mask")
_BLANK = -1


@dataclass(frozen=True)
class Padding:
    """For each column that grows, this lists the place that each new one copies, or `_BLANK` for 0 or false.

    Only a presence is ever copied: a known feature's new value is present wherever that feature is.
    """

    sources: dict[str, Ints]  # a field of a struct goes by its dotted path

    @classmethod
    def between(cls, old: Fit, new: Fit) -> "Padding":
        sources = dict.fromkeys(_MASKS, np.full(len(new.actions or ()) - len(old.actions or ()), _BLANK))
        sources |= {f"{FOR_REBUILDS}.{name}": own for name, own in sources.items()}
        for space, names in (("state", _STATES), ("action", _ACTIONS)):
            before, after = old.by_space.get(space, []), new.by_space.get(space, [])
            own, raw = _siblings(before, after), _siblings(_raw(before), _raw(after))
            paths = dict.fromkeys(names, own) | {f"{FOR_REBUILDS}.{name}": raw for name in names}
            sources |= {path: np.full(len(each), _BLANK) for path, each in (paths | {f"raw_{names[0]}": raw}).items()}
            sources |= {f"{path}_presence": each for path, each in paths.items()}
        return cls({path: own for path, own in sources.items() if len(own)})

    def schema(self, old: pa.Schema, new: pa.Schema) -> pa.Schema:
        """Return the schema that padding gives. If there were no state features at all, it takes theirs from `new`."""
        padded = [field.with_type(self._type(field.name, field.type)) for field in old]
        first = [each for each in new if "state_features" in each.name and each.name in self.sources]
        return pa.schema([*padded, *(each for each in first if each.name not in old.names)])

    def table(self, columns: Arrays, schema: pa.Schema) -> pa.Table:
        padded = [
            self._padded(field.name, columns[field.name]) if field.name in columns else _absent(field.type, columns)
            for field in schema
        ]
        return pa.Table.from_arrays(padded, schema=schema)

    def _type(self, path: str, kind: pa.DataType) -> pa.DataType:
        if path == FOR_REBUILDS:
            return pa.struct([each.with_type(self._type(f"{path}.{each.name}", each.type)) for each in kind])
        if path not in self.sources:
            return kind
        if pa.types.is_fixed_size_list(kind):
            return pa.list_(kind.value_type, kind.list_size + len(self.sources[path]))
        return pa.list_(self._type(path, kind.value_type))

    def _padded(self, path: str, column: pa.Array) -> pa.Array:
        if path == FOR_REBUILDS:
            fields = zip(column.type.names, column.flatten(), strict=True)
            return pa.StructArray.from_arrays(
                [self._padded(f"{path}.{name}", each) for name, each in fields], column.type.names
            )
        if path not in self.sources:
            return column
        if not pa.types.is_fixed_size_list(column.type):
            counts, items = unlist(column)
            return lists(self._padded(path, items), counts)
        sources, width = self.sources[path], column.type.list_size
        old = to_numpy(column.flatten()).reshape(len(column), width)
        matrix = np.zeros((len(column), width + len(sources)), old.dtype)
        matrix[:, :width] = old
        matrix[:, width + np.flatnonzero(sources != _BLANK)] = old[:, sources[sources != _BLANK]]
        return vectors(matrix)


def _raw(features: list[Feature]) -> list[Feature]:
    return [replace(each, type=None, possible_values=None) for each in features]


def _siblings(before: list[Feature], after: list[Feature]) -> Ints:
    """For each new column, return an old one of the same feature, or `_BLANK`."""
    width, features = len(FeatureSpace(before).columns), FeatureSpace(after).column_features
    old_column = np.full(len(after), _BLANK)
    old_column[features[:width]] = np.arange(width)
    return old_column[features[width:]]


def _absent(kind: pa.DataType, columns: Arrays) -> pa.Array:
    """Return a column of states in which no feature is present, for transitions or for episodes."""
    if pa.types.is_fixed_size_list(kind):
        dtype = bool if pa.types.is_boolean(kind.value_type) else np.float32
        return vectors(np.zeros((len(columns["mdp_id"]), kind.list_size), dtype))
    counts = to_numpy(columns["length"]) + to_numpy(columns["has_final_state"])
    return lists(_absent(kind.value_type, {"mdp_id": pa.nulls(int(counts.sum()))}), counts)
