"""This reads CSV and other delimited text. Every cell is read as text, so that an id such as 007 stays as it was."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlprep.arrays import keep, take
from rlprep.errors import InputError
from rlprep.pipelines.kernels.segments import matches, plain
from rlprep.pipelines.sources.base import Chunk, File, InputSplit, Wanted
from rlprep.pipelines.sources.header import SEPARATORS, Header, find_header, rows_in
from rlprep.pipelines.sources.lines import Lines, TextSplit
from rlprep.schemas.limits import MAX_LINE_BYTES
from rlprep.schemas.spec import Spec

__all__ = ["SEPARATORS", "DelimitedSplit", "delimited_splits"]


def delimited_splits(file: File, spec: Spec) -> list[InputSplit]:
    if spec.input.separator in ('"', "\n", "\r"):
        raise InputError(f"input.separator cannot be {spec.input.separator!r}.\nName what stands between two cells.")
    return list(DelimitedSplit.cut(file, spec))


@dataclass(frozen=True)
class DelimitedSplit(TextSplit):
    def can_split(self, head: bytes) -> bool:
        """Refuse if a quoted cell holds a line break, since a task could then begin inside it."""
        return not any(line.count(b'"') % 2 for line in head.split(b"\n")[:-1])

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        csv.field_size_limit(MAX_LINE_BYTES)
        header = self._header()
        if header is None:
            return
        names = [name for name in header.names if wanted(name)] or header.names[:1]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f'{self.path} has two columns named "{repeated[0]}".\nRename one of them.')
        above = [f"{self.path}: the header is on line {header.last_line}, and what is above it is not read"]
        unfinished: Lines | None = None
        for block in self.blocks(columns=len(names)):
            if unfinished:
                text = unfinished.text + block.text
                block = Lines(text, unfinished.first, unfinished.count + block.count, block.share)
            elif block.first == 1 and not self.start:
                text = b"".join(block.text.split(b"\n", header.last_line)[header.last_line :])
                block = Lines(text, header.last_line + 1, block.count - header.last_line, block.share)
            chunk, unfinished = self._parse_regular(block, header, names), None
            if chunk is None:
                chunk, unfinished = self._parse_irregular(block, header, names)
            chunk.notices = self.notices(block, chunk.unreadable) + (above if header.rows_above else [])
            if header.separator != "," and not self.spec.input.decimal and b"," in block.text and b"." in block.text:
                self._check_points(chunk)
            if not all(map(str.isdecimal, names)):  # under pandas' 0, 1, 2, a row may well hold those numbers
                chunk = _without_filler(chunk, header)
                self._check_one_header(chunk, header)
            yield chunk
            if unfinished and len(unfinished.text) > MAX_LINE_BYTES:
                break
        if unfinished:
            otherwise = "copy the file again" if self.is_last else "set input.split_files: false"
            raise InputError(
                f"{self.place(unfinished.first)} opens a quote that is never closed.\nClose it, or {otherwise}."
            )

    def _header(self) -> Header | None:
        start = replace(self, start=0, is_last=True)
        block = next(start.blocks(), None)
        lines = io.StringIO(start.text_of(block.text, 1) if block else "", newline="\n").readlines()
        return find_header(lines, self.path, self.spec)

    def _check_one_header(self, chunk: Chunk, header: Header) -> None:
        """Refuse a second header in another order, since the cells below it would fall in the wrong columns."""
        assert isinstance(chunk.rows, pa.Table)
        if chunk.rows.num_columns < 3:
            return
        names, rows = pa.array(header.names), np.arange(len(chunk.rows))
        for column in chunk.rows.itercolumns():
            cells = column if len(rows) == len(column) else take(column, rows)
            rows = rows[pc.is_in(pc.utf8_trim(cells, " \ufeff"), names).to_numpy(zero_copy_only=False)]
            if not len(rows):
                return
        otherwise = ", or name the columns in input.header if the first row is data"
        raise InputError(
            f"{self.place(chunk.positions[rows[0]])} is a second header, with the columns in another order.\n"
            f"Keep the parts as files of their own{otherwise if any(map(str.isdecimal, header.names)) else ''}."
        )

    def _check_points(self, chunk: Chunk) -> None:
        """Refuse a number such as 1.234 beside columns with decimal commas, where it may be over a thousand."""
        assert isinstance(chunk.rows, pa.Table)
        # All cells are searched in one call, since each call compiles its pattern anew.
        if not matches(_end_to_end(chunk.rows[:100]), r"^-?\d+,\d+$").any():
            return
        if (grouped := matches(_end_to_end(chunk.rows), r"^-?[1-9]\d{0,2}\.\d{3}$")).any():
            names, (column, row) = chunk.rows.column_names, divmod(int(grouped.argmax()), len(chunk.rows))
            raise InputError(
                f'{self.place(chunk.positions[row])}: "{names[column]}" is {chunk.rows[column][row]}, where '
                'the point could mark decimals or thousands.\nName the decimal mark in input.decimal: "," or ".".'
            )

    def _parse_regular(self, block: Lines, header: Header, names: list[str]) -> Chunk | None:
        """Parse a block with Arrow, which gives no line numbers. Return None unless each line is one whole row."""
        if block.text.count(b'"') % 2 or (header.is_spaced and b'"' in block.text):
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
        if header.is_spaced:
            table = pa.table([pc.utf8_ltrim(column, " ") for column in table.columns], table.schema)
        return Chunk(table, np.arange(block.first, block.last + 1), block.share, extent=block.last, untyped=True)

    def _parse_irregular(self, block: Lines, header: Header, names: list[str]) -> tuple[Chunk, Lines | None]:
        """Parse a block with blank, ragged or multi-line rows. Also return the lines of an unfinished last row."""
        lines = io.StringIO(self.text_of(block.text, block.first), newline="\n").readlines()
        rows, positions, unreadable, unfinished = [], [], [], None
        for row, start, end in rows_in(lines, header.separator, header.is_spaced):
            if end > len(lines):
                text = "".join(lines[start:]).encode()
                unfinished = Lines(text, block.first + start, len(lines) - start, block.share)
            elif row and header.fits(row):
                rows.append(row + [""] * (len(header.cells) - len(row)))
                positions.append(block.first + start)
            elif row != []:
                unreadable += [(block.first + at, lines[at][:200].rstrip()) for at in range(start, end)]
        place = {name: at for at, name in enumerate(header.names)}
        table = pa.table({name: pa.array([row[place[name]] for row in rows], pa.string()) for name in names})
        chunk = Chunk(table, np.array(positions, np.int64), block.share, unreadable, block.last, untyped=True)
        return chunk, unfinished


def _end_to_end(table: pa.Table) -> pa.Array:
    return plain(pa.chunked_array([part for column in table.columns for part in column.chunks], pa.string()))


def _without_filler(chunk: Chunk, header: Header) -> Chunk:
    """Drop the rows that repeat the header, as in files that were joined end to end."""
    cells = dict(zip(header.names, header.cells, strict=True))
    assert isinstance(chunk.rows, pa.Table)
    repeats = _rows_equal_to(chunk.rows, [cells[name].strip() for name in chunk.rows.column_names])
    if not repeats.any() or chunk.rows.num_columns == 1:
        return chunk
    return replace(chunk, rows=keep(chunk.rows, ~repeats), positions=chunk.positions[~repeats])


def _rows_equal_to(table: pa.Table, cells: list[str]) -> np.ndarray:
    equal = np.ones(len(table), bool)
    for column, cell in zip(table.itercolumns(), cells, strict=True):
        equal &= pc.equal(pc.utf8_trim(column, " \ufeff"), cell).to_numpy(zero_copy_only=False)
        if not equal.any():
            break
    return equal
