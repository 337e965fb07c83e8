"""Settles what the spec leaves open, and refuses a log that does not fit the spec."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError, listing
from rlprep.pipelines.decode import carried, scalars
from rlprep.pipelines.decode.actions import AS_LIST
from rlprep.pipelines.decode.columns import Column, Columns, as_map, fold, holds_nested, is_glob, is_text, nested
from rlprep.pipelines.decode.features import VECTORS, list_items
from rlprep.pipelines.decode.layout import FeatureColumns, FeatureKinds, Layout, schema_text
from rlprep.pipelines.decode.sample import Rows, Sample
from rlprep.pipelines.decode.times import holds_times, instants
from rlprep.pipelines.kernels.segments import is_list, owners, unlist
from rlprep.schemas.spec import Spec
from rlprep.schemas.tables import RESERVED
from rlprep.transform.values import NULL_WORDS

_OPTIONAL = (
    "action_probability", "possible_actions", "terminated", "truncated", "discount", "next_state_features",
    "timestamp", "metrics", "info",
)  # fmt: skip
_JOINED = ("next_action", "possible_next_actions", "time_diff", "reward_timeline")
_ROLE_TYPES = {"metrics": carried.NAMED_NUMBERS, "reward_timeline": carried.NAMED_NUMBERS, "info": pa.string()}
_IF_NONE = {
    "mdp_id": "for a bandit log",
    "sequence_number": "for a bandit log",
    "state_features": "if there are none",
    "reward": "for demonstrations",
}


def listed(value: Any) -> list[str]:
    return [] if value is None else [value] if isinstance(value, str) else list(value)


def named_columns(spec: Spec) -> list[str]:
    """Every column, path or glob that the spec could read."""
    roles = spec.columns.model_dump(exclude={"types", "per_episode"})
    names = [name for value in roles.values() for name in listed(value)]
    return [
        *names,
        *(f"next_{name}" for name in spec.columns.observations),
        *spec.input.where,
        *spec.expect,
        spec.splits.by,
    ]


def missing_column(sample: Sample, name: str, key: str, otherwise: str = "") -> InputError:
    piece = sample.parts[0].piece if sample.parts else None
    chunk = next((each for each in piece.chunks(lambda _: True) if len(each.positions)), None) if piece else None
    names = Columns(chunk.rows, constants=piece.constants).names if chunk and piece else []
    guess = (get_close_matches(name, names, 1) or ["COLUMN"])[0]
    return InputError(
        f'{piece.path if piece else "the log"} has no column "{name}". It has: {listing(names, 30)}.\n'
        f"Name the right one in the spec ({key}: {guess}){otherwise}, or run: rlprep init LOGS"
    )


class Inference:
    """A dated build passes the layout of the days before, which holds wherever it has a say."""

    def __init__(self, spec: Spec, sample: Sample, previous: Layout | None) -> None:
        self._spec, self._sample, self._previous = spec, sample, previous
        self._given = spec.columns.model_fields_set
        self.notices: list[str] = []

    def layout(self) -> Layout:
        spec, previous = self._spec, self._previous
        for name in spec.input.where:
            if not self._sample.is_empty and not self._sample.had_before_filter(name):
                raise InputError(f'input.where tests "{name}", and the log has no such column.\nCorrect the name.')
        ids, number = self._keys()
        roles, absent = self._roles(is_bandit=number is None and not spec.episodes.joined)
        self._require("action", listed(spec.columns.action))
        kind, integer_actions = (
            (previous.action_kind, previous.integer_actions) if previous else self._action_kind(roles)
        )
        if kind != "features":
            roles["action"] = listed(spec.columns.action)[0]
        self._check_candidates(roles, absent, kind)
        features = self._features(roles, absent, kind)
        has_flags = "terminated" in roles or "truncated" in roles or spec.episodes.continuing
        unflagged = spec.episodes.unflagged
        if spec.splits.by != "mdp_id":
            self._require("splits.by", [spec.splits.by])
        for name in spec.expect:
            self._require(f"expect.{name}", [name])
        return Layout(
            ids=ids,
            number=number,
            number_is_time=self._number_is_time(number),
            reward=self._reward(),
            roles=roles,
            absent=absent,
            features=features,
            kinds=self._kinds(features),
            action_kind=kind,
            integer_actions=integer_actions,
            unflagged=unflagged if unflagged != "auto" else "truncated" if has_flags else "terminated",
            observations=spec.columns.observations,
            logs_next=[name for name in spec.columns.observations if self._has(f"next_{name}")],
            carried_schema=schema_text(self._carried(roles)),
        )

    def _has(self, name: str) -> bool:
        if self._previous and name in self._previous.column_names():
            return True
        return self._sample.has(name) or (
            is_glob(name) and any(part.columns.matching(name) for part in self._sample.parts)
        )

    def _require(self, role: str, names: list[str]) -> None:
        for name in names:
            if self._sample.parts and not self._has(name):
                otherwise = f", set it to null {_IF_NONE[role]}" if role in _IF_NONE else ""
                raise missing_column(self._sample, name, role if "." in role else f"columns.{role}", otherwise)

    def _is_left_out(self, role: str) -> bool:
        return role not in self._given and not self._has(role)

    def _keys(self) -> tuple[list[str], str | None]:
        columns, joined = self._spec.columns, self._spec.episodes.joined
        ids = [] if joined and self._is_left_out("mdp_id") else listed(columns.mdp_id)
        number = None if not ids or (joined and self._is_left_out("sequence_number")) else columns.sequence_number
        self._require("mdp_id", ids)
        self._require("sequence_number", listed(number))
        return ids, number

    def _roles(self, is_bandit: bool) -> tuple[dict[str, str], dict[str, str]]:
        roles, absent = {}, {}
        for role in (*_OPTIONAL, *(_JOINED if self._spec.episodes.joined else ())):
            names = listed(getattr(self._spec.columns, role))
            if not names or (is_bandit and role in ("terminated", "truncated")):
                continue
            if role not in self._given and names[0] in self._spec.columns.keep and role in _ROLE_TYPES:
                continue
            if role in self._given or self._has(names[0]):
                roles[role] = names[0]
            else:
                absent[role] = names[0]
        return roles, absent

    def _number_is_time(self, number: str | None) -> bool:
        if number is None:
            return False
        is_time = any(self._sample.each(number, lambda column, _: holds_times(column, number)))
        is_time = self._previous.number_is_time if self._previous else is_time
        spec = self._spec

        def usable(column: Column, _: Rows) -> float:
            parsed = instants(column, number, spec.input) if is_time else scalars.integers(column, number)
            return 1 - parsed.null_count / len(parsed)

        if (shares := self._sample.each(number, usable)) and max(shares) < 0.5:
            raise self._wrong_type(number, "integers or times", "sequence_number")
        if spec.returns.clock == "sequence_number" and is_time != isinstance(spec.returns.tick, str):
            raise InputError(
                f'"{number}" is {"a time" if is_time else "an integer"}, and returns.tick is {spec.returns.tick}.\n'
                f"Set returns.tick to {'a duration, such as 1h' if is_time else 'an integer, or leave it out'}."
            )
        return is_time

    def _reward(self) -> dict[str, float]:
        reward = self._spec.columns.reward
        if reward is None or (self._spec.rewards.path and isinstance(reward, str) and not self._has(reward)):
            return {}
        weights = {reward: 1.0} if isinstance(reward, str) else reward
        self._require("reward", list(weights))
        for name in weights:
            decimal = self._spec.input.decimal
            found = self._sample.each(name, lambda column, _, name=name: scalars.numbers(column, name, decimal))  # type: ignore[misc]
            if any(each.garbage.any() for each in found) and all((each.garbage | each.null).all() for each in found):
                raise self._wrong_type(name, "numbers", "reward")
        return weights

    def _wrong_type(self, name: str, expected: str, role: str) -> InputError:
        shown = self._sample.each(name, lambda column, part: (part.piece.path, scalars.texts(column, name).drop_null()))
        path, values = shown[0]
        return InputError(
            f'{path}: "{name}" holds {listing(values.slice(0, 3).to_pylist())}, where {expected} belong.\n'
            f"Name the right column in columns.{role}, or mend the log."
        )

    def _action_kind(self, roles: dict[str, str]) -> tuple[str, bool]:
        actions, names = self._spec.actions, listed(self._spec.columns.action)
        name = names[0]
        is_discrete = actions.open or actions.masks or bool(actions.names) or actions.kind == "discrete"
        if len(names) > 1 or is_glob(name) or any(self._sample.each(name, lambda column, _: holds_nested(column))):
            if is_discrete:
                raise InputError(
                    f'the action "{listing(names)}" has several values in each row, and the spec calls it discrete.\n'
                    "Name a column of strings or integers in columns.action, or remove the keys under actions."
                )
            return "features", False
        kinds = set(self._sample.each(name, lambda column, part: _scalar_kind(column, name, part)))
        if self._spec.columns.types.get(name) == "string":
            kinds = {"text"}
        has_options = bool(self._sample.each(roles.get("possible_actions", ""), lambda *_: True))
        is_float = ("fractions" in kinds or (kinds == {"whole floats"} and not has_options)) and "text" not in kinds
        if actions.kind == "features" or (is_float and not is_discrete):
            if kinds == {"whole floats"} and actions.kind == "auto":
                self.notices.append(
                    f'"{name}" holds whole floats, read as continuous; for ids, set actions.kind: discrete'
                )
            return "features", False
        return "open" if actions.open else "discrete", bool(kinds) and kinds <= {"integers", "whole floats"}

    def _check_candidates(self, roles: dict[str, str], absent: dict[str, str], kind: str) -> None:
        """A column that is null throughout would add columns that are empty throughout."""
        known = self._previous.roles if self._previous else {}
        for role in (
            "metrics",
            "info",
            "reward_timeline",
            *(() if kind == "discrete" else ("possible_actions", "possible_next_actions")),
        ):
            if (
                role in roles
                and role not in (*self._given, *known)
                and not self._sample.each(roles[role], lambda *_: True)
            ):
                absent[role] = roles.pop(role)
        actions, name = self._spec.actions, roles.get("possible_actions", "")
        if kind != "discrete" or ("masks" in actions.model_fields_set and not actions.masks):
            return
        if actions.masks:
            if not actions.names and "text" in self._sample.each(
                roles["action"], lambda column, part: _scalar_kind(column, "", part)
            ):
                raise InputError(
                    "actions.masks needs to know which place is which action.\nList them in actions.names."
                )
        elif name and (found := self._sample.each(name, lambda column, _: _looks_like_masks(column, name))):
            if None not in found and any(found):
                raise InputError(
                    f'"{name}" looks like 0/1 masks, not lists of actions.\nSet actions.masks: true, or false if they are lists.'
                )

    def _features(self, roles: dict[str, str], absent: dict[str, str], kind: str) -> dict[str, FeatureColumns]:
        columns, features = self._spec.columns, {}
        if columns.observations and self._is_left_out("state_features"):
            absent["state_features"] = "state_features"
        elif columns.state_features:
            self._require("state_features", listed(columns.state_features))
            features["state_features"] = self._feature_columns("state_features")
        if kind == "features":
            features["action"] = self._feature_columns("action")
        for role, base in list(features.items()):
            if f"next_{role}" in roles:
                features[f"next_{role}"] = self._next_columns(role, base)
        if "state_features" not in features:
            roles.pop("next_state_features", None)
            absent.pop("next_state_features", None)
        elif self._spec.episodes.joined and "next_state_features" not in features and self._sample.parts:
            raise missing_column(self._sample, "next_state_features", "columns.next_state_features")
        return features

    def _feature_columns(self, role: str) -> FeatureColumns:
        given = getattr(self._spec.columns, role)
        names = listed(given)
        if self._previous and (known := self._previous.features.get(role)) and known.columns == names:
            return known
        if not isinstance(given, str) or (is_glob(given) and not self._sample.has(given)):
            return FeatureColumns("columns", names, names)
        shapes = self._sample.each(given, lambda column, _: _shape(column))
        shape, width = next((each for each in shapes if each), ("columns" if shapes else "map", None))
        return FeatureColumns(shape, names, names, width)

    def _next_columns(self, role: str, base: FeatureColumns) -> FeatureColumns:
        names = listed(getattr(self._spec.columns, f"next_{role}"))
        if base.shape != "columns" and len(names) == 1 and not is_glob(names[0]):
            return replace(base, columns=names)
        if len(names) == 1 and any(self._sample.each(names[0], lambda column, _: holds_nested(column))):
            return FeatureColumns("map", names, names)
        if base.shape != "columns" or list(map(is_glob, names)) != list(map(is_glob, base.columns)):
            raise InputError(
                f"columns.next_{role} does not pair up with columns.{role}.\nGive as many columns, in the same order."
            )
        return FeatureColumns("columns", names, base.columns)

    def _kinds(self, features: dict[str, FeatureColumns]) -> dict[str, FeatureKinds]:
        """What is declared or known already. Decoding the sample adds the rest."""
        kinds = {}
        for space, role, prefix in (("state", "state_features", ""), ("action", "action", "action.")):
            known = self._previous.kinds[space] if self._previous else FeatureKinds()
            is_text = dict.fromkeys(known.numeric, False) | dict.fromkeys(known.text, True)
            is_text |= {name: kind == "string" for name, kind in self._spec.columns.types.items()}
            if self._spec.features.normalize:
                declared = self._spec.features.types.items()
                is_text |= {name.removeprefix(prefix): kind == "ENUM" for name, kind in declared}
            layout = features.get(role)
            names = self._matched(layout.columns) if layout and layout.shape == "columns" else []
            groups = [name for name in names if any(self._sample.each(name, lambda column, _: holds_nested(column)))]
            kinds[space] = FeatureKinds(
                sorted(name for name, text in is_text.items() if text),
                sorted(name for name, text in is_text.items() if not text),
                sorted({*groups, *known.groups}),
            )
        return kinds

    def _matched(self, patterns: list[str]) -> Collection[str]:
        globbed = (
            name
            for each in patterns
            if is_glob(each)
            for part in self._sample.parts
            for name in part.columns.matching(each)
        )
        return {*patterns, *globbed}

    def _carried(self, roles: dict[str, str]) -> dict[str, pa.DataType]:
        columns = self._spec.columns
        names = list(dict.fromkeys([*columns.observations, *columns.keep]))
        own = {role: kind for role, kind in _ROLE_TYPES.items() if role in roles and role not in names}
        clashes = RESERVED | {f"next_{name}" for name in columns.observations}
        types = {}
        for name in names:
            key = "observations" if name in columns.observations else "keep"
            if name in clashes or fold(name) in ("split",):
                raise InputError(
                    f'columns.{key} lists "{name}", and the dataset has a column of that name.\n'
                    "Remove it from the list, or rename it in the log."
                )
            self._require(key, [name])
            types[name] = self._carried_type(name)
        return types | own

    def _carried_type(self, name: str) -> pa.DataType:
        if declared := self._spec.columns.types.get(name):
            return carried.DECLARED[declared]
        if self._previous and name in self._previous.carried.names:
            return self._previous.carried.field(name).type
        kinds = [pa.null()]

        def widen(column: Column, part: Rows) -> None:
            found = carried.as_logged(column, name, part.columns.untyped).type
            common = carried.common_type(kinds[-1], found)
            if common is None and not (part.columns.untyped and pa.string() in (found, kinds[-1])):
                raise carried.mismatch(name, found, kinds[-1])
            kinds.append(common or pa.string())

        if not self._sample.each(name, widen):
            typed = (part.columns.get(name) for part in self._sample.parts if not part.columns.untyped)
            kinds += [carried.as_logged(column, name, False).type for column in typed if isinstance(column, pa.Array)]
        return carried.storable(kinds[-1])


def _scalar_kind(column: Column, name: str, part: Rows) -> str:
    array, untyped = scalars.scalars(column, name), part.columns.untyped
    if is_text(array.type):
        text = scalars.texts(array, name, untyped).drop_null()
        text = text.filter([value.lower() not in (*NULL_WORDS, "nan") for value in text.to_pylist()])
        if (
            not untyped
            or not len(text)
            or scalars.numbers(text, name).garbage.any()
            or scalars.matches(text, r"^(?i:0\d|true|false)").any()
        ):
            return "text"
        was_float = scalars.matches(array, r"\.0\s*$").any() and len(text) == len(array)
        return (
            "fractions" if not scalars.matches(text, r"^-?\d+$").all() else "whole floats" if was_float else "integers"
        )
    if not pa.types.is_floating(array.type):
        return "integers" if pa.types.is_integer(array.type) else "text"
    values = scalars.numbers(array, name).values
    if (values[np.isfinite(values)] % 1).any():
        return "fractions"
    # pandas holds integers with gaps as floats.
    rows = part.columns.rows
    was_integer = (
        int in map(type, column) if isinstance(rows, list) else array.null_count and rows.schema.pandas_metadata
    )
    return "integers" if was_integer else "whole floats"


def _looks_like_masks(column: Column, name: str) -> bool | None:
    """None if these lists cannot be masks, and True if they cannot be lists of actions."""
    counts, items, _ = list_items(column, name, AS_LIST)
    if not len(items):
        return False
    if holds_nested(items) or is_text((array := scalars.scalars(items, name)).type):
        return None
    values = scalars.numbers(array, name).values
    if not np.isin(values, (0, 1)).all() or len(set(counts[counts > 0].tolist())) > 1:
        return None
    return bool(pa.types.is_boolean(array.type) or np.bincount(owners(counts) * 2 + values.astype(int)).max() > 1)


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
    return "vector", int(counts[(counts > 0).argmax()])
