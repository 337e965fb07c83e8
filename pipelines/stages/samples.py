"""Each sample keeps the items with the smallest hashes, so samples merge in any order and all engines agree."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlprep.arrays import take
from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.kernels.packed import entries_by_row
from rlprep.pipelines.kernels.segments import Floats, Hashes, Ints, owners

Label = tuple[str, str, str | None]  # a space, a feature, and its category if it is a string

_ENTRIES, _STEP_COST = 500_000, 50  # a sample holds 5,000 steps with up to 50 features, or 480 with 1,000


def smallest(hashes: Hashes, most: int) -> Ints:
    """Return the places of the smallest hashes, in order of hash."""
    # Hashes are spread evenly, so one comparison nearly always leaves just enough of them to sort.
    share = (1.1 * most + 100) / max(len(hashes), 1)
    chosen = np.flatnonzero(hashes < np.uint64(share * 2**64)) if share < 1 else np.zeros(0, np.int64)
    return np.argsort(hashes)[:most] if len(chosen) < most else chosen[np.argsort(hashes[chosen])[:most]]


@dataclass(frozen=True)
class StepSample:
    """This samples whole steps, with their logged features. The last three arrays have one item for each value."""

    hashes: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))
    rewards: Floats = field(default_factory=lambda: np.zeros(0, np.float64))
    labels: list[Label] = field(default_factory=list)
    step: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))
    label: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))
    value: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))

    @classmethod
    def of(
        cls, hashes: Hashes, rewards: Floats, index: Ints, packed: dict[str, pa.Array], tokens: Tokens, most: int
    ) -> "StepSample":
        """Sample up to `most` steps. `index` gives each step's row in the `packed` column of each feature space."""
        drawn = smallest(hashes, most)
        labels: list[Label] = []
        parts = [(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, np.float32))]
        for space, column in packed.items():
            counts, entries = entries_by_row(take(column, index[drawn]))
            keys = entries["key"].astype(np.int32) + len(labels)
            parts.append((owners(counts).astype(np.int32), keys, entries["value"]))
            labels += [(space, *token) for token in tokens[space]]
        step, label, value = map(np.concatenate, zip(*parts, strict=True))
        return cls(hashes[drawn], rewards[drawn], labels, step, label, value)._cut(most)

    def merged(self, other: "StepSample", most: int) -> "StepSample":
        if not len(other.hashes):
            return self
        if not len(self.hashes):
            return other
        places = {label: place for place, label in enumerate(dict.fromkeys([*self.labels, *other.labels]))}
        renumbered = np.array([places[label] for label in other.labels], np.int32)
        return StepSample(
            np.concatenate([self.hashes, other.hashes]),
            np.concatenate([self.rewards, other.rewards]),
            list(places),
            np.concatenate([self.step, other.step + len(self.hashes)]),
            np.concatenate([self.label, renumbered.take(other.label)]),
            np.concatenate([self.value, other.value]),
        )._cut(most)

    def numbers(self) -> dict[tuple[str, str], tuple[NDArray[np.int32], NDArray[np.float32]]]:
        """For each numeric feature, by space and name, return the steps that have it and its values there."""
        order = np.argsort(self.label.astype(np.uint16) if len(self.labels) <= 2**16 else self.label, kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(self.label, minlength=len(self.labels))))
        return {
            (space, name): (self.step[own], self.value[own])
            for (space, name, category), own in zip(self.labels, groups, strict=False)
            if category is None and len(own)
        }

    def _cut(self, most: int) -> "StepSample":
        """Trim the sample to its budget. The step that crosses the budget stays, so merges agree in any order."""
        if len(self.hashes) <= most and len(self.step) + len(self.hashes) * _STEP_COST <= _ENTRIES:
            return self
        order = smallest(self.hashes, most)
        costs = np.bincount(self.step, minlength=len(self.hashes))[order] + _STEP_COST
        order = order[np.cumsum(costs) - costs < _ENTRIES]
        places = np.full(len(self.hashes), -1, np.int32)
        places[order] = np.arange(len(order))
        step = places.take(self.step)
        is_kept = step >= 0
        step, label, value = step[is_kept], self.label[is_kept], self.value[is_kept]
        is_used = np.bincount(label, minlength=len(self.labels)) > 0
        labels = [self.labels[place] for place in np.flatnonzero(is_used)]
        renumbered = np.cumsum(is_used, dtype=np.int32) - 1
        return StepSample(self.hashes[order], self.rewards[order], labels, step, renumbered.take(label), value)
