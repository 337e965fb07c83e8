"""Between the second and third stages, the merged statistics give the transform and the action ids."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from rlprep.errors import InputError
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.decode.columns import is_glob
from rlprep.pipelines.decode.layout import FeatureColumns, Layout
from rlprep.pipelines.decode.steps import empty_list
from rlprep.pipelines.decode.vocabulary import Token
from rlprep.pipelines.kernels.ids import IndexedIds
from rlprep.pipelines.kernels.shape import best_power, departure_from_normal
from rlprep.pipelines.stages.fit.statistics import Describer, scaled
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.profiles import Profile, normalized_spaces, sample_size
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.spec import Features, Ids
from rlprep.transform.ids import IdVocabulary
from rlprep.transform.normalization import Feature, boxcox
from rlprep.transform.space import FeatureSpace
from rlprep.transform.stored import Fit
from rlprep.transform.values import LISTED, fold, ranked, ranked_by_digits, ranked_features

_QUANTILES = 20
_NORMAL_ENOUGH = 1000  # D'Agostino's K2
_FEWEST_TO_TEST = 20


@dataclass(frozen=True)
class FitRules:
    options: Features
    layout: Layout
    packing: Packing
    actions: ActionSpace
    fixed: Fit  # what an earlier day or `features.from` has settled
    extend: "Callable[[FitRules, Stats, Fit], Fit] | None" = None  # adds to that, if the dataset grows


def fit(rules: FitRules, stats: Stats) -> Fit:
    layout, fixed = rules.layout, rules.fixed

    def features(space: str, role: str, given: list[Feature] | None) -> list[Feature]:
        if given is not None:
            return given
        rules.packing.check_size(space, list(stats.train[space]))
        seen, listed = {name for name, _ in stats.train[space]}, rules.options.names if space == "state" else None
        names = listed or ordered(seen, layout.features[role], layout.kinds[space].groups)
        return with_distinct_columns(fit_features(rules, stats, space, names), space)

    of_actions = partial(features, "action", "action", fixed.action_features)
    states = features("state", "state_features", fixed.state_features) if layout.has_state else None
    fitted = replace(
        rules.actions.fit(list(stats.met("action")), of_actions),
        state_features=states,
        vector_widths={role: each.width for role, each in layout.features.items() if each.width and "next" not in role},
        from_columns=layout.has_state and layout.features["state_features"].shape == "columns",
        ids={name: _vocabulary(rules, stats, name, length) for name, length in layout.id_lengths.items()},
    )
    if (lookup := rules.actions.options.lookup) and stats.steps["train"] and not fitted.action_features:
        raise InputError(
            f"lookups.{lookup} gives no action of train a feature, so the dataset would have no actions.\n"
            "Check that the log and the table spell the key alike, and that as_of lies before the steps."
        )
    return rules.extend(rules, stats, fitted) if rules.extend else fitted


def _vocabulary(rules: FitRules, stats: Stats, name: str, length: int) -> IndexedIds:
    if name in rules.fixed.ids:
        return IndexedIds.index(IdVocabulary(length, rules.fixed.ids[name].data))
    counts, least = stats.surveyed.ids.get(name), rules.options.ids.get(name, Ids()).min_count
    return IndexedIds.index(counts.vocabulary(length, least) if counts else IdVocabulary(length, b""))


def fit_features(rules: FitRules, stats: Stats, space: str, names: list[str]) -> list[Feature]:
    """Fit the features of these names on the steps of `train`."""
    normalize, method, describe = (
        space in normalized_spaces(rules.options),
        rules.options.method,
        Describer(stats, space),
    )
    counts: Counter[Token] = stats.train[space]
    categories: dict[str, list[str]] = defaultdict(list)
    for name, category in counts:
        if category is not None:
            categories[name].append(category)
    everywhere = stats.met(space)
    texts = {name for name, category in everywhere if category is not None}
    types, profiles = rules.options.types, stats.profiles[space]
    features = []
    for name in names:
        if name in texts and (name, None) in everywhere:
            raise InputError(
                f'the feature "{name}" is a number in some rows and a string in others.\n'
                f"Fix the log, or set columns.types: {{{name}: string}}; or float64, under which N/A is absent."
            )
        declared = types.get(f"{space}.{name}", types.get(name))
        if name in categories or name in rules.layout.kinds[space].text:
            is_list = (name, LISTED) in everywhere or (name in rules.layout.kinds[space].lists) or None
            if is_list and empty_list(space, name) in stats.roles_met:
                raise InputError(
                    f'the feature "{name}" holds lists of strings, and the rows sampled have none, so its empty lists '
                    f"would count as absent.\nSet columns.types: {{{name}: list}}."
                )
            own = ranked(set(categories[name]) - {LISTED})
            features.append(Feature(name, "ENUM" if normalize else None, categories=own, is_list=is_list))
            continue
        feature, statistics = Feature(name), describe(name)
        if normalize and (declared or method == "reagent"):
            feature = _normalized(name, declared, profiles.get(name), sample_size(len(profiles)))
        elif normalize:
            feature = scaled(name, method, statistics)
        features.append(replace(feature, statistics=statistics))
    return features


def with_distinct_columns(features: list[Feature], space: str) -> list[Feature]:
    for column, count in Counter(FeatureSpace(features).columns).most_common(1):
        if count > 1:
            raise InputError(
                f'two {space} features would both fill a column named "{column}", since a category is named '
                "FEATURE=VALUE.\nRename one in the log, or leave one out of features.names."
            )
    return features


def ordered(seen: set[str], columns: FeatureColumns, groups: list[str]) -> list[str]:
    """Put the names that were seen in column order, along with those that the spec lists as columns."""
    if columns.shape == "map":
        return ranked_features(seen)
    if columns.shape == "vector":
        nested = {name.partition(".")[0] for name in seen}
        names = seen | (set(map(str, range(columns.width or 0))) - nested)
        return sorted(names, key=lambda name: [part.rjust(20) if part.isdigit() else part for part in name.split(".")])
    placed: dict[str, None] = {}
    for pattern in columns.named:
        if is_glob(pattern) and pattern not in seen:
            own = [name for name in seen if fnmatchcase(fold(name), fold(pattern))]
            placed |= dict.fromkeys(ranked_by_digits(own))
        elif pattern not in groups or pattern in seen:
            placed[pattern] = None
        prefix = f"{pattern}."
        if pattern in groups:
            placed |= dict.fromkeys(
                prefix + key for key in ranked_features(name[len(prefix) :] for name in seen if name.startswith(prefix))
            )
    return [*placed, *ranked_by_digits(seen - placed.keys())]


def _normalized(name: str, declared: str | None, profile: Profile | None, size: int) -> Feature:
    if profile is None:  # listed, but never present in train
        keeps_type = declared in ("BINARY", "PROBABILITY", "DISCRETE_ACTION", "DO_NOT_PREPROCESS", "CLIP_LOG")
        return Feature(name, declared) if keeps_type else Feature(name, "CONTINUOUS", mean=0.0, stddev=1.0)
    feature = Feature(name, declared or _obvious_type(profile), min_value=profile.low, max_value=profile.high)
    if feature.type == "ENUM":
        return replace(feature, possible_values=sorted(profile.levels or ()))
    if feature.type not in (None, "CONTINUOUS", "BOXCOX", "QUANTILE"):
        return feature
    sample = profile.cut_to(size).sample
    if sample.min() == sample.max():  # a sample can miss the few rows that differ
        sample = np.append(sample, [profile.low, profile.high])
    kind, power = _shape(feature.type, sample, -profile.low)
    if kind == "QUANTILE":
        inner = np.quantile(sample, np.arange(1, _QUANTILES) / _QUANTILES).astype(np.float32).tolist()
        return replace(feature, type=kind, quantiles=sorted({profile.low, *inner, profile.high}))
    if kind == "BOXCOX":
        sample = boxcox(sample, -profile.low, power)
        feature = replace(feature, boxcox_lambda=power, boxcox_shift=-profile.low)
    is_constant = sample.min() == sample.max()
    mean, stddev = (sample[0], 1.0) if is_constant else (sample.mean(), sample.std(ddof=1))
    return replace(feature, type=kind, mean=float(mean), stddev=float(stddev))


def _obvious_type(profile: Profile) -> str | None:
    if profile.levels is not None and profile.levels <= {0, 1}:
        return "BINARY"
    if profile.low >= 0 and profile.high <= 1:
        return "PROBABILITY"
    return "ENUM" if profile.levels is not None else None


def _shape(declared: str | None, sample: np.ndarray, shift: float) -> tuple[str, float]:
    """Return the type that suits the distribution, and Box-Cox's lambda."""
    if declared in ("CONTINUOUS", "QUANTILE"):
        return declared, 1.0
    if sample.min() == sample.max() or (not declared and len(sample) < _FEWEST_TO_TEST):
        return declared or "CONTINUOUS", 1.0
    power = best_power(boxcox(sample, shift, 0.0))
    if declared:
        return declared, power
    before, after = departure_from_normal(sample), departure_from_normal(boxcox(sample, shift, power))
    if not 0.9 <= power <= 1.1 and before > 10 * after and after <= _NORMAL_ENOUGH:
        return "BOXCOX", power
    return "QUANTILE" if before > _NORMAL_ENOUGH else "CONTINUOUS", power
