"""This defines what the stages ask of an action space. The defaults store each action as `decode` returns it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from rlprep.pipelines.decode.columns import Column, Columns
from rlprep.pipelines.decode.features import FeatureDecoder, items_of, list_items
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.decode.passthrough import unsized
from rlprep.pipelines.decode.vocabulary import Token
from rlprep.pipelines.kernels.dense import DenseFeatures
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows
from rlprep.pipelines.kernels.segments import Flags, Ints, is_valid, lists, to_numpy, unlist
from rlprep.schemas.spec import Actions
from rlprep.transform.normalization import Feature
from rlprep.transform.stored import Fit

AS_LIST = 'Log the possible actions as a list, such as ["up", "down"].'


@dataclass(frozen=True)
class Choices:
    """These are the chosen and the possible actions of some rows, on their way into a published table."""

    prefix: str  # "" for the step itself, or "next_" for the step that the transition leads to
    action: pa.Array  # null where there is no next action
    possible: pa.Array | None  # None if the log lists none
    has_ended: Flags  # the episode terminated before this choice
    mdp_id: pa.Array


@dataclass(frozen=True)
class FittedActions:
    """This holds what the fit has settled for packed actions."""

    features: DenseFeatures
    ids: Ints  # for each key of the vocabulary, its place in `Fit.actions`, or -1
    count: int  # of `Fit.actions`
    unlaunched: tuple[int, ...] = ()  # the ids that are not possible yet, even where a row lists no possible actions


@dataclass(frozen=True)
class ActionSpace(ABC):
    """An action space decodes, judges, fits, writes and shows actions. Its methods are in the order of a build."""

    is_packed: ClassVar[bool] = False  # `decode` returns packed entries, whose keys are in the "action" vocabulary
    has_features: ClassVar[bool] = False  # those entries are features, and may come from several columns
    has_ids: ClassVar[bool] = False  # actions are published as ids, with masks even if the log lists no possible ones
    keeps_last_next_action: ClassVar[bool] = False  # a joined log's next action is published on a terminal row too
    has_null_next: ClassVar[bool] = True  # the columns whose names begin with next_action are null where there is none
    is_slate: ClassVar[bool] = False  # an action is a list of items, whose rewards and propensities may be lists too
    own_columns: ClassVar[tuple[str, ...]] = ()  # the names that it reserves, beyond `schemas.tables.RESERVED`

    options: Actions
    layout: Layout
    names: list[str] | None  # the actions in id order, if the spec or an earlier build has fixed them
    shortest_mask: int | None = None  # a logged mask from before a launch may be this short

    @classmethod
    def feature_roles(cls) -> tuple[str, ...]:
        """Name the roles whose columns are found as features are, by lists and globs."""
        return ("action",) if cls.has_features else ()

    @classmethod
    def widening_roles(cls) -> tuple[str, ...]:
        """Name the optional roles that add columns to the dataset when the log has them."""
        return () if cls.has_ids else ("possible_actions", "possible_next_actions")

    @property
    def packed_columns(self) -> tuple[str, ...]:
        """Name the decoded columns whose keys are in the "action" vocabulary."""
        return ("action", "next_action", "possible", "possible_next") if self.is_packed else ()

    @abstractmethod
    def decode(self, values: Column, name: str, untyped: bool, features: FeatureDecoder) -> pa.Array:
        """Return one action for each logged value of the column `name`, and null where none was taken.

        `untyped` means that every value is text, as in CSV. Raise `CellError` for a value that must stop the build.
        """

    def decode_chosen(self, columns: Columns, role: str, features: FeatureDecoder, taken: Collection[str]) -> pa.Array:
        """Decode the role `action` or `next_action`. A glob must pass over the columns that are `taken`."""
        name = self.layout.roles[role]
        return self.decode(columns.or_nulls(name), name, columns.is_untyped(name), features)

    def decode_possible(self, column: Column, name: str, features: FeatureDecoder) -> pa.Array:
        """Decode a column that lists the possible actions of each row. Its strings may be dictionary-encoded."""
        counts, items, valid = list_items(column, name, AS_LIST)
        with items_of(counts):
            return lists(self.decode(items, name, False, features), counts, valid)

    def check_size(self, tokens: list[Token]) -> None:  # noqa: B027
        """Refuse a vocabulary that has grown too large."""

    def faults(self, rows: EpisodeRows, tokens: list[Token]) -> dict[str, Flags]:
        """Mark the rows whose actions send their episode to quarantine, by a reason from `schemas.tables.REASONS`.

        The decoded actions are `rows["action"]`, and the possible ones, if any were logged, are `rows["possible"]`.
        """
        return {}

    def count_unknown(self, rows: EpisodeRows, tokens: list[Token]) -> Counter[str]:
        """For each action that is outside the list fixed beforehand, count how often these rows name it."""
        return Counter()

    def may_log_density(self, rows: EpisodeRows) -> Flags | bool:
        """Mark the rows whose `action_probability` may be above 1."""
        return False

    def allows_nothing(self, possible: pa.Array) -> Flags:
        """Mark the rows that list their possible actions, and have none."""
        return is_valid(possible) & (unlist(possible)[0] == 0)

    def is_terminal(self, columns: Arrays) -> Flags:
        """Mark the rows of a joined log that have the flag `terminated`, or that allow no next action."""
        ends = to_numpy(columns["terminated"], False) if "terminated" in columns else np.zeros(len(columns["id"]), bool)
        return ends | self.allows_nothing(columns["possible_next"]) if "possible_next" in columns else ends

    def names_next_action(self, rows: EpisodeRows, tokens: list[Token]) -> Flags | bool:
        """Mark the rows of a joined log whose next action counts for the fit."""
        return True

    def gives_possible_next(self, possible: pa.Array) -> Flags:
        """Mark the rows whose possible actions are published by a transition that leads to them. The rest give null."""
        return np.ones(len(possible), bool)

    def count_taken(self, steps: EpisodeRows, tokens: list[Token]) -> Counter[str]:
        """Count the steps that took each action, for the report."""
        return Counter()

    def adopt(self, given: Fit, own_features: set[str], normalize: bool | str) -> Fit:
        """Fit an imported transform to this log. `own_features` are the names that its actions have and states lack."""
        return given

    def is_settled_by(self, given: Fit) -> bool:
        """Return whether the spec and `features.from` leave nothing about the actions to be learned from the log."""
        return True

    def fit(self, tokens: list[Token], fit_features: Callable[[], list[Feature]]) -> Fit:
        """Return the actions' part of the transform. `tokens` are those met in any split."""
        return Fit()

    def columns(self, choices: Choices, fitted: FittedActions) -> Arrays:
        """Return the published columns by name. The loader and the exports need one that is `{prefix}action`."""
        # A null fixed-size list would not read back from Parquet.
        action = choices.action.cast(unsized(choices.action.type)) if choices.prefix else choices.action
        columns = {f"{choices.prefix}action": action}
        if choices.possible is not None:
            counts, items = unlist(choices.possible)
            columns[f"possible_{choices.prefix}actions"] = lists(items, counts)
        return columns

    def by_position(self, rows: Arrays, action: pa.Array) -> Arrays:
        """Return the columns that hold a list of numbers for each step, given the published column `action`."""
        return {}

    @staticmethod
    def invariants(tables: Collection[str]) -> list[str]:
        """Name the checks in `schemas.suite.INVARIANTS` that apply to these actions."""
        return []

    @staticmethod
    def describe(names: list[str]) -> str:
        """Describe the space in a build's summary. `names` are the manifest's `actions`."""
        return "as logged"

    @staticmethod
    def show(names: list[str], row: dict[str, Any]) -> str:
        """Show the action of a published row to a person."""
        return str(row["action"])
