"""This reads JSON lines, objects that follow one another with no line break, and files that hold one array."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import orjson

from rlprep.errors import InputError
from rlprep.pipelines.codecs.printed import has_long_integer, parse_json
from rlprep.pipelines.sources.base import CHUNK_BYTES, Chunk, File, InputSplit, Wanted
from rlprep.pipelines.sources.data_frames import rows_of_frame
from rlprep.pipelines.sources.json_lists import lists_of_objects, refuse_lists
from rlprep.pipelines.sources.lines import BOM, GROWTH, Lines, TextSplit
from rlprep.schemas.limits import MAX_JSON_ARRAY_BYTES
from rlprep.schemas.spec import Spec

_SPACE = re.compile(r"[\s,]*")
_NEXT_ARRAY = re.compile(r"\]\s*\[")
# An array of objects, or an object that is printed over several lines.
_DOCUMENT = re.compile(rb"\s*(\[\s*[{\]]|\{[ \t]*[\r\n]+\s*\")")
# What follows an object when the next begins on the same line. This cannot occur within valid JSON: were the braces in
# a string, the quote would close it, and only a space or one of the marks that are ruled out here could come next.
_NEXT_OBJECT = rb'(?=[ \t]*\{[ \t]*"[^\s,:\]}])'
_JOINT = re.compile(rb"\}" + _NEXT_OBJECT)
_MAY_BE_JOINED = re.compile(r"\}\s*\{")
_JOINED = "some JSON objects have no line break between them; in messages and the quarantine, each counts as a line"
_MOST_TRIES = 100  # to find a whole object after a broken one


def json_splits(file: File, spec: Spec) -> list[InputSplit]:
    return list(JsonSplit.cut(file, spec))


def _begins_with_several_lines(head: bytes) -> bool:
    """Tell whether the first object spans lines. One that was cut off can swallow the next line, but never two."""
    text = head.decode(errors="replace").lstrip()
    try:
        end, most = json.JSONDecoder().raw_decode(text)[1], 1
    except json.JSONDecodeError as error:
        end, most = error.pos, 2
    except (ValueError, RecursionError):
        return False
    return text.startswith("{") and sum(bool(line.strip()) for line in text[:end].split("\n")) > most


@dataclass(frozen=True)
class JsonSplit(TextSplit):
    line_end = re.compile(rb"\n|\}" + _NEXT_OBJECT)

    def separated(self, text: bytes) -> bytes:
        return _JOINT.sub(b"}\n", text)

    def can_split(self, head: bytes) -> bool:
        return not (_DOCUMENT.match(head) or _begins_with_several_lines(head))

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        head = b"" if self.start else self.head()
        refuse_lists(self.path, head)
        if self.can_split(head):
            return map(_with_frames, map(self._chunk, self.blocks()))
        return map(_with_frames, self._document())

    def _chunk(self, block: Lines) -> Chunk:
        lines, size = block.text.removesuffix(b"\n").split(b"\n"), len(block.text) * GROWTH
        notices = [_JOINED] if block.were_joined else []
        try:
            rows = list(map(orjson.loads, lines))
            if set(map(type, rows)) == {dict} and not has_long_integer(block.text):
                every = np.arange(block.first, block.last + 1)
                return Chunk(rows, every, block.share, extent=block.last, notices=notices, size=size)
        except orjson.JSONDecodeError:
            pass
        texts = (self.text_of(line.removeprefix(BOM), position) for position, line in enumerate(lines, block.first))
        parsed = list(map(_object_or_text, texts))
        known = {tuple(each) for each in parsed if isinstance(each, dict)}
        rows, positions, unreadable = [], [], []
        for position, line in enumerate(parsed, block.first):
            may_hold_more = isinstance(line, str) and (block.were_joined or _MAY_BE_JOINED.search(line))
            for each in _objects_in(str(line), known) if may_hold_more else [line]:
                if isinstance(each, dict):
                    rows.append(each)
                    positions.append(position)
                elif each.strip():
                    unreadable.append((position, each[:200].rstrip()))
        notices += self.notices(block, unreadable)
        chunk = Chunk(rows, np.array(positions, np.int64), block.share, unreadable, block.last, notices=notices)
        return replace(chunk, size=size, ends_mid_line=block.ends_mid_line(unreadable))

    def _document(self) -> Iterator[Chunk]:
        """Read objects that span lines or lie in an array. An object's position is the line that it begins on."""
        text = self._whole_text()
        at, line, counted = len(text) - len(text.lstrip()), 1, 0
        is_array = text[at] == "["
        at += is_array
        decode = json.JSONDecoder().raw_decode
        rows: list[dict[str, Any]] = []
        positions: list[int] = []
        start = at
        try:
            while (at := _SPACE.match(text, at).end()) < len(text) and text[at] != "]":  # type: ignore[union-attr]
                line, counted = line + text.count("\n", counted, at), at
                row, at = decode(text, at)
                if isinstance(row, list):
                    raise lists_of_objects(self.path, f"has a list in place of an object on line {line}")
                if not isinstance(row, dict):
                    raise json.JSONDecodeError("Expecting an object", text, counted)
                if text.find("\\u", counted, at) >= 0:
                    json.dumps(row, ensure_ascii=False).encode()  # refuses half of a surrogate pair
                rows.append(row)
                positions.append(line)
                if (size := (at - start) * GROWTH) >= CHUNK_BYTES:
                    yield Chunk(rows, np.array(positions, np.int64), at / len(text), size=size)
                    rows, positions, start = [], [], at
            if is_array and _NEXT_ARRAY.match(text, at):
                raise lists_of_objects(self.path, "holds several lists of objects")
            if text[at:].strip() != ("]" if is_array else ""):
                raise json.JSONDecodeError("Expecting the array to end with the file", text, at)
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{self.path} is cut off or is not valid JSON: {error}.\nFix it, or write one object on each line."
            ) from None
        yield Chunk(rows, np.array(positions, np.int64), size=(at - start) * GROWTH)

    def _whole_text(self) -> str:
        data = bytearray()
        for text in chain([b""], (block.text for block in self.blocks(MAX_JSON_ARRAY_BYTES))):
            data += text
            if max(len(data), self.size) > MAX_JSON_ARRAY_BYTES:
                raise InputError(
                    f"{self.path} is one JSON value of over {MAX_JSON_ARRAY_BYTES >> 20} MB.\n"
                    "Write one object on each line, for which there is no limit."
                )
        return self.text_of(data, 1)


