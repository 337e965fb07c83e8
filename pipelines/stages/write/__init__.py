"""The third stage puts a shard's rows in order, makes them dense and writes one file."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rlprep.arrays import take
from rlprep.errors import InputError, excerpt
from rlprep.pipelines.codecs.parquet.file import to_parquet
from rlprep.pipelines.kernels.rows import Arrays, arrays_of
from rlprep.pipelines.kernels.segments import Ints, Segments, to_numpy
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.assemble.observer import Observer
from rlprep.pipelines.stages.blocks import Block
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.partitions import Target
from rlprep.pipelines.stages.quarantine import Origins
from rlprep.pipelines.stages.write.dense import ColumnRules, Densifier
from rlprep.schemas.limits import MAX_EPISODE_BYTES
from rlprep.schemas.manifest import Shard
from rlprep.schemas.tables import TABLES
from rlprep.storage import Folder
from rlprep.transform.stored import Fit

ROW_GROUP_BYTES = 16 << 20  # decoded; the loader's unit of memory


@dataclass(frozen=True)
class WriteRules:
    columns: ColumnRules
    packing: Packing
    first_table: str  # clamped values are counted in this one alone
    folder: Folder
    directory: str  # this build's own, below `folder`
    day: date | None


@dataclass(frozen=True)
class Written:
    shard: Shard
    measures: Any  # what the `Observer` found in a published table
    clamped: Counter[tuple[str, str]]  # values, by feature space and name


def write(
    rules: WriteRules, observer: Observer, fit: Fit, origins: Origins, target: Target, key: int, parts: Iterable[Block]
) -> Written:
    """A task that runs twice writes the same file twice, or another file if its bytes depend on the blocks' order."""
    merged = blocks.merge(rules.packing, parts)
    table, suffix, measures, clamped = merged.tables[target.table], "parquet", None, Counter[tuple[str, str]]()
    if target.table in TABLES:
        densifier, arrays = Densifier(rules.columns, fit, merged.tokens), arrays_of(table)
        groups = _transition_groups if target.table == "transitions" else _episode_groups
        watch = observer.watch_shard(fit, target.table)
        data, rows = to_parquet(watch.through(groups(densifier, arrays)))
        measures, clamped = (
            watch.measures,
            densifier.count_clamped(arrays) if target.table == rules.first_table else clamped,
        )
    elif target.table == "quarantine":
        data, rows = to_parquet([origins.published(table)])
    else:  # a later build reads these rows back as a block
        kind = target.split if target.table == "carry" else target.table
        table = origins.resolve(table) if "piece" in table.column_names else table
        data, rows = blocks.dump_alone(rules.packing, kind, table, merged.tokens), len(table)
        suffix = f"{xxhash.xxh3_64_hexdigest(data)}.arrow"
    path = f"{rules.directory}/{target.table}/{target.split}/part-{key - target.first_key:06d}.{suffix}"
    rules.folder.write(path, data)
    shard = Shard(
        target.table,
        target.split,
        str(rules.day) if rules.day else None,
        path,
        rows,
        len(data),
        xxhash.xxh3_128_hexdigest(data),
    )
    return Written(shard, measures, clamped)


def dense_schema(rules: WriteRules, fit: Fit, table: str, no_rows: pa.Table) -> pa.Schema:
    densifier, rows = Densifier(rules.columns, fit, rules.packing.tokens), arrays_of(no_rows)
    return (densifier.transitions(rows) if table == "transitions" else densifier.episodes(rows)).schema


def _transition_groups(densifier: Densifier, rows: Arrays) -> Iterator[pa.Table]:
    order = _shuffled(rows)
    for group in _in_groups(order, np.cumsum(densifier.row_bytes(rows)[order])):
        yield densifier.transitions({name: take(column, group) for name, column in rows.items()})


def _episode_groups(densifier: Densifier, entries: Arrays) -> Iterator[pa.Table]:
    order = _shuffled(entries)
    episodes, sizes = Segments(np.cumsum(to_numpy(entries["first"])[order])), densifier.row_bytes(entries)[order]
    totals = np.add.reduceat(sizes, episodes.starts)
    if totals.max() > MAX_EPISODE_BYTES:
        name, length = (
            entries["id"][int(order[episodes.starts[totals.argmax()]])].as_py(),
            episodes.lengths[totals.argmax()],
        )
        raise InputError(
            f"the episode {excerpt(name)} has {length:,} rows, over {MAX_EPISODE_BYTES >> 30} GB, which is too large "
            "for one row of the episodes table.\nSet episodes.max_steps, or write only the transitions table."
        )
    for group in _in_groups(order, episodes.at_last(np.cumsum(sizes))):
        yield densifier.episodes({name: take(column, group) for name, column in entries.items()})


def _shuffled(rows: Arrays) -> Ints:
    """Order rows by hash. Equal hashes, as within an episode of the episodes table, go by id and number."""
    hashes = to_numpy(rows["order"])
    order = np.argsort(hashes)
    if Segments(hashes[order]).first.all():
        return order
    ids = rows["id"].dictionary_encode()
    id_ranks = to_numpy(pc.rank(ids.dictionary))[to_numpy(ids.indices)]
    return np.lexsort([*(to_numpy(rows[name]) for name in ("final", "number") if name in rows), id_ranks, hashes])


def _in_groups(order: Ints, bytes_so_far: Ints) -> list[Ints]:
    return np.split(order, Segments(bytes_so_far // ROW_GROUP_BYTES).starts[1:])
