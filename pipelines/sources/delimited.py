"""CSV and its kin. Every cell is read as text, so that an id such as 007 stays as it was."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlprep.errors import InputError
from rlprep.pipelines.decode.columns import fold
from rlprep.pipelines.sources.base import Chunk, File, Piece, Wanted
from rlprep.pipelines.sources.lines import Lines, TextPiece
from rlprep.schemas.limits import MAX_LINE_BYTES
from rlprep.schemas.spec import Spec

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30  # rows


def delimited_pieces(file: File, spec: Spec) -> list[Piece]:
    return list(DelimitedPiece.cut(file, spec))


@dataclass(frozen=True)
class Header:
    separator: str
    cells: list[str]
    last_line: int

    @property
    def names(self) -> list[str]:
        return [cell.strip() or f"Unnamed: {place}" for place, cell in enumerate(self.cells)]


@dataclass(frozen=True)
class DelimitedPiece(TextPiece):
    def can_split(self) -> bool:
        """Not if a quoted cell holds a line break, since a task could then begin inside it."""
        return not any(line.count(b'"') % 2 for line in self.head().split(b"\n")[:-1])

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        csv.field_size_limit(MAX_LINE_BYTES)
        header = self._header()
        if header is None:
            return
        names = [name for name in header.names if wanted(name)] or header.names[:1]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f'{self.path} has two columns named "{repeated[0]}".\nRename one of them.')
        unfinished: Lines | None = None
        for block in self.blocks():
            if unfinished:
                block = Lines(
                    unfinished.text + block.text, unfinished.first, unfinished.count + block.count, block.share
                )
            elif block.first == 1 and not self.start:
                text = b"".join(block.text.split(b"\n", header.last_line)[header.last_line :])
                block = Lines(text, header.last_line + 1, block.count - header.last_line, block.share)
            chunk, unfinished = self._parse_regular(block, header, names), None
            if chunk is None:
                chunk, unfinished = self._parse_irregular(block, header, names)
            yield _without_filler(chunk, header)
            if unfinished and len(unfinished.text) > MAX_LINE_BYTES:
                break
        if unfinished:
            raise InputError(
                f"{self.place(unfinished.first)} opens a quote that is never closed.\n"
                + (
                    "Close it, or copy the file again."
                    if self.is_last
                    else "Close it, or set input.split_files: false."
                )
            )

    def _header(self) -> Header | None:
        """The row that names the most of the spec's columns; failing that, the first full one."""
        block = next(replace(self, start=0, is_last=True).blocks(), None)
        roles = self.spec.columns.model_dump().values()
        sought = {fold(name) for role in roles for name in ([role] if isinstance(role, str) else role or ())}
        best: tuple[tuple[int, bool, int], Header] | None = None
        for separator in self.spec.input.separator or _SEPARATORS:
            reader = csv.reader(io.StringIO(self._text(block) if block else "", newline=""), delimiter=separator)
            rows = [(row, reader.line_num) for row in islice(reader, _HEADER_WITHIN) if "".join(row).strip()]
            widths = Counter(len(row) for row, _ in rows)
            for row, line in rows:
                is_full = widths[len(row)] == max(widths.values()) and sum(map(bool, row)) * 2 > len(row) > 1
                score = len(sought.intersection(map(fold, row))), is_full, len(row)
                if best is None or score > best[0]:
                    best = score, Header(separator, row, line)
        return best[1] if best else None

    def _text(self, block: Lines) -> str:
        try:
            return block.text.decode()
        except UnicodeDecodeError as error:
            raise self.not_text(block.first + block.text.count(b"\n", 0, error.start), error.reason) from None

    def _parse_regular(self, block: Lines, header: Header, names: list[str]) -> Chunk | None:
        """With Arrow's reader, which is fast but gives no line numbers: None unless each line is one whole row."""
        if block.text.count(b'"') % 2 or f'{header.separator} "'.encode() in block.text:
            return None
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block.text),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block.text) + 1, column_names=header.names),
                pyarrow.csv.ParseOptions(delimiter=header.separator, newlines_in_values=True, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), include_columns=names),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != block.count or _rows_equal_to(table, [""] * len(names)).any():
            return None
        extent = block.first + block.count - 1
        return Chunk(table, np.arange(block.first, extent + 1), block.share, extent=extent, untyped=True)

    def _parse_irregular(self, block: Lines, header: Header, names: list[str]) -> tuple[Chunk, Lines | None]:
        """Blank lines, ragged rows and cells of several lines. Also gives the lines of a row that has not ended."""
        lines = io.StringIO(self._text(block), newline="\n").readlines()
        # The added line stands alone as the last row, unless an open quote swallows it.
        reader = csv.reader([*lines, "\n"], delimiter=header.separator, skipinitialspace=header.separator != " ")
        rows, positions, unreadable, unfinished = [], [], [], None
        width = len(header.cells)
        while (done := reader.line_num) < len(lines):
            try:
                row = next(reader)
            except csv.Error:
                row = ["?"] * (width + 1)
            if reader.line_num > len(lines):
                unfinished = Lines("".join(lines[done:]).encode(), block.first + done, len(lines) - done, block.share)
            elif not "".join(row).strip():
                continue
            elif len(row) >= width and not any(row[width:]):
                rows.append(row)
                positions.append(block.first + done)
            else:
                unreadable.append((block.first + done, lines[done][:200].rstrip()))
        place = {name: at for at, name in enumerate(header.names)}
        table = pa.table({name: pa.array([row[place[name]] for row in rows], pa.string()) for name in names})
        extent = block.first + block.count - 1
        return Chunk(table, np.array(positions, np.int64), block.share, unreadable, extent, untyped=True), unfinished


def _without_filler(chunk: Chunk, header: Header) -> Chunk:
    """Files that were joined end to end repeat their header."""
    cells = dict(zip(header.names, header.cells, strict=True))
    assert isinstance(chunk.rows, pa.Table)
    repeats = _rows_equal_to(chunk.rows, [cells[name].strip() for name in chunk.rows.column_names])
    return (
        replace(chunk, rows=chunk.rows.filter(~repeats), positions=chunk.positions[~repeats])
        if repeats.any()
        else chunk
    )


def _rows_equal_to(table: pa.Table, cells: list[str]) -> np.ndarray:
    equal = np.ones(len(table), bool)
    for column, cell in zip(table.columns, cells, strict=True):
        equal &= pc.equal(pc.utf8_trim(column, " \ufeff"), cell).to_numpy(zero_copy_only=False)
        if not equal.any():
            break
    return equal
