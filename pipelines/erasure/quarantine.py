"""This module takes episodes out of the quarantine, and forgotten values out of its texts and paths."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlprep.arrays import keep, take
from rlprep.pipelines.codecs.parquet.file import to_parquet
from rlprep.pipelines.erasure.censor import Censor
from rlprep.pipelines.erasure.files import Erased, read_whole, write_successor
from rlprep.pipelines.erasure.hashes import ID
from rlprep.pipelines.erasure.target import Found, Target, among, rows_with, strings
from rlprep.pipelines.kernels.rows import Arrays, arrays_of
from rlprep.pipelines.kernels.segments import Flags, to_numpy
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.stages.kept_hashes import KEPT_HASHES, hashes_of
from rlprep.schemas.manifest import Shard


def search_quarantined(
    into: Publication, column: str, values: pa.Array, lone_reasons: Sequence[str], shard: Shard
) -> Found:
    """Find the episodes of which a quarantined row had one of the values in a kept column."""
    rows = arrays_of(read_quarantined(into, shard))
    if not (has_value := _has_value(rows, column, values)).any():
        return Found()
    met = np.isin(hashes_of(values, column), to_numpy(rows[KEPT_HASHES.name].flatten()))
    is_alone = among(rows["reason"], strings(list(lone_reasons)))
    return Found.of(keep(values, met), keep(rows[ID], has_value & ~is_alone))


def erase_quarantined(
    into: Publication, target: Target, censor: Censor, column: str, values: pa.Array, compression: str, shard: Shard
) -> Erased:
    rows = arrays_of(table := read_quarantined(into, shard))
    # A row that is quarantined alone has its stream's id.
    goes = target.names(rows[ID]) | among(rows[ID], target.logged) | _has_value(rows, column, values)
    gone, columns = keep(table, goes), arrays_of(keep(table, ~goes))
    columns["text"], columns["file"] = edited(columns["text"], censor.lines), edited(columns["file"], censor.prose)
    if (rest := pa.table(columns, table.schema)).equals(table):
        return Erased(shard, shard)
    new = write_successor(into, shard, len(rest), to_parquet([rest], compression)) if len(rest) else None
    return Erased(shard, new, set(gone[ID].to_pylist()) - {None}, Counter(gone["reason"].to_pylist()))


def edited(texts: pa.Array, edit: Callable[[Sequence[Any]], list[Any]]) -> pa.Array:
    """Edit each distinct text of a column. It is the same object if none changes."""
    encoded = texts.dictionary_encode()
    new = edit(old := encoded.dictionary.to_pylist())
    return texts if new == old else take(pa.array(new, texts.type), encoded.indices)


def _has_value(rows: Arrays, column: str, values: pa.Array) -> Flags:
    if (hashes := rows.get(KEPT_HASHES.name)) is None:
        return np.zeros(len(rows[ID]), bool)
    return rows_with(hashes, np.isin(to_numpy(hashes.flatten()), hashes_of(values, column)))


def read_quarantined(into: Publication, shard: Shard) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(read_whole(into.folder, shard))).read(use_threads=False)
