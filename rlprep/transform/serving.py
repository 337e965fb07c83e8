"""The public face of the transform: rows as a service has them, to the matrix that the model was trained on."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlprep.errors import InputError, excerpt
from rlprep.transform.normalization import Floats32, Ints
from rlprep.transform.space import FeatureSpace
from rlprep.transform.stored import Fit, parse_fit
from rlprep.transform.values import NESTED, NULL_WORDS, flatten, text_of

_FLAGS = {"true": 1.0, "false": 0.0}
_BEYOND_FLOAT32 = 2.0**128 - 2.0**103  # from here on, a value rounds to infinity


class FeatureTransform:
    """Gives, bit for bit, the `state_features` that a dataset's shards hold.

    `names` are the output's columns and `inputs` the logged features. `actions` are the discrete actions in id
    order. For feature actions, `action_features` is a transform of the same kind.
    """

    def __init__(self, fit: Fit) -> None:
        self._space = FeatureSpace(fit.state_features or [])
        self._numeric = {each.name: at for at, each in enumerate(self._space.features) if each.categories is None}
        self.names = self._space.columns
        self.inputs = list(self._space.index)
        self.actions = fit.actions
        self.action_features = None if fit.action_features is None else FeatureTransform(Fit(fit.action_features))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "FeatureTransform":
        """Read a features.json, the dataset folder that holds one, or ReAgent's normalization JSON."""
        return cls(read_fit(os.fspath(path)))

    def __repr__(self) -> str:
        return f"FeatureTransform({len(self.inputs)} features, {len(self.names)} columns)"

    def __call__(self, rows: Any) -> Floats32:
        """Dicts, an Arrow or pandas table, or a matrix with a column for each of `inputs`, to [rows, columns]."""
        return self._space.dense(*self._entries(rows))[0]

    def presence(self, rows: Any) -> NDArray[np.bool_]:
        """Which cells of the output were logged."""
        return self._space.dense(*self._entries(rows))[1]

    def _entries(self, rows: Any) -> tuple[Ints, Ints, Floats32]:
        if isinstance(rows, Mapping):
            raise InputError("the transform takes a list of rows.\nFor one row, call transform([row]).")
        if hasattr(rows, "to_pylist"):
            rows = rows.to_pylist(maps_as_pydicts="lossy")
        elif hasattr(rows, "notna") and hasattr(rows, "columns"):
            rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
        is_matrix = isinstance(rows, np.ndarray) and rows.dtype.kind in "fiub" and rows.ndim == 2
        if is_matrix and rows.shape[1] == len(self._numeric) == len(self.inputs):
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
            for name, value in self._items(row):
                slot = numeric(name)
                if slot is not None and type(value) is float and value == value:
                    slots.append(slot)
                    values.append(value)
                    continue
                for path, scalar in flatten(value, f"{name}.") if isinstance(value, NESTED) else [(str(name), value)]:
                    if entry := self._entry(path, scalar):
                        slots.append(entry[0])
                        values.append(entry[1])
            counts.append(len(slots) - before)
        return np.array(counts, np.intp), np.array(slots, np.intp), np.array(values, np.float64)

    def _items(self, row: Any) -> Iterable[tuple[Any, Any]]:
        if row is None or isinstance(row, Mapping):
            return (row or {}).items()
        if not isinstance(row, NESTED) or len(row) != len(self.inputs):
            raise InputError(
                f"cannot read the row {excerpt(row)}.\nGive a dict, or one value for each of {len(self.inputs)} inputs."
            )
        return zip(self.inputs, row, strict=True)

    def _entry(self, name: str, value: Any) -> tuple[int, float] | None:
        if value is None or name not in self._space.index:
            return None
        if name not in self._numeric:
            category = text_of(value)
            return (self._space.slot(name, category), 1.0) if category else None
        if isinstance(value, str):
            word = value.strip().lower()
            value = np.nan if word in NULL_WORDS else _FLAGS.get(word, value)
        try:
            number = float(value)
        except (ValueError, TypeError, OverflowError):
            raise InputError(f'feature "{name}" is {excerpt(value)}.\nGive a number, as in training.') from None
        return (self._numeric[name], number) if number == number else None


def read_fit(location: str) -> Fit:
    """The transform in a file, or in a dataset's folder."""
    try:
        if "://" not in location:
            path = Path(location).expanduser()
            return parse_fit((path / "features.json" if path.is_dir() else path).read_bytes(), location)
        from rlprep.storage import Folder

        folder = Folder(location)
        return parse_fit(folder.read("" if folder.info().is_file else "features.json"), location)
    except FileNotFoundError:
        raise InputError(f"there is no transform at {location}.\nGive a dataset or its features.json.") from None
