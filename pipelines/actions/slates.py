"""A slate is one decision that shows an ordered list of items. The items have ids, or else stay as they were logged."""

from abc import abstractmethod
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import listing
from rlprep.pipelines.actions.base import ActionSpace, Choices, FittedActions
from rlprep.pipelines.actions.discrete import DiscreteActions
from rlprep.pipelines.actions.open import OpenActions, places_among, show_logged
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import Column
from rlprep.pipelines.decode.features import FeatureDecoder, items_of, list_items
from rlprep.pipelines.decode.labels import Labels
from rlprep.pipelines.decode.positions import lengths_differ
from rlprep.pipelines.decode.vocabulary import Token
from rlprep.pipelines.kernels.packed import count_keys, entries_of, pack, unpack
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows
from rlprep.pipelines.kernels.segments import (
    Flags,
    Ints,
    as_float32,
    is_valid,
    lists,
    owners,
    places,
    sums,
    to_numpy,
    unlist,
)
from rlprep.schemas.tables import SLATE_COLUMNS


def slate_items(column: Column, name: str) -> tuple[Ints, Column, Flags]:
    remedy = f'Log a slate as a list, such as ["a", "b"], or split it with input.derive: string_split({name}, \'|\').'
    return list_items(column, name, remedy)


class Slates(ActionSpace):
    """This holds what slates of either kind share, which is the rewards and propensities of their positions."""

    is_slate = True
    has_null_next = False
    own_columns = (*SLATE_COLUMNS, "slate_mask", "next_slate_mask")  # the loader adds the masks

    @abstractmethod
    def measure(self, slates: pa.Array, tokens: list[Token]) -> tuple[Ints, Flags]:
        """Return the length of each decoded slate, and mark those of their items that are null."""

    def faults(self, rows: EpisodeRows, tokens: list[Token]) -> dict[str, Flags]:
        lengths, is_null = self.measure(rows.columns["action"], tokens)
        faults = {"missing_action": sums(is_null, lengths).take(rows.index) > 0}
        if "next_action" in rows:
            next_lengths, is_null = self.measure(rows.columns["next_action"], tokens)
            goes_on = ~self.is_terminal(rows.columns)
            faults["missing_action"] |= (goes_on & (sums(is_null, next_lengths) > 0)).take(rows.index)
        for name, reason in (("slate_rewards", "bad_reward"), ("slate_probabilities", "bad_probability")):
            if name in rows:
                counts, items = unlist(rows.columns[name])
                logged = to_numpy(items, 1.0)
                stored = as_float32(logged)
                is_good = np.isfinite(stored) if reason == "bad_reward" else (stored > 0) & (logged <= 1)
                is_bad = lengths_differ(rows.columns[name], lengths) | (sums(~is_good, counts) > 0)
                faults[reason] = is_bad.take(rows.index) & rows.has("action")  # a closing row has no slate
        return super().faults(rows, tokens) | faults

    def by_position(self, rows: Arrays, action: pa.Array) -> Arrays:
        """A step whose reward is null, as it may be beside a reward log, gets a 0 for each position."""
        columns = {name: rows[name] for name in SLATE_COLUMNS if name in rows}
        if (rewards := columns.get("slate_rewards")) is not None and rewards.null_count:
            lengths = unlist(action)[0]
            items = np.zeros(lengths.sum())
            items[is_valid(rewards).repeat(lengths)] = to_numpy(rewards.flatten())
            columns["slate_rewards"] = lists(pa.array(items), lengths)
        return columns


class IdSlates(Slates, DiscreteActions):
    """Each item is packed as a discrete action is, with its position from 1 as the value, so that order counts."""

    def decode(self, values: Column, name: str, untyped: bool, features: FeatureDecoder) -> pa.Array:
        counts, items, valid = slate_items(values, name)
        with items_of(counts):
            keys = self._keys(Labels.of(scalars.texts(items, name).fill_null("")), features.vocabulary)
        return pack(counts, entries_of(keys, places(counts) + 1.0), valid)

    def measure(self, slates: pa.Array, tokens: list[Token]) -> tuple[Ints, Flags]:
        counts, entries = unpack(slates)
        return counts, np.array([not name for name, _ in tokens], bool)[entries["key"]]

    def names_next_action(self, rows: EpisodeRows, tokens: list[Token]) -> Flags:
        return ~self.is_terminal(rows.columns)[rows.index]

    def count_taken(self, steps: EpisodeRows, tokens: list[Token]) -> Counter[str]:
        shown = np.unique(_with_rows(*unpack(steps["action"])))
        return count_keys(shown.astype(np.uint32), [name for name, _ in tokens])

    def columns(self, choices: Choices, fitted: FittedActions) -> Arrays:
        counts, entries = unpack(choices.action)
        ids = lists(pa.array(fitted.ids.take(entries["key"])), counts)
        return {f"{choices.prefix}action": ids} | self._masks(choices, fitted)

    @staticmethod
    def describe(names: list[str]) -> str:
        return f"slates, drawn from {len(names):,} items: {listing(names, 8)}"

    @staticmethod
    def show(names: list[str], row: dict[str, Any]) -> str:
        return show_logged([names[item] for item in row["action"]])

    def _not_possible(self, rows: EpisodeRows) -> Flags:
        counts, options = unpack(rows.columns["possible"])
        lengths, items = unpack(rows.columns["action"])
        allowed = np.append(np.sort(_with_rows(counts, options)[options["value"] != 0]), np.iinfo(np.int64).max)
        shown = _with_rows(lengths, items)
        return rows.has("possible") & (sums(allowed[allowed.searchsorted(shown)] != shown, lengths)[rows.index] > 0)


class OpenSlates(Slates, OpenActions):
    def decode(self, values: Column, name: str, untyped: bool, features: FeatureDecoder) -> pa.Array:
        counts, items, valid = slate_items(values, name)
        with items_of(counts):
            return lists(self._items(items, name, False), counts, valid)

    def measure(self, slates: pa.Array, tokens: list[Token]) -> tuple[Ints, Flags]:
        counts, items = unlist(slates)
        return counts, ~is_valid(items)

    def columns(self, choices: Choices, fitted: FittedActions) -> Arrays:
        """Add `action_index` for the step itself, which holds each item's first place among the candidates, or -1."""
        counts, items = unlist(choices.action)
        columns = ActionSpace.columns(self, choices, fitted) | {f"{choices.prefix}action": lists(items, counts)}
        if not choices.prefix:
            columns["action_index"] = lists(pa.array(places_among(items, owners(counts), choices.possible)), counts)
        return columns

    @staticmethod
    def describe(names: list[str]) -> str:
        return "slates of open items, as logged"


def _with_rows(counts: Ints, entries: np.ndarray) -> Ints:
    """Return each entry's row and key as one number."""
    return owners(counts) << 32 | entries["key"]
