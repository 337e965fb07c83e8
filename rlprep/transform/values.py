"""These rules turn a logged value into a named feature. Training and serving share them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rlprep.errors import InputError
from rlprep.schemas.limits import MAX_NESTING

NESTED = (Mapping, list, tuple, np.ndarray)
LISTED = ""  # a list of strings has an entry of this category, which no value has, so an empty list is present too
NULL_WORDS = ("", "na", "n/a", "#n/a", "null", "none", "\\n")  # in a column of numbers
NULL_LIKE = ("NA", "N/A", "#N/A", "NULL", "null", "None", "NaN", "nan", "<NA>", "undefined", "\\N")  # among text


def flatten(value: Any, prefix: str, is_whole: Callable[[str, Any], bool], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the scalars in a map or vector, and the values that `is_whole` picks, each with its dotted path."""
    if depth > MAX_NESTING:
        raise InputError(f"a feature is nested more than {MAX_NESTING} deep.\nLog it in a flatter form.")
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        if isinstance(item, NESTED) and not is_whole(f"{prefix}{key}", item):
            yield from flatten(item, f"{prefix}{key}.", is_whole, depth + 1)
        else:
            yield f"{prefix}{key}", item


def text_of(value: Any) -> str | None:
    """Return a scalar as a name, so that 7, 7.0 and "7" agree. A null or NaN gives None."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or value != value:
        return None
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def fold(name: str) -> str:
    """Return a name without the case and spacing that vary between exports."""
    return "_".join(name.lower().split())


def spells_integer(name: str) -> bool:
    return name.isascii() and len(name) < 40 and name.removeprefix("-").isdigit()


def ranked(names: Iterable[str]) -> list[str]:
    """Sort names as numbers if all are integers, and otherwise as strings."""
    ordered = sorted(names)
    return sorted(ordered, key=int) if all(map(spells_integer, ordered)) else ordered


def ranked_by_digits(names: Iterable[str], digits: str = r"[0-9]+") -> list[str]:
    """Sort as `ranked` does, but compare runs of digits as numbers, so that obs_2 comes before obs_10."""
    ordered = ranked(names)
    if all(map(spells_integer, ordered)):
        return ordered
    return sorted(ordered, key=lambda name: re.sub(digits, lambda run: run[0].zfill(40), name))


def ranked_features(names: Iterable[str]) -> list[str]:
    """Sort as `ranked` does, but keep the order of a nested vector, so that arm.2 comes before arm.10."""
    return ranked_by_digits(names, r"(?<=\.)[0-9]+(?=\.|$)|^[0-9]+(?=\.)")
