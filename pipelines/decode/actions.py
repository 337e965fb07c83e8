"""Actions and the lists of possible ones, for each kind of action."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import without_nulls
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, Column, Columns
from rlprep.pipelines.decode.features import FeatureDecoder, items_of, list_items
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.kernels.packed import entries_of, pack
from rlprep.pipelines.kernels.segments import Ints, is_valid, lists, places, to_numpy
from rlprep.schemas.spec import Spec
from rlprep.transform.values import spells_integer

AS_LIST = 'Log the possible actions as a list, such as ["up", "down"].'
# How tools write a null among integers. "none" is more likely an action.
NO_ACTION = ("NA", "N/A", "#N/A", "NULL", "null", "None", "NaN", "nan", "\\N")
_FRACTION = r"^-?\d*[.,]\d+(e-\d+)?$"


class ActionDecoder:
    """A discrete action is packed like a feature of that name, so that its id can wait for the whole log."""

    def __init__(self, spec: Spec, layout: Layout, features: FeatureDecoder) -> None:
        self._spec, self._layout, self._features = spec, layout, features
        names = spec.actions.names or []
        is_by_id = layout.integer_actions and not any(map(spells_integer, names))
        self._name_of_id = {str(place): name for place, name in enumerate(names)} if is_by_id else {}

    def chosen(self, columns: Columns, role: str, taken: Collection[str]) -> pa.Array:
        if self._layout.action_kind == "features":
            return self._features.role(columns, self._layout.features[role], taken)
        name = self._layout.roles[role]
        names = self._names(columns.or_nulls(name), name, columns.untyped)
        if self._layout.action_kind == "open":
            return self._as_logged(names, name)
        self._check_no_fractions(names, name)
        valid = is_valid(names)
        return pack(valid.astype(np.int64), entries_of(self._keys(without_nulls(names)), 1.0), valid)

    def possible(self, column: Column, name: str) -> pa.Array:
        counts, items, valid = list_items(column, name, AS_LIST)
        with items_of(counts):
            if self._layout.action_kind == "features":
                return lists(self._features.cells(items, name, self._layout.features["action"]), counts, valid)
            if self._spec.actions.masks:
                allowed = scalars.flags(items, name).astype(np.float32)
            elif (names := self._names(items, name, False)).null_count:
                raise CellError(int(is_valid(names).argmin()), f'"{name}" lists an empty action.\n{AS_LIST}')
            elif self._layout.action_kind == "open":
                return lists(self._as_logged(names, name), counts, valid)
            else:
                return pack(counts, entries_of(self._keys(names), 1.0), valid)
        return pack(counts, entries_of(self._mask_keys(counts, name), allowed), valid)

    def _names(self, column: Column, name: str, untyped: bool) -> pa.Array:
        names = scalars.texts(column, name, untyped)
        if untyped and self._layout.integer_actions:
            names = scalars.nulled(names, to_numpy(pc.is_in(names, pa.array(NO_ACTION))))
        return names

    def _check_no_fractions(self, names: pa.Array, name: str) -> None:
        """A continuous action may have been whole in each row sampled."""
        actions = self._spec.actions
        is_guess = self._layout.integer_actions and actions.kind == "auto" and not (actions.names or actions.masks)
        if is_guess and scalars.matches(names.unique(), _FRACTION).any():
            row = int(scalars.matches(names, _FRACTION).argmax())
            raise CellError(
                row,
                f'"{name}" is {names[row]}, and the rows sampled have integers.\n'
                "Set actions.kind: features if it is continuous, or else discrete.",
            )

    def _keys(self, names: pa.Array) -> np.ndarray:
        encoded = names.dictionary_encode()
        key = self._features.vocabulary.key
        keys = [key(self._name_of_id.get(name, name)) for name in encoded.dictionary.to_pylist()]
        return np.array(keys, np.uint32).take(to_numpy(encoded.indices))

    def _mask_keys(self, counts: Ints, name: str) -> np.ndarray:
        names = self._spec.actions.names or list(map(str, range(counts.max(initial=0))))
        if (wrong := (counts != len(names)) & (counts > 0)).any():
            row = int(wrong.argmax())
            raise CellError(
                row,
                f'"{name}" is a mask of {counts[row]}, and there are {len(names)} actions.\n'
                "Log one 0 or 1 for each action, in the order of actions.names.",
            )
        return np.array(list(map(self._features.vocabulary.key, names)), np.uint32).take(places(counts))

    def _as_logged(self, names: pa.Array, name: str) -> pa.Array:
        if not self._layout.integer_actions:
            return names
        numbers = scalars.integers(names, name)
        if (wrong := is_valid(names) & ~to_numpy(pc.equal(numbers.cast(pa.string()), names), False)).any():
            row = int(wrong.argmax())
            raise CellError(
                row,
                f'"{name}" is {scalars.cell(names, row)}, and the rows sampled have integers.\n'
                f"Set columns.types: {{{self._layout.roles['action']}: string}}.",
            )
        return numbers
