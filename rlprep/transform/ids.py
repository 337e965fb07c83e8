"""This module numbers the ids of users or items for an embedding. 0 is padding, 1 is unseen, and the rest count on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlprep.errors import InputError, excerpt, listing
from rlprep.transform.lists import as_list
from rlprep.transform.rows import as_pairs
from rlprep.transform.values import NESTED, fold, text_of

UNSEEN, FIRST_KNOWN = 1, 2
SEPARATOR = b"\xff"  # no UTF-8 text holds this byte
_AS_TEXT = SEPARATOR.decode(errors="surrogateescape")


@dataclass(frozen=True)
class IdVocabulary:
    """This holds one column's known ids in the order of their numbers, which need not be sorted.

    They lie in one buffer, each followed by `SEPARATOR`, so that millions of them are small and quick to send to a
    task. An empty entry keeps its number and matches nothing.
    """

    length: int
    data: bytes = field(repr=False)

    @classmethod
    def of(cls, length: int, values: Iterable[str]) -> "IdVocabulary":
        return cls(length, _AS_TEXT.join([*values, ""]).encode(errors="surrogateescape"))

    @property
    def values(self) -> list[str]:
        return self.data.decode(errors="surrogateescape").split(_AS_TEXT)[:-1]

    @property
    def count(self) -> int:
        return self.data.count(SEPARATOR)


class IdTransform:
    """This gives one id column's numbers, as a dataset's shards hold them."""

    def __init__(self, name: str, vocabulary: IdVocabulary) -> None:
        self._name, self._length = name, vocabulary.length
        self._numbers = {value: number for number, value in enumerate(vocabulary.values, FIRST_KNOWN)}

    def __call__(self, rows: Any) -> NDArray[np.int64]:
        cells = self._cells(rows)
        numbers = np.zeros((len(cells), self._length), np.int64)
        for row, cell in enumerate(cells):
            last = self._entries(cell)[-self._length :]
            numbers[row, : len(last)] = [self._numbers.get(entry, UNSEEN) for entry in last]
        return numbers

    def _cells(self, rows: Any) -> list[Any]:
        if isinstance(rows, Mapping):
            raise InputError("ids takes a list of rows.\nFor one row, call transform.ids([row]).")
        is_arrow = hasattr(rows, "column_names")
        if is_arrow or hasattr(rows, "notna"):
            names = list(rows.column_names if is_arrow else rows.columns)
            paths = (f"{fold(self._name)}.", f"{fold(self._name).removeprefix('state_features.')}.")
            if not (own := [name for name in names if any(path.startswith(f"{fold(str(name))}.") for path in paths)]):
                raise InputError(
                    f'this table has no column "{self._name}": {listing(names)}.\nGive the logged columns.'
                )
            rows = rows.select(own) if is_arrow else rows[own].astype(object).where(rows[own].notna(), None)
            rows = rows if is_arrow else rows.to_dict("records")
        return list(map(self._cell, rows.to_pylist() if hasattr(rows, "to_pylist") else rows))

    def _cell(self, row: Any) -> Any:
        """Find the id in a logged row or, if it lies among the state features, in those alone."""
        if row is not None and not isinstance(row, Mapping):
            raise InputError(f'cannot read the row {excerpt(row)}.\nGive a dict with the key "{self._name}".')
        found = _at(row, self._name)
        return _at(row, self._name.removeprefix("state_features.")) if found is None else found

    def _entries(self, cell: Any) -> list[str]:
        items = as_list(cell) if isinstance(cell, str) else cell if isinstance(cell, NESTED) else None
        if isinstance(cell, Mapping) or (items is not None and any(isinstance(item, NESTED) for item in items)):
            raise InputError(f'"{self._name}" is {excerpt(cell)}.\nGive an id, or a list of ids.')
        return [text for item in ([cell] if items is None else items) if (text := text_of(item))]


def _at(value: Any, path: str) -> Any:
    """Return what a name or a dotted path leads to, or None. As with columns, case and spacing do not matter."""
    if isinstance(value, NESTED) and not isinstance(value, Mapping):
        value = dict(as_pairs(value) or enumerate(value))
    if not isinstance(value, Mapping):
        return None
    if path in value:
        return value[path]
    wanted = fold(path)
    for key, inner in value.items():
        if (name := fold(str(key))) == wanted:
            return inner
        if wanted.startswith(f"{name}.") and (found := _at(inner, wanted[len(name) + 1 :])) is not None:
            return found
    return None
