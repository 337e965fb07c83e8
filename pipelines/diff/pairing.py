"""This pairs the rows of the two sides by id and number, and counts how they differ."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import take
from rlprep.pipelines.diff.versions import Version
from rlprep.pipelines.kernels.hashing import mix
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import Ints, Segments, to_numpy


@dataclass(frozen=True, order=True)
class Example:
    """This locates a row, or both rows of a pair: each by its side, its shard, its row group and its place there."""

    mdp_id: str
    sequence_number: int
    places: tuple[tuple[int, ...], ...]


class Tally:
    """This adds up the differences of buckets, and keeps the examples with the least ids and numbers."""

    def __init__(self, sides: Sequence[Version], columns: list[str], examples: int) -> None:
        self.counts, self.by_column = Counter[str](), Counter[str]()
        self.examples: dict[str, list[Example]] = {"added": [], "removed": [], "changed": []}
        self._columns, self._most, self._first_shards = columns, examples, np.array([0, len(sides[0].shards)])
        shards = [shard for version in sides for shard in version.shards]
        self._splits = np.unique([shard.split for shard in shards], return_inverse=True)[1]
        self._days = np.unique([shard.day or "" for shard in shards], return_inverse=True)[1]
        self._are_dated = all(version.manifest.runs[0].day for version in sides)

    def add(self, rows: Arrays) -> None:
        side, number = to_numpy(rows["side"]), to_numpy(rows["number"])
        shard = self._first_shards[side] + to_numpy(rows["shard"])
        hashes = to_numpy(rows["hashes"].flatten()).reshape(len(side), -1)
        ids, day = to_numpy(rows["id"].dictionary_encode().indices), self._days[shard]
        # An id that a nightly dataset has forgotten may come again with the same numbers. Then equal rows pair first.
        preferred: list[list[np.ndarray]] = [[]]
        if day.any():
            content = mix(hashes + np.arange(hashes.shape[1], dtype=np.uint64)).sum(axis=1)
            preferred = [[content, day], [content], [day], []]
        left, pairs = np.arange(len(side)), []
        for further in preferred:
            found = left[_pairs([key[left] for key in (ids, number, *further)], side[left], day[left])]
            left = np.setdiff1d(left, found, assume_unique=True)
            pairs.append(found)
        old, new = np.concatenate(pairs, axis=1)

        differs = hashes[old] != hashes[new]
        is_changed = differs.any(axis=1)
        self.by_column.update(dict(zip(self._columns, differs.sum(axis=0).tolist(), strict=True)))
        self.counts["unchanged"] += int((~is_changed).sum())
        self.counts["split"] += int((self._splits[shard[old]] != self._splits[shard[new]]).sum())
        self.counts["day"] += int((day[old] != day[new]).sum()) * self._are_dated
        self._note("removed", rows, left[side[left] == 0])
        self._note("added", rows, left[side[left] == 1])
        self._note("changed", rows, old[is_changed], new[is_changed])

    def _note(self, kind: str, rows: Arrays, *indices: Ints) -> None:
        self.counts[kind] += len(indices[0])
        if not len(indices[0]) or not self._most:
            return
        keys = pa.table({name: take(rows[name], indices[0]) for name in ("id", "number")})
        least = pc.select_k_unstable(keys, min(self._most, len(keys)), [("id", "ascending"), ("number", "ascending")])
        for at in least.to_pylist():
            places = tuple(
                tuple(rows[name][int(index[at])].as_py() for name in ("side", "shard", "group", "row"))
                for index in indices
            )
            self.examples[kind].append(Example(keys["id"][at].as_py(), keys["number"][at].as_py(), places))
        self.examples[kind] = sorted(self.examples[kind])[: self._most]


def _pairs(keys: list[np.ndarray], side: np.ndarray, day: Ints) -> Ints:
    """Among rows with equal keys, pair the n-th of one side with the n-th of the other. Return [2, pairs] places."""
    order = np.lexsort((day, side, *keys))
    runs = Segments(*(key[order] for key in keys))
    of_first = runs.count(side[order] == 0)
    (at,) = ((runs.place < of_first) & (of_first <= runs.remaining)).nonzero()
    return np.stack([order[at], order[at + of_first[at]]])
