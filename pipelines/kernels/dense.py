"""Turns packed features into the dense vector columns of a published table."""

from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.kernels.packed import Entries, entries_in, unpack
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import Ints, is_list, lists, owners, unlist
from rlprep.transform.normalization import Feature
from rlprep.transform.space import FeatureSpace, NameClashError


def vectors(matrix: np.ndarray) -> pa.Array:
    """Return the rows of a matrix as fixed-size lists."""
    flat = matrix.reshape(-1)
    if matrix.dtype == bool:
        items = pa.Array.from_buffers(pa.bool_(), len(flat), [None, pa.py_buffer(np.packbits(flat, bitorder="little"))])
    else:
        items = pa.array(flat)
    return pa.Array.from_buffers(pa.list_(items.type, matrix.shape[1]), len(matrix), [None], children=[items])


class DenseFeatures:
    """Applies fitted features to packed rows whose keys are places in `tokens`."""

    def __init__(self, features: list[Feature], tokens: list[tuple[str, str | None]]) -> None:
        self.space = FeatureSpace(features)
        self._slots = np.array([self.space.slot(*token) for token in tokens], np.intp)
        self._keys_are_slots = np.array_equal(self._slots, np.arange(len(tokens)))

    def columns(self, name: str, packed: pa.Array, ids: pa.Array, per_row: Ints | None = None) -> Arrays:
        """Return the column `name` and its presence. An error names the row's episode, from `ids`.

        Rows that each hold a list of packed rows, such as candidates, give a list of vectors.
        """
        if is_list(packed.type):
            counts, items = unlist(packed)
            return {column: lists(values, counts) for column, values in self.columns(name, items, ids, counts).items()}
        if not self.space.columns:
            return {}
        counts, entries = unpack(packed)
        try:
            values, present = self.space.dense(counts, self._slots_of(entries), entries["value"].copy())
        except NameClashError as error:
            row = error.row if per_row is None else int(owners(per_row)[error.row])
            raise InputError(f"in the episode {excerpt(ids[row].as_py())}, {error}") from None
        return {name: vectors(values), f"{name}_presence": vectors(present)}

    def count_clamped(self, packed: pa.Array) -> dict[str, int]:
        if not any(feature.type for feature in self.space.features):
            return {}
        entries = entries_in(packed)[1]
        return self.space.out_of_range(self._slots_of(entries), entries["value"])

    def _slots_of(self, entries: Entries) -> Ints:
        keys = entries["key"].astype(np.intp)
        return keys if self._keys_are_slots else self._slots.take(keys)


def show_features(names: list[str], row: dict[str, Any], column: str, width: int = 70) -> str:
    """Show the features that are present in a published row's vector, on one short line."""
    cells = zip(names, row[column], row[f"{column}_presence"], strict=True) if column in row else ()
    text = " ".join(f"{name}:{value:.4g}" for name, value, present in cells if present and (value or "=" not in name))
    return text if len(text) <= width else text[: width - 3] + "..."
