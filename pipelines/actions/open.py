"""Open actions, such as free text or items of a catalogue, are published as they were logged."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import take
from rlprep.pipelines.actions.base import AS_LIST, ActionSpace, Choices, FittedActions
from rlprep.pipelines.actions.names import action_names, possible_names
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, Column
from rlprep.pipelines.decode.features import FeatureDecoder, items_of, list_items
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import is_valid, lists, owners, places, to_numpy, unlist


class OpenActions(ActionSpace):
    def decode(self, values: Column, name: str, untyped: bool, features: FeatureDecoder) -> pa.Array:
        names = action_names(values, name, untyped, self.layout.integer_actions)
        if not self.layout.integer_actions:
            return names
        numbers = scalars.integers(names, name)
        if (wrong := is_valid(names) & ~to_numpy(pc.equal(numbers.cast(pa.string()), names), False)).any():
            raise CellError(
                row := int(wrong.argmax()),
                f'"{name}" is {scalars.cell(names, row)}, and the rows sampled have integers.\n'
                f"Set columns.types: {{{self.layout.roles['action']}: string}}.",
            )
        return numbers

    def decode_possible(self, column: Column, name: str, features: FeatureDecoder) -> pa.Array:
        counts, items, valid = list_items(column, name, AS_LIST)
        with items_of(counts):
            return lists(self.decode(possible_names(items, name), name, False, features), counts, valid)

    def columns(self, choices: Choices, fitted: FittedActions) -> Arrays:
        """Add `action_index` for the step itself, which is its action's first place among the candidates, or -1."""
        if choices.prefix:
            return super().columns(choices, fitted)
        index = np.full(len(choices.action), -1)
        if choices.possible is not None:
            counts, items = unlist(choices.possible)
            row = owners(counts)
            hits = np.flatnonzero(to_numpy(pc.equal(items, take(choices.action, row)), False))[::-1]
            index[row[hits]] = places(counts)[hits]
        return super().columns(choices, fitted) | {"action_index": pa.array(index)}

    @staticmethod
    def describe(names: list[str]) -> str:
        return "open, as logged"
