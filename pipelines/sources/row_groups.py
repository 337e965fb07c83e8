"""This reads a Parquet file's row groups in batches that fit in memory, however unevenly their bytes are spread.

Arrow reads a given number of rows at a time. The footer and the dictionaries give an upper bound on a row group's
decoded bytes. Groups that are small as a whole are read in large batches, and any other a few rows at a time.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rlprep.pipelines.sources.chunking import MOST_ROWS

_SAFE_BYTES = 64 << 20  # the most that a batch may turn out to hold
_FEW_ROWS = 1024  # writers put this many values into a page whatever their size, and a page is decoded whole
_FIRST_ROWS = 16
_LARGE_GROUP_ROWS = 10_000
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4}  # the others take 8 bytes, or state their length


class OpenParquet(pq.ParquetFile):
    """This Parquet file is read a little at a time, and the checksums of its pages are verified."""

    def __init__(self, file: pa.NativeFile, int96_unit: str) -> None:
        options = {
            "buffer_size": 1 << 20,
            "pre_buffer": False,
            "page_checksum_verification": True,
            "coerce_int96_timestamp_unit": int96_unit,
        }
        super().__init__(file, **options)
        self._open_again = partial(pq.ParquetFile, file, metadata=self.metadata, **options)

    def reopen(self, as_dictionaries: list[int]) -> pq.ParquetFile:
        """Return another reader of the file, which leaves these leaf columns dictionary-encoded."""
        return self._open_again(read_dictionary=as_dictionaries)


@dataclass(frozen=True)
class _Leaf:
    """A leaf is one of the flat columns in which Parquet stores a top-level one."""

    place: int
    width: int
    is_text: bool
    is_repeated: bool


class RowGroups:
    """This reads some top-level columns of one file."""

    def __init__(self, parquet: OpenParquet, columns: list[str]) -> None:
        self._parquet, self._footer = parquet, parquet.metadata
        chosen, schema = set(columns), parquet.schema
        self._owners = {place: path[0] for place, path in enumerate(parquet.reader.column_paths) if path[0] in chosen}
        leaves = [_leaf(place, schema.column(place)) for place in self._owners]
        self._row_bytes = sum(leaf.width for leaf in leaves if not leaf.is_repeated)
        self._varying = [leaf for leaf in leaves if leaf.is_text or leaf.is_repeated]

    def batches(self, groups: list[int], size: int) -> Iterator[pa.RecordBatch]:
        """Yield the groups' rows in batches of about `size` bytes, or less where larger ones would be a risk."""
        encoded = self._lists_of_names(groups)
        reader = (self._parquet.reopen(encoded) if encoded else self._parquet).reader
        # Arrow cannot read a nested dictionary across the border of two groups.
        for run, rows, bound in self._runs(groups, may_join=not encoded):
            most = MOST_ROWS if bound <= _SAFE_BYTES else _FEW_ROWS
            step = _FIRST_ROWS
            if bound < math.inf:
                most = min(most, int(_SAFE_BYTES * rows // max(bound, 1)) or 1)
                step = int(size * rows // (bound + self._row_bytes * rows or 1)) or 1
            for batch in reader.iter_batches(min(step, most), run, list(self._owners), use_threads=False):
                yield batch
                if bound > _SAFE_BYTES:
                    reader.set_batch_size(min(size * len(batch) // max(batch.get_total_buffer_size(), 1) or 1, most))

    def _runs(self, groups: list[int], may_join: bool) -> Iterator[tuple[list[int], int, float]]:
        """Yield runs of groups to read as one, with their rows and a bound on the bytes of their text and lists."""
        run: list[int] = []
        rows, bound = 0, 0.0
        for group in groups:
            described = self._footer.row_group(group)
            own = sum(self._bound(group, leaf, described.column(leaf.place)) for leaf in self._varying)
            if rows and not (may_join and bound + own <= _SAFE_BYTES):
                yield run, rows, bound
                run, rows, bound = [], 0, 0.0
            run.append(group)
            rows, bound = rows + described.num_rows, bound + own
        if rows:
            yield run, rows, bound

    def _bound(self, group: int, leaf: _Leaf, stored: pq.ColumnChunkMetaData) -> float:
        """Return the most bytes that a leaf can decode to in one group, or infinity if the file does not tell."""
        values, stored_bytes = stored.num_values, stored.total_uncompressed_size
        if not leaf.is_text:
            return float(values * leaf.width)
        longest: float = 0  # of the texts that several values may share
        if values * stored_bytes * len(self._varying) <= _SAFE_BYTES // 16:
            longest = stored_bytes  # so little that it is not worth a closer look
        elif "DELTA_BYTE_ARRAY" in stored.encodings:
            longest = math.inf
        elif _has_dictionary(stored):
            longest = self._longest_in_dictionary(group, leaf)
        return float(stored_bytes + values * (leaf.width + longest))

    def _longest_in_dictionary(self, group: int, leaf: _Leaf) -> float:
        """Return the length of the longest text in a leaf's dictionary, which Arrow gives with the first value."""
        batches = self._as_dictionaries.reader.iter_batches(_FIRST_ROWS, [group], [leaf.place], use_threads=False)
        array = next((batch.column(0) for batch in batches), pa.nulls(0))
        while array.type.num_fields:
            array = array.field(0) if isinstance(array, pa.StructArray) else array.values
        if not isinstance(array, pa.DictionaryArray) or not len(array.dictionary):
            return math.inf
        return float(pc.max(pc.binary_length(array.dictionary)).as_py())

    @cached_property
    def _as_dictionaries(self) -> pq.ParquetFile:
        return self._parquet.reopen([leaf.place for leaf in self._varying if leaf.is_text])

    def _lists_of_names(self, groups: list[int]) -> list[int]:
        """Find the lists of a few recurring strings, such as possible actions, which are faster left as indices."""
        if self._footer.num_rows < _LARGE_GROUP_ROWS * self._footer.num_row_groups:
            return []
        lists = {field.name for field in self._parquet.schema_arrow if field.type == pa.list_(pa.string())}
        return [
            leaf.place
            for leaf in self._varying
            if self._owners[leaf.place] in lists
            and all(_is_mostly_indices(self._footer.row_group(group).column(leaf.place)) for group in groups)
        ]


def _leaf(place: int, column: pq.ColumnSchema) -> _Leaf:
    kind = column.physical_type
    width = column.length if kind == "FIXED_LEN_BYTE_ARRAY" else _WIDTHS.get(kind, 8)
    return _Leaf(place, width, kind == "BYTE_ARRAY", column.max_repetition_level > 0)


def _has_dictionary(stored: pq.ColumnChunkMetaData) -> bool:
    return any(name.endswith("DICTIONARY") for name in stored.encodings)


def _is_mostly_indices(stored: pq.ColumnChunkMetaData) -> bool:
    has_deltas = any(name.startswith("DELTA") for name in stored.encodings)
    return _has_dictionary(stored) and not has_deltas and stored.total_uncompressed_size <= 2 * stored.num_values
