"""This module reads and writes features.json, and reads ReAgent's normalization JSON."""

import json
import math
from dataclasses import dataclass, field, fields
from typing import Any

from rlprep.errors import InputError
from rlprep.transform.ids import IdVocabulary
from rlprep.transform.normalization import SCALINGS, TYPES, Feature
from rlprep.transform.values import ranked

FORMAT_VERSION = 2  # a file that needs none of what 2 added is written as 1, which earlier releases read too
_NEEDS = {
    "CONTINUOUS": ("mean", "stddev"),
    "BOXCOX": ("boxcox_lambda", "boxcox_shift", "mean", "stddev"),
    "ENUM": ("possible_values",),
    "QUANTILE": ("quantiles",),
    "CONTINUOUS_ACTION": ("min_value", "max_value"),
    "STANDARD": ("mean", "stddev"),
    "MINMAX": ("min_value", "max_value"),
    "PERCENTILE": ("min_value", "max_value"),
}


@dataclass(frozen=True)
class News:
    """This says what one build has added to a transform that was fixed before it. It is not stored in the transform."""

    newcomers: tuple[str, ...] = ()  # such as "action up" or "feature device=tv"
    notices: tuple[str, ...] = ()
    launched: tuple[int, ...] = ()  # the ids of the actions that become possible on this day
    unlaunched: tuple[int, ...] = ()  # and of those that become possible only on a later one


@dataclass(frozen=True)
class Fit:
    """This holds all that a build learns from the data. A part that does not apply, or is not known yet, is None."""

    state_features: list[Feature] | None = None
    action_features: list[Feature] | None = None
    actions: list[str] | None = None
    vector_widths: dict[str, int] = field(default_factory=dict)  # of state_features and action, if logged as vectors
    from_columns: bool = False  # the state features were logged as columns of their own
    ids: dict[str, IdVocabulary] = field(default_factory=dict)  # by column
    news: News = field(default=News(), compare=False)

    @property
    def by_space(self) -> dict[str, list[Feature]]:
        """Return the features of "state" and of "action", as far as they are known."""
        both = {"state": self.state_features, "action": self.action_features}
        return {space: features for space, features in both.items() if features is not None}

    def to_json(self) -> bytes:
        def described(features: list[Feature] | None) -> list[dict[str, Any]] | None:
            if features is None:
                return None
            return [{key: value for key, value in vars(each).items() if value is not None} for each in features]

        features = (each for own in self.by_space.values() for each in own)
        is_new = any(each.is_list or each.later_columns or each.type in SCALINGS for each in features)
        stored = {
            "format_version": FORMAT_VERSION if is_new or self.ids else 1,
            "state_features": described(self.state_features),
            "action_features": described(self.action_features),
            "actions": self.actions,
            "vector_widths": self.vector_widths,
            "from_columns": self.from_columns,
        }
        text = json.dumps(stored, indent=1, allow_nan=False)
        if self.ids:  # these are not indented, which would take ten times as long
            ids = {name: {"length": each.length, "values": each.values} for name, each in self.ids.items()}
            text = f'{text[:-2]},\n "ids": {json.dumps(ids, separators=(",", ":"))}\n}}'
        return text.encode()


def parse_fit(data: bytes, source: str) -> Fit:
    try:
        stored = json.loads(data)
        if "format_version" not in stored:
            return Fit(_from_reagent(stored.get("parameters", stored)))
        if stored["format_version"] <= FORMAT_VERSION:
            states, actions = (
                None if stored[part] is None else [_feature(each) for each in stored[part]]
                for part in ("state_features", "action_features")
            )
            ids = {
                name: IdVocabulary.of(int(own["length"]), own["values"]) for name, own in stored.get("ids", {}).items()
            }
            return Fit(states, actions, stored["actions"], dict(stored["vector_widths"]), stored["from_columns"], ids)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{source} is not a transform ({type(error).__name__}: {error}).\n"
            "Give a dataset's features.json, or ReAgent's normalization JSON."
        ) from None
    raise InputError(f"{source} has format version {stored['format_version']}.\nUpgrade rlprep.")


def _from_reagent(parameters: dict[str, Any]) -> list[Feature]:
    if not parameters:
        raise ValueError("it names no feature")
    features = []
    for name in ranked(parameters):
        given = json.loads(parameters[name]) if isinstance(parameters[name], str) else parameters[name]
        kind = given["feature_type"]
        features.append(_feature({"name": name, "type": kind} | {key: given[key] for key in _NEEDS.get(kind, ())}))
    return sorted(features, key=lambda feature: TYPES.index(feature.type))


def _feature(stored: dict[str, Any]) -> Feature:
    feature = Feature(**{item.name: stored[item.name] for item in fields(Feature) if item.name in stored})
    if feature.type not in (None, *TYPES, *SCALINGS):
        raise ValueError(f"feature {feature.name} has the unknown type {feature.type}")
    for key in () if feature.categories is not None else _NEEDS.get(feature.type or "", ()):
        value = stored.get(key)
        if value in (None, []) or not all(map(math.isfinite, value if isinstance(value, list) else [value])):
            raise ValueError(f"feature {feature.name} lacks a finite {key}")
    later = feature.later_columns or []
    is_too_long = len(later) > len(feature.categories or feature.possible_values or ())
    if is_too_long or not all(
        type(column) is int and 0 <= column < 2**31 for column in [*later, feature.first_column or 0]
    ):
        raise ValueError(f"the columns of feature {feature.name} do not match its values")
    return feature
