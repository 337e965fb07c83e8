"""This parses JSON, and the vectors and maps that other tools print into a cell. Nothing in a cell is run."""

import ast
import csv
import json
import re
import threading
import warnings
from typing import Any

import orjson

from rlprep.schemas.limits import MAX_FEATURES
from rlprep.transform.values import NULL_WORDS

BLANK = ("nan", *NULL_WORDS)
# What NumPy, PyTorch, JAX, TensorFlow, R and Spark print in front of a bracketed value.
WRAPPER = (
    r"(?:(?:np|numpy|jnp|torch|tf)\.)?(?:u?int\d+|float\d+|array|Array|DeviceArray|matrix|[tT]ensor|OrderedDict"
    r"|c|List|Vector|DenseVector|WrappedArray|ArraySeq)"
)
_LONGEST = 1 << 20
_ONE_PARSER = threading.Lock()  # the filters of warnings are shared by all threads
_QUOTED = r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_KEYWORD = r",\s*(?:dtype|device|requires_grad|grad_fn|shape|size|weak_type)=(?:\([^()]*\)|<[^<>]*>|[^,()]+)"
_EAGER_TENSOR = re.compile(r"<tf\.Tensor: shape=\([^()]*\), dtype=\w+, numpy=(.*)>", re.DOTALL)
_UNPARSABLE = re.compile(rf"""\{{\s*["'].*["']\s*:|(?:{WRAPPER}\()?\[[-+.,\de\s\[\]]*\s\.\.\.[\s,]""")
_OPENS_VECTOR = re.compile(rf"""\[|\{{\s*(?:[-+.\d{{}}"']|NULL|NaN)|\(\s*[-+.\d(\[]|\(?{WRAPPER}\(|<tf\.Tensor""")
# Digits become 0, what may stand before a bare number becomes a space, and all else becomes x.
_DIGIT_RUNS = bytes(48 if byte in b"-0123456789" else 32 if byte in b":,[ \t\r\n" else 120 for byte in range(256))
_LONG_INTEGER = b" " + b"0" * 20


class Unparsed(str):
    """This marks a cell that should hold a vector or a map, and cannot be parsed."""


def has_long_integer(text: bytes) -> bool:
    """Return whether JSON may hold an integer beyond 64 bits, which orjson would round to a float."""
    return _LONG_INTEGER in text.translate(_DIGIT_RUNS)


def parse_json(text: str) -> Any:
    """Parse JSON or raise ValueError. Python's slower parser takes over for NaN, Infinity and very long integers."""
    try:
        if not has_long_integer(text.encode(errors="replace")):
            return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass
    try:
        value = json.loads(text)
        json.dumps(value, ensure_ascii=False).encode()  # refuses half of a surrogate pair, which Arrow cannot hold
    except RecursionError as error:
        raise ValueError(error) from None
    return value


def parse_cell(cell: str) -> Any:
    """Return the value that a cell spells: None if it is blank, and `Unparsed` if it makes no sense."""
    text = cell.strip()
    if text.lower() in BLANK:
        return None
    try:
        return parse_json(text)
    except ValueError:
        pass
    try:
        return _dense(_literal(text)) if len(text) <= _LONGEST else Unparsed(cell)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        is_sql_array = re.fullmatch(r"""\{(?:[^{}:'"]|"[^"\\]*")*\}""", text) and "..." not in text
        return (
            next(csv.reader([" ".join(text[1:-1].splitlines())], skipinitialspace=True))
            if is_sql_array
            else Unparsed(cell)
        )


def spells_nested(cell: str) -> bool:
    """Return whether a cell is a printed vector or map, even a shortened one, and not a category such as (none)."""
    text = cell.strip()
    if _UNPARSABLE.match(text):
        return True
    return bool(_OPENS_VECTOR.match(text)) and isinstance(parse_cell(text), dict | list | tuple)


def _literal(text: str) -> Any:
    """Rewrite printed containers as Python's own literals, and read those."""
    if eager := _EAGER_TENSOR.fullmatch(text):
        text = eager[1]
    parts = re.split(_QUOTED, re.sub(f"{_QUOTED}|{_KEYWORD}", lambda found: found[1] or "", text))
    has_keys = any(":" in code for code in parts[::2])
    for at in range(0, len(parts), 2):
        code = re.sub(rf"\b{WRAPPER}\(", "(", parts[at]).replace("...", "?")
        code = re.sub(r"\bnp\.(True|False)_", r"\1", code)
        code = re.sub(r"\b(?:inf|Inf|Infinity)\b", "1e999", re.sub(r"\b(?:nan|NaN|NULL|NA)\b", "None", code))
        code = code if has_keys else code.replace("{", "[").replace("}", "]")  # as SQL writes an array
        # NumPy prints no commas, and Python would join two strings that have none between them.
        is_gap = 0 < at < len(parts) - 1 and code.isspace()
        parts[at] = "," if is_gap else re.sub(r"(?<=[\w.\]])\s+(?=[-\w\[])", ",", code)
    with _ONE_PARSER, warnings.catch_warnings(action="ignore"):
        return ast.literal_eval("".join(parts))


def _dense(value: Any) -> Any:
    """Expand a sparse vector, which Spark prints as (size, indices, values). Return any other value as it is."""
    if type(value) is not tuple or list(map(type, value)) != [int, list, list]:
        return value
    size, indices, values = value
    if size > MAX_FEATURES or not all(type(index) is int and 0 <= index < size for index in indices):
        raise ValueError(value)
    given = dict(zip(indices, values, strict=True))
    return [given.get(index, 0.0) for index in range(size)]
