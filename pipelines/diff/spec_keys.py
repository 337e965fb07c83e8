"""This finds the keys in which two stored specs differ."""

from collections.abc import Iterator
from typing import Any

from rlprep.schemas.spec import Section, Spec


def differing_keys(before: dict[str, Any], after: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return both values of each such key. `output.path` is left out, since it only says which dataset this is."""
    old, new = (dict(_keys(stored, Spec())) for stored in (before, after))
    names = (name for name in sorted(old | new) if old.get(name) != new.get(name) and name != "output.path")
    return {name: {"before": old.get(name), "after": new.get(name)} for name in names}


def _keys(stored: dict[str, Any], defaults: Section, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key and its value. One that an earlier release did not store has its default."""
    for name, value in (defaults.model_dump(mode="json") | stored).items():
        default = vars(defaults).get(name)
        if not isinstance(default, Section):
            yield prefix + name, value
        elif isinstance(value, list):
            for place, section in enumerate(value):
                yield from _keys(section, default, f"{prefix}{name}.{place}.")
        else:
            yield from _keys(value, default, f"{prefix}{name}.")
