"""This module turns rows, as a service has them, into the matrix that the model was trained on."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlprep.errors import InputError, excerpt
from rlprep.transform.ids import FIRST_KNOWN, IdTransform
from rlprep.transform.lists import as_list
from rlprep.transform.normalization import Floats32, Ints
from rlprep.transform.rows import as_pairs, items_of, rows_of
from rlprep.transform.space import FeatureSpace
from rlprep.transform.stored import Fit, parse_fit
from rlprep.transform.values import LISTED, NESTED, NULL_WORDS, flatten, fold, text_of

_FLAGS = {"true": 1.0, "false": 0.0}
_BEYOND_FLOAT32 = 2.0**128 - 2.0**103  # from here on, a value rounds to infinity


class FeatureTransform:
    """Calling this on raw rows gives, bit for bit, the `state_features` that a dataset's shards hold.

    `names` are the output's columns and `inputs` the logged features. `actions` are the discrete actions in id order.
    For feature actions, `action_features` is a transform of the same kind. `id_sizes` has the number of rows that
    the embedding of each of `features.ids` needs.
    """

    def __init__(self, fit: Fit) -> None:
        self._space = FeatureSpace(fit.state_features or [])
        self._numeric = {each.name: at for at, each in enumerate(self._space.features) if each.categories is None}
        self.names = self._space.columns
        self.inputs = list(self._space.index)
        self.actions = fit.actions
        of_actions = Fit(fit.action_features, vector_widths={"state_features": fit.vector_widths.get("action", 0)})
        self.action_features = None if fit.action_features is None else FeatureTransform(of_actions)
        width = fit.vector_widths.get("state_features")
        self._places = list(map(str, range(width))) if width else self.inputs
        self._is_in_order = self._places == self.inputs == list(self._numeric)
        self._groups = {fold(name[:at]) for name in self.inputs for at, char in enumerate(name) if char == "."}
        # Names of columns match whatever their case and spacing. A map's keys do not, as in training.
        self._spelling = {fold(name): name for name in self.inputs} if fit.from_columns else {}
        self._lists = {each.name for each in self._space.features if each.is_list}
        self._vocabularies = fit.ids
        self.id_sizes = {name: FIRST_KNOWN + vocabulary.count for name, vocabulary in fit.ids.items()}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "FeatureTransform":
        """Read a features.json, the dataset folder that holds one, or ReAgent's normalization JSON."""
        return cls(read_fit(os.fspath(path)))

    def __repr__(self) -> str:
        return f"FeatureTransform({len(self.inputs)} features, {len(self.names)} columns)"

    def __call__(self, rows: Any) -> Floats32:
        """Turn dicts, an Arrow or pandas table, or a matrix of logged vectors or `inputs` into [rows, columns]."""
        return self._space.dense(*self._entries(rows))[0]

    def presence(self, rows: Any) -> NDArray[np.bool_]:
        """Return which cells of the output for these rows were logged."""
        return self._space.dense(*self._entries(rows))[1]

    def inverse(self, matrix: Any) -> Floats32:
        """Undo the normalization of [..., columns]. An absent feature is 0 there, so it comes back as the centre."""
        outputs = np.asarray(matrix, np.float64)
        if outputs.shape[-1:] != (len(self.names),):
            raise InputError(f"the matrix has shape {outputs.shape}.\nGive {len(self.names)} columns, as in `names`.")
        return self._space.inverse(outputs)

    def ids(self, rows: Any) -> dict[str, NDArray[np.int64]]:
        """For each of `features.ids`, turn dicts or an Arrow or pandas table into the [rows, length] of NAME_ids."""
        rows = list(rows) if isinstance(rows, Iterator) else rows
        return {name: numbers(rows) for name, numbers in self._ids.items()}

    @cached_property
    def _ids(self) -> dict[str, IdTransform]:
        return {name: IdTransform(name, vocabulary) for name, vocabulary in self._vocabularies.items()}

    def _entries(self, rows: Any) -> tuple[Ints, Ints, Floats32]:
        """Return the rows in the sparse form that `FeatureSpace.dense` takes."""
        rows = rows_of(rows, self._is_known)
        is_matrix = isinstance(rows, np.ndarray) and rows.dtype.kind in "fiub" and rows.ndim == 2
        if is_matrix and self._is_in_order and rows.shape[1] == len(self.inputs):
            present = rows == rows
            counts, slots, values = present.sum(axis=1), present.nonzero()[1], rows[present].astype(np.float64)
        else:
            counts, slots, values = self._from_rows(rows)
        if len(values) and np.abs(values).max() >= _BEYOND_FLOAT32:
            name = self.inputs[slots[np.abs(values).argmax()]]
            raise InputError(f'feature "{name}" is infinite as float32.\nGive a finite value, or None.')
        return counts, slots, values.astype(np.float32)

    def _from_rows(self, rows: Iterable[Any]) -> tuple[Ints, Ints, NDArray[np.float64]]:
        counts = []
        slots: list[int] = []
        values: list[float] = []
        numeric = self._numeric.get
        for row in rows:
            before = len(slots)
            for name, value in items_of(self._named(row) if self._lists else row, self._places):
                slot = numeric(name)
                if slot is not None and type(value) is float and value == value:
                    slots.append(slot)
                    values.append(value)
                    continue
                for path, scalar in self._scalars(str(name), value):
                    for own, number in self._entries_of(path, scalar):
                        slots.append(own)
                        values.append(number)
            counts.append(len(slots) - before)
            if not counts[-1] and isinstance(row, Mapping):
                self._check_not_wrapped(row)
        return np.array(counts, np.intp), np.array(slots, np.intp), np.array(values, np.float64)

    def _named(self, row: Any) -> Any:
        """Where the only feature is a list of strings, a row may be that list."""
        is_flat = isinstance(row, list | tuple | np.ndarray) and not any(isinstance(item, NESTED) for item in row)
        return {self.inputs[0]: row} if is_flat and len(self.inputs) == 1 else row

    def _check_not_wrapped(self, row: Mapping[Any, Any]) -> None:
        """Refuse a whole logged row in place of its features, since it would give nothing but zeros."""
        for key, value in row.items():
            is_unread = isinstance(value, NESTED) and str(key) != "state_features" and not self._is_known(str(key))
            if is_unread and any(name in self._space.index for name, _ in self._scalars("state_features", value)):
                raise InputError(f'the features of this row lie under "{key}".\nGive that value as the row.')

    def _is_known(self, name: str) -> bool:
        return name in self._space.index or fold(name) in self._spelling or fold(name) in self._groups

    def _scalars(self, name: str, value: Any) -> Iterable[tuple[str, Any]]:
        if (
            isinstance(value, str)
            and value
            and self._spelled(name) not in self._space.index
            and fold(name) in self._groups
        ):
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                raise InputError(f'"{name}" is {excerpt(value)}.\nGive a list or a dict, or one as JSON.') from None
        if not isinstance(value, NESTED) or self._is_categories(name, value):
            return [(name, value)]
        if not isinstance(value, Mapping) and (pairs := as_pairs(value)):
            value = dict(pairs)
        return flatten(
            value, "" if name == "state_features" and not self._is_known(name) else f"{name}.", self._is_categories
        )

    def _spelled(self, name: str) -> str:
        return name if name in self._space.index else self._spelling.get(fold(name), name)

    def _is_categories(self, name: str, value: Any) -> bool:
        """Return whether a nested value is a string feature's list, and not a vector with a feature for each place."""
        name, index = self._spelled(name), self._space.index
        return (
            name in index and name not in self._numeric and f"{name}.0" not in index and not isinstance(value, Mapping)
        )

    def _entries_of(self, name: str, value: Any) -> list[tuple[int, float]]:
        name = self._spelled(name)
        if value is None or name not in self._space.index:
            return []
        if name not in self._numeric:
            if isinstance(value, str) and name in self._lists and (items := as_list(value)) is not None:
                value = items
            is_list = isinstance(value, NESTED)
            categories = [LISTED] * is_list + [
                text for item in (value if is_list else [value]) if (text := text_of(item))
            ]
            return [(self._space.slot(name, category), 1.0) for category in categories]
        if isinstance(value, str):
            word = value.strip().lower()
            value = np.nan if word in NULL_WORDS else _FLAGS.get(word, value)
        try:
            number = float(value)
        except (ValueError, TypeError, OverflowError):
            raise InputError(f'feature "{name}" is {excerpt(value)}.\nGive a number, as in training.') from None
        return [(self._numeric[name], number)] if number == number else []


def read_fit(location: str) -> Fit:
    """Read the transform from a file, or from a dataset's folder."""
    try:
        if "://" not in location:
            path = Path(location).expanduser()
            return parse_fit((path / "features.json" if path.is_dir() else path).read_bytes(), location)
        from rlprep.storage import Folder

        folder = Folder(location)
        return parse_fit(folder.read("" if folder.info().is_file else "features.json"), location)
    except FileNotFoundError:
        raise InputError(f"there is no transform at {location}.\nGive a dataset or its features.json.") from None
