"""Counts, ranks and looks up the values of `features.ids`, of which there may be millions."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep, take
from rlprep.pipelines.kernels.hashing import hash_values
from rlprep.pipelines.kernels.segments import Hashes, Ints, is_valid, lists, matches, places, to_numpy, unlist
from rlprep.transform.ids import FIRST_KNOWN, SEPARATOR, UNSEEN, IdVocabulary

_FITS_INT64 = 18  # digits


@dataclass(frozen=True)
class IdCounts:
    """This counts how often each id occurs. Parts are joined once they have doubled, so merging takes linear time."""

    parts: tuple[tuple[pa.Array, Ints], ...]  # of ids and their counts

    @classmethod
    def of(cls, ids: pa.Array) -> "IdCounts":
        counted = pc.value_counts(ids)
        return cls(((counted.field("values").cast(pa.large_string()), to_numpy(counted.field("counts"))),))

    def merged(self, other: "IdCounts") -> "IdCounts":
        both = IdCounts(self.parts + other.parts)
        sizes = [len(ids) for ids, _ in both.parts]
        return IdCounts((both._joined(),)) if sum(sizes) > 2 * max(sizes) else both

    def without(self, known: "IndexedIds") -> "IdCounts":
        ids, counts = self._joined()
        is_new = known.numbers(ids) == UNSEEN
        return IdCounts(((keep(ids, is_new), counts[is_new]),))

    def vocabulary(self, length: int, min_count: int) -> IdVocabulary:
        """Return the ids that occur often enough, in the order of `transform.values.ranked`."""
        ids, counts = self._joined()
        ids = keep(ids, counts >= min_count)
        ids = take(ids, pc.sort_indices(ids))
        if len(ids) and matches(ids, r"^(-[0-9]{1,38}|[0-9]{1,39})$").all():
            is_small = pc.max(pc.binary_length(ids)).as_py() <= _FITS_INT64
            ids = take(ids, pc.sort_indices(ids.cast(pa.int64() if is_small else pa.decimal256(39))))
        whole = lists(ids.cast(pa.large_binary()), np.array([len(ids)]))
        joined = pc.binary_join(whole, pa.scalar(SEPARATOR, pa.large_binary()))[0].as_py()
        return IdVocabulary(length, joined + SEPARATOR if len(ids) else b"")

    def _joined(self) -> tuple[pa.Array, Ints]:
        if len(self.parts) == 1:
            return self.parts[0]
        ids, counts = zip(*self.parts, strict=True)
        encoded = pa.concat_arrays(ids).dictionary_encode()
        return encoded.dictionary, np.bincount(to_numpy(encoded.indices), np.concatenate(counts)).astype(np.int64)


@dataclass(frozen=True)
class IndexedIds(IdVocabulary):
    """This is a vocabulary with its hashes in order. The driver sorts them once, and each write task searches them."""

    offsets: Ints = field(compare=False, repr=False)
    hashes: Hashes = field(compare=False, repr=False)
    order: np.ndarray = field(compare=False, repr=False)  # the place of the id that has each of those hashes

    @classmethod
    def index(cls, vocabulary: IdVocabulary) -> "IndexedIds":
        if isinstance(vocabulary, cls):
            return vocabulary
        offsets = np.append(0, np.flatnonzero(np.frombuffer(vocabulary.data, np.uint8) == SEPARATOR[0]) + 1)
        hashes = hash_values(_entries(vocabulary.data, offsets), 0)
        order = np.argsort(hashes).astype(np.uint32)
        return cls(vocabulary.length, vocabulary.data, offsets, hashes[order], order)

    def numbers(self, ids: pa.Array) -> Ints:
        """Return each id's number. A hash only finds the place to look, where ids are compared in full."""
        encoded = ids.dictionary_encode()
        asked = pc.binary_join_element_wise(encoded.dictionary.cast(pa.binary()), b"", SEPARATOR).cast(
            pa.large_binary()
        )
        hashes, numbers = hash_values(asked, 0), np.full(len(asked), UNSEEN)
        waiting = np.argsort(hashes)  # searching in order spares cache misses
        at = self.hashes.searchsorted(hashes[waiting])
        while len(waiting):
            is_alike = at < len(self.hashes)
            is_alike[is_alike] = self.hashes[at[is_alike]] == hashes[waiting[is_alike]]
            waiting, at = waiting[is_alike], at[is_alike]
            is_same = to_numpy(pc.equal(take(_entries(self.data, self.offsets), self.order[at]), take(asked, waiting)))
            numbers[waiting[is_same]] = self.order[at[is_same]] + FIRST_KNOWN
            waiting, at = waiting[~is_same], at[~is_same] + 1
        return numbers[to_numpy(encoded.indices)]

    def matrix(self, id_lists: pa.Array) -> Ints:
        """Return [rows, length] numbers for lists that are no longer than that. A null list gives zeros."""
        counts, ids = unlist(id_lists)
        matrix = np.zeros((len(counts), self.length), np.int64)
        matrix[np.arange(self.length) < counts[:, None]] = self.numbers(ids)
        return matrix


def last_entries(id_lists: pa.Array, length: int) -> pa.Array:
    """Cut each list down to its last entries."""
    counts, ids = unlist(id_lists)
    if counts.max(initial=0) <= length:
        return id_lists
    is_kept = places(counts) >= (counts - length).repeat(counts)
    return lists(keep(ids, is_kept), np.minimum(counts, length), is_valid(id_lists))


def _entries(data: bytes, offsets: Ints) -> pa.Array:
    """Return a vocabulary's ids, each with its separator, without a copy."""
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
