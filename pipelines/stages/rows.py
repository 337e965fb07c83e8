"""A bucket's rows in episode order. Only an index is sorted and filtered, so the heavy columns are copied once."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.decode.vocabulary import Token
from rlprep.pipelines.kernels.hashing import combine, hash_values, left_out_codes, mix, salt
from rlprep.pipelines.kernels.packed import unpack
from rlprep.pipelines.kernels.segments import (
    Flags,
    Hashes,
    Ints,
    Segments,
    is_list,
    is_valid,
    places,
    sums,
    to_numpy,
    unlist,
)
from rlprep.pipelines.stages.blocks import packed_columns
from rlprep.pipelines.stages.plan import Plan

# A slow continuing episode outlasts `memory`, so its carried rows hold these parts of its `Standing` too.
CARRIED_STANDING = ("through", "offset", "placed")
# Columns that say where a row came from, not what it holds.
BOOKKEEPING = ("id", "piece", "position", "file", "unit", "number_ns", "time_ns", *CARRIED_STANDING)


class Fate(IntEnum):
    """What became of a row. The names are those of the ledgers."""

    PUBLISHED = 0
    CLOSING = 1
    DUPLICATE = 2
    NO_NEXT_STATE = 3
    QUARANTINED = 4
    FILTERED = 5
    CARRIED_OUT = 6
    JOINED = 7
    LATE = 8
    UNMATCHED = 9


def count_fates(fates: np.ndarray) -> dict[str, int]:
    """A row without a fate is left out, and the ledger then fails to balance."""
    return {Fate(fate).name.lower(): int(count) for fate, count in enumerate(np.bincount(fates[fates >= 0])) if count}


@dataclass(frozen=True)
class Rows:
    columns: dict[str, pa.Array]  # of the whole bucket
    index: Ints
    episode: Ints  # stands for the id

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> pa.Array:
        return take(self.columns[name], self.index)

    def values(self, name: str, fill: Any = None) -> np.ndarray:
        """With `fill` where a value or the whole column is missing."""
        return to_numpy(self.columns[name], fill).take(self.index) if name in self else np.full(len(self), fill)

    def has(self, name: str) -> Flags:
        return is_valid(self.columns[name]).take(self.index) if name in self else np.zeros(len(self), bool)

    def where(self, chosen: Flags | Ints) -> "Rows":
        if chosen.dtype == bool and chosen.all():
            return self
        return Rows(self.columns, self.index[chosen], self.episode[chosen])

    @cached_property
    def episodes(self) -> Segments:
        return Segments(self.episode)

    @cached_property
    def number(self) -> Ints:
        return self.values("number")


def digests(
    plan: Plan, rows: Rows, tokens: Tokens, seed: int, with_time: bool = False, lasting: bool = False
) -> Hashes:
    """A hash of each row's mapped values. A column that is null or unset counts as no column.

    A `lasting` one is the same before and after the transform is fixed.
    """
    total = np.zeros(len(rows), np.uint64)
    for name in rows.columns if len(rows) else ():
        if name in BOOKKEEPING or (name in ("time", plan.kept_time) and not with_time):
            continue
        if space := packed_columns(plan).get(name):
            names = np.array([salt(seed, name, *token) for token in tokens[space]], np.uint64)
            _as_if_left_out(names, tokens[space], set() if lasting else plan.known_names(space), seed, name)
            total += _hash_packed(rows[name], names, salt(seed, name))
        else:
            hashes = hash_values(rows[name], salt(seed, name))
            total += hashes * rows.values(name, False) if name in ("terminated", "truncated") else hashes
    return mix(total)


def _as_if_left_out(names: Hashes, tokens: list[Token], kept: set[str] | None, seed: int, column: str) -> None:
    """A string feature outside the transform is decoded as a number, but was carried or remembered by category."""
    keys = [
        key for key, (name, text) in enumerate(tokens) if text is not None and kept is not None and name not in kept
    ]
    if keys:
        codes = left_out_codes(pa.array([tokens[key][1] for key in keys], pa.string())).view(np.uint32)
        names[keys] = np.array([salt(seed, column, tokens[key][0], None) for key in keys], np.uint64)
        names[keys] += codes.astype(np.uint64) - np.float32(1).view(np.uint32)


def _hash_packed(array: pa.Array, names: Hashes, seed: int) -> Hashes:
    if is_list(array.type):
        counts, items = unlist(array)
        hashes = combine(_hash_packed(items, names, seed), places(counts))
    else:
        counts, entries = unpack(array)
        hashes = names.take(entries["key"])
        hashes += (entries["value"] + np.float32(0)).view(np.uint32)
        hashes = mix(hashes)
    return mix(sums(hashes, counts) + np.uint64(seed)) * is_valid(array)
