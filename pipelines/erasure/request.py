"""This module reads the values that are to be forgotten, and settles the column that they belong to."""

import codecs
import csv
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from rlprep.errors import InputError, listing
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.erasure.hashes import ID
from rlprep.pipelines.erasure.target import place_among
from rlprep.pipelines.kernels.segments import is_list
from rlprep.schemas.manifest import Manifest
from rlprep.storage import absolute, resolve
from rlprep.transform.values import NESTED, NULL_LIKE, fold, text_of

_ROUNDED = r"\d([.,]\d+)?[eE]\+[1-9]\d"  # such as 1.23457E+18
_EXACT_IN_FLOAT = 2**53
_SEPARATORS = ",;\t"
_INVISIBLE = "\ufeff\u200b"  # files that were joined keep their byte order marks


@dataclass(frozen=True)
class Value:
    """No message shows a value, since logs and terminals keep what they are shown. They show its `place`."""

    place: int  # a line of the file or a position in the list, from 1
    written: str
    tidied: str  # what is meant, unless the dataset has the value as it is written; "" for nothing
    # If the dataset has neither, this refuses the request, provided that it has one of the `pieces` or there are none.
    complaint: str = ""
    pieces: tuple[str, ...] = ()


def given_values(values: Iterable[Any]) -> list[Value]:
    """Return the values of a Python list, or of an array."""
    if isinstance(values, str | bytes):
        raise InputError("ids is one string.\nGive a list of values, or a pathlib.Path to a file of them.")
    if hasattr(values, "columns") or not isinstance(values, Iterable):  # a frame would yield its columns' names
        raise InputError(f"ids is of the type {type(values).__name__}.\nGive a list of values, or one column.")
    found = []
    for place, item in enumerate(values.to_pylist() if hasattr(values, "to_pylist") else values, 1):
        value = item.as_py() if isinstance(item, pa.Scalar) else None if type(item).__name__ == "NAType" else item
        if isinstance(value, NESTED) or (isinstance(value, float) and abs(value) > _EXACT_IN_FLOAT):
            raise InputError(f"item {place} of ids is not one exact value.\nGive each as a string or an integer.")
        if text := text_of(value):
            text = text.encode(errors="backslashreplace").decode()
            found.append(Value(place, text, text))
    return found


def values_in_file(location: str | os.PathLike[str], column: str, manifest: Manifest) -> tuple[list[Value], bool]:
    """Return the value on each line that is not blank, and whether a header was passed over. "-" is standard input."""
    lines = {at: line for at, line in enumerate(re.split(r"\r\n?|\n", _text_of(location)), 1) if _tidied(line)}
    if not lines:
        return [], False
    top, first = next(iter(lines.items()))
    if re.fullmatch(r"(?s)\[.*\]|\[|\{.*\".*:.*\}", first.strip()):
        raise InputError(f"{location} holds JSON.\nWrite one value on each line, and nothing else.")
    ids = manifest.inferred.get("ids", []) if column == ID else []
    for separator in _SEPARATORS if re.search(f"[{_SEPARATORS}]", first) else ():
        header = [fold(name) for name in _fields(first, separator)]
        for names in ([column], ids):
            if len(header) > 1 and names and all(fold(name) in header for name in names):
                places = [header.index(fold(name)) for name in names]
                rows = ((at, _fields(line, separator)) for at, line in lines.items() if at != top)
                return [_from_fields(location, at, fields, len(header), places) for at, fields in rows], True

    values = [_from_line(location, at, line) for at, line in lines.items()]
    if fold(values[0].tidied) in map(fold, (column, *ids[: len(ids) == 1])):
        return values[1:], True
    if manifest.inferred and fold(values[0].tidied) in map(fold, Layout.from_json(manifest.inferred).column_names()):
        complaint = (
            f'{location}, line {top}, names the column "{values[0].tidied}", but the values are looked for in {column}.'
            "\nName their column with --column, or delete that line."
        )
        values[0] = replace(values[0], complaint=complaint, pieces=())
    return values, False


