"""This finds the separator and the column names of delimited text, in its first rows or in `input.header`."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from rlprep.errors import InputError, counted, excerpt
from rlprep.schemas.spec import Spec, listed
from rlprep.transform.values import NULL_WORDS, fold

SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30  # rows
_NUMBER = re.compile(r"\s*[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?\s*")
_PRINTED = re.compile(r"-?(\d+(\.\d*)?(e[+-]\d+)?|nan|inf)")

FirstRows = list[tuple[list[str], int]]  # the cells of each, and its last line


class NoHeaderError(InputError):
    """A file begins with data, and the spec does not name its columns."""

    width = 0  # the cells of its first row


@dataclass(frozen=True)
class Header:
    """The header is the row that names a file's columns."""

    separator: str
    cells: list[str]
    last_line: int  # 0 if the spec gives the names
    rows_above: int  # such as a title
    is_spaced: bool  # a space follows each separator

    @cached_property
    def names(self) -> list[str]:
        return [cell.strip() or f"Unnamed: {place}" for place, cell in enumerate(self.cells)]

    @cached_property
    def _named(self) -> int:
        """Count the cells that a row must have. Separators at the end of the header add none."""
        return max(place for place, cell in enumerate(self.cells, 1) if cell.strip())

    def fits(self, row: list[str]) -> bool:
        return len(row) >= self._named and not "".join(row[len(self.cells) :]).strip()


def find_header(lines: list[str], path: str, spec: Spec) -> Header | None:
    """Return the header of a file that begins with these lines, or None if they are blank."""
    separators = spec.input.separator or SEPARATORS
    if separators in (SEPARATORS, " ") and _has_spaced_numbers(lines):
        separators, lines = " ", [lines[0].removeprefix("# "), *lines[1:]]
    candidates = {
        separator: rows
        for separator in separators
        if (rows := [(row, end) for row, _, end in islice(rows_in(lines, separator, True), _HEADER_WITHIN) if row])
    }
    if not candidates:
        return None
    if spec.input.header:
        return _given(candidates, lines, path, spec.input.header)
    roles = spec.columns.model_dump(exclude={"types"}).values()
    sought = {fold(name) for role in roles for name in listed(role)}
    header = _likeliest(candidates, lines, sought)
    if header.last_line > len(lines):
        raise InputError(f"{path} opens a quote at its top that is never closed.\nClose it.")
    below = [row for row, _ in candidates[header.separator][header.rows_above + 1 :]]
    if _is_data(header.cells, below) and sought.isdisjoint(map(fold, header.cells)):
        error = NoHeaderError(
            f"{path} has no header: its first row is {excerpt(header.separator.join(header.cells))}.\n"
            f"Name its {len(header.cells):,} columns in input.header, or add a line that names them."
        )
        error.width = len(header.cells)
        raise error
    return header


def _has_spaced_numbers(lines: list[str]) -> bool:
    """Tell whether the lines are as `np.savetxt` writes them by default: numbers, with a space between them."""
    rows = [line.rstrip("\r\n").split(" ") for line in lines[1:_HEADER_WITHIN] if line.strip()]
    return bool(rows) and all(len(row) > 1 and all(map(_PRINTED.fullmatch, row)) for row in rows)


def _likeliest(candidates: dict[str, FirstRows], lines: list[str], sought: set[str]) -> Header:
    """Find the row that names the most of the spec's columns or, failing that, the first full row."""
    scored = []
    for separator, rows in candidates.items():
        widths = Counter(len(row) for row, _ in rows)
        for place, (row, end) in enumerate(rows):
            is_usual = widths[len(row)] == max(widths.values()) or not row[-1].strip()
            is_full = is_usual and sum(map(bool, map(str.strip, row))) * 2 > len(row) > 1
            is_one_word = (joined := "".join(row)).split() == [joined]  # as a long row of numbers is
            named = len(sought.intersection(map(str.lower if is_one_word else fold, row)))
            # One such name may be a value, as in a column of event types.
            score = named if named > 1 else 0, is_full, len(row)
            scored.append((score, Header(separator, row, end, place, _is_spaced(lines, end, separator))))
    return max(scored, key=lambda each: each[0])[1]


