"""This module finds the columns that an SQL expression may read, without parsing it."""

import re

_PART = r'(?:"(?:[^"]|"")*"|[^\W\d]\w*)'
_TOKEN = re.compile(rf"--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|({_PART}(?:\s*\.\s*{_PART})*)(\s*\()?", re.DOTALL)


def sql_names(expression: str | None) -> list[str]:
    """Return every name and dotted path in an expression. Keywords are among them, which does no harm."""
    names = []
    for path, call in _TOKEN.findall(expression or ""):
        parts = [part[1:-1].replace('""', '"') if part[0] == '"' else part for part in re.findall(_PART, path)]
        if call and parts[-1].lower() == "columns":
            return ["*"]
        if named := parts[:-1] if call else parts:  # a.b.f() calls f on a.b
            names.append(".".join(named))
    return names
