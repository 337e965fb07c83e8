"""The spec that built a dataset can be run on that dataset. This removes the keys that described the raw log."""

from typing import Any

from rlprep.errors import InputError, listing
from rlprep.pipelines.sources.datasets import is_dataset
from rlprep.schemas.manifest import read_manifest
from rlprep.schemas.spec import Spec, listed
from rlprep.storage import Folder

# By section, the keys whose work is in the published episodes already. None stands for all of a section's keys.
_APPLIED: dict[str, tuple[str, ...] | None] = {
    "input": ("format", "header", "unnest", "env_axis", "transform", "derive", "where", "filter"),
    "lookups": None,
    "columns": None,
    "actions": None,
    "episodes": ("cut", "autoreset", "filter", "unflagged", "on_conflict", "joined", "time_limit", "last_step"),
    "expect": None,
}
_BY_ENTRY = ("derive", "where")
_EVENTS = {"path", "filter"}  # reward logs that agree in these keys hold the same events


def without_applied_keys(spec: Spec) -> Spec:
    """If the input is a dataset, return the spec without each such key that has the value which built the dataset.

    Applied again, it would name columns that are gone, or add a reward log's rewards a second time.
    """
    paths = listed(spec.input.path)
    if not paths or not is_dataset(paths[0]):
        return spec
    stored = read_manifest(Folder(paths[0]), spec.input.version).spec
    earlier = Spec.model_validate(stored | {"input": {}})  # the first release stored filters that are now refused
    before = earlier.model_dump(mode="json")
    before["input"] |= stored.get("input", {})
    now, keys = spec.model_dump(mode="json"), spec.model_dump(exclude_unset=True)
    for section in _APPLIED.keys() & keys.keys():
        keys[section] = _changed(keys[section], now[section], before[section], _APPLIED[section])
    for key in set(_BY_ENTRY).intersection(keys.get("input", ())):
        keys["input"][key] = _changed(keys["input"][key], now["input"][key], before["input"][key], None)
    if spec.rewards.sections and earlier.rewards.sections:
        keys["rewards"] = _new_rewards(spec, earlier) or None
    if (now["splits"], spec.seed) == (before["splits"], before["seed"]) and "splits" in keys and stored["splits"]:
        del keys["splits"]  # the dataset's own are the same, and the column that chose them may be gone
    return Spec.model_validate(keys)


def _new_rewards(spec: Spec, earlier: Spec) -> list[dict[str, Any]]:
    """Return the reward logs whose rewards the dataset does not hold yet."""
    joined = [section.model_dump() for section in earlier.rewards.sections]
    new = [section for section in spec.rewards.sections if section.model_dump() not in joined]
    for section in new:
        if any(section.model_dump(include=_EVENTS).items() <= each.items() for each in joined):
            raise InputError(
                f"the dataset's rewards include those of {listing(listed(section.path))} already, joined by other "
                "settings.\nRemove that log from rewards or, to join it in another way, build from the raw logs."
            )
    return [section.model_dump(exclude_unset=True) for section in new]


def _changed(
    given: dict[str, Any], now: dict[str, Any], before: dict[str, Any], applied: tuple[str, ...] | None
) -> dict[str, Any]:
    return {
        key: value
        for key, value in given.items()
        if (applied is not None and key not in applied) or key not in before or now[key] != before[key]
    }
