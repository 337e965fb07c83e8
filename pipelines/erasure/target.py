"""A target says which rows of a dataset's files belong to the episodes that are being forgotten."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep, without_nulls
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.erasure.hashes import HashSet
from rlprep.pipelines.kernels.segments import Flags, is_list, offsets_of, pick, plain, sums, to_numpy, unlist
from rlprep.transform.values import fold

# While an id is split, bytes that UTF-8 never has stand for its escaped characters.
_ESCAPES = ((b"\\", b"\xfe"), (b"|", b"\xff"))


def strings(values: set[str] | list[str]) -> pa.Array:
    return pa.array(sorted(values), pa.string())


def among(texts: pa.Array, values: pa.Array) -> Flags:
    """Mark the strings that are among these values."""
    if not len(values):
        return np.zeros(len(texts), bool)
    if len(values) > len(texts):  # the second argument is the one that is put into a hash table
        values = keep(values, pc.is_in(values, texts))
    return to_numpy(pc.is_in(texts, values), False)


def items_of(column: pa.Array, name: str) -> pa.Array:
    """Return a kept column's values as text. Those of its lists, at any depth, lie end to end."""
    column = plain(column)
    return items_of(column.flatten(), name) if is_list(column.type) else scalars.texts(column, name)


def rows_with(column: pa.Array, marked: Flags) -> Flags:
    """Mark the rows of which an item is marked, given a flag for each of `items_of`."""
    column = plain(column)
    if not is_list(column.type):
        return marked
    counts, items = unlist(column)
    return sums(rows_with(items, marked), counts) > 0


def place_among(id_columns: list[str], column: str) -> int | None:
    """Return the place of a column among several that make up the id, if it is one of them."""
    names = list(map(fold, id_columns))
    return names.index(fold(column)) if len(names) > 1 and fold(column) in names else None


def id_part(ids: pa.Array, place: int) -> pa.Array:
    """Return what one of several columns gave to each id."""
    data = ids.cast(pa.binary())
    for character, stand_in in _ESCAPES:
        data = pc.replace_substring(data, b"\\" + character, stand_in)
    counts, items = unlist(pc.split_pattern(data, "|"))
    parts = pick(items, np.where(counts > place, offsets_of(counts)[:-1] + place, -1))
    for character, stand_in in _ESCAPES:
        parts = pc.replace_substring(parts, stand_in, character)
    return parts.cast(pa.string())


@dataclass(frozen=True)
class Found:
    """This holds those of some values that a search has met, and the ids under which it met them."""

    values: set[str] = field(default_factory=set)
    ids: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, values: pa.Array, ids: pa.Array) -> "Found":
        return cls(*(set(without_nulls(each.unique()).to_pylist()) for each in (values, ids)))

    def __or__(self, other: "Found") -> "Found":
        return Found(self.values | other.values, self.ids | other.ids)


@dataclass(frozen=True)
class Target:
    logged: pa.Array = field(default_factory=lambda: strings([]))  # ids as they were logged
    episodes: pa.Array = field(default_factory=lambda: strings([]))  # ids as they are published
    remembered: HashSet | None = None  # further episodes, in which later builds have met a forgotten value

    def names(self, ids: pa.Array) -> Flags:
        """Mark the published ids of the forgotten episodes."""
        found = among(ids, self.episodes)
        return found | self.remembered.has(ids) if self.remembered else found
