"""This module finds forgotten values among names, categories and texts, from their hashes alone.

A short value such as 7 or US stands for many things. It counts as the forgotten one only under the name of its own
column, or in quotes in a text. Any other value counts wherever it stands.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import take
from rlprep.pipelines.decode.vocabulary import Token
from rlprep.pipelines.erasure.hashes import ID, Forgotten, HashSet
from rlprep.pipelines.erasure.target import id_part, place_among
from rlprep.pipelines.kernels.segments import Flags, is_list, is_valid, lists, matches, offsets_of, unlist
from rlprep.transform.values import fold

GONE = "(forgotten)"  # stands in a text or a list of ids where a value stood
_SHORT = r"^([-+.0-9]{1,7}|[^0-9]{1,2})$"
_LONG_BYTES = 8  # a value this long is censored even inside a longer word
_WORD_BYTES = 4  # a shorter one, such as s3 or v2, may well be a part of a path
_TEXTS_AT_ONCE = 500
_IS_WORD = np.array([byte > 127 or chr(byte).isalnum() for byte in range(256)])
_IS_DIGIT = np.array([chr(byte) in "0123456789" for byte in range(256)])


@dataclass(frozen=True)
class Censor:
    forgotten: Forgotten
    id_columns: list[str]  # the log's own names for mdp_id

    def is_own(self, name: str, column: str) -> bool:
        """Tell whether a logged column or a feature has the name of this column of forgotten values."""
        names = [column, *(self.id_columns if column == ID and len(self.id_columns) == 1 else ())]
        return any(fold(name).rpartition(".")[2] == fold(own).rpartition(".")[2] for own in names)

    def found(self, values: pa.Array, name: str = "") -> Flags:
        """Mark the forgotten ones among the strings of the column or feature with this name."""
        found = np.zeros(len(values), bool)
        for column, own in self.forgotten.values.items():
            (hits,) = own.has(values).nonzero()
            found[hits if self.is_own(name, column) else hits[~matches(take(values, hits), _SHORT)]] = True
        return found

    def logged_ids(self, ids: pa.Array) -> Flags:
        """Mark the ids that are forgotten, or that a forgotten value of one of their columns is a part of."""
        found = self.forgotten.of(ID).has(ids)
        for column in self.columns:
            if (place := place_among(self.id_columns, column)) is not None:
                found |= self.forgotten.of(column).has(id_part(ids, place))
        return found

    def placeholder(self, value: str) -> str:
        return f"forgotten-{self.forgotten.keys.hashes_of(pa.array([value]))[0][-12:]}"

    def values(self, values: Sequence[str], name: str = "") -> list[str]:
        """Return the categories of a feature, or the actions, with a placeholder for each that is forgotten."""
        found = self.found(_strings(values), name)
        return [self.placeholder(value) if hit else value for value, hit in zip(values, found, strict=True)]

    def names(self, names: Sequence[str]) -> list[str]:
        """Do the same for the names of features. A map's key may follow the map's own name and a dot."""
        renamed = list(names)
        ends = [(at, start) for at, name in enumerate(names) for start in _starts_of_parts(name)][::-1]
        for hit in np.flatnonzero(self.found(_strings([names[at][start:] for at, start in ends]))):
            at, start = ends[hit]
            renamed[at] = names[at][:start] + self.placeholder(names[at][start:])
        return renamed

    def tokens(self, tokens: list[Token], are_actions: bool) -> list[Token]:
        """Return the tokens of packed rows, with new ones for the forgotten names and categories.

        A discrete action takes its placeholder. A feature or a category takes one that no transform has.
        """
        old = [name for name, _ in tokens]
        if are_actions:
            return [(name, token[1]) for name, token in zip(self.values(old), tokens, strict=True)]
        categories = [category for _, category in tokens]
        for at in np.flatnonzero(self.forgotten.spellings.has(_strings(categories))):
            if (new := self.values([categories[at] or ""], old[at])[0]) != categories[at]:
                categories[at] = GONE + new
        names = [name if new == name else GONE + new for name, new in zip(old, self.names(old), strict=True)]
        return list(zip(names, categories, strict=True))

    def ids(self, ids: pa.Array, name: str) -> pa.Array:
        """Return lists of the ids of `features.ids`, at any depth. They are the same object if none is forgotten."""
        if is_list(ids.type):
            counts, items = unlist(ids)
            return ids if (new := self.ids(items, name)) is items else lists(new, counts, is_valid(ids))
        return pc.if_else(found, GONE, ids) if (found := self.found(ids, name)).any() else ids

    def prose(self, texts: Sequence[str], in_quotes: bool = True) -> list[str]:
        """Return messages or paths without the forgotten values. Short ones count only `in_quotes`, if at all."""
        censored, bounds = list(texts), dict[int, list[tuple[int, int]]]()
        for at, start, end in self._mentions(texts, _IS_DIGIT):
            if _counts(_encoded(texts[at]), start, end, in_quotes):
                bounds.setdefault(at, []).append((start, end))
        for at, own in bounds.items():
            data, parts, done = _encoded(texts[at]), [], 0
            for start, end in sorted(own):
                parts += [data[done:start], GONE.encode()] if start >= done else []
                done = max(done, end)
            censored[at] = b"".join([*parts, data[done:]]).decode(errors="surrogatepass")
        return censored

    def mentioning(self, texts: Sequence[str]) -> list[str]:
        """Return those of the texts of which a forgotten value is a part, with no letter or digit next to it."""
        found = self._mentions(texts, _IS_WORD)
        return [texts[at] for at, start, end in found if _counts(_encoded(texts[at]), start, end, True)]

    def names_a_column(self, text: str) -> bool:
        return any(name.lower() in text.lower() for name in (*self.forgotten.values, *self.id_columns))

    def lines(self, lines: Sequence[str | None]) -> list[str | None]:
        """Return the texts of unreadable lines. One that has a forgotten value may be its row, so all of it goes."""
        censored = list(lines)
        for at, _, _ in self._mentions([line or "" for line in lines], _IS_DIGIT):
            censored[at] = GONE
        return censored

    def _mentions(self, texts: Sequence[str], joins: Flags) -> Iterator[tuple[int, int, int]]:
        """Yield the place of a text, and the first byte and the end of a spelling of a forgotten value in it.

        A long one is passed over if its first or last byte and the byte beside that are both of the kind that `joins`.
        """
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            parts = [_encoded(text) + b"\0" for text in texts[first : first + _TEXTS_AT_ONCE]]
            data, offsets = np.frombuffer(b"".join(parts), np.uint8), offsets_of(np.array(list(map(len, parts))))
            text = np.repeat(np.arange(len(parts)), np.diff(offsets))
            of_short, of_long = (np.append(True, ~(own[data[1:]] & own[data[:-1]])) for own in (_IS_WORD, joins))
            for length in (each for each in self.forgotten.lengths if each < len(data)):
                is_edge = of_short if length < _LONG_BYTES else of_long  # before each byte
                fits = (text[:-length] == text[length:]) & is_edge[:-length] & is_edge[length:]
                windows = np.lib.stride_tricks.sliding_window_view(data, length)[starts := np.flatnonzero(fits)]
                values = pa.Array.from_buffers(pa.binary(length), len(starts), [None, pa.py_buffer(windows.ravel())])
                for start in starts[self.forgotten.spellings.has(values)].tolist():
                    place = start - int(offsets[text[start]])
                    yield first + int(text[start]), place, place + length

    @cached_property
    def of_columns(self) -> "Censor":
        """Return the censor that finds only the values of kept columns in a text, and no episode's id."""
        hashes = (each for column in self.columns for each in self.forgotten.of(column).hashes)
        spellings = HashSet(self.forgotten.keys.salt).with_hashes(hashes)
        return replace(self, forgotten=replace(self.forgotten, spellings=spellings))

    @cached_property
    def columns(self) -> list[str]:
        """Return the kept columns of which values are forgotten."""
        return sorted(self.forgotten.values.keys() - {ID})


def is_gone(token: Token) -> bool:
    """Tell whether `Censor.tokens` has made this token of a feature."""
    return token[0].startswith(GONE) or (token[1] or "").startswith(GONE)


def _counts(text: bytes, start: int, end: int, in_quotes: bool) -> bool:
    """Tell whether these bytes of a text, which spell a forgotten value, are likely to mean it."""
    before, after = text[:start][-1:], text[end : end + 1]
    is_quoted = before == after and before in (b"'", b'"')
    if re.fullmatch(_SHORT, text[start:end].decode()):
        return is_quoted and in_quotes
    return is_quoted or before == b"=" or end - start >= _WORD_BYTES


def _starts_of_parts(name: str) -> list[int]:
    return [0, *(at + 1 for at, char in enumerate(name) if char == ".")] if "." in name else [0]


def _strings(texts: Sequence[str | None]) -> pa.Array:
    return pa.array(texts, pa.string())


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
