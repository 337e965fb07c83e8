"""Discrete actions are published as ids, with masks of the possible ones."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.arrays import without_nulls
from rlprep.errors import InputError, listing
from rlprep.pipelines.actions.base import AS_LIST, ActionSpace, Choices, FittedActions
from rlprep.pipelines.actions.names import action_names, possible_labels
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, Column
from rlprep.pipelines.decode.features import FeatureDecoder, items_of, list_items
from rlprep.pipelines.decode.labels import Labels
from rlprep.pipelines.decode.vocabulary import Token, Vocabulary
from rlprep.pipelines.kernels.dense import vectors
from rlprep.pipelines.kernels.packed import count_keys, entries_of, pack, rows_with, unpack
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows
from rlprep.pipelines.kernels.segments import Flags, Ints, is_valid, matches, places, sums
from rlprep.schemas.limits import MAX_ACTIONS
from rlprep.transform.normalization import Feature
from rlprep.transform.stored import Fit
from rlprep.transform.values import ranked, spells_integer

_FRACTION = r"^-?\d*[.,]\d+(e-\d+)?$"
_LARGEST_OWN_ID = 1023


class DiscreteActions(ActionSpace):
    """An action is packed like a feature of that name, so that its id can wait until the whole log has been seen."""

    is_packed = has_ids = True
    has_null_next = False

    def decode(self, values: Column, name: str, untyped: bool, features: FeatureDecoder) -> pa.Array:
        names = action_names(values, name, untyped, self.layout.integer_actions)
        self._check_no_fractions(names, name)
        valid, keys = is_valid(names), self._keys(Labels.of(without_nulls(names)), features.vocabulary)
        return pack(valid.astype(np.int64), entries_of(keys, 1.0), valid)

    def decode_possible(self, column: Column, name: str, features: FeatureDecoder) -> pa.Array:
        counts, items, valid = list_items(column, name, AS_LIST, as_stored=not self.options.masks)
        with items_of(counts):
            if not self.options.masks:
                keys = self._keys(possible_labels(items, name), features.vocabulary)
                return pack(counts, entries_of(keys, 1.0), valid)
            allowed = scalars.flags(items, name).astype(np.float32)
        return pack(counts, entries_of(self._mask_keys(counts, name, features.vocabulary), allowed), valid)

    def check_size(self, tokens: list[Token]) -> None:
        if len(tokens) > max(MAX_ACTIONS, len(self.names or ())) and not self._is_closed:
            raise InputError(
                f"the log has over {MAX_ACTIONS:,} distinct actions, and each would be a column of the masks.\n"
                "For a catalogue or free text, set actions.open: true."
            )

    def faults(self, rows: EpisodeRows, tokens: list[Token]) -> dict[str, Flags]:
        faults = {"unknown_action": self._unknown(rows, tokens)}
        return faults | ({"action_not_possible": self._not_possible(rows)} if "possible" in rows else {})

    def count_unknown(self, rows: EpisodeRows, tokens: list[Token]) -> Counter[str]:
        counts, is_unknown = Counter[str](), self._are_unknown(tokens)
        for name in filter(rows.__contains__, self.packed_columns):
            naming = rows.where(self.names_next_action(rows, tokens)) if name == "next_action" else rows
            entries = unpack(naming[name])[1]
            keys = entries["key"][is_unknown[entries["key"]] & (entries["value"] != 0)]
            counts.update(count_keys(keys, [action for action, _ in tokens]))
        return counts

    def allows_nothing(self, possible: pa.Array) -> Flags:
        counts, entries = unpack(possible)
        return is_valid(possible) & ((sums(entries["value"], counts) if self.options.masks else counts) == 0)

    def names_next_action(self, rows: EpisodeRows, tokens: list[Token]) -> Flags:
        """Mark the rows that name a next action. A value of -1, or any on a terminal row, names none."""
        is_minus_one, logged = np.array([name == "-1" for name, _ in tokens], bool), rows.columns["next_action"]
        return ~(self.is_terminal(rows.columns) | rows_with(logged, is_minus_one[unpack(logged)[1]["key"]]))[rows.index]

    def gives_possible_next(self, possible: pa.Array) -> Flags:
        """A final state that lists no action allows all of them, as a null does."""
        return ~self.allows_nothing(possible)

    def count_taken(self, steps: EpisodeRows, tokens: list[Token]) -> Counter[str]:
        return count_keys(_chosen_keys(steps.columns["action"])[steps.index], [name for name, _ in tokens])

    def is_settled_by(self, given: Fit) -> bool:
        return bool(self.options.names or given.actions)

    def fit(self, tokens: list[Token], fit_features: Callable[[], list[Feature]]) -> Fit:
        if self._is_closed:
            return Fit(actions=self.names)
        known = self.names or []
        new = {name for name, _ in tokens}.difference(known)
        own_ids = {name for name in new if re.fullmatch(r"0|[1-9][0-9]{0,3}", name) and int(name) <= _LARGEST_OWN_ID}
        are_own = all(name == self._name_of_id.get(str(at), str(at)) for at, name in enumerate(known))
        if own_ids and are_own and (known or own_ids == new):
            known, new = [*known, *map(str, range(len(known), max(map(int, own_ids)) + 1))], new - own_ids
        names = [*known, *ranked(new)]
        self.check_size([(name, None) for name in names])
        return Fit(actions=names)

    def columns(self, choices: Choices, fitted: FittedActions) -> Arrays:
        counts, entries = unpack(choices.action)
        ids = np.full(len(counts), -1)
        ids[counts > 0] = fitted.ids.take(entries["key"])
        return {f"{choices.prefix}action": pa.array(ids)} | self._masks(choices, fitted)

    @staticmethod
    def invariants(tables: Collection[str]) -> list[str]:
        return ["action_outside_mask", *(["no_next_action"] if "transitions" in tables else [])]

    @staticmethod
    def describe(names: list[str]) -> str:
        return f"{len(names):,} discrete: {listing(names, 8)}"

    @staticmethod
    def show(names: list[str], row: dict[str, Any]) -> str:
        return names[row["action"]]

    @property
    def _is_closed(self) -> bool:
        """Tell whether the actions are fixed beforehand, and no other gets an id."""
        return bool(self.names) and self.options.on_new != "extend"

    @cached_property
    def _name_of_id(self) -> dict[str, str]:
        """Map logged integers to names, if `actions.names` lists words and the integers are thus ids."""
        names = self.options.names or []
        is_by_id = self.layout.integer_actions and not any(map(spells_integer, names))
        return {str(place): name for place, name in enumerate(names)} if is_by_id else {}

    def _keys(self, labels: Labels, vocabulary: Vocabulary) -> np.ndarray:
        keys = [vocabulary.key(self._name_of_id.get(name, name)) for name in labels.names]
        return labels.spread(np.array(keys, np.uint32))

    def _masks(self, choices: Choices, fitted: FittedActions) -> Arrays:
        masks = np.zeros((len(choices.action), fitted.count), bool)
        masks[~choices.has_ended & (choices.possible is None or ~is_valid(choices.possible))] = True
        masks[:, list(fitted.unlaunched)] = False
        if choices.possible is not None:
            counts, entries = unpack(choices.possible)
            cells = (np.arange(len(counts)) * fitted.count).repeat(counts) + fitted.ids.take(entries["key"])
            masks.reshape(-1)[cells[entries["value"] != 0] if self.options.masks else cells] = True
        return {f"possible_{choices.prefix}actions_mask": vectors(masks)}

    def _mask_keys(self, counts: Ints, name: str, vocabulary: Vocabulary) -> np.ndarray:
        names = self.options.names or list(map(str, range(counts.max(initial=0))))
        shortest = min(self.shortest_mask or len(names), len(names))
        if (wrong := ((counts < shortest) | (counts > len(names))) & (counts > 0)).any():
            raise CellError(
                row := int(wrong.argmax()),
                f'"{name}" is a mask of {counts[row]}, and there are {len(names)} actions.\n'
                "Log one 0 or 1 for each action, in the order of actions.names.",
            )
        return np.array(list(map(vocabulary.key, names)), np.uint32).take(places(counts))

    def _check_no_fractions(self, names: pa.Array, name: str) -> None:
        """Refuse a continuous action that happened to be whole in each row sampled."""
        options = self.options
        is_guess = self.layout.integer_actions and options.kind == "auto" and not (options.names or options.masks)
        if is_guess and matches(names.unique(), _FRACTION).any():
            raise CellError(
                row := int(matches(names, _FRACTION).argmax()),
                f'"{name}" is {names[row]}, and the rows sampled have integers.\n'
                "Set actions.kind: features if it is continuous, or else discrete.",
            )

    def _are_unknown(self, tokens: list[Token]) -> Flags:
        known, is_fixed = set(self.names or ()), self.names is not None and self.options.on_new != "extend"
        return np.array([is_fixed and name not in known for name, _ in tokens], bool)

    def _unknown(self, rows: EpisodeRows, tokens: list[Token]) -> Flags:
        unknown, is_unknown = np.zeros(len(rows), bool), self._are_unknown(tokens)
        for name in ("action", "possible", "next_action", "possible_next") if is_unknown.any() else ():
            if name in rows:
                entries = unpack(rows.columns[name])[1]
                found = rows_with(rows.columns[name], is_unknown[entries["key"]] & (entries["value"] != 0))[rows.index]
                unknown |= found & self.names_next_action(rows, tokens) if name == "next_action" else found
        return unknown

    def _not_possible(self, rows: EpisodeRows) -> Flags:
        counts, options = unpack(rows.columns["possible"])
        is_chosen = (options["key"] == _chosen_keys(rows.columns["action"]).repeat(counts)) & (options["value"] != 0)
        return rows.has("action") & rows.has("possible") & (sums(is_chosen, counts).take(rows.index) == 0)


def _chosen_keys(actions: pa.Array) -> np.ndarray:
    """Return the key of each row's action, or 0 where it has none."""
    counts, entries = unpack(actions)
    keys = np.zeros(len(counts), np.uint32)
    keys[counts > 0] = entries["key"]
    return keys
