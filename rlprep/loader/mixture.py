"""This module draws each batch from several datasets, in fixed proportions."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from numbers import Real
from typing import Any, Self, Unpack

import numpy as np

from rlprep.errors import InputError, listing
from rlprep.loader.actions import ActionOptions
from rlprep.loader.batch import Batch
from rlprep.loader.batches import RowStream, TableRows
from rlprep.loader.columns import concatenate, take
from rlprep.loader.dataset import Dataset, stored_of
from rlprep.loader.order import Order, generator, whole_number
from rlprep.loader.position import Saved, refuse_changes, states_in
from rlprep.loader.schedule import Left, Schedule, left_after

_SHUFFLE_OF_A_BATCH = 2**32  # no epoch has this number, so its draws are not those of an epoch's order
_FIXED = {"shuffle": True, "repeat": True, "epoch": 0}


def mix(datasets: Sequence[Dataset], weights: Sequence[float] | None = None) -> "Mixture":
    """Mix datasets with the same features, actions and transform. Without weights, each has an equal share."""
    if not isinstance(datasets, list | tuple) or not datasets or not all(isinstance(d, Dataset) for d in datasets):
        raise InputError("mix takes a list of datasets.\nWrite rlprep.mix([rlprep.load(A), rlprep.load(B)]).")
    given = [1] * len(datasets) if weights is None else list(weights) if isinstance(weights, Iterable) else []
    are_numbers = all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in given)
    if len(given) != len(datasets) or not are_numbers or not any(given):
        raise InputError(
            f"weights is {weights!r}.\nGive a number for each of the {len(datasets)} datasets: none below 0, not all 0."
        )
    first = _meaning(datasets[0])
    for number, data in enumerate(datasets[1:], 1):
        if differing := [name for name, value in _meaning(data).items() if value != first[name]]:
            own, other = (str(stored_of(each).folder) for each in (data, datasets[0]))
            remedy = f"Build {own} with features.from: {other}, and the same actions.names."
            if own == other:
                remedy = "Load both from one version, and tell them apart with split or days."
            raise InputError(
                f"datasets 0 and {number} differ in their {differing[0]}, so their columns do not mean the same.\n"
                + remedy
            )
    return Mixture(list(datasets), [float(weight) for weight in given])


def _meaning(data: Dataset) -> dict[str, Any]:
    """Return all that decides which number stands for what."""
    from rlprep.transform.serving import read_fit

    stored = stored_of(data)
    fit = read_fit(stored.folder.locate(stored.manifest.transform))
    spaces = {space: [replace(each, statistics=None) for each in own] for space, own in fit.by_space.items()}
    return {
        "features": data.features,
        "actions": (stored.manifest.action_kind, data.actions),
        "transform": (spaces, {name: (ids.length, ids.data) for name, ids in fit.ids.items()}),
    }


class Mixture:
    """A mixture gives the transitions of several datasets. `rlprep.mix` makes it."""

    def __init__(self, datasets: list[Dataset], weights: list[float]) -> None:
        self._datasets, self._weights = datasets, weights

    def batches(
        self,
        batch_size: int,
        *,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        columns: Sequence[str] | None = None,
        **form: Unpack[ActionOptions],
    ) -> "MixedBatches":
        """Iterate without end. `source` is the place of each row's dataset, which repeats in shuffled epochs."""
        for name, value in form.items():
            if name in _FIXED and repr(value) != repr(_FIXED[name]):  # 1 equals True, and means one epoch
                raise InputError(
                    f"a mixture is always shuffled and never ends, so it cannot take {name}={value!r}.\n"
                    "Leave it out. Another seed gives another order."
                )
        order = Order(batch_size, seed=seed, rank=rank, world_size=world_size, repeat=True)
        schemas = [stored_of(data).table("transitions").schema for data in self._datasets]
        if columns is None:
            columns = [name for name in schemas[0].names if all(name in schema.names for schema in schemas)]
        sources = [data._plan(batch_size, {"columns": columns, **form})[0] for data in self._datasets]
        for name in sources[0].names:
            if name == "source":
                raise InputError(
                    "the logged column 'source' has the name of one that these batches add.\n"
                    "Leave it out with columns=[...], or rename it in the log."
                )
            if len(kinds := dict.fromkeys(schema.field(name).type for schema in schemas)) > 1:
                raise InputError(
                    f"the datasets store {name!r} with different types: {listing(kinds)}.\n"
                    "Leave it out with columns=[...], or log it with one type."
                )
        return MixedBatches(sources, self._weights, order)