def _with_frames(chunk: Chunk) -> Chunk:
    """Give a table's rows in place of the one object in which pandas has written them all."""
    if len(chunk.positions) != 1 or chunk.positions[0] != 1 or not (rows := rows_of_frame(chunk.rows[0])):
        return chunk
    return replace(chunk, rows=rows, positions=np.ones(len(rows), np.int64))


def _object_or_text(text: str) -> dict[str, Any] | str:
    try:
        row = parse_json(text)
    except ValueError:
        return text
    return row if isinstance(row, dict) else text


def _objects_in(line: str, known: set[tuple[str, ...]]) -> Iterator[dict[str, Any] | str]:
    """Yield the whole objects in a line, and the text between them.

    After a broken object, only one with the keys of a `known` row is trusted, since any other may be nested in it.
    """
    decode, done, at, tries = json.JSONDecoder().raw_decode, 0, line.find("{"), 0
    while at >= 0 and tries < _MOST_TRIES:
        try:
            end = decode(line, at)[1]
        except (ValueError, RecursionError):
            at, tries = line.find("{", at + 1), tries + 1
            continue
        row = _object_or_text(line[at:end])
        if line[done:at].strip() and not (isinstance(row, dict) and tuple(row) in known):
            tries += 1
        else:
            yield from (line[done:at], row)
            done, tries = end, 0
        at = line.find("{", end)
    yield line[done:]
