"""This module reads the episodes table, one episode at a time or in batches."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Unpack, overload

import numpy as np

from rlprep.errors import InputError
from rlprep.loader import stacks
from rlprep.loader.actions import ActionForm
from rlprep.loader.batch import Batch
from rlprep.loader.batches import Batches, TableRows
from rlprep.loader.chosen import choose, row_numbers
from rlprep.loader.columns import Columns, take
from rlprep.loader.order import Order, OrderOptions, draw, whole_number
from rlprep.loader.steps import StepForm
from rlprep.loader.table import Table
from rlprep.loader.trajectory import Trajectory, to_trajectory
from rlprep.loader.windows import Windows
from rlprep.schemas.manifest import Manifest
from rlprep.schemas.tables import id_columns

_MASKS = {"step_mask", "state_mask"}


class Episodes(Sequence[Trajectory]):
    """This sequence has the episodes in stored order, and reads each when it is asked for."""

    def __init__(self, table: Table, manifest: Manifest, trust: bool) -> None:
        self._table, self._manifest, self._trust = table, manifest, trust
        ids = manifest.inferred.get("id_lengths", ())
        self._observations = [*manifest.inferred.get("observations", ()), *(f"{name}_ids" for name in ids)]
        self._states = frozenset({"state_features", "state_features_presence", "raw_state_features"}).union(
            self._observations, id_columns(ids)
        )
        self._last_read: tuple[int, Columns] = (-1, {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Episodes, (self._table, self._manifest, self._trust)

    def __repr__(self) -> str:
        return f"<{len(self):,} episodes of {self._table.folder}>"

    def __len__(self) -> int:
        return len(self._table)

    @overload
    def __getitem__(self, index: int) -> Trajectory: ...

    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> "Episodes": ...

    def __getitem__(self, index: Any) -> "Trajectory | Episodes":
        if isinstance(index, slice):
            return Episodes(self._table.sliced(index), self._manifest, self._trust)
        if np.ndim(index):
            rows = row_numbers(index, len(self))
            return Episodes(self._table.with_rows(lambda stored: choose(stored, rows)), self._manifest, self._trust)
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no episode {index} among {len(self):,}")
        names, form = self._form(None, padded=False, one_hot_action=False)
        episode = form(self._read(range(len(self))[index], names))[0]
        return to_trajectory(episode, self._observations, self._trust)

    @cached_property
    def dataset(self) -> Any:
        """Read these episodes into a Hugging Face `Dataset` in memory, with the stored columns."""
        return self._table.to_hf()

    def batches(
        self,
        batch_size: int,
        *,
        padded: bool = False,
        columns: Sequence[str] | None = None,
        one_hot_action: bool = False,
        **order: Unpack[OrderOptions],
    ) -> Batches:
        """Iterate over whole episodes. Each column has an entry for each, or is `padded` to the longest."""
        names, form = self._form(columns, padded, one_hot_action)
        return Batches(TableRows(self._table_for(order), names, form), Order(batch_size, **order))

    def sample(
        self,
        n: int,
        seed: int | None = None,
        *,
        padded: bool = False,
        columns: Sequence[str] | None = None,
        one_hot_action: bool = False,
    ) -> Batch:
        """Return one batch of `n` whole episodes, drawn with replacement."""
        names, form = self._form(columns, padded, one_hot_action)
        return form(self._table.take(draw(n, seed, len(self)), names))

    def windows(
        self,
        batch_size: int,
        *,
        length: int,
        stride: int = 1,
        drop_short: bool = False,
        pad: Literal["right", "left"] = "right",
        returns_to_go: bool = False,
        columns: Sequence[str] | None = None,
        one_hot_action: bool = False,
        **order: Unpack[OrderOptions],
    ) -> Batches:
        """Iterate over runs of `length` steps. One that its episode's end cuts short is padded, or dropped.

        `returns_to_go` adds the undiscounted sum of the rewards from each step to the end of its episode.
        """
        if pad not in ("right", "left"):
            raise InputError(f'pad is {pad!r}.\nChoose "right" or "left".')
        if returns_to_go and "reward" not in self._table.schema.names:
            raise InputError("returns_to_go needs rewards, and these are demonstrations.\nLeave it out.")
        length, stride = whole_number("length", length, 1), whole_number("stride", stride, 1)
        if columns is None:
            columns = [name for name in self._table.schema.names if name != "total_reward"]
        names, form = self._form(columns, True, one_hot_action, length)
        form.check(names, {"window_start", "step_index", *["returns_to_go"] * returns_to_go})
        form = replace(form, pads_left=pad == "left")
        read = list(dict.fromkeys([*names, *["reward"] * returns_to_go]))
        cuts = (self._states, length, stride, drop_short, returns_to_go, frozenset(names))
        return Batches(Windows(self._table_for(order), read, form, *cuts), Order(batch_size, **order))

    def steps(
        self,
        batch_size: int,
        *,
        history: int = 1,
        chunk: int = 1,
        columns: Sequence[str] | None = None,
        one_hot_action: bool = False,
        **order: Unpack[OrderOptions],
    ) -> Batches:
        """Iterate over single steps, each with its last `history` states and its next `chunk` actions.

        Past an end of the episode the edge repeats, and `history_mask` or `chunk_mask` is false.
        """
        history, chunk = whole_number("history", history, 1), whole_number("chunk", chunk, 1)
        names, form = self._form(["mdp_id", *self._table.names(columns)], False, one_hot_action)
        form.check(names, stacks.ADDED)
        present = stacks.StackForm(form.actions, self._states)
        rows = stacks.Stacks(self._table_for(order), names, present, self._states, history, chunk)
        return Batches(rows, Order(batch_size, **order))

    def _table_for(self, order: OrderOptions) -> Table:
        return self._table.in_any_order if order.get("shuffle", True) else self._table

    def _form(
        self, columns: Sequence[str] | None, padded: bool, one_hot_action: bool, steps: int | None = None
    ) -> tuple[list[str], StepForm]:
        names = list(dict.fromkeys([*self._table.names(columns), "length"]))
        actions = ActionForm.choose(self._table.schema, self._manifest, names, one_hot_action)
        form = StepForm(actions, self._states, padded, steps)
        form.check(names, _MASKS if padded else set())
        return names, form

    def _read(self, row: int, names: list[str]) -> Columns:
        """Read one episode, and keep its row group, which probably holds the next one that is asked for."""
        if self._table.is_small:
            return self._table.take(np.array([row]), names)
        number = int(np.searchsorted(self._table.edges, row, side="right")) - 1
        held, group = self._last_read
        if held != number:
            group = self._table.read([number], names)
            self._last_read = number, group
        return take(group, np.array([row - self._table.edges[number]]))
