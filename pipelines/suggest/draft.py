"""This module collects the keys of a suggested spec, and writes them as commented YAML."""

import json
import re
import textwrap
from dataclasses import dataclass, field
from typing import Any

import yaml

from rlprep.schemas.spec import Spec

_WIDTH = 110
_COMMENT_AT = 42


@dataclass(frozen=True)
class Entry:
    value: Any
    note: str = ""
    is_used: bool = True  # otherwise it is offered as a comment


@dataclass
class Draft:
    """A draft holds a spec's entries by dotted key. Those that the user gave cannot be replaced."""

    given: dict[str, Any]
    entries: dict[str, Entry] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)  # comments below the columns

    def __post_init__(self) -> None:
        self.entries |= {key: Entry(value) for key, value in self.given.items()}

    def put(self, key: str, value: Any, note: str = "") -> None:
        if key not in self.given:
            self.entries[key] = Entry(value, note)

    def guess(self, key: str, value: Any, why: str) -> None:
        self.put(key, value, f"guess: {why}")

    def offer(self, key: str, value: Any, note: str) -> None:
        """Show a key as a comment that the user may switch on, unless the draft has it already."""
        self.entries.setdefault(key, Entry(value, note, is_used=False))

    def value(self, key: str) -> Any:
        entry = self.entries.get(key)
        return entry.value if entry and entry.is_used else None

    def text(self, heading: str) -> str:
        lines = _comment(heading, "")
        for section, described in Spec.model_fields.items():
            if section in self.entries:
                lines += ["", f"{section}: {_flow(self.entries[section].value)}"]
            order = [each.alias or name for name, each in getattr(described.annotation, "model_fields", {}).items()]
            if keys := [key for key in order if f"{section}.{key}" in self.entries]:
                lines += ["", f"{section}:"]
            for key in keys:
                lines += _entry(key, self.entries[f"{section}.{key}"])
            for remark in self.remarks if section == "columns" else ():
                lines += _comment(remark, "  ")
        return "\n".join(lines) + "\n"


def _entry(key: str, entry: Entry) -> list[str]:
    lead, note = "  " if entry.is_used else "  # ", _printable(entry.note)
    line = f"{lead}{key}: {_flow(entry.value)}"
    if len(noted := f"{line:{_COMMENT_AT - 2}}  # {note}" if note else line) <= _WIDTH:
        return [noted]
    if len(line) > _WIDTH and isinstance(entry.value, list):
        return [*_comment(note, "  "), f"{lead}{key}:", *(f"{lead}  - {_flow(item)}" for item in entry.value)]
    return [*_comment(note, "  "), line]


def _comment(text: str, indent: str) -> list[str]:
    lead = f"{indent}# "
    hanging = lead + " " * (len(text) - len(text.lstrip()) and 4)
    return textwrap.wrap(
        _printable(text), _WIDTH, initial_indent=lead, subsequent_indent=hanging, break_on_hyphens=False
    )


def _printable(text: str) -> str:
    """Spell out unprintable characters, since a line break in a column's name would end the comment."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _flow(value: Any) -> str:
    """Write a value as YAML on one line."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value, default=str)
    is_plain = re.fullmatch(r"[A-Za-z_/][\w./=*-]*", value, re.ASCII) and yaml.safe_load(value) == value
    return value if is_plain else yaml.safe_dump(value, default_style='"', width=2**31).strip()
