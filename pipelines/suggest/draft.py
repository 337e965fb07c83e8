"""This module collects the keys of a suggested spec, and writes them as commented YAML."""

import json
import re
import shlex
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
    notices: list[str] = field(default_factory=list)  # for stderr
    reward_logs: list[dict[str, Entry]] = field(default_factory=list)  # if any, they stand for the rewards section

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

    def derive(self, name: str, sql: str, why: str) -> None:
        """Add a column to `input.derive`, after any that the user gave."""
        earlier = self.entries.get("input.derive", Entry({}))
        earlier = earlier if earlier.is_used else Entry({})
        self.entries["input.derive"] = Entry(earlier.value | {name: sql}, "; ".join(filter(None, (earlier.note, why))))

    def warn(self, text: str) -> None:
        """Say something both in the spec and on stderr."""
        self.remarks.append(f"CHECK: {text}.")
        self.notices.append(text)

    def doubt(self, question: str, chosen: "Choice", other: "Choice") -> None:
        """Say that the sample does not settle a question, and show both answers."""
        flags = " ".join(f"--set {shlex.quote(f'{key}={_flow(value)}')}" for key, value in other.keys.items())
        answers = [f"This spec takes it for {chosen}", f"Or it is {other}"]
        self.remarks += [f"CHECK: init cannot tell {question}.", *(f"  {answer}" for answer in answers)]
        self.remarks += ["  For that, run init again with:", Unbroken(f"    {flags}")]
        self.notices.append(
            f"init cannot tell {question}. The spec takes it for {chosen.name}; "
            f"if it is {other.name}, run init again with {flags}"
        )

    def keys(self) -> list[tuple[str, Any]]:
        """Return the keys in use, as `load_spec` takes them."""
        used = {key: entry.value for key, entry in self.entries.items() if entry.is_used}
        logs = [{key: entry.value for key, entry in log.items() if entry.is_used} for log in self.reward_logs]
        return [*used.items(), *([("rewards", logs if len(logs) > 1 else logs[0])] if logs else [])]

    def text(self, heading: str) -> str:
        lines = _comment(heading, "")
        for section, described in Spec.model_fields.items():
            if section in self.entries:
                lines += ["", f"{section}: {_flow(self.entries[section].value)}"]
                continue
            own = {key.partition(".")[2]: each for key, each in self.entries.items() if key.startswith(f"{section}.")}
            order = [each.alias or name for name, each in getattr(described.annotation, "model_fields", {}).items()]
            body = [line for key in [key for key in order if key in own] or own for line in _entry(key, own[key])]
            if section == "rewards" and self.reward_logs:
                body = _reward_logs(self.reward_logs)
            for remark in self.remarks if section == "columns" else ():
                body += [f"  # {_printable(remark)}"] if isinstance(remark, Unbroken) else _comment(remark, "  ")
            lines += ["", f"{section}:", *body] if body else []
        return "\n".join(lines) + "\n"


@dataclass(frozen=True)
class Choice:
    name: str
    keys: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.name}: " + ", ".join(f"{key}: {_flow(value)}" for key, value in self.keys.items())


class Unbroken(str):
    """A remark that stays on one line, so that it can be copied."""


def _reward_logs(logs: list[dict[str, Entry]]) -> list[str]:
    """Write one reward log as a section, and several as a list. Each begins with its path, which has no note."""
    indent = "    " if len(logs) > 1 else "  "
    lines = []
    for log in logs:
        first, *rest = (line for key, entry in log.items() for line in _entry(key, entry, indent))
        lines += [f"  - {first.lstrip()}" if len(logs) > 1 else first, *rest]
    return lines


def _entry(key: str, entry: Entry, indent: str = "  ") -> list[str]:
    lead, note = indent if entry.is_used else f"{indent}# ", _printable(entry.note)
    line = f"{lead}{_flow(key)}: {_flow(entry.value)}"
    if len(noted := f"{line:{_COMMENT_AT - 2}}  # {note}" if note else line) <= _WIDTH:
        return [noted]
    parts = []
    if len(line) > _WIDTH and isinstance(entry.value, list):
        parts = [f"{lead}  - {_flow(item)}" for item in entry.value]
    elif len(line) > _WIDTH and isinstance(entry.value, dict):
        parts = [f"{lead}  {_flow(name)}: {_flow(item)}" for name, item in entry.value.items()]
    return [*_comment(note, indent), *([f"{lead}{_flow(key)}:", *parts] if parts else [line])]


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
    is_plain = re.fullmatch(r"[A-Za-z_/][\w./=*-]*|\d+[smhdw]", value, re.ASCII) and yaml.safe_load(value) == value
    return value if is_plain else yaml.safe_dump(value, default_style='"', width=2**31).strip()
