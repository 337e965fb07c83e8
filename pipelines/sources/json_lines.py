"""This reads JSON lines, and files that hold one JSON array."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import orjson

from rlprep.errors import InputError
from rlprep.pipelines.codecs.printed import has_long_integer, parse_json
from rlprep.pipelines.sources.base import CHUNK_BYTES, Chunk, File, InputSplit, Wanted
from rlprep.pipelines.sources.lines import BOM, GROWTH, Lines, TextSplit
from rlprep.schemas.limits import MAX_JSON_ARRAY_BYTES
from rlprep.schemas.spec import Spec

_SPACE = re.compile(r"[\s,]*")
# An array of objects, or an object that is printed over several lines.
_DOCUMENT = re.compile(rb"\s*(\[\s*[{\]]|\{[ \t]*[\r\n]+\s*\")")


def json_splits(file: File, spec: Spec) -> list[InputSplit]:
    return list(JsonSplit.cut(file, spec))


@dataclass(frozen=True)
class JsonSplit(TextSplit):
    def can_split(self, head: bytes) -> bool:
        return not _DOCUMENT.match(head)

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        if self.start or self.can_split(self.head()):
            yield from map(self._chunk, self.blocks())
        else:
            yield from self._document()

    def _chunk(self, block: Lines) -> Chunk:
        lines, size = block.text.removesuffix(b"\n").split(b"\n"), len(block.text) * GROWTH
        try:
            rows = list(map(orjson.loads, lines))
            if set(map(type, rows)) == {dict} and not has_long_integer(block.text):
                return Chunk(rows, np.arange(block.first, block.last + 1), block.share, extent=block.last, size=size)
        except orjson.JSONDecodeError:
            pass
        rows, positions, unreadable = [], [], []
        for position, line in enumerate(lines, block.first):
            text = self.text_of(line.removeprefix(BOM), position)
            try:
                row = parse_json(text)
            except ValueError:
                row = None
            if isinstance(row, dict):
                rows.append(row)
                positions.append(position)
            elif text.strip():
                unreadable.append((position, text[:200].rstrip()))
        notices = self.notices(block, unreadable)
        return Chunk(
            rows, np.array(positions, np.int64), block.share, unreadable, block.last, notices=notices, size=size
        )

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
                if not isinstance(row, dict):
                    raise json.JSONDecodeError("Expecting an object", text, counted)
                if text.find("\\u", counted, at) >= 0:
                    json.dumps(row, ensure_ascii=False).encode()  # refuses half of a surrogate pair
                rows.append(row)
                positions.append(line)
                if (size := (at - start) * GROWTH) >= CHUNK_BYTES:
                    yield Chunk(rows, np.array(positions, np.int64), at / len(text), size=size)
                    rows, positions, start = [], [], at
            if text[at:].strip() != ("]" if is_array else ""):
                raise json.JSONDecodeError("Expecting the array to end with the file", text, at)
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
