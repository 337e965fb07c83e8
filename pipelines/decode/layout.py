"""The layout holds what the spec left open. It is settled once from a sample, and stored with the dataset."""

import json
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

import pyarrow as pa

from rlprep.pipelines.decode.vocabulary import Token
from rlprep.schemas.tables import decode_schema, encode_schema

Tokens = dict[str, list[Token]]  # for "state" and for "action"


@dataclass(frozen=True)
class FeatureColumns:
    """This says in which columns one role's features are logged."""

    shape: str  # map or vector, in one column; or columns, each a feature or a group of them
    columns: list[str]  # names or globs
    named: list[str]  # what each stands for: the columns of a next state take the state's names
    width: int | None = None  # of a vector


@dataclass(frozen=True)
class FeatureKinds:
    """This says which features are strings and which are numbers. One in neither list goes by its values."""

    text: list[str] = field(default_factory=list)
    numeric: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)  # columns whose cells hold a map or vector
    lists: list[str] = field(default_factory=list)  # the strings that are logged as lists


@dataclass(frozen=True)
class Layout:
    """A layout says which column plays each role, and with what type."""

    ids: list[str]  # none: each row gets a digest
    number: str | None
    number_is_time: bool
    reward: dict[str, float]  # the main log's columns, with their weights
    roles: dict[str, str]  # the column of each optional role in use
    absent: dict[str, str]  # likewise, for roles that the sample lacks
    features: dict[str, FeatureColumns]  # by role: state_features, action and their next_ forms
    kinds: dict[str, FeatureKinds]  # for "state" and for "action"
    action_kind: str  # a key of `ACTION_SPACES`
    integer_actions: bool
    unflagged: str
    observations: list[str]
    logs_next: list[str]  # observations whose next_<name> is logged
    carried_schema: str  # the observations and kept columns, with metrics, info and reward_timeline
    by_position: list[str] = field(default_factory=list)  # the columns with a reward or propensity for each slate item
    id_lengths: dict[str, int] = field(default_factory=dict)  # for each of `features.ids`, the entries that are stored
    stores_for_rebuilds: bool = False  # false in a dated dataset that was begun without that column

    @cached_property
    def passed(self) -> pa.Schema:
        """Return the types of the pass-through columns."""
        return decode_schema(self.carried_schema)

    @property
    def has_state(self) -> bool:
        return "state_features" in self.features

    @property
    def has_next(self) -> bool:
        """Say whether a step may log the state that it led to."""
        return "next_state_features" in self.roles if self.has_state else bool(self.logs_next)

    def column_names(self) -> set[str]:
        """Return the columns, paths and globs that are read."""
        features = (name for each in self.features.values() for name in each.columns)
        following = (f"next_{name}" for name in self.logs_next)
        keys = [*self.ids, *([self.number] if self.number else [])]
        return {*keys, *self.reward, *self.roles.values(), *features, *self.passed.names, *following, *self.id_lengths}

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = json.loads(json.dumps(asdict(self)))
        for kinds in stored["kinds"].values():
            if not kinds["lists"]:  # earlier releases refuse the key
                del kinds["lists"]
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Layout":
        known = {item.name: stored[item.name] for item in fields(cls) if item.name in stored}
        known["features"] = {role: FeatureColumns(**each) for role, each in stored["features"].items()}
        known["kinds"] = {space: FeatureKinds(**each) for space, each in stored["kinds"].items()}
        return cls(**known)


def passed(name: str) -> str:
    """Return the name that a pass-through column has among the decoded steps. Stored hashes depend on its prefix."""
    return f"carried.{name}"


def schema_text(types: dict[str, pa.DataType]) -> str:
    return encode_schema(pa.schema(list(types.items())))
