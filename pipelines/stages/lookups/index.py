"""Finds the row of a lookup's table for each key and time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import take
from rlprep.pipelines.kernels.hashing import combine, hash_values
from rlprep.pipelines.kernels.segments import HIGHEST, Flags, Hashes, Ints, Segments, is_valid, offsets_of, to_numpy


def joined_key(parts: Sequence[pa.Array]) -> pa.Array:
    """Join the texts of a key's columns, so that different keys stay different. A null part makes the key null."""
    if len(parts) == 1:
        return parts[0]
    return pc.binary_join_element_wise(*map(_escaped, parts), "|")


def _escaped(text: pa.Array) -> pa.Array:
    data = np.frombuffer(text.buffers()[2] or b"", np.uint8)  # a look at the bytes is far faster than the replacement
    is_plain = not ((data == ord("|")) | (data == ord("\\"))).any()
    return text if is_plain else pc.replace_substring_regex(text, r"([|\\])", r"\\\1")


@dataclass(frozen=True)
class Asked:
    """Each of these asks for the latest row of its key that lies before its time. A null key asks for nothing."""

    keys: pa.Array
    times: Ints

    @classmethod
    def of(cls, keys: pa.Array, times: pa.Array | None) -> "Asked":
        if times is None:
            return cls(keys, np.full(len(keys), HIGHEST))
        return cls(pc.if_else(times.is_valid(), keys, None), to_numpy(times, 0))

    @classmethod
    def joined(cls, parts: Sequence["Asked"]) -> "Asked":
        keys = pa.concat_arrays([pa.array([], pa.string()), *(each.keys for each in parts)])
        return cls(keys, np.concatenate([np.zeros(0, np.int64), *(each.times for each in parts)]))

    def distinct(self) -> "Asked":
        codes = to_numpy(self.keys.dictionary_encode().indices, -1)
        order = np.lexsort((self.times, codes))
        chosen = order[Segments(codes[order], self.times[order]).first & (codes[order] >= 0)]
        return Asked(take(self.keys, chosen), self.times[chosen])

    def hashes(self) -> Hashes:
        """Return a hash of each key and time, without those that ask for nothing."""
        return combine(hash_values(self.keys, 0), self.times)[is_valid(self.keys)]


@dataclass(frozen=True)
class Index:
    """Orders a table's rows by key and time. It is built once, so that a chunk's cost does not grow with the table."""

    keys: pa.Array  # each once, in order of their hashes
    hashes: Hashes
    starts: Ints  # where each key's rows begin in `order`, and then their count
    order: Ints  # the table's rows
    times: Ints  # in that order

    @classmethod
    def of(cls, keys: pa.Array, times: Ints) -> "Index":
        encoded = keys.dictionary_encode()
        hashes = hash_values(encoded.dictionary, 0)
        by_hash, places = np.argsort(hashes), np.empty(len(hashes), np.int64)
        places[by_hash] = np.arange(len(hashes))
        codes = places[to_numpy(encoded.indices)]
        order = by_hash if len(hashes) == len(keys) else np.lexsort((times, codes))
        starts = offsets_of(np.bincount(codes, minlength=len(hashes)))
        return cls(take(encoded.dictionary, by_hash), hashes[by_hash], starts, order, times[order])

    def repeats(self) -> tuple[Ints, Ints]:
        """Return pairs of rows that have the same key and time."""
        is_repeat: Flags = np.append(False, self.times[1:] == self.times[:-1])[: len(self.times)]
        is_repeat[self.starts[:-1]] = False
        at = np.flatnonzero(is_repeat)
        return self.order[at - 1], self.order[at]

    def find(self, asked: Asked) -> Ints:
        """Return the table's row for each key and time, or -1."""
        found, codes = np.full(len(asked.keys), -1), self._codes(asked.keys)
        known = np.flatnonzero(codes >= 0)
        first, times = self.starts[codes[known]], asked.times[known]
        low, high = first.copy(), self.starts[codes[known] + 1]
        while len(at := np.flatnonzero(low < high)):  # a binary search among each key's own rows
            middle = (low[at] + high[at]) // 2
            is_before = self.times[middle] < times[at]
            low[at[is_before]], high[at[~is_before]] = middle[is_before] + 1, middle[~is_before]
        found[known[low > first]] = self.order[low[low > first] - 1]
        return found

    def _codes(self, keys: pa.Array) -> Ints:
        """Return each key's place in `keys`, or -1. Keys are compared in full, since two may share a hash."""
        hashes, codes, rest = hash_values(keys, 0), np.full(len(keys), -1), np.flatnonzero(is_valid(keys))
        rest = rest[np.argsort(hashes[rest])]  # a search in order stays in the processor's cache
        places = np.searchsorted(self.hashes, hashes[rest])
        while len(rest) and len(self.hashes):
            is_near = (places < len(self.hashes)) & (self.hashes.take(places, mode="clip") == hashes[rest])
            rest, places = rest[is_near], places[is_near]
            is_equal = to_numpy(pc.equal(take(keys, rest), take(self.keys, places)))
            codes[rest[is_equal]] = places[is_equal]
            rest, places = rest[~is_equal], places[~is_equal] + 1
        return codes
