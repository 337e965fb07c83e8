"""A transform keeps its width when a value is forgotten. The value becomes unseen, in the rows that stay too."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from rlprep.pipelines.erasure.censor import Censor
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import is_valid, lists, to_numpy, unlist
from rlprep.transform.ids import FIRST_KNOWN, UNSEEN, IdVocabulary
from rlprep.transform.normalization import Feature
from rlprep.transform.space import FeatureSpace
from rlprep.transform.stored import Fit
from rlprep.transform.values import fold, text_of

_VECTORS = {
    "state": ("state_features", "next_state_features"),
    "action": ("action", "next_action", "possible_actions", "possible_next_actions"),
}
Edit = Callable[[np.ndarray], np.ndarray | None]  # of a matrix of vectors; None if it stays as it is


def censored_fit(censor: Censor, fit: Fit) -> Fit:
    """Return the transform with placeholders for the forgotten names, and with their ids' numbers left vacant."""

    def features(own: list[Feature] | None) -> list[Feature] | None:
        return own and [
            replace(each, name=name, categories=each.categories and censor.values(each.categories, each.name))
            for each, name in zip(own, censor.names([each.name for each in own]), strict=True)
        ]

    def vocabulary(name: str, own: IdVocabulary) -> IdVocabulary:
        values = np.array(own.values, object)
        found = censor.found(pa.array(values, pa.large_string()), name)
        return IdVocabulary.of(own.length, np.where(found, "", values)) if found.any() else own

    return replace(
        fit,
        state_features=features(fit.state_features),
        action_features=features(fit.action_features),
        actions=fit.actions and censor.values(fit.actions),
        ids={name: vocabulary(name, own) for name, own in fit.ids.items()},
    )


def numeric_enums(censor: Censor, fit: Fit) -> list[str]:
    """Return the features that have a column for a forgotten number. Its place hangs on the number, so it stays."""
    enums = (each for own in fit.by_space.values() for each in own if each.possible_values)
    numbers = ((each.name, pa.array(map(text_of, each.possible_values or ()), pa.string())) for each in enums)
    return [name for name, own in numbers if censor.found(own, name).any()]


def renamed_columns(old: Fit, new: Fit, space: str) -> dict[str, str]:
    """Return the new name of each column of a space. Discrete actions count as the columns of theirs."""
    if space == "action" and old.actions:
        return dict(zip(old.actions, new.actions or (), strict=True))
    return dict(zip(*(FeatureSpace(each.by_space.get(space, [])).columns for each in (old, new)), strict=True))


class Unseen:
    """This changes published rows to what the new transform would have made of them."""

    def __init__(self, censor: Censor, old: Fit, new: Fit) -> None:
        self._edits: dict[str, Callable[[pa.Array], pa.Array]] = {}
        self.to_search: set[str] = set()  # the columns that may need a change where no row goes
        for space, before in old.by_space.items():
            after, names = new.by_space[space], _VECTORS[space]
            renamed = [replace(one, name=other.name) for one, other in zip(before, after, strict=True)]
            self._blank(names, before, after)
            self._blank([f"{name}_presence" for name in names], before, renamed)
            self._blank([f"raw_{names[0]}"], _raw(before), _raw(after))
            # If the feature is the very column that is searched, only rows that go have the value.
            own = map(fold, [*censor.columns, *censor.id_columns] if space == "state" and old.from_columns else ())
            if {fold(one.name) for one, other in zip(before, after, strict=True) if one != other}.difference(own):
                self.to_search.update(names)
        for name, vocabulary in old.ids.items():
            self._edits[f"raw_{name}_ids"] = partial(censor.ids, name=name)
            self.to_search.add(f"raw_{name}_ids")
            if new.ids[name] is not vocabulary:
                numbers = _differences(vocabulary.values, new.ids[name].values) + FIRST_KNOWN
                for column in (f"{name}_ids", f"next_{name}_ids"):
                    self._edits[column] = partial(_edited, partial(_as_unseen, numbers))
                    self.to_search.add(column)

    def changes(self, columns: Arrays) -> Arrays:
        """Return those of the columns that change, as they must be."""
        edited = {name: edit(columns[name]) for name, edit in self._edits.items() if name in columns}
        return {name: new.cast(columns[name].type) for name, new in edited.items() if new is not columns[name]}

    def _blank(self, names: list[str] | tuple[str, ...], before: list[Feature], after: list[Feature]) -> None:
        if before != after:
            places = _differences(FeatureSpace(before).columns, FeatureSpace(after).columns)
            self._edits |= dict.fromkeys(names, partial(_edited, partial(_zeroed, places)))


def _raw(features: list[Feature]) -> list[Feature]:
    return [replace(each, type=None, possible_values=None) for each in features]


def _differences(before: list[str], after: list[str]) -> np.ndarray:
    return np.flatnonzero(np.array(before, object) != np.array(after, object))


def _zeroed(places: np.ndarray, matrix: np.ndarray) -> np.ndarray | None:
    places = places[places < matrix.shape[1]]  # an earlier day may be narrower
    if not matrix[:, places].any():
        return None
    matrix = matrix.copy()
    matrix[:, places] = 0
    return matrix


def _as_unseen(numbers: np.ndarray, matrix: np.ndarray) -> np.ndarray | None:
    return np.where(found, UNSEEN, matrix) if (found := np.isin(matrix, numbers)).any() else None


def _edited(edit: Edit, column: pa.Array) -> pa.Array:
    """Edit the vectors in a column, which may lie in lists of steps or of candidates."""
    counts, items = unlist(column)
    if pa.types.is_nested(items.type):
        return column if (new := _edited(edit, items)) is items else lists(new, counts, is_valid(column))
    if not len(items) or (matrix := edit(to_numpy(items).reshape(len(column), -1))) is None:
        return column
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])
