"""This module takes episodes out of the quarantine, and forgotten values out of its texts and paths."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlprep.arrays import keep, take
from rlprep.pipelines.codecs.parquet.file import to_parquet
from rlprep.pipelines.erasure.censor import Censor
from rlprep.pipelines.erasure.files import Erased, read_whole, write_successor
from rlprep.pipelines.erasure.hashes import ID
from rlprep.pipelines.erasure.target import Target, among
from rlprep.pipelines.kernels.rows import arrays_of
from rlprep.pipelines.publishing.commit import Publication
from rlprep.schemas.manifest import Shard


def quarantined_ids(into: Publication, shard: Shard) -> list[str]:
    return [each for each in _read(into, shard)[ID].unique().to_pylist() if each]


def erase_quarantined(into: Publication, target: Target, censor: Censor, compression: str, shard: Shard) -> Erased:
    table = _read(into, shard)
    ids = arrays_of(table)[ID]
    goes = target.names(ids) | among(ids, target.logged)  # a row that is quarantined alone has its stream's id
    gone, columns = keep(table, goes), arrays_of(keep(table, ~goes))
    columns["text"], columns["file"] = edited(columns["text"], censor.lines), edited(columns["file"], censor.prose)
    if (rest := pa.table(columns, table.schema)).equals(table):
        return Erased(shard, shard)
    new = write_successor(into, shard, len(rest), to_parquet([rest], compression)) if len(rest) else None
    return Erased(shard, new, set(gone[ID].to_pylist()), Counter(gone["reason"].to_pylist()))


def edited(texts: pa.Array, edit: Callable[[Sequence[Any]], list[Any]]) -> pa.Array:
    """Edit each distinct text of a column. It is the same object if none changes."""
    encoded = texts.dictionary_encode()
    new = edit(old := encoded.dictionary.to_pylist())
    return texts if new == old else take(pa.array(new, texts.type), encoded.indices)


def _read(into: Publication, shard: Shard) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(read_whole(into.folder, shard))).read(use_threads=False)
