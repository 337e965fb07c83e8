"""This module puts the steps of several episodes into one batch, as lists or padded."""

from dataclasses import dataclass

import numpy as np

from rlprep.errors import InputError
from rlprep.loader.actions import ActionForm
from rlprep.loader.batch import Batch
from rlprep.loader.columns import Columns, Ragged, as_lists, finish, length_mask, pad


@dataclass(frozen=True)
class StepForm:
    """This holds the user's options for episodes. Calling it with the columns of some episodes returns their batch."""

    actions: ActionForm
    states: frozenset[str]  # the columns that also hold the state after the last step
    padded: bool
    steps: int | None = None  # to pad to; None: the batch's longest
    pads_left: bool = False

    def check(self, names: list[str], added: set[str]) -> None:
        """Refuse a stored column that has the name of one that the batches add."""
        if taken := sorted(added.intersection(names)):
            raise InputError(
                f"the logged column {taken[0]!r} has the name of one that these batches add.\n"
                "Leave it out with columns=[...], or rename it in the log."
            )

    def __call__(self, episodes: Columns) -> Batch:
        steps = self.steps or int(episodes["length"].max())
        shaped = {}
        # States are moved as far as their steps, so that each stays beside the action that was taken in it.
        before = (steps - episodes["length"]) * self.pads_left

        def mask_of(lengths: np.ndarray, width: int) -> np.ndarray:
            return length_mask(before + lengths, width) & ~length_mask(before, width)

        actions = self.actions.sized_for(
            {name: each.values for name, each in episodes.items() if isinstance(each, Ragged)}
        )
        for name, column in episodes.items():
            if not isinstance(column, Ragged):
                shaped[name] = finish(column)
                continue
            values = actions({name: column.values})
            if not self.padded:
                shaped.update(as_lists(values, column.lengths).items())
                continue
            mask = mask_of(column.lengths, steps + (name in self.states))
            shaped.update(pad(values, mask).items())
            if name in self.states:
                shaped["state_mask"] = mask
        if self.padded:
            shaped["step_mask"] = mask_of(episodes["length"], steps)
        return Batch._of(shaped)
