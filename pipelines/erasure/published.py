"""This module takes episodes out of the transitions and episodes tables.

Only one column of each shard is read to find them. In a shard that has some, the row groups that have none are copied
as they are.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rlprep.arrays import keep
from rlprep.loader.shards import ShardFile, open_shard
from rlprep.pipelines.codecs.parquet.file import edited_file
from rlprep.pipelines.erasure.files import Erased, read_whole, write_successor
from rlprep.pipelines.erasure.hashes import ID
from rlprep.pipelines.erasure.target import Found, Target, among, items_of, rows_with
from rlprep.pipelines.erasure.unseen import Unseen
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import Flags, plain, to_numpy
from rlprep.pipelines.publishing.commit import Publication
from rlprep.schemas.manifest import Shard

_NUMBERS_PER_RUN = 1000  # that Arrow filters in the time that one slice takes


def search_shard(into: Publication, column: str, values: pa.Array, shard: Shard) -> Found:
    """Find the episodes that have one of the values in a kept column or an observation."""
    found = Found()
    is_observed = into.previous and column in into.previous.inferred["observations"]
    with open_shard(into.folder, into.version - 1, shard) as file:
        names = [name for name in (column, *[f"next_{column}"] * bool(is_observed)) if name in file.schema.names]
        for group, name in ((group, name) for group in range(file.metadata.num_row_groups) for name in names):
            items = items_of(cells := plain(file.read(group, [name])[0]), name)
            if (hits := among(items, values)).any():
                found |= Found.of(keep(items, hits), keep(plain(file.read(group, [ID])[0]), rows_with(cells, hits)))
    return found


@dataclass(frozen=True)
class PublishedTables:
    into: Publication
    target: Target
    unseen: Unseen
    compression: str

    def erase(self, shard: Shard) -> Erased:
        changes, ids, counts = dict[int, Flags](), set[str](), Counter[str]()
        with open_shard(self.into.folder, self.into.version - 1, shard) as file:
            others = [name for name in file.schema.names if name in self.unseen.to_search]
            for group in range(file.metadata.num_row_groups):
                own = plain(file.read(group, [ID])[0])
                if (goes := self.target.names(own)).any():
                    ids.update(keep(own, goes).unique().to_pylist())
                    counts += _count(file, group, goes, shard.table)
                if goes.any() or (others and self.unseen.changes(_columns(file, group, others))):
                    changes[group] = ~goes
        if not changes:
            return Erased(shard, shard)
        if not (rows := shard.rows - sum(int(np.count_nonzero(~stays)) for stays in changes.values())):
            return Erased(shard, None, ids, counts)
        data = pa.py_buffer(read_whole(self.into.folder, shard))
        file = ShardFile(pa.BufferReader(data), is_remote=False)

        def rows_of(group: int) -> pa.Table:
            columns = _columns(file, group, file.schema.names)
            if group in changes:
                columns = {name: _staying(column, changes[group]) for name, column in columns.items()}
                columns |= self.unseen.changes(columns)
            return pa.table(list(columns.values()), schema=file.schema)

        parts = edited_file(data, file.schema, changes.keys(), rows_of, self.compression)
        return Erased(shard, write_successor(self.into, shard, rows, parts), ids, counts)


def _columns(file: ShardFile, group: int, names: list[str]) -> Arrays:
    table = file.read_lean(group, names)
    return {name: plain(table[name]).cast(file.schema.field(name).type) for name in names}


def _staying(column: pa.Array, stays: Flags) -> pa.Array:
    """Arrow filters vectors one number at a time. Where few rows go, joining the runs between them is far quicker."""
    (gone,) = (~stays).nonzero()
    if not pa.types.is_fixed_size_list(column.type) or len(gone) * _NUMBERS_PER_RUN > len(column.values):
        return keep(column, stays)
    starts, stops = [0, *(gone + 1).tolist()], [*gone.tolist(), len(column)]
    return pa.concat_arrays([column.slice(start, stop - start) for start, stop in zip(starts, stops, strict=True)])


def _count(file: ShardFile, group: int, goes: Flags, table: str) -> Counter[str]:
    """Count the transitions that go, and for the episodes table the steps too."""
    if table == "transitions":
        return Counter(transitions=int(goes.sum()))
    episodes = keep(file.read(group, ["length", "terminated", "has_final_state"]), goes)
    length, terminated, has_final_state = (to_numpy(plain(column)) for column in episodes.columns)
    return Counter(steps=int(length.sum()), transitions=int(length.sum() - (~terminated & ~has_final_state).sum()))
