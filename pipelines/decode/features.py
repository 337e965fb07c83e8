"""This decodes maps, structs, vectors and plain columns into packed sparse entries."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rlprep.arrays import take, without_nulls
from rlprep.pipelines.codecs.printed import Unparsed
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, Column, Columns, as_map, is_glob, is_text, nested
from rlprep.pipelines.decode.labels import Labels
from rlprep.pipelines.decode.layout import FeatureColumns, FeatureKinds
from rlprep.pipelines.decode.lists import parsed_lists, string_lists
from rlprep.pipelines.decode.stacks import CODE, NumberStack, number_stacks
from rlprep.pipelines.decode.vocabulary import Vocabulary
from rlprep.pipelines.kernels.hashing import left_out_codes
from rlprep.pipelines.kernels.packed import ENTRY, Entries, entries_of, pack
from rlprep.pipelines.kernels.segments import (
    Flags,
    Ints,
    is_list,
    is_valid,
    offsets_of,
    owners,
    places,
    plain,
    sums,
    to_numpy,
    unlist,
)  # fmt: skip
from rlprep.schemas.limits import MAX_NESTING
from rlprep.transform.values import LISTED, fold

VECTORS = (list, tuple, np.ndarray)
_NUMBERS = {float, int, bool, type(None)}
_EXACT_IN_FLOAT32 = 2**24


class Sparse(NamedTuple):
    """This holds the entries of some rows end to end, with how many each row has."""

    counts: Ints
    entries: Entries


@contextmanager
def items_of(counts: Ints) -> Iterator[None]:
    """Turn an error at an item of a list into one at the list's row."""
    try:
        yield
    except CellError as error:
        raise CellError(owners(counts)[error.row], str(error)) from None


def list_items(column: Column, name: str, remedy: str, as_stored: bool = False) -> tuple[Ints, Column, Flags]:
    """Return the length of each list, their items, and which rows are not null. Items `as_stored` may be encoded."""
    column = parsed_lists(column)
    if isinstance(column, list):
        column = [[] if type(value) is dict and not value else value for value in column]  # SQL's empty array is {}
        wrong = [row for row, value in enumerate(column) if value is not None and not isinstance(value, VECTORS)]
        if not wrong:
            counts = np.array([0 if value is None else len(value) for value in column], np.int64)
            items = list(chain.from_iterable(value for value in column if value is not None))
            return counts, items, np.array([value is not None for value in column], bool)
    elif is_list(column.type):
        counts, items = unlist(column)
        return counts, items if as_stored else plain(items), is_valid(column)
    elif not (wrong := np.flatnonzero(is_valid(column)).tolist()):
        return np.zeros(len(column), np.int64), [], is_valid(column)
    raise CellError(wrong[0], f'"{name}" is {scalars.cell(column, wrong[0])}, where a list belongs.\n{remedy}')


def matched_columns(columns: Columns, layout: FeatureColumns, taken: Collection[str]) -> dict[str, str]:
    """Return the column for each feature name. A glob passes over the columns that other roles have `taken`."""
    found: dict[str, str] = {}
    for pattern, named in zip(layout.columns, layout.named, strict=True):
        if not is_glob(pattern) or columns.get(pattern) is not None:
            found[named] = pattern
            continue
        before, after = re.split(r"[*?]", pattern)[0], re.split(r"[*?]", named)[0]
        for column in columns.matching(pattern):
            if fold(column) not in taken:
                found[column if named == pattern else after + column[len(before) :]] = column
    return found


