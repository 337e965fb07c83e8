"""This module defines `Batch`, a dict of named arrays that share their first axis."""

import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any, Self

import numpy as np

from rlprep.errors import InputError, listing, require
from rlprep.loader.for_torchrl import to_tensordict
from rlprep.loader.keys import tianshou_keys


class Batch(dict[str, Any]):
    """A batch gives its columns by key or attribute, and its rows by any NumPy index.

    As with a data frame, `len` counts rows and iterating gives the keys. It is a dict so that tianshou and torch's
    DataLoader take it as it is.
    """

    def __init__(self, data: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (), /, **columns: Any) -> None:
        if not isinstance(data, Mapping):
            keys = dict.fromkeys(key for row in data for key in row)
            data = {key: [row.get(key) for row in data] for key in keys}
        self.update(data, **columns)

    @classmethod
    def _of(cls, columns: Mapping[str, Any]) -> Self:
        """Make a batch of these values as they are, without converting lists or dicts."""
        batch = cls.__new__(cls)
        dict.update(batch, columns)
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (dict(self.items()),)

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"the batch has no {key!r}. It has: {listing(self, 40)}.")
        return self[key]

    def __setattr__(self, key: str, value: Any) -> None:
        if hasattr(type(self), key):
            raise AttributeError(f"{key!r} is a method of Batch.\nAssign it by key: batch[{key!r}] = ...")
        self[key] = value

    def __delattr__(self, key: str) -> None:
        del self[key]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return super().__getitem__(index)
        return self._of({key: value if _is_blank(value) else value[index] for key, value in self._by_row()})

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, str):
            super().__setitem__(index, _as_column(value))
            return
        rows = Batch(value)
        _check_keys([self, rows])
        for key, column in self._by_row():
            if not _is_blank(column):
                column[index] = rows[key]

    def _by_row(self) -> Iterable[tuple[str, Any]]:
        return self.items()

    def __len__(self) -> int:
        sizes = {}
        for key, value in self.items():
            if isinstance(value, Batch | list) or _has_rows(value):
                if not _is_blank(value):
                    sizes[key] = len(value)
            elif value is not None:
                raise TypeError(f"the batch has no length, as {key!r} is a single value")
        if len(set(sizes.values())) > 1:
            raise TypeError(f"the batch has no length, as its columns differ: {sizes}")
        return next(iter(sizes.values()), 0)

    def __bool__(self) -> bool:
        return bool(self.keys())

    def __repr__(self) -> str:
        lines = "".join(f"{key}: {_describe(value)},\n" for key, value in self.items())
        return f"Batch(\n{textwrap.indent(lines, '    ')})" if lines else "Batch()"

    def update(self, *data: Any, **columns: Any) -> None:
        for key, value in dict(*data, **columns).items():
            if not isinstance(key, str):
                raise InputError(f"the key {key!r} is not a string.\nName a batch's columns with strings.")
            self[key] = value

    def copy(self) -> Self:
        """Return a new batch that shares this one's arrays."""
        return self._of({key: value.copy() if isinstance(value, Batch) else value for key, value in self.items()})

    @staticmethod
    def cat(batches: Iterable[Mapping[str, Any]]) -> "Batch":
        """Join the rows of several batches that have the same keys, in order."""
        if isinstance(batches, Mapping):
            raise InputError("cat takes a list of batches.\nWrite Batch.cat([first, second]), or first.append(second).")
        parts = [part if isinstance(part, Batch) else Batch(part) for part in batches if part]
        if not parts:
            return Batch()
        _check_keys(parts)
        return parts[0]._of({key: _join([part[key] for part in parts]) for key in parts[0]})

    def append(self, other: Mapping[str, Any]) -> None:
        """Add another batch's rows, in place."""
        self.update(Batch.cat([self, other]))

    def split(self, size: int, shuffle: bool = True, seed: int | None = None) -> Iterator["Batch"]:
        """Yield every row once, in batches of `size` rows. The last batch may be smaller."""
        if size < 1:
            raise InputError(f"cannot split into batches of {size} rows.\nGive a size of at least 1.")
        order = np.random.default_rng(seed).permutation(len(self)) if shuffle else np.arange(len(self))
        return (self[order[start : start + size]] for start in range(0, len(order), size))

    def to_torch(self, dtype: Any = None, device: Any = None) -> Self:
        """Turn numbers into tensors, in place. Text and other objects stay as they are.

        A floating `dtype` applies to the floats and an integer one to the integers, so ids and masks stay usable.
        A column with an integer that `dtype` cannot hold keeps its type.
        """
        torch = require("torch", "torch")

        def convert(value: Any) -> Any:
            if isinstance(value, np.ndarray | np.generic | int | float):
                array = np.asarray(value)
                if array.dtype.kind not in "biufcMm":
                    return value
                array = array.view(np.int64) if array.dtype.kind in "Mm" else array
                value = torch.from_numpy(np.require(array, requirements=["C", "W"]))
            if not _is_tensor(value):
                return value
            fits = dtype and value.dtype != torch.bool and value.is_floating_point() == dtype.is_floating_point
            if fits and not dtype.is_floating_point:
                fits = torch.equal(value.to(dtype).to(value.dtype), value)  # an id or a time would wrap around
            return value.to(device=device, dtype=dtype if fits else None)

        return self._convert(convert)

    def to_numpy(self) -> Self:
        """Turn tensors into arrays, in place."""
        return self._convert(lambda value: value.numpy(force=True) if _is_tensor(value) else value)

    def to_tianshou(self) -> "Batch":
        """Return these transitions under tianshou's keys. The columns that it has no key for are in `info`."""
        return Batch(tianshou_keys(self))

    def to_tensordict(self) -> Any:
        """Return these transitions as a TensorDict in TorchRL's layout, with what followed each step under "next"."""
        return to_tensordict(self.copy().to_torch(), len(self))

    def _convert(self, convert: Callable[[Any], Any]) -> Self:
        for key, value in self.items():
            dict.__setitem__(self, key, value._convert(convert) if isinstance(value, Batch) else convert(value))
        return self


