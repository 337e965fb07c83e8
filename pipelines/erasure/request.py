"""This module reads the values that are to be forgotten, and settles the column that they belong to."""

import codecs
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from rlprep.errors import InputError, listing
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.erasure.hashes import ID
from rlprep.pipelines.kernels.segments import is_list
from rlprep.schemas.manifest import Manifest
from rlprep.storage import absolute, resolve
from rlprep.transform.values import NESTED, fold, text_of

_ROUNDED = r"\d([.,]\d+)?[eE]\+[1-9]\d"  # such as 1.23457E+18
_EXACT_IN_FLOAT = 2**53


@dataclass(frozen=True)
class Value:
    """No message shows a value, since logs and terminals keep what they are shown. They show its `place`."""

    place: int  # a line of the file or a position in the list, from 1
    written: str
    tidied: str  # what is meant, unless the dataset has the value as it is written


def given_values(values: Iterable[Any]) -> list[Value]:
    """Return the values of a Python list, or of an array."""
    if isinstance(values, str | bytes):
        raise InputError("ids is one string.\nGive a list of values, or a pathlib.Path to a file of them.")
    found = []
    for place, value in enumerate(values.to_pylist() if hasattr(values, "to_pylist") else values, 1):
        if isinstance(value, NESTED) or (isinstance(value, float) and abs(value) > _EXACT_IN_FLOAT):
            raise InputError(f"item {place} of ids is not one exact value.\nGive each as a string or an integer.")
        if text := text_of(value):
            text = text.encode(errors="backslashreplace").decode()
            found.append(Value(place, text, text))
    return found


def values_in_file(location: str | os.PathLike[str]) -> list[Value]:
    """Return the value on each line of a file that is not blank. "-" is the standard input."""
    found = []
    for place, line in enumerate(re.split(r"\r\n?|\n", _text_of(location)), 1):
        tidied = line.strip()
        if len(tidied) > 1 and tidied[0] == tidied[-1] == '"':
            tidied = tidied[1:-1].replace('""', '"')
        if re.fullmatch(_ROUNDED, tidied):
            raise InputError(
                f"{location}, line {place}, is a long number that was rounded on saving, so it is no longer the id.\n"
                "Save the column as text."
            )
        if tidied:  # pandas writes a column of integers that has gaps as 1.0, 2.0
            found.append(Value(place, line, re.sub(r"^(-?\d+)\.0$", r"\1", tidied)))
    if found and re.fullmatch(r"(?s)\[.*\]|\[|\{.*\".*:.*\}", found[0].tidied):
        raise InputError(f"{location} holds JSON.\nWrite one value on each line, and nothing else.")
    return found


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


def without_header(values: list[Value], column: str, manifest: Manifest) -> list[Value]:
    """Pass over a first line that names the column, as an export from a table has one."""
    names = {column, *(manifest.inferred.get("ids", ()) if column == ID else ())}
    return values[1:] if values and fold(values[0].tidied) in map(fold, names) else values