class FeatureDecoder:
    """This decodes the features of states or of actions, and notes which of them were text and which numbers."""

    def __init__(
        self,
        kinds: FeatureKinds,
        vocabulary: Vocabulary,
        decimal: str | None,
        only: Collection[str] | None = None,
        ids: Collection[str] = (),
    ) -> None:
        """`only` names the features that are kept, if not all are. `ids` are no features, and are passed over."""
        self._ids, self._lists = {*ids, *map(fold, ids)}, set(kinds.lists)
        self.vocabulary, self._decimal, self._only = vocabulary, decimal, only
        self._text, self._numeric, self._groups = set(kinds.text), set(kinds.numeric), set(kinds.groups)
        self._spelling = {fold(name): name for name in (*kinds.text, *kinds.numeric)}
        self._untyped = False
        self.met_text: set[str] = set()
        self.met_numeric: set[str] = set()
        self.met_lists: set[str] = set()
        self.met_empty: set[str] = set()  # empty lists that could be of strings or of numbers, and count as absent
        self.rounded: Counter[str] = Counter()  # for each feature, its values that are too large for float32 to keep

    def role(self, columns: Columns, layout: FeatureColumns, taken: Collection[str]) -> pa.Array:
        """Decode a role's columns into one packed value for each row."""
        if layout.shape != "columns":
            return self.cells(columns.or_nulls(layout.columns[0]), layout.columns[0], layout)
        sources = [
            (name if name in self._text or name in self._numeric else self._as_sampled(name, layout), source)
            for name, source in matched_columns(columns, layout, taken).items()
            if not self._ids or fold(name) not in self._ids
        ]
        parts, done = self._plain_numbers(columns, sources)
        for name, source in (each for each in sources if each not in done):
            column = columns.or_nulls(source)
            is_nested = name in self._groups and name not in self._lists
            self._untyped = columns.is_untyped(source) and not is_nested
            parts.append(self._any(name, nested(column) if is_nested else column, 1))
        counts, entries = _merged(parts, len(columns))
        return pack(counts, entries, counts > 0)

    def _as_sampled(self, name: str, layout: FeatureColumns) -> str:
        """Return the sample's spelling of a name that a glob has matched."""
        return name if name in layout.named else self._spelling.get(fold(name), name)

    def _plain_numbers(
        self, columns: Columns, sources: list[tuple[str, str]]
    ) -> tuple[list[Sparse], set[tuple[str, str]]]:
        """Decode the columns that hold only numbers. Also return which pairs of feature and column those are."""
        names = {source: name for name, source in sources if name not in self._text and name not in self._groups}
        unsettled = frozenset(source for source, name in names.items() if name not in self._numeric)
        parts, done = [], set[tuple[str, str]]()
        for stack in number_stacks(columns, names, self._decimal, unsettled):
            own = [names[source] for source in stack.names]
            parts.append(self._stack(own, stack))
            done.update(zip(own, stack.names, strict=True))
        return parts, done

    def _stack(self, names: list[str], stack: NumberStack) -> Sparse:
        values = np.ascontiguousarray(stack.values.T)
        keys = np.tile(np.array([self.vocabulary.key(name) for name in names], np.uint32), len(values))
        if (present := values == values).all():
            self.met_numeric.update(names)
            return Sparse(np.full(len(values), len(names)), self._entries(keys, values.ravel()))
        self.met_numeric.update(compress(names, present.any(axis=0)))
        return Sparse(present.sum(axis=1), self._entries(keys[present.ravel()], values[present]))

    def cells(self, column: Column, name: str, layout: FeatureColumns) -> pa.Array:
        """Decode a column that holds one map or vector for each row."""
        self._untyped = False
        if layout.shape != "columns" or layout.named[0] not in self._text:
            column = nested(column)
        valid, is_map, is_vector, is_broken = _shapes(column)
        if layout.shape == "columns" and not is_map.any() and not is_vector.any():
            return pack(*self._any(layout.named[0], column, 1), valid)
        fits = is_vector if layout.shape == "vector" else is_map
        if layout.shape == "vector" or is_vector.any():
            lengths = _lengths(column, is_vector)
            fits = (fits & (lengths == layout.width) if layout.width else fits) | (is_vector & (lengths == 0))
            valid = valid & ~(is_vector & (lengths == 0))
        if (wrong := valid & ~fits & ~is_broken).any():
            row, expected = int(wrong.argmax()), f"vectors of {layout.width}" if layout.width else "maps"
            raise CellError(
                row,
                f'"{name}" is {scalars.cell(column, row)}, and the rows sampled have {expected}.\n'
                "Log one shape throughout, or list the column in columns.observations. "
                "For an action that is a list of items, set actions.slate: true.",
            )
        counts, entries = self._any(None, column, 0)
        return pack(counts, entries, valid & (counts > 0) if layout.shape == "vector" else valid)  # all NaN is null

    def _any(self, name: str | None, column: Column, depth: int) -> Sparse:
        if depth > MAX_NESTING:
            raise CellError(0, f'"{str(name)[:60]}" is nested more than {MAX_NESTING} deep.\nLog it in a flatter form.')
        if name in self._ids:
            return _merged([], len(column))
        if name in self._lists:
            column = string_lists(column, self._untyped)
        if isinstance(column, list):
            return self._python(name, column, depth)
        column, prefix = as_map(plain(column)), "" if name is None else f"{name}."
        if pa.types.is_struct(column.type):
            fields = zip(column.type.names, column.flatten(), strict=True)
            return _merged([self._any(prefix + field, values, depth + 1) for field, values in fields], len(column))
        if pa.types.is_map(column.type):
            counts, pairs = unlist(column)
            return self._keyed(prefix, counts, Labels.of(plain(pairs.field(0))), plain(pairs.field(1)), depth)
        if is_list(column.type):
            counts, items = unlist(column)
            is_untold = name in self._lists and items.null_count == len(items)
            if name and self._may_list(name) and (name in self._text or is_text(items.type) or is_untold):
                return self._listed(name, counts, items, is_valid(column))
            return self._keyed(prefix, counts, Labels.by_place(counts), plain(items), depth)
        return self._scalar(name or "", column)

    def _python(self, name: str | None, column: list[Any], depth: int) -> Sparse:
        _, is_map, is_vector, is_broken = _shapes(column)
        prefix, parts = "" if name is None else f"{name}.", []
        if is_map.any():
            maps = column if is_map.all() else [each if ok else {} for each, ok in zip(column, is_map, strict=True)]
            counts = np.fromiter(map(len, maps), np.int64, len(maps))
            keys = list(chain.from_iterable(maps))
            values = list(chain.from_iterable([each.values() for each in maps]))
            try:
                labels = Labels.of(pa.array(keys, pa.string()))
            except pa.ArrowException:
                labels = Labels.of(pa.array(list(map(str, keys)), pa.string()))
            parts.append(self._keyed(prefix, counts, labels, values, depth))
        is_strings = np.zeros(len(column), bool)
        if name and is_vector.any() and self._may_list(name):
            is_strings[is_vector] = [self._holds_strings(name, cell) for cell in compress(column, is_vector)]
        if is_strings.any():
            values = list(chain.from_iterable(compress(column, is_strings)))
            parts.append(self._listed(name or "", _lengths(column, is_strings), values, is_strings))
        if (by_place := is_vector & ~is_strings).any():
            counts, values = _lengths(column, by_place), list(chain.from_iterable(compress(column, by_place)))
            parts.append(self._keyed(prefix, counts, Labels.by_place(counts), values, depth))
        if is_broken.any():
            # An infinite entry sends the episode to quarantine as bad_feature.
            keys_of_broken = np.full(is_broken.sum(), self.vocabulary.key(""))
            parts.append(Sparse(is_broken.astype(np.int64), entries_of(keys_of_broken, np.inf)))
        if not (others := is_map | is_vector | is_broken).all() and name is not None:
            rest = [None if other else each for each, other in zip(column, others, strict=True)]
            parts.append(self._scalar(name, scalars.scalars(rest, name)))
        return _merged(parts, len(column))

    def _may_list(self, name: str) -> bool:
        """Return whether a list under this name can be a set of categories, or has a known feature at each place."""
        return f"{name}.0" not in self._numeric and f"{name}.0" not in self._text

    def _holds_strings(self, name: str, cell: Any) -> bool:
        if name in self._text:
            return True
        if kinds := set(map(type, cell)) - {type(None)}:
            return all(issubclass(kind, str) for kind in kinds)
        if name not in self._lists:
            self.met_empty.add(name)
        return name in self._lists

    def _listed(self, name: str, counts: Ints, items: Column, is_list: Flags) -> Sparse:
        """Decode lists of strings. Each gives an entry for each of its values, and one that says that it is a list."""
        with items_of(counts):
            text = scalars.texts(items, name)
        if is_list.any():
            self.met_lists.add(name)
        marks = Sparse(is_list.astype(np.int64), self._categories(name, pa.repeat(LISTED, int(is_list.sum()))))
        values = Sparse(sums(is_valid(text), counts), self._categories(name, without_nulls(text)))
        return _merged([marks, values], len(counts))

    def _keyed(self, prefix: str, counts: Ints, labels: Labels, values: Column, depth: int) -> Sparse:
        """Decode the named items of maps or vectors: the numbers all at once, and the rest name by name."""
        names = [prefix + label for label in labels.names]
        numbers, is_other = _split_numbers(values)
        if not (self._text.isdisjoint(names) and self._ids.isdisjoint(names)):
            is_other = is_other | labels.spread(np.array([name in self._text or name in self._ids for name in names]))
        keys = np.array([self.vocabulary.key(name) for name in names], np.uint32)
        if not is_other.any() and not np.isnan(numbers.min(initial=0)):
            self.met_numeric.update(names)
            return Sparse(counts, self._entries(labels.spread(keys), numbers))
        present, codes = (numbers == numbers) & ~is_other, labels.spread(np.arange(len(names)))
        self.met_numeric.update(names[code] for code in np.flatnonzero(np.bincount(codes[present])))
        parts = [Sparse(sums(present, counts), self._entries(keys.take(codes[present]), numbers[present]))]
        others, rows = np.flatnonzero(is_other), owners(counts)
        others = others[np.argsort(codes[others], kind="stable")]
        for items in np.split(others, np.flatnonzero(np.diff(codes[others])) + 1) if len(others) else ():
            own = [values[item] for item in items] if isinstance(values, list) else take(values, items)
            try:
                inner = self._any(names[codes[items[0]]], own, depth + 1)
            except CellError as error:
                raise CellError(rows[items[error.row]], str(error)) from None
            parts.append(Sparse(np.bincount(rows[items], inner.counts, len(counts)).astype(np.int64), inner.entries))
        return _merged(parts, len(counts))

    def _entries(self, keys: np.ndarray, numbers: np.ndarray) -> Entries:
        """Round numbers to float32, and count those that it cannot tell from the next whole number."""
        entries = entries_of(keys, numbers)
        stored = entries["value"]
        if numbers.itemsize > 4 and max(numbers.max(initial=0), -numbers.min(initial=0)) > _EXACT_IN_FLOAT32:
            counts = np.bincount(
                keys[(np.abs(numbers) > _EXACT_IN_FLOAT32) & (stored != numbers) & np.isfinite(stored)]
            )
            self.rounded.update({self.vocabulary.tokens[key][0]: int(counts[key]) for key in np.flatnonzero(counts)})
        return entries

    def _scalar(self, name: str, array: pa.Array) -> Sparse:
        if name not in self._text and (name in self._numeric or self._untyped or _is_numeric(array.type)):
            parsed = scalars.numbers(array, name, self._decimal)
            if name in self._numeric and parsed.garbage.any() and (self._only is None or name in self._only):
                row = int(parsed.garbage.argmax())
                raise CellError(
                    row,
                    f'the feature "{name}" is {scalars.cell(array, row)}, and elsewhere it is a number.\n'
                    f"Fix the value, or read the feature as categories with columns.types: {{{name}: string}}.",
                )
            is_code = name not in self._numeric and is_text(array.type) and scalars.matches(array, CODE).any()
            if not parsed.garbage.any() and not is_code:
                present = parsed.values == parsed.values
                if present.any():
                    self.met_numeric.add(name)
                keys = np.full(present.sum(), self.vocabulary.key(name), np.uint32)
                return Sparse(present.astype(np.int64), self._entries(keys, parsed.values[present]))
        text = scalars.texts(array, name, self._untyped)
        return Sparse(is_valid(text).astype(np.int64), self._categories(name, without_nulls(text)))

    def _categories(self, name: str, text: pa.Array) -> Entries:
        if len(text):
            self.met_text.add(name)
        if self._only is not None and name not in self._only:
            # A feature that is left out still tells a repeat from a conflict, and its values need no names.
            keys = np.full(len(text), self.vocabulary.key(name), np.uint32)
            return entries_of(keys, left_out_codes(text))
        categories = Labels.of(text)
        keys = np.array([self.vocabulary.key(name, category) for category in categories.names], np.uint32)
        return entries_of(categories.spread(keys), 1.0)


