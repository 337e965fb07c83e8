"""With `actions.lookup`, each item of a slate is a feature action, as each candidate is."""

from collections.abc import Collection
from typing import Any

import pyarrow as pa

from rlprep.errors import listing
from rlprep.pipelines.actions.features import FeatureActions
from rlprep.pipelines.actions.open import shortened
from rlprep.pipelines.actions.slates import Slates
from rlprep.pipelines.decode.columns import Columns
from rlprep.pipelines.decode.features import FeatureDecoder
from rlprep.pipelines.decode.vocabulary import Token
from rlprep.pipelines.kernels.dense import show_features
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import Flags, Ints, is_valid, unlist


class FeatureSlates(Slates, FeatureActions):
    def decode_chosen(self, columns: Columns, role: str, features: FeatureDecoder, taken: Collection[str]) -> pa.Array:
        (name,) = self.layout.features[role].columns
        return self.decode_possible(columns.or_nulls(name), name, features)

    def measure(self, slates: pa.Array, tokens: list[Token]) -> tuple[Ints, Flags]:
        counts, items = unlist(slates)
        return counts, ~is_valid(items)

    def may_log_density(self, rows: EpisodeRows) -> bool:
        return False

    @staticmethod
    def describe(names: list[str]) -> str:
        return f"slates of items with {len(names):,} features: {listing(names, 8)}"

    @staticmethod
    def show(names: list[str], row: dict[str, Any]) -> str:
        items = zip(row.get("action", ()), row.get("action_presence", ()), strict=True)
        shown = (show_features(names, {"item": item, "item_presence": present}, "item") for item, present in items)
        return shortened(" ".join(f"[{each}]" for each in shown))