def _given(candidates: dict[str, FirstRows], lines: list[str], path: str, names: list[str]) -> Header:
    """Return the spec's names as the header. A file that has these very names above its data is read below them."""
    spelled, fits = {fold(name): name for name in names}, Header(",", names, 0, 0, False).fits
    for separator, rows in candidates.items():
        for place, (row, end) in enumerate(rows):
            if sum(map(bool, row)) == len(names) and spelled.keys() == set(map(fold, row)) - {""}:
                cells = [spelled.get(fold(cell), "") for cell in row]
                return Header(separator, cells, end, place, _is_spaced(lines, end, separator))
            if fits(row) and (len(names) == 1 or "".join(row[1:]).strip()):
                break  # the data has begun, which a title padded with separators is not

    def fitting(separator: str) -> list[list[str]]:
        return [row for row, _ in candidates[separator] if fits(row)]

    def usual_width(separator: str) -> int:
        return Counter(len(row) for row, _ in candidates[separator]).most_common(1)[0][0]

    separator = max(candidates, key=lambda each: len(fitting(each)))
    own = fitting(separator)
    if len(own) * 2 < len(candidates[separator]):
        raise InputError(
            f"input.header has {counted(len(names), 'name')}, and the rows of {path} have "
            f"{counted(max(map(usual_width, candidates)), 'cell')}.\nName each column once, in the file's order."
        )
    first = own[0]
    is_mostly_names = sum(fold(cell) in spelled for cell in first) * 2 > len(names) > 2
    if is_mostly_names or (not any(map(_NUMBER.fullmatch, first)) and len(_words_above_numbers(first, own[1:])) > 1):
        raise InputError(
            f"{path} has a header, {excerpt(separator.join(first))}, which differs from input.header.\n"
            "Remove input.header to use the file's names, or make the two agree."
        )
    return Header(separator, names, 0, 0, _is_spaced(lines, candidates[separator][0][1], separator))


def _is_spaced(lines: list[str], line: int, separator: str) -> bool:
    return f"{separator} " in lines[min(line, len(lines)) - 1]


def _words_above_numbers(row: list[str], below: list[list[str]], most: int = 2) -> list[str]:
    """Return the first few cells of a row that are words, where the rows below have numbers."""

    def has_numbers(place: int) -> bool:
        cells = [each[place] for each in below if len(each) == len(row) and each[place].strip()]
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) * 2 > len(cells)

    words = ((place, cell) for place, cell in enumerate(row) if cell.strip().lower() not in ("nan", *NULL_WORDS))
    return list(islice((cell for place, cell in words if not _NUMBER.fullmatch(cell) and has_numbers(place)), most))


def _is_data(row: list[str], below: list[list[str]]) -> bool:
    """Tell whether a row has numbers wherever those below it do. pandas names columns 0, 1, 2, which is no data."""
    if _words_above_numbers(row, below, 1):
        return False
    numbers = [cell.strip() for cell in row if _NUMBER.fullmatch(cell)]
    if not all(cell.isdecimal() and len(cell) < 10 for cell in numbers):
        return True
    first = int(numbers[0]) if len(numbers) > 2 else 0
    return list(map(int, numbers)) != list(range(first, first + len(numbers)))


def rows_in(lines: list[str], separator: str, is_spaced: bool) -> Iterator[tuple[list[str] | None, int, int]]:
    """Yield each row's cells with the range of its lines. A blank row has no cells, and a broken one has None."""
    # The added line stands alone, unless an open quote swallows it.
    lines, start = [*lines, "\n"], 0

    def row_at(start: int, strict: bool) -> tuple[list[str] | None, int]:
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=is_spaced and separator != " ", strict=strict)
        try:
            return next(reader), start + reader.line_num
        except csv.Error:
            return None, start + 1

    while start < len(lines) - 1:
        row, end = row_at(start, strict=False)
        # Two stray quotes would otherwise make one cell of all the rows between them.
        if start + 1 < end < len(lines) and row_at(start, strict=True)[0] is None:
            row, end = None, start + 1
        yield row if row is None or "".join(row).strip() else [], start, end
        start = end