def _is_numeric(kind: pa.DataType) -> bool:
    checks = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)
    return any(check(kind) for check in checks)


def _split_numbers(values: Column) -> tuple[np.ndarray, Flags]:
    """Return the values as numbers, with NaN for the rest, and mark those that are neither numbers nor null."""
    none = np.zeros(len(values), bool)
    if not isinstance(values, list):
        if not _is_numeric(values.type):
            return np.full(len(values), np.nan), is_valid(values)
        return to_numpy(
            values if pa.types.is_floating(values.type) else values.cast(pa.float64(), safe=False), np.nan
        ), none
    try:
        return to_numpy(pa.array(values, pa.float64()), np.nan), none
    except (pa.ArrowException, OverflowError):
        is_other = np.array([type(value) not in _NUMBERS and not isinstance(value, np.number) for value in values])
        numbers = np.fromiter(values, object, len(values))
        numbers[is_other] = None
        # Python's integers have no limit, and one past float64's would not convert.
        return np.array([float(str(each)) if type(each) is int else each for each in numbers], np.float64), is_other


def _shapes(column: Column) -> tuple[Flags, Flags, Flags, Flags]:
    """Mark the rows that are not null, the maps, the vectors, and the text that could not be parsed."""
    if not isinstance(column, list):
        valid, kind = is_valid(column), as_map(column.slice(0, 0)).type
        return valid, valid & (pa.types.is_map(kind) or pa.types.is_struct(kind)), valid & is_list(kind), valid & False
    classes: tuple[Any, ...] = (Mapping, VECTORS, Unparsed, type(None))
    shape_of = {
        kind: next((number for number, each in enumerate(classes) if issubclass(kind, each)), len(classes))
        for kind in set(map(type, column))
    }
    shapes = np.fromiter(map(shape_of.__getitem__, map(type, column)), np.int8, len(column))
    return shapes != 3, shapes == 0, shapes == 1, shapes == 2


def _lengths(column: Column, is_vector: Flags) -> Ints:
    if isinstance(column, list):
        return np.array([len(each) if ok else 0 for each, ok in zip(column, is_vector, strict=True)], np.int64)
    return unlist(column)[0] if is_list(column.type) else np.zeros(len(column), np.int64)


def _merged(parts: list[Sparse], rows: int) -> Sparse:
    """Join the parts, so that each row has its entries from all of them."""
    parts = [part for part in parts if len(part.entries)]
    if len(parts) == 1:
        return parts[0]
    if parts and all(part.counts.min() == part.counts.max() for part in parts):
        dense = np.hstack([part.entries.view(np.uint64).reshape(rows, -1) for part in parts])
        return Sparse(np.full(rows, dense.shape[1]), dense.reshape(-1).view(ENTRY))
    counts = sum((part.counts for part in parts), np.zeros(rows, np.int64))
    offsets = offsets_of(counts)
    entries, cursor = np.empty(offsets[-1], np.uint64), offsets[:-1]
    for part in parts:
        targets = cursor.repeat(part.counts)
        entries[targets + places(part.counts) if part.counts.max() > 1 else targets] = part.entries.view(np.uint64)
        cursor += part.counts
    return Sparse(counts, entries.view(ENTRY))
