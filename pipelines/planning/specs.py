"""This reads a spec from a file, a dict or flags, with errors that name the key."""

import json
import os
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from rlprep.errors import InputError, excerpt, listing
from rlprep.functions import UserFunction
from rlprep.schemas.limits import MAX_SPEC_BYTES
from rlprep.schemas.spec import Rewards, Spec
from rlprep.storage import absolute

SpecLike = str | os.PathLike[str] | Mapping[str, Any] | Spec | None
_PATHS = (("input", "path"), ("output", "path"), ("rewards", "path"), ("features", "from"), ("checks", "suite"))


def load_spec(given: SpecLike, overrides: Iterable[tuple[str, Any]] = ()) -> Spec:
    """Return a valid spec whose paths are absolute. An override's path starts at the working folder."""
    if isinstance(given, str | os.PathLike):
        if "://" in os.fspath(given):  # not shown, since a URI may hold a secret
            raise InputError("the spec must be a local file.\nDownload it first. Logs go after --input.")
        origin, keys = os.fspath(given), _anchored(_read(Path(given)), Path(given).parent)
    else:
        origin, keys = "the spec", given.model_dump(exclude_unset=True) if isinstance(given, Spec) else given or {}
    if not isinstance(keys, Mapping):
        raise InputError(f"{origin} is {excerpt(keys)}, not a mapping.\nStart from the output of: rlprep init LOGS")
    for dotted, value in overrides:
        keys = _with_key(keys, dotted.split("."), value)
    folders = [Path(origin).parent, Path()] if isinstance(given, str | os.PathLike) else [Path()]
    return _with_transform(_validated(_anchored(keys, Path()), origin), folders)


def _with_transform(spec: Spec, folders: list[Path]) -> Spec:
    """Let the transform be imported. A stored spec does not come this way, so its code is never run."""
    if spec.input.transform is None or isinstance(spec.input.transform, UserFunction):
        return spec
    function = UserFunction("input.transform", spec.input.transform, folders)
    return spec.model_copy(update={"input": spec.input.model_copy(update={"transform": function})})


def parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    try:
        if equals:
            return key.strip(), yaml.load(value, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError):
        pass
    raise InputError(f"cannot read --set {excerpt(text)}.\nWrite dotted.key=yaml_value, such as returns.gamma=0.9")


def with_defaults(spec: Spec, defaults: Mapping[str, Any]) -> Spec:
    """Return the spec, with what a format implies for the keys that the user left out."""
    keys = spec.model_dump(exclude_unset=True)
    for section, implied in defaults.items():
        keys[section] = {**implied, **keys.get(section, {})}
    return _validated(keys, "the spec")


class _Loader(yaml.SafeLoader):
    """This refuses a repeated key, and keeps as text what YAML 1.1 would convert: no, off, 007 and 1:30."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent) and self._is_nested(self.anchors.get(self.peek_event().anchor)):
            raise yaml.MarkedYAMLError(problem="an alias may not repeat nested values", problem_mark=self.get_mark())
        return super().compose_node(parent, index)

    @staticmethod
    def _is_nested(node: Any) -> bool:
        """Return whether a node holds collections. Aliases of those let a small file stand for a vast value."""
        if not isinstance(node, yaml.CollectionNode):
            return False
        parts = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        return any(isinstance(part, yaml.CollectionNode) for part in parts)

    def flag(self, node: yaml.ScalarNode) -> bool | str:
        text: str = node.value
        return {"true": True, "false": False}.get(text.lower(), text)

    def integer(self, node: yaml.ScalarNode) -> int | str:
        is_name = ":" in node.value or (node.value.startswith("0") and node.value != "0")
        return node.value if is_name else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.flag)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.integer)


def _read(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_SPEC_BYTES:
            raise ValueError(f"a spec is at most {MAX_SPEC_BYTES >> 20} MB")
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".toml":
            return tomllib.loads(text)
        if path.suffix.lower() == ".json":
            return json.loads(text, object_pairs_hook=_without_repeats)
        return yaml.load(text, _Loader) or {}
    except (OSError, ValueError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(
            f"cannot read the spec {path}: {cause}\nGive a YAML, TOML or JSON file in UTF-8. Logs go after --input."
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).most_common(1):
        if count > 1:
            raise ValueError(f"the key {key} is given twice")
    return dict(pairs)


def _with_key(keys: Any, parts: list[str], value: Any) -> Any:
    if not parts:
        return value
    if isinstance(keys, list | tuple) and parts[0].isdigit() and int(parts[0]) < len(keys):
        return [_with_key(each, parts[1:], value) if at == int(parts[0]) else each for at, each in enumerate(keys)]
    if isinstance(keys, list | tuple) and keys and isinstance(keys[0], Mapping):
        raise InputError(
            f'cannot set "{".".join(parts)}" in a list of sections.\nName one by its place, as in rewards.0.window.'
        )
    section = keys if isinstance(keys, Mapping) else {}
    return {**section, parts[0]: _with_key(section.get(parts[0]), parts[1:], value)}


def _anchored(keys: Any, base: Path) -> Any:
    def anchor(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [anchor(each) for each in value]
        try:
            return absolute(value, base) if isinstance(value, str | os.PathLike) and value != "" else value
        except RuntimeError:
            raise InputError(f"{value} begins with ~, and names no user's home.\nWrite the path in full.") from None

    for section, key in _PATHS:
        if isinstance(keys, Mapping) and isinstance(keys.get(section), Mapping) and key in keys[section]:
            keys = _with_key(keys, [section, key], anchor(keys[section][key]))
    rewards = keys.get("rewards") if isinstance(keys, Mapping) else None
    for place, own in enumerate(rewards) if isinstance(rewards, list | tuple) else ():
        if isinstance(own, Mapping) and "path" in own:
            keys = _with_key(keys, ["rewards", str(place), "path"], anchor(own["path"]))
    lookups = keys.get("lookups") if isinstance(keys, Mapping) else None
    for name, lookup in lookups.items() if isinstance(lookups, Mapping) else ():
        if isinstance(lookup, Mapping) and "path" in lookup:
            keys = _with_key(keys, ["lookups", name, "path"], anchor(lookup["path"]))
    return keys


def _validated(keys: Any, origin: str) -> Spec:
    try:
        return Spec.model_validate(keys)
    except ValidationError as error:
        problems = dict(map(_problem, reversed(error.errors())))
        lines = [f"{key}: {text}" if key else text for key, text in reversed(problems.items())]
        raise InputError(
            f"{origin} is not valid. " + "\n".join(lines[:10]) + "\ndocs/spec.md lists the keys."
        ) from None


def _problem(error: Any) -> tuple[str, str]:
    """Return an error's message, and its key as the user wrote it, without pydantic's names for a union's branches."""
    model: Any = Spec
    path: list[str] = []
    known: dict[str, Any] = {}
    is_tagged = error["loc"][:1] == ("rewards",)  # pydantic says whether it took one section or several
    location = [part for at, part in enumerate(error["loc"]) if at != 1 or not is_tagged]
    for part in location:
        if isinstance(part, int) and model is Rewards:
            path.append(str(part))
            continue
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            break
        known = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
        path.append(str(part))
        model = Rewards if path == ["rewards"] else known.get(part)
    if error["type"] == "extra_forbidden":
        close = get_close_matches(str(error["loc"][-1]).lower(), known, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The keys here are: {listing(known, 30)}."
        return ".".join(map(str, location)), f"unknown key. {hint}"
    message = error["msg"].removeprefix("Value error, ")
    return ".".join(path), message + ("." if isinstance(error["input"], dict) else f", not {excerpt(error['input'])}.")
