"""This module reads a flat list that is written as text. Training and serving share it."""

import json
import re
from contextlib import suppress
from typing import Any

_ITEM = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_NUMBER = r"-?(?:0|[1-9]\d{0,38})(?:\.\d*(?:e[-+]?\d+)?|e[-+]\d+)?"
_BARE = r"""[^\s,'"()\[\]{}][^,()\[\]{}]*+"""
_WITH_COMMAS = re.compile(rf"\s*+({_ITEM}|{_BARE})\s*+(?:,|$)")
_WITH_SPACES = re.compile(rf"\s*+({_ITEM}|{_NUMBER}|None|nan|True|False)(?:\s++|$)")  # as NumPy prints an array
_WORDS = dict.fromkeys(("None", "null", "NULL", "nan", "NaN")) | {
    spelling: flag for flag in (True, False) for spelling in (str(flag), str(flag).lower())
}
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u((?!d[89a-f])[0-9a-f]{4})|(.))", re.DOTALL)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


def as_list(text: str) -> list[Any] | None:
    """Return the items of a list that is written as JSON or in a form of `parse_list`, or None for other text."""
    if text.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return list(json.loads(text))
    return parse_list(text)


def parse_list(text: str) -> list[Any] | None:
    """Return the items of a list as Python, NumPy, DuckDB, Spark or PostgreSQL prints it, or None for other text.

    Examples are ['a', 'b'], ['a' 'b'], [a, b] and {a,b}. A list that was shortened with "..." gives None.
    """
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    items = _split(_WITH_SPACES, inner := text[1:-1].strip())
    items = _split(_WITH_COMMAS, inner) if items is None else items
    if items is None or any(item[0] not in "'\"" and ("..." in item or ": " in item) for item in items):
        return None
    return list(map(_value, items))


def _split(item: re.Pattern[str], text: str) -> list[str] | None:
    items, at = [], 0
    while at < len(text):
        if not (found := item.match(text, at)):
            return None
        items.append(found[1].rstrip())
        at = found.end()
    return items


def _value(item: str) -> Any:
    if item[0] in "'\"":
        return _ESCAPE.sub(_unescaped, item[1:-1])
    if re.fullmatch(_NUMBER, item):
        return int(item) if item.lstrip("-").isdigit() else float(item)
    return _WORDS.get(item, item)


def _unescaped(found: re.Match[str]) -> str:
    return _CONTROLS.get(found[3], found[3]) if found[3] else chr(int(found[1] or found[2], 16))
