"""JSON lines, and a file that is one JSON array."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from rlprep.errors import InputError
from rlprep.pipelines.decode.columns import parse_json
from rlprep.pipelines.sources.base import Chunk, File, Piece, Wanted
from rlprep.pipelines.sources.lines import BOM, Lines, TextPiece
from rlprep.schemas.limits import MAX_JSON_ARRAY_BYTES
from rlprep.schemas.spec import Spec

_ROWS_AT_A_TIME = 20_000
_SPACE = re.compile(r"[\s,]*")
# An array of objects, or an object that is printed over several lines.
_DOCUMENT = re.compile(rb"\s*(\[\s*[{\]]|\{[ \t]*[\r\n]+\s*\")")


def json_pieces(file: File, spec: Spec) -> list[Piece]:
    return list(JsonPiece.cut(file, spec))


@dataclass(frozen=True)
class JsonPiece(TextPiece):
    def can_split(self) -> bool:
        return not _DOCUMENT.match(self.head())

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        if not self.start and not self.can_split():
            yield from self._document()
        else:
            yield from map(self._chunk, self.blocks())

    def _chunk(self, block: Lines) -> Chunk:
        lines, extent = block.text.removesuffix(b"\n").split(b"\n"), block.first + block.count - 1
        try:
            rows = list(map(orjson.loads, lines))
            if set(map(type, rows)) == {dict}:
                return Chunk(rows, np.arange(block.first, extent + 1), block.share, extent=extent)
        except orjson.JSONDecodeError:
            pass
        rows, positions, unreadable, notices = [], [], [], []
        for position, line in enumerate(lines, block.first):
            if not line.strip():
                continue
            try:
                row = parse_json(line.removeprefix(BOM))
            except UnicodeDecodeError as error:
                raise self.not_text(position, error) from None
            except ValueError:
                row = None
            if isinstance(row, dict):
                rows.append(row)
                positions.append(position)
            else:
                unreadable.append((position, line[:200].decode(errors="replace")))
                if position == extent and not block.text.endswith(b"\n"):
                    notices.append(f"{self.path} ends in the middle of a line; it may have been cut off")
        return Chunk(rows, np.array(positions, np.int64), block.share, unreadable, extent, notices=notices)

    def _document(self) -> Iterator[Chunk]:
        """Objects one after another, within brackets or not. An object's position is the line that it begins on."""
        text = self._whole_text()
        at, line, counted = len(text) - len(text.lstrip()), 1, 0
        is_array = text[at] == "["
        at += is_array
        decode = json.JSONDecoder().raw_decode
        rows: list[dict[str, Any]] = []
        positions: list[int] = []
        try:
            while (at := _SPACE.match(text, at).end()) < len(text) and text[at] != "]":  # type: ignore[union-attr]
                line, counted = line + text.count("\n", counted, at), at
                row, at = decode(text, at)
                if not isinstance(row, dict):
                    raise json.JSONDecodeError("Expecting an object", text, counted)
                rows.append(row)
                positions.append(line)
                if len(rows) == _ROWS_AT_A_TIME:
                    yield Chunk(rows, np.array(positions, np.int64), at / len(text))
                    rows, positions = [], []
            if text[at:].strip() != ("]" if is_array else ""):
                raise json.JSONDecodeError("Expecting the array to end with the file", text, at)
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(
                f"{self.path} is cut off or is not valid JSON: {error}.\nMend it, or write one object on each line."
            ) from None
        yield Chunk(rows, np.array(positions, np.int64))

    def _whole_text(self) -> str:
        data = bytearray()
        for block in self.blocks(MAX_JSON_ARRAY_BYTES):
            data += block.text
            if max(len(data), self.size) > MAX_JSON_ARRAY_BYTES:
                raise InputError(
                    f"{self.path} is one JSON value of over {MAX_JSON_ARRAY_BYTES >> 20} MB.\n"
                    "Write one object on each line, for which there is no limit."
                )
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            raise self.not_text(data.count(b"\n", 0, error.start) + 1, error.reason) from None
