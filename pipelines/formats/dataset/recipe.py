"""This module works out from a manifest how a dataset's episodes become rows, and the spec that reads those rows."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.formats.dataset.features import LoggedFeatures
from rlprep.schemas.manifest import Manifest
from rlprep.schemas.spec import Columns, Spec, listed, microseconds
from rlprep.schemas.tables import RESERVED, decode_schema
from rlprep.storage import Folder
from rlprep.transform.normalization import Feature
from rlprep.transform.stored import parse_fit
from rlprep.transform.values import fold, ranked_features

BEYOND_SLATE = "reward_beyond_slate"  # the part of a step's reward that belongs to no position of its slate
_ACTIONS: dict[str, dict[str, Any]] = {
    "discrete": {"masks": False},
    "slate": {"masks": False, "slate": True},
    "features": {"kind": "features"},
    "open": {"open": True},
    "open_slate": {"open": True, "slate": True},
}
_FREE_NAMES = {"length", "total_reward", "step", "step_index", "time_diff"}  # a feature may take one of these
_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,6}|-?(0|[1-9][0-9]*)\.[0-9]*[1-9]")
_ID = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Recipe:
    """A recipe holds all that a task needs to read the shards of one dataset."""

    layout: Layout  # of the log that the dataset was built from
    stored: tuple[str, ...]  # the columns of its episodes table
    features: dict[str, LoggedFeatures]  # by role: state_features and action
    as_columns: frozenset[str]  # the roles whose features are columns of their own, as they were in the log
    action_names: pa.Array | None  # by id
    has_numbers: bool  # false for a bandit log
    logs_next: bool  # a final state is on its last step, unless only a closing row can hold all that is known
    usual_gap: int  # after a last step, where the table does not store it

    @classmethod
    def of(cls, folder: Folder, manifest: Manifest, spec: Spec) -> Self:
        if manifest.action_kind not in _ACTIONS:
            raise InputError(
                f'{folder} has actions of the kind "{manifest.action_kind}", whose logged form is not known.\n'
                "Build from the raw logs."
            )
        layout, fit = Layout.from_json(manifest.inferred), parse_fit(folder.read(manifest.transform), str(folder))
        stored = tuple(decode_schema(manifest.schemas["episodes"]).names)
        features = {
            role: _logged(fitted, fit.vector_widths.get(role), space, manifest.spec, spec)
            for role, space in (("action", "action"), ("state_features", "state"))
            if (fitted := fit.by_space.get(space)) and f"{role}_presence" in stored
        }
        observed = [*layout.observations, *layout.id_lengths]
        taken = {*(RESERVED - _FREE_NAMES), *layout.passed.names, *observed, *(f"next_{name}" for name in observed)}
        taken, as_columns = set(map(fold, taken)), set()
        for role, logged in features.items():
            own = set(map(fold, logged.names))
            is_free = len(own) == len(logged.names) and taken.isdisjoint(own - ({role} & {"action"}))
            if layout.features[role].shape == "columns" and is_free:
                as_columns.add(role)
                taken |= own
                features[role] = replace(logged, may_be_map=False)
        episodes, tick = manifest.spec["episodes"], spec.returns.tick or 1
        return cls(
            layout,
            stored,
            features,
            frozenset(as_columns),
            _typed_names(fit.actions) if fit.actions is not None and "action" not in features else None,
            has_numbers=layout.number is not None or episodes["joined"],
            logs_next=layout.has_next or episodes["continuing"],
            usual_gap=microseconds(tick) if isinstance(tick, str) else tick,
        )

    @property
    def kept(self) -> list[str]:
        return [name for name in self.layout.passed.names if name not in self.layout.observations]

    @property
    def has_possible(self) -> bool:
        return "possible_actions" in self.layout.roles

    def defaults(self, manifest: Manifest, spec: Spec) -> dict[str, dict[str, Any]]:
        """Return the keys that read these rows. Those that shape a dataset, such as `returns`, are left to the user."""
        stored = manifest.spec
        return {
            "input": {key: stored["input"][key] for key in ("timezone", "day_first") if key in stored["input"]},
            "columns": self._columns(stored["columns"], spec),
            "actions": self._actions(manifest, spec),
            "episodes": {"continuing": True} if stored["episodes"]["continuing"] and spec.returns.horizon else {},
            "features": self._feature_names(stored["features"], spec) | self._ids(stored["features"]),
            "about": {key: value for key, value in stored.get("about", {}).items() if value},
        }

    def _columns(self, before: dict[str, Any], spec: Spec) -> dict[str, Any]:
        layout, stored, given = self.layout, self.stored, spec.columns.model_fields_set
        of_lists = {"observations", "keep", "per_episode", "types"}
        columns: dict[str, Any] = dict.fromkeys(role for role in Columns.model_fields if role not in of_lists)
        present = {
            "mdp_id": True, "action": True, "terminated": True, "truncated": True,
            "sequence_number": self.has_numbers,
            "state_features": "state_features" in self.features,
            "reward": "reward" in stored,
            "discount": "discount" in stored,
            "action_probability": "action_probability" in layout.roles,
            "possible_actions": self.has_possible,
        }  # fmt: skip
        columns |= {role: role for role, is_there in present.items() if is_there}
        columns |= {role: self.features[role].names for role in self.as_columns}
        if self.logs_next:
            state = spec.columns.state_features if "state_features" in given else columns["state_features"]
            columns["next_state_features"] = self._next_of(state)
        if "slate_rewards" in stored and "slate_rewards" not in self.kept:
            columns["reward"] = {"slate_rewards": 1, BEYOND_SLATE: 1}
        if "slate_probabilities" in stored and "slate_probabilities" not in self.kept:
            columns["action_probability"] = "slate_probabilities"
        unwanted = [role for role in given & {"info", "metrics"} if not getattr(spec.columns, role)]
        time = fold(layout.roles.get("timestamp", "timestamp"))
        return columns | {
            "timestamp": next((name for name in self.kept if fold(name) == time), None),
            "observations": layout.observations,
            "keep": [name for name in self.kept if name not in unwanted],
            "per_episode": before.get("per_episode", []),
            "types": {name: "string" for role in sorted(self.as_columns) for name in self.features[role].texts},
        }

    def _next_of(self, state: str | list[str] | None) -> str | list[str] | None:
        """Return the columns of the final state that pair up with these columns of the state."""
        features = self.features["state_features"].names if "state_features" in self.as_columns else ()
        names = [f"next_state_features.{name}" if name in features else f"next_{name}" for name in listed(state)]
        return names[0] if isinstance(state, str) else names or None

    def _actions(self, manifest: Manifest, spec: Spec) -> dict[str, Any]:
        if spec.actions.model_fields_set & {"kind", "open", "lookup"} or "action" in spec.columns.model_fields_set:
            return {}
        return _ACTIONS[manifest.action_kind] | ({"names": manifest.actions} if self.action_names else {})

    def _ids(self, before: dict[str, Any]) -> dict[str, Any]:
        options, lengths = before.get("ids", {}), self.layout.id_lengths
        return {"ids": {name: options.get(name, {"length": lengths[name]}) for name in lengths}} if lengths else {}

    def _feature_names(self, before: dict[str, Any], spec: Spec) -> dict[str, Any]:
        """Keep the state's columns as they are where the rows alone would give others, or another order."""
        state = self.features.get("state_features")
        if not state or state.is_vector or "state_features" in self.as_columns:
            return {}
        if spec.features.from_ or "state_features" in spec.columns.model_fields_set:
            return {}
        was_given = before["names"] or before["from"]
        return {"names": state.names} if was_given or state.names != ranked_features(state.names) else {}


def _logged(
    features: list[Feature], width: int | None, space: str, before: dict[str, Any], spec: Spec
) -> LoggedFeatures:
    def is_enum(name: str, types: dict[str, Any]) -> bool:
        return types.get(f"{space}.{name}", types.get(name)) == "ENUM"

    features = [each for each in features if each.categories != []]  # `train` held none of its strings
    numbered = frozenset(
        each.name
        for each in features
        if each.categories
        and is_enum(each.name, before["features"]["types"])
        and not (spec.features.normalize and is_enum(each.name, spec.features.types))
        and all(map(_NUMBER.fullmatch, each.categories))
    )
    is_vector = [each.name for each in features if each.categories is None] == list(map(str, range(width or 0)))
    return LoggedFeatures(features, is_vector and len(features) == width, numbered)


def _typed_names(names: list[str]) -> pa.Array:
    return pa.array(list(map(int, names)), pa.int64()) if all(map(_ID.fullmatch, names)) else pa.array(names)
