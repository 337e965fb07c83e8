"""This module appends a day's new features and values to the known ones, which neither move nor are refitted."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from rlprep.errors import InputError
from rlprep.pipelines.decode.vocabulary import HASHED
from rlprep.pipelines.stages.fit import FitRules, fit_features, ordered, with_distinct_columns
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.limits import MAX_CATEGORIES, MAX_FEATURES
from rlprep.schemas.spec import Features
from rlprep.transform.normalization import Feature
from rlprep.transform.space import FeatureSpace
from rlprep.transform.stored import Fit
from rlprep.transform.values import ranked

_METHODS = {"STANDARD": "standard", "MINMAX": "minmax", "PERCENTILE": "quantile"}


def options_like(fixed: Fit, options: Features) -> Features:
    """Return options that normalize a new feature as those of `features.from` are, whatever the spec says."""
    states, actions = ({each.type for each in own or ()} for own in (fixed.state_features, fixed.action_features))
    if not options.from_ or not states | actions:
        return options
    method = next((name for kind, name in _METHODS.items() if kind in states | actions), "reagent")
    normalize = any(actions) or (any(states) and "states")
    return options.model_copy(update={"normalize": normalize, "method": method})


def extended_features(rules: FitRules, stats: Stats, space: str, known: list[Feature]) -> list[Feature]:
    """Return the known features and then the new ones. All new columns are ranked as a first fit would rank them."""
    features, values = {each.name: each for each in known}, _new_values(stats, space, known)
    listed = rules.options.names if space == "state" else None
    new = {name for name, _ in stats.train[space] if not name.endswith(HASHED)} - features.keys()
    if listed:
        names = [name for name in listed if name in values or name not in features]
    else:
        columns = rules.layout.features["state_features" if space == "state" else "action"]
        changed = new | values.keys()
        names = [name for name in ordered(changed, columns, rules.layout.kinds[space].groups) if name in changed]
    if not names:
        return known
    fitted = {each.name: each for each in fit_features(rules, stats, space, [n for n in names if n not in features])}
    width, is_scattered = len(FeatureSpace(known).columns), any(each.later_columns for each in known)
    for name in names:
        if name in values:
            features[name], is_scattered = _with_values(features[name], values[name], width), True
            width += len(values[name])
        else:  # while each feature's columns lie together, the file stays one that earlier releases can read
            features[name] = replace(fitted[name], first_column=width if is_scattered else None)
            width += _width(fitted[name])
    _check_size([features[name] for name in names], width, space)
    return with_distinct_columns(list(features.values()), space)


def _new_values(stats: Stats, space: str, known: list[Feature]) -> dict[str, list[Any]]:
    """Return the categories and ENUM values that `train` has and a known feature lacks, in their order."""
    categories = {each.name: set(each.categories) for each in known if each.categories is not None}
    found: dict[str, list[Any]] = defaultdict(list)
    for name, category in stats.train[space]:
        if category and name in categories and category not in categories[name]:
            found[name].append(category)
    for own_space, name, level in stats.surveyed.levels:
        if own_space == space:
            found[name].append(level)
    return {name: ranked(own) if name in categories else sorted(own) for name, own in found.items()}


def _with_values(feature: Feature, values: list[Any], width: int) -> Feature:
    feature = replace(feature, later_columns=[*(feature.later_columns or ()), *range(width, width + len(values))])
    if feature.categories is not None:
        return replace(feature, categories=[*feature.categories, *values])
    return replace(feature, possible_values=[*(feature.possible_values or ()), *values])


def _width(feature: Feature) -> int:
    return len(feature.categories) if feature.categories is not None else len(feature.possible_values or [0])


def _check_size(changed: list[Feature], width: int, space: str) -> None:
    remedy = "Set features.on_new: ignore, or build into a new folder"
    for feature in changed:
        if _width(feature) > MAX_CATEGORIES:
            raise InputError(
                f'the {space} feature "{feature.name}" would grow to over {MAX_CATEGORIES:,} values, each a column.\n'
                f"{remedy} with it in features.ids, or with another type in features.types."
            )
    if width > MAX_FEATURES:
        raise InputError(
            f"the {space} features would grow to over {MAX_FEATURES:,} columns.\n{remedy} with some in features.names."
        )