class MixedBatches(Iterator[Batch]):
    """However many batches have been given, each dataset's rows in them are as near to its share as they can be."""

    def __init__(self, sources: list[TableRows], weights: list[float], order: Order) -> None:
        self._sources, self._weights, self._order = sources, weights, order
        self._totals = [len(source.table) for source in sources]
        for number, (total, weight) in enumerate(zip(self._totals, weights, strict=True)):
            if weight and total < order.world_size:
                raise InputError(
                    f"dataset {number} has {total:,} transitions, and each of {order.world_size} ranks needs one.\n"
                    "Leave it out, or use fewer ranks."
                )
        self._lefts, self._done = [Left()] * len(sources), 0
        self._streams: list[RowStream] | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        size = self._order.batch_size
        before, after = self._shares(self._done * size), self._shares((self._done + 1) * size)
        # After a failure the streams are opened again, so that the next call tries the same batch.
        streams, self._streams = self._streams or self._open(before), None
        counts = np.subtract(after, before)
        parts = [stream.take(count) for stream, count in zip(streams, counts.tolist(), strict=True) if count]
        places = generator(self._order.seed, _SHUFFLE_OF_A_BATCH, self._order.rank, self._done).permutation(size)
        batch = self._sources[0].present(take(concatenate(parts), places))
        batch["source"] = np.repeat(np.arange(len(counts)), counts)[places]
        self._streams, self._done = streams, self._done + 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        """Return the iterator's position, as a few plain values that fit JSON."""
        return {
            "batches": self._done,
            "left": [left.to_json() for left in self._lefts],
            "version": [source.table.version for source in self._sources],
            **{name: getattr(self._order, name) for name in ("batch_size", "rank", "world_size")},
            **self._settings(),
        }

    def load_state_dict(self, state: Saved) -> None:
        """Go on from the position of one rank, or from a list with that of each. Their number may have changed."""
        states = states_in(state)
        for each in states:
            refuse_changes(each, self._settings())
        size, ranks = (whole_number(name, states[0].get(name), 1) for name in ("batch_size", "world_size"))
        done = {each.get("rank"): whole_number("batches", each.get("batches"), 0) for each in states}
        if len(states) > 1 and (len(states) != ranks or done.keys() != set(range(ranks))):
            raise InputError(f"these positions are not those of {ranks} ranks.\nGive one for each rank, or one alone.")
        counts = [done.get(rank, max(done.values())) for rank in range(ranks)]
        lefts = list(map(Left.from_json, states[0]["left"], self._totals))
        if (size, ranks) == (self._order.batch_size, self._order.world_size):
            self._lefts, self._done, self._streams = lefts, counts[self._order.rank], None
            return
        orders = [replace(self._order, rank=rank, world_size=ranks) for rank in range(ranks)]
        given = [self._shares(count * size) for count in counts]
        self._lefts = [
            left_after([(self._schedule(order, number, left), given[order.rank][number]) for order in orders])
            for number, left in enumerate(lefts)
        ]
        self._done, self._streams = 0, None

    def _settings(self) -> dict[str, Any]:
        data = [source.table.fingerprint() for source in self._sources]
        return {"data": data, "weights": self._weights, "seed": self._order.seed}

    def _shares(self, rows: int) -> list[int]:
        """Split a number of rows among the datasets. No share shrinks as the number grows."""
        shares, weights = [], list(map(Fraction, self._weights))
        for number, weight in enumerate(weights):
            shares.append(math.floor(rows * weight / sum(weights[number:]) + Fraction(1, 2)) if weight else 0)
            rows -= shares[-1]
        return shares

    def _schedule(self, order: Order, number: int, left: Left) -> Schedule:
        total = self._totals[number]
        # Each dataset has a shuffle of its own, and since batches cut across its epochs, only their borders matter.
        own = replace(order, batch_size=total or 1, seed=order.seed * len(self._sources) + number)
        return Schedule(own, total, left)

    def _open(self, given: list[int]) -> list[RowStream]:
        schedules = (self._schedule(self._order, number, left) for number, left in enumerate(self._lefts))
        return list(map(RowStream, self._sources, schedules, given))