def _from_line(location: str | os.PathLike[str], place: int, line: str) -> Value:
    value = _value(location, place, line)
    if not re.search(f"[{_SEPARATORS}]", line):
        return value
    splits = (list(map(_tidied, own)) for each in _SEPARATORS if len(own := _fields(line.strip(), each)) > 1)
    if not (pieces := tuple(piece for fields in splits for piece in (*fields, "|".join(fields)))):
        return value
    complaint = (
        f"{location}, line {place}, has several fields.\nWrite one value on each line, or begin with a line that names "
        "the columns. Put a value that has a comma in double quotes."
    )
    return replace(value, complaint=complaint, pieces=pieces)


def _from_fields(location: str | os.PathLike[str], place: int, row: list[str], width: int, chosen: list[int]) -> Value:
    if len(row) != width:
        raise InputError(
            f"{location}, line {place}, has {len(row)} fields, and the header {width}.\nCorrect that line."
        )
    parts = [_value(location, place, row[at]) for at in chosen]
    if len(parts) == 1:
        return parts[0]
    written, tidied = (
        "|".join(re.sub(r"([|\\])", r"\\\1", getattr(part, form)) for part in parts) for form in ("written", "tidied")
    )
    return Value(place, written, tidied)


def _value(location: str | os.PathLike[str], place: int, text: str) -> Value:
    if re.fullmatch(_ROUNDED, tidied := _tidied(text)):
        raise InputError(
            f"{location}, line {place}, is a long number that was rounded on saving, so it is no longer the id.\n"
            "Save the column as text."
        )
    return Value(place, text, "" if tidied in NULL_LIKE else tidied)


def _tidied(text: str) -> str:
    text = text.strip().strip(_INVISIBLE).strip()
    if len(text) > 1 and (quote := text[0]) == text[-1] and quote in "\"'":
        text = text[1:-1].replace(2 * quote, quote)
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)  # pandas writes a column of integers that has gaps as 1.0, 2.0


def _fields(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator))
    except csv.Error:
        return [line]


def _text_of(location: str | os.PathLike[str]) -> str:
    if os.fspath(location) == "-":
        data = sys.stdin.buffer.read()
    elif "://" in (path := absolute(location)):
        filesystem, path = resolve(path)
        if not filesystem.get_file_info(path).is_file:
            raise InputError(f"there is no file {location}.\nGive --ids a file with one value on each line.")
        data = filesystem.open_input_file(path).read()
    else:
        try:
            with open(path, "rb") as file:  # noqa: PTH123
                data = file.read()
        except OSError as error:
            raise InputError(
                f"cannot read {location}: {error.strerror}.\nGive --ids a file with one value on each line."
            ) from None
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{location} is not UTF-8 text.\nSave it as UTF-8, with one value on each line.")
    return text


def column_named(name: str | None, manifest: Manifest) -> str:
    """Return the stored column that `--column` means."""
    if name is None or fold(name) == ID:
        return ID
    layout = Layout.from_json(manifest.inferred) if manifest.inferred else None
    if layout and list(map(fold, layout.ids)) == [fold(name)]:
        return ID
    if layout and (place := place_among(layout.ids, name)) is not None:
        return layout.ids[place]
    kept = layout.passed.names if layout else manifest.spec["columns"].get("keep", [])
    column = name if name in kept else next((each for each in kept if fold(each) == fold(name)), None)
    if column is None:
        raise InputError(
            f'the dataset does not keep the column "{name}". It keeps: {listing(kept) or "none"}.\n'
            "Give the episodes' ids without --column, or add the column to columns.keep and build again."
        )
    kind = layout.passed.field(column).type if layout else pa.string()
    while is_list(kind):
        kind = kind.value_type
    if pa.types.is_nested(kind):
        raise InputError(f'"{column}" has fields.\nKeep the one with the id, as {column}.FIELD, and build again.')
    return str(column)
