"""This module says, for each kind of action, what a step could choose among and which choice was logged."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from rlprep.errors import InputError, listing
from rlprep.evaluation.log import Log
from rlprep.loader.batch import Batch

_SAMPLED_CANDIDATES = 2**19
# A candidate may be offered only once, as a generated text is. It counts as never tried only if the policy, or a
# uniform one, would have chosen it at least this often.
_LEAST_CHOSEN = 5


@dataclass(frozen=True)
class Offer:
    """This is what the steps of a batch could choose among."""

    possible: np.ndarray  # [B, A]
    logged: tuple[np.ndarray, np.ndarray]  # the row and the column of each choice that equals its row's action
    keys: np.ndarray | None = None  # of candidates: a hash for each of a sample of the rows' candidates


class Choices:
    """The choices cannot be listed, as with slates or continuous actions. Subclasses list them."""

    columns: tuple[str, ...] = ()  # those that `offer` reads
    unit = "actions"

    def __init__(self, log: Log) -> None:
        self._log = log

    def offer(self, batch: Batch) -> Offer | None:
        """Return the choices of a batch, which the user's functions have not seen yet."""
        return None

    def refuse(self, what: str) -> NoReturn:
        cause = (
            "does not say which slates were possible" if self._log.has_slates else "has steps with no possible_actions"
        )
        raise InputError(
            f"{what} needs the actions that each step chose among, and {self._log.title} {cause}.\n"
            "Pass a policy that returns [B]: its own probability, or density, of each logged action."
        )

    def may_have_density(self, offer: Offer | None) -> np.ndarray | bool:
        """Say in which rows a policy may give the logged action more than 1."""
        return "action_index" not in self._log.columns and not self._log.has_slates

    def count(self, offer: Offer, mass: np.ndarray) -> None:
        """Take note of the policy's mass on each possible choice."""
        raise NotImplementedError

    def untried(self) -> tuple[float, str]:
        """Return the mean mass on the choices that were never logged, and their names if they have any."""
        return 0.0, ""


class ActionIds(Choices):
    columns = ("action", "possible_actions_mask")

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._names, self._rows = log.manifest.actions, 0
        self._mass, self._is_tried = np.zeros(len(self._names)), np.zeros(len(self._names), bool)

    def offer(self, batch: Batch) -> Offer:
        return Offer(batch.possible_actions_mask.copy(), (np.arange(len(batch.action)), batch.action.copy()))

    def may_have_density(self, offer: Offer | None) -> bool:
        return False

    def count(self, offer: Offer, mass: np.ndarray) -> None:
        self._mass += np.einsum("ba->a", mass)
        self._is_tried[offer.logged[1]] = True
        self._rows += len(mass)

    def untried(self) -> tuple[float, str]:
        mass = np.where(self._is_tried, 0, self._mass)
        worst = np.argsort(-mass, kind="stable")[: np.count_nonzero(mass)]
        return float(mass.sum() / max(self._rows, 1)), listing((self._names[each] for each in worst), 5)


class Candidates(Choices):
    """Each step lists its own choices. Their mass is followed in a sample of the rows, which bounds the memory."""

    unit = "padded candidates"

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._stride, self._rows, self._sampled = 0, 0, 0
        self._tried: list[np.ndarray] = []
        self._keys: list[np.ndarray] = []
        self._mass: list[np.ndarray] = []
        self._even_mass: list[np.ndarray] = []

    def offer(self, batch: Batch) -> Offer:
        possible = batch.possible_actions_mask.copy()
        self._stride = self._stride or len(self._log) * possible.shape[1] // _SAMPLED_CANDIDATES + 1
        logged = self._find_logged(batch)
        self._tried.append(self._hashes(batch.possible_actions[logged]))
        sample = self._sample()
        return Offer(possible, logged, self._hashes(batch.possible_actions[sample][possible[sample]]))

    def count(self, offer: Offer, mass: np.ndarray) -> None:
        assert offer.keys is not None
        sample = self._sample()
        self._keys.append(offer.keys)
        self._mass.append(mass[sample][offer.possible[sample]])
        options = offer.possible[sample].sum(axis=1)
        self._even_mass.append(1 / options.repeat(options))
        self._rows, self._sampled = self._rows + len(mass), self._sampled + len(mass[sample])

    def untried(self) -> tuple[float, str]:
        if not self._sampled:
            return 0.0, ""
        keys, which = np.unique(np.concatenate(self._keys), return_inverse=True)
        mass, even = (np.bincount(which, np.concatenate(each)) for each in (self._mass, self._even_mass))
        counts = np.maximum(mass, even).round(6) >= _LEAST_CHOSEN
        keys, mass = keys[counts], mass[counts]
        return float(mass[~np.isin(keys, np.concatenate(self._tried))].sum() / self._sampled), ""

    def _sample(self) -> slice:
        return slice(-self._rows % self._stride, None, self._stride)

    def _find_logged(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def _hashes(self, candidates: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class OpenCandidates(Candidates):
    columns = ("action_index", "possible_actions")

    def may_have_density(self, offer: Offer | None) -> bool:
        return False

    def _find_logged(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        offered, index = batch.possible_actions, batch.action_index
        is_same = offered == offered[np.arange(len(index)), index, None]
        rows, places = np.nonzero(is_same & batch.possible_actions_mask & (index >= 0)[:, None])
        return rows, places

    def _hashes(self, candidates: np.ndarray) -> np.ndarray:
        return (
            np.fromiter(map(hash, candidates), np.int64, len(candidates)) if candidates.dtype == object else candidates
        )


class FeatureCandidates(Candidates):
    columns = ("action", "action_presence", "possible_actions", "possible_actions_presence")

    def may_have_density(self, offer: Offer | None) -> np.ndarray:
        assert offer
        return ~offer.possible[:, 0]

    def _find_logged(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        offered, action = batch.possible_actions, batch.action
        # The first feature rules out most candidates, so that few whole vectors are compared.
        rows, places = np.nonzero(batch.possible_actions_mask & (offered[:, :, :1] == action[:, None, :1]).all(axis=2))
        is_same = offered[rows, places] == action[rows]
        is_same &= batch.possible_actions_presence[rows, places] == batch.action_presence[rows]
        found = is_same.all(axis=1)
        return rows[found], places[found]

    def _hashes(self, candidates: np.ndarray) -> np.ndarray:
        multipliers = np.random.default_rng(0).integers(2**64, size=candidates.shape[1], dtype=np.uint64) | np.uint64(1)
        return (candidates + np.float32(0)).view(np.uint32) @ multipliers  # adding 0 turns -0 into 0


def choices_of(log: Log) -> Choices:
    """Choose by the stored columns, so that an action space from a plug-in works if it stores the same ones."""
    kinds: tuple[type[Choices], ...] = () if log.has_slates else (ActionIds, OpenCandidates, FeatureCandidates)
    return next((kind for kind in kinds if log.columns.issuperset(kind.columns)), Choices)(log)
