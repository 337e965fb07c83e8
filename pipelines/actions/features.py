"""Feature actions are described by numbers, as a continuous control or the properties of an item are."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import listing
from rlprep.pipelines.actions.base import ActionSpace, Choices, FittedActions
from rlprep.pipelines.decode.columns import Column, Columns
from rlprep.pipelines.decode.features import FeatureDecoder
from rlprep.pipelines.decode.layout import passed
from rlprep.pipelines.decode.vocabulary import Token
from rlprep.pipelines.kernels.dense import show_features
from rlprep.pipelines.kernels.packed import count_keys
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows
from rlprep.pipelines.kernels.segments import Flags, is_list, owners, to_numpy, unlist
from rlprep.schemas.tables import ACTION_ID
from rlprep.transform.normalization import Feature
from rlprep.transform.stored import Fit


class FeatureActions(ActionSpace):
    is_packed = has_features = keeps_last_next_action = True
    has_null_next = False

    def decode(self, values: Column, name: str, untyped: bool, features: FeatureDecoder) -> pa.Array:
        return features.cells(values, name, self.layout.features["action"])

    def decode_chosen(self, columns: Columns, role: str, features: FeatureDecoder, taken: Collection[str]) -> pa.Array:
        return features.role(columns, self.layout.features[role], taken)

    def may_log_density(self, rows: EpisodeRows) -> Flags | bool:
        return "possible" not in rows or unlist(rows.columns["possible"])[0].take(rows.index) == 0

    def count_taken(self, steps: EpisodeRows, tokens: list[Token]) -> Counter[str]:
        """Only actions from a catalogue have ids to count. An item counts once for each slate that shows it."""
        if ACTION_ID not in self.layout.roles:
            return Counter()
        ids = steps[passed(ACTION_ID)]
        counts, items = unlist(ids) if is_list(ids.type) else (np.ones(len(ids), np.int64), ids)
        encoded = items.cast(pa.string()).dictionary_encode(null_encoding="encode")
        shown = np.unique(owners(counts) << 32 | to_numpy(encoded.indices))
        return count_keys(shown.astype(np.uint32), encoded.dictionary.to_pylist())

    def adopt(self, given: Fit, own_features: set[str], normalize: bool | str) -> Fit:
        """Separate the features of actions from those of states, which ReAgent's parameters may list together."""
        moved = [each for each in given.state_features or () if each.name in own_features]
        if given.action_features is not None or not moved:
            return given
        if normalize == "states":
            moved = [replace(each, type=None, possible_values=None) for each in moved]
        states = [each for each in given.state_features or () if each.name not in own_features]
        return Fit(states, moved, ids=given.ids)

    def is_settled_by(self, given: Fit) -> bool:
        return bool(given.action_features)

    def fit(self, tokens: list[Token], fit_features: Callable[[], list[Feature]]) -> Fit:
        return Fit(action_features=fit_features())

    def columns(self, choices: Choices, fitted: FittedActions) -> Arrays:
        columns = fitted.features.columns(f"{choices.prefix}action", choices.action, choices.mdp_id)
        if choices.possible is not None:
            columns |= fitted.features.columns(f"possible_{choices.prefix}actions", choices.possible, choices.mdp_id)
        return columns

    @staticmethod
    def describe(names: list[str]) -> str:
        return f"{len(names):,} features: {listing(names, 8)}"

    @staticmethod
    def show(names: list[str], row: dict[str, Any]) -> str:
        return show_features(names, row, "action")