def objects(items: Sequence[Any] | np.ndarray) -> np.ndarray:
    """Return an array with one object for each item, even for items that `np.array` would unpack."""
    return np.fromiter(items, object, len(items))


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _has_rows(value: Any) -> bool:
    return getattr(value, "ndim", 0) > 0


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, Batch) and not value)


def _as_column(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value if isinstance(value, Batch) else Batch(value)
    if not isinstance(value, list | tuple):
        return value
    if all(isinstance(item, Number | np.bool_) for item in value):
        array = np.array(value)
        # NumPy makes floats of a mix of small and 64-bit unsigned integers, which rounds ids.
        is_rounded = array.dtype.kind == "f" and value and all(isinstance(item, int | np.integer) for item in value)
        return objects(value) if is_rounded else array
    if all(isinstance(item, Mapping) for item in value):
        return Batch(value)
    items = [_as_column(item) if isinstance(item, list | tuple) else item for item in value]
    if len({getattr(item, "shape", None) for item in items if not isinstance(item, Batch)}) == 1:
        if all(isinstance(item, np.ndarray) for item in items):
            return np.stack(items)
        if all(map(_is_tensor, items)):
            return sys.modules["torch"].stack(items)
    return objects(value)


def _check_keys(batches: Sequence[Batch]) -> None:
    odd = {key for batch in batches for key in batch.keys() ^ batches[0].keys()}
    if odd:
        raise InputError(f"only some of the batches have: {listing(sorted(odd))}.\nGive them all the same keys.")


def _join(columns: list[Any]) -> Any:
    if all(column is None for column in columns):
        return None
    if all(isinstance(column, Batch) for column in columns):
        return Batch.cat(columns)
    if not all(map(_has_rows, columns)):
        raise InputError("a single value has no rows to join.\nMake a batch of single rows with Batch([row, ...]).")
    if len({column.shape[1:] for column in columns}) > 1:
        return objects([row for column in columns for row in column])
    if any(map(_is_tensor, columns)):
        return sys.modules["torch"].cat(columns)
    # Left to itself, NumPy would spell numbers as text to join them to strings.
    is_mixed = len({column.dtype.kind in "SU" for column in columns}) > 1
    # It would also make floats of 64-bit integers to join them to floats or to those of the other sign.
    is_rounded = not is_mixed and np.result_type(*columns).kind == "f" and any(map(_is_beyond_floats, columns))
    return np.concatenate(columns, dtype=object if is_mixed or is_rounded else None)


def _is_beyond_floats(column: np.ndarray) -> bool:
    return column.dtype.kind in "iu" and max(int(column.max(initial=0)), -int(column.min(initial=0))) > 2**53


def _describe(value: Any) -> str:
    if not _has_rows(value):
        return repr(value) if isinstance(value, Batch) else textwrap.shorten(repr(value), 80)
    with np.printoptions(precision=4, threshold=6, edgeitems=3):
        shown = str(value)
    return f"{value.dtype}{list(value.shape)} {textwrap.shorten(shown, 70, placeholder=' ...')}"
