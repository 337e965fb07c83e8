"""This module puts actions and their candidates into the form that a model asks for, such as one-hot or padded."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn, TypedDict

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError
from rlprep.loader.batch import Batch
from rlprep.loader.columns import Columns, Ragged, as_lists, finish, length_mask, pad
from rlprep.loader.order import whole_number
from rlprep.loader.slates import FILLERS_BY_KIND, longest_slate, padded_slates
from rlprep.schemas.manifest import Manifest

_CANDIDATES = ("possible_actions", "possible_next_actions")


class ActionOptions(TypedDict, total=False):
    one_hot_action: bool
    candidates: Literal["padded", "flat", "lists"]
    width: int | None
    next_pairs: bool
    slate_size: int | None


class FlatBatch(Batch):
    """The candidates of all rows lie end to end in this batch, so its columns do not share their first axis."""

    def __len__(self) -> int:
        return len(next(self[key] for name in _CANDIDATES if (key := f"{name}_lengths") in self))

    def _by_row(self) -> NoReturn:
        raise InputError('rows cannot be picked from a batch with flat candidates.\nUse candidates="padded".')


@dataclass(frozen=True)
class ActionForm:
    """This holds the user's options for actions. Calling it with the columns of some rows returns their batch."""

    one_hot: int  # the number of actions; 0: leave the ids
    candidates: str
    width: int | None
    next_pairs: bool
    fillers: dict[str, int] | None = None  # for slates, what pads each of their columns
    slate_size: int | None = None  # None: the longest in the batch

    @classmethod
    def choose(
        cls,
        schema: pa.Schema,
        manifest: Manifest,
        names: list[str],
        one_hot_action: bool = False,
        candidates: str | None = None,
        width: int | None = None,
        next_pairs: bool = False,
        slate_size: int | None = None,
    ) -> "ActionForm":
        """Check the user's options against the stored `schema` and the `names` of the columns that will be read.

        The columns alone decide: ids come with a mask of the possible actions, and features with their presence.
        """
        has_ids, has_features = ("possible_actions_mask" in schema.names), ("action_presence" in schema.names)
        form = candidates or ("padded" if has_features or width is not None else "lists")
        if form not in ("padded", "flat", "lists"):
            raise InputError(f'candidates is {form!r}.\nChoose "padded", "flat" or "lists".')
        if one_hot_action and not has_ids:
            raise InputError("one_hot_action needs discrete actions, and these have no ids.\nLeave it out.")
        if (candidates or width is not None) and not set(_CANDIDATES) & set(names):
            raise InputError("candidates and width need the column possible_actions.\nInclude it, or leave them out.")
        if width is not None and form != "padded":
            raise InputError(f"candidates={form!r} has no width.\nLeave one of the two out.")
        if next_pairs and not (has_features and {"next_state_features", "possible_next_actions"} <= set(names)):
            raise InputError(
                "next_pairs needs feature actions, next_state_features and possible_next_actions.\n"
                "Include those columns, or leave it out."
            )
        width = None if width is None else whole_number("width", width, 1)
        fillers = FILLERS_BY_KIND.get(manifest.action_kind)
        if slate_size is not None and not fillers:
            raise InputError("slate_size needs slates, and these actions are none.\nLeave it out.")
        slate_size = None if slate_size is None else whole_number("slate_size", slate_size, 1)
        return cls(len(manifest.actions) if one_hot_action else 0, form, width, next_pairs, fillers, slate_size)

    def sized_for(self, columns: Columns) -> "ActionForm":
        """Return a form that pads all of these columns' slates alike."""
        if not self.fillers or self.slate_size:
            return self
        return replace(self, slate_size=longest_slate(columns, self.fillers))

    def __call__(self, columns: Columns) -> Batch:
        shaped: dict[str, Any] = {}
        slate_size = self.sized_for(columns).slate_size
        for name, column in columns.items():
            if name.removesuffix("_presence") in _CANDIDATES:
                shaped.update(self._shape(name, column))
            elif slate_size and self.fillers and name in self.fillers:
                shaped.update(padded_slates(name, column, slate_size, self.fillers[name]))
            else:
                shaped[name] = finish(column)
            if self.one_hot and name in ("action", "next_action"):
                shaped[name] = (shaped[name][..., None] == np.arange(self.one_hot)).astype(np.float32)
        if self.next_pairs:
            offered = columns["possible_next_actions"]
            states = np.repeat(columns["next_state_features"], offered.lengths, axis=0)
            pairs = Ragged(np.hstack([states, offered.values]), offered.starts, offered.lengths, offered.is_null)
            shaped.update(self._shape("next_pairs", pairs))
        return (FlatBatch if self.candidates == "flat" else Batch)._of(shaped)

    def _shape(self, name: str, column: Ragged) -> dict[str, Any]:
        """Return a column of candidates as lists, end to end with their lengths, or padded with their mask."""
        values, lengths = finish(column.values), column.lengths
        if self.candidates == "lists":
            return {name: as_lists(values, lengths, column.is_null)}
        if self.candidates == "flat":
            return {name: values} | ({f"{name}_lengths": lengths} if name in _CANDIDATES else {})
        widest = int(lengths.max(initial=1))  # a max over candidates needs one place, even if it is masked
        if self.width and widest > self.width:
            raise InputError(f"a row has {widest} {name}, but width is {self.width}.\nRaise width, or leave it out.")
        mask = length_mask(lengths, self.width or widest)
        return {name: pad(values, mask)} | ({f"{name}_mask": mask} if name in _CANDIDATES else {})
