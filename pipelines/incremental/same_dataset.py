"""These checks refuse a day that would not form one consistent dataset with the days already published."""

from datetime import date
from functools import reduce
from operator import getitem
from typing import Any

from rlprep.errors import InputError, excerpt, listing
from rlprep.pipelines.incremental.days import DAY
from rlprep.schemas.manifest import Manifest
from rlprep.schemas.spec import Spec
from rlprep.schemas.tables import decode_schema
from rlprep.transform.stored import Fit
from rlprep.transform.values import fold

# Days that differed in one of these would not be one dataset.
_SHAPING = (
    "seed", "returns", "splits", "features.names", "features.normalize", "features.types", "actions",
    "episodes.joined", "episodes.continuing", "output.images",
    "episodes.cut", "episodes.autoreset", "features.method", "features.ids",
)  # fmt: skip


def check_dated(spec: Spec) -> None:
    """Raise `InputError` if the spec cannot be built day by day."""
    for place, section in enumerate(spec.rewards.sections):
        title = spec.rewards.title(place)
        if not section.window:
            raise InputError(f"--date needs to know how long to wait for a reward.\nSet {title}.window, such as 6h.")
        if spec.episodes.continuing and (section.required or section.scope == "episode"):
            raise InputError(
                f"--date publishes a continuing episode step by step.\nRemove {title}.required and {title}.scope."
            )
    if "ds" in map(fold, [*spec.columns.keep, *spec.columns.observations]):
        raise InputError(
            '--date adds the column "ds", the day of publication, and the spec keeps another of that name.\n'
            "Remove it from the spec, or rename it in the log."
        )
    if spec.episodes.continuing and spec.episodes.max_steps:
        raise InputError(
            "--date publishes a continuing episode before its length is known.\nRemove episodes.max_steps."
        )
    if spec.episodes.continuing and spec.episodes.filter is not None:
        raise InputError(
            "--date publishes a continuing episode before all its rows are known.\nRemove episodes.filter."
        )


def check_no_gap(day: date, first: date, last: date) -> None:
    if day > last + DAY:
        raise InputError(f"{last + DAY} has not been built, and days go in order.\nRun with --date {last + DAY}..{day}")
    if day < first - DAY:
        raise InputError(
            f"the dataset begins on {first}, so {day + DAY} would be skipped.\n"
            f"Build --date {day}..{last} into a new folder."
        )


def check_same_shape(spec: Spec, manifest: Manifest, fit: Fit) -> None:
    """Raise `InputError` if the spec differs from that of the other days in a key that shapes the rows."""
    earlier = Spec.model_validate(manifest.spec | {"input": {}})  # the first release stored filters now refused
    before, now = _shape(_with_additions(earlier, spec, fit)), _shape(spec)
    if not set(earlier.output.tables) <= set(spec.output.tables):  # a table may be added
        before["output.tables"], now["output.tables"] = earlier.output.tables, spec.output.tables
    if isinstance(earlier.columns.reward, dict) and isinstance(spec.columns.reward, dict):
        for name in sorted(earlier.columns.reward.keys() & spec.columns.reward.keys()):
            key = f"the weight of {name} in columns.reward"
            before[key], now[key] = earlier.columns.reward[name], spec.columns.reward[name]
    if difference := next(filter(None, (_difference(key, before.get(key), now[key]) for key in now)), None):
        raise InputError(
            f"{difference}, so the days would not be one dataset.\nSet it back, or build into a new folder."
        )


def _with_additions(earlier: Spec, spec: Spec, fit: Fit) -> Spec:
    """Return the earlier spec with those of today's changes that move nothing which is known."""
    actions: dict[str, Any] = {"on_new": spec.actions.on_new}
    names, known = spec.actions.names, fit.actions or []
    if names and names != earlier.actions.names and _begins_with(names, earlier.actions.names or []):
        if not (_begins_with(names, known) or _begins_with(known, names)):
            raise InputError(
                f"actions.names would change the ids that other days use, which are for: {listing(known, 20)}.\n"
                "List those first and in that order, or build into a new folder."
            )
        actions["names"] = names
    features: dict[str, Any] = {}
    if spec.features.on_new == "extend":
        if earlier.features.names and _begins_with(spec.features.names or [], earlier.features.names):
            features["names"] = spec.features.names
        fitted = {each.name for own in fit.by_space.values() for each in own}
        fitted |= {f"action.{each.name}" for each in fit.action_features or ()}
        features["types"] = {name: kind for name, kind in earlier.features.types.items() if name in fitted}
        features["types"] |= {name: kind for name, kind in spec.features.types.items() if name not in fitted}
    changes = {"actions": actions, "features": features}
    return earlier.model_copy(update={key: getattr(earlier, key).model_copy(update=changes[key]) for key in changes})


def _begins_with(names: list[str], start: list[str]) -> bool:
    return names[: len(start)] == start


def _shape(spec: Spec) -> dict[str, Any]:
    """Return the settings that all days must share. Columns may be renamed, but the reward's weights may not change."""
    keys, reward, sections = spec.model_dump(mode="json"), spec.columns.reward, spec.rewards.sections
    shape: dict[str, Any] = {
        "the use of rewards.path": bool(sections),
        "the number of reward logs": len(sections),
        "the weighting in columns.reward": sorted(reward.values()) if isinstance(reward, dict) else reward and [1.0],
        **{key: reduce(getitem, key.split("."), keys) for key in _SHAPING},
    }
    for place, own in enumerate(sections):
        title, worth = "rewards" if len(sections) == 1 else f"rewards.{place}", own.columns.reward
        shape |= {f"{title}.{key}": getattr(own, key) for key in ("window", "default", "combine", "scope", "required")}
        shape[f"the number in {title}.columns.reward"] = worth if isinstance(worth, float) else None
        shape[f"the use of {title}.key"] = bool(own.key)
    return shape


def _difference(key: str, before: Any, now: Any) -> str | None:
    if isinstance(before, dict) and before.keys() == now.keys():
        return next(filter(None, (_difference(f"{key}.{part}", before[part], now[part]) for part in before)), None)
    return None if before == now else f"{key} is {excerpt(now)}, and other days were built with {excerpt(before)}"


def check_same_columns(schemas: dict[str, str], earlier: dict[str, str]) -> None:
    for table, schema in schemas.items():
        if changed := sorted(
            {each.name for each in set(decode_schema(schema)) ^ set(decode_schema(earlier.get(table, schema)))}
        ):
            raise InputError(
                f"this day's {table} would differ from the other days' in: {', '.join(changed)}.\n"
                "Set the role that is new to null under columns, or build all days into a new folder."
            )
