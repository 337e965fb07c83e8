"""Where features are logged, and in what shape."""

from collections.abc import Mapping
from dataclasses import replace

from rlprep.errors import InputError
from rlprep.pipelines.decode.columns import Column, as_map, holds_nested, is_glob, nested
from rlprep.pipelines.decode.features import VECTORS
from rlprep.pipelines.decode.infer.evidence import Evidence, listed, missing_column
from rlprep.pipelines.decode.layout import FeatureColumns, FeatureKinds
from rlprep.pipelines.kernels.segments import is_list, unlist


def feature_columns(log: Evidence, roles: dict[str, str], action_kind: str) -> dict[str, FeatureColumns]:
    """By role: state_features, action and their next_ forms."""
    columns, features = log.spec.columns, {}
    if columns.state_features and not (columns.observations and log.is_left_out("state_features")):
        log.require("columns.state_features", listed(columns.state_features), globs=True)
        features["state_features"] = _own_columns(log, "state_features")
        if log.spec.episodes.joined and "next_state_features" not in roles and log.sample.parts:
            raise missing_column(log.sample, "next_state_features", "columns.next_state_features")
    if action_kind == "features":
        features["action"] = _own_columns(log, "action")
    following = {
        f"next_{role}": _next_columns(log, role, features[role]) for role in features if f"next_{role}" in roles
    }
    return features | following


def feature_kinds(log: Evidence, features: dict[str, FeatureColumns]) -> dict[str, FeatureKinds]:
    """What is declared or known already. Decoding the sample adds the rest."""
    spec, kinds = log.spec, {}
    for space, role, prefix in (("state", "state_features", ""), ("action", "action", "action.")):
        known = log.previous.kinds[space] if log.previous else FeatureKinds()
        is_text = dict.fromkeys(known.numeric, False) | dict.fromkeys(known.text, True)
        is_text |= {name: kind == "string" for name, kind in spec.columns.types.items()}
        if spec.features.normalize:
            is_text |= {name.removeprefix(prefix): kind == "ENUM" for name, kind in spec.features.types.items()}
        layout = features.get(role)
        patterns = layout.columns if layout and layout.shape == "columns" else []
        names = {name for pattern in patterns for name in log.matching(pattern) or [pattern]}
        kinds[space] = FeatureKinds(
            sorted(name for name, text in is_text.items() if text),
            sorted(name for name, text in is_text.items() if not text),
            sorted({*filter(log.holds_nested, names), *known.groups}),
        )
    return kinds


def _own_columns(log: Evidence, role: str) -> FeatureColumns:
    given = getattr(log.spec.columns, role)
    names = listed(given)
    if log.previous and (known := log.previous.features.get(role)) and known.columns == names:
        return known
    if not isinstance(given, str) or log.is_glob(given):
        return FeatureColumns("columns", names, names)
    shapes = log.sample.each(given, lambda column, _: _shape(column))
    shape, width = next(filter(None, shapes), ("columns" if shapes else "map", None))
    return FeatureColumns(shape, names, names, width)


def _next_columns(log: Evidence, role: str, base: FeatureColumns) -> FeatureColumns:
    names = listed(getattr(log.spec.columns, f"next_{role}"))
    if base.shape != "columns" and len(names) == 1 and not log.is_glob(names[0]):
        return replace(base, columns=names)
    is_one = len(names) == 1 and log.holds_nested(names[0])
    if is_one and not (len(base.columns) == 1 and log.holds_nested(base.columns[0])):
        return FeatureColumns("map", names, names)
    if base.shape != "columns" or list(map(is_glob, names)) != list(map(is_glob, base.columns)):
        raise InputError(
            f"columns.next_{role} does not pair up with columns.{role}.\nGive as many columns, in the same order."
        )
    if len(names) > 1:
        log.require(f"columns.next_{role}", names, globs=True)
    return FeatureColumns("columns", names, base.columns)


def _shape(column: Column) -> tuple[str, int | None] | None:
    if not holds_nested(column):
        return None
    column = nested(column)
    if isinstance(column, list):
        first = next((cell for cell in column if isinstance(cell, (Mapping, *VECTORS)) and len(cell)), {})
        return ("map", None) if isinstance(first, Mapping) else ("vector", len(first))
    if not is_list(as_map(column).type):
        return "map", None
    counts = unlist(column)[0]
    return ("vector", int(counts[(counts > 0).argmax()])) if counts.any() else None
