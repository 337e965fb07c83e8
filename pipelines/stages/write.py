"""The third stage: put a shard's rows in order, make them dense and write one file."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rlprep.arrays import take
from rlprep.errors import InputError, excerpt
from rlprep.pipelines.kernels.segments import Ints, Segments, to_numpy
from rlprep.pipelines.quality.shards import ShardMeasures, ShardWatch
from rlprep.pipelines.shards.parquet import to_parquet
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.assemble import empty_rows
from rlprep.pipelines.stages.blocks import Block
from rlprep.pipelines.stages.dense import Arrays, Densifier
from rlprep.pipelines.stages.plan import ROW_GROUP_BYTES, Plan
from rlprep.pipelines.stages.quarantine import Origins
from rlprep.schemas.limits import MAX_EPISODE_BYTES
from rlprep.schemas.manifest import Shard
from rlprep.transform.stored import Fit


@dataclass(frozen=True)
class Fitted:
    """What the write tasks learn from the merged statistics."""

    fit: Fit
    origins: Origins
    halted: bool  # nothing will be published, so nothing is written


@dataclass(frozen=True)
class Written:
    shard: Shard
    measures: ShardMeasures | None = None  # of a published table, if the checks are enabled
    clamped: Counter[tuple[str, str]] = field(default_factory=Counter)  # values, by feature space and name


def write(plan: Plan, fitted: Fitted, key: int, parts: Iterable[Block]) -> Written:
    """A task that runs twice writes the same file twice, or another file if its bytes depend on the blocks' order."""
    target, merged = plan.target_of(key), blocks.merge(plan, parts)
    table, suffix = merged.tables[target.table], "parquet"
    clamped: Counter[tuple[str, str]] = Counter()
    watch = ShardWatch(plan, fitted.fit, target.table)
    if target.table == "quarantine":
        data, rows = to_parquet([fitted.origins.published(table)])
    elif target.table in ("carry", "memory"):
        kind = target.split if target.table == "carry" else "memory"
        table = fitted.origins.resolve(table) if "piece" in table.column_names else table
        data, rows = blocks.dump_alone(plan, kind, table, merged.tokens), len(table)
        suffix = f"{xxhash.xxh3_64_hexdigest(data)}.arrow"
    else:
        groups = _transition_groups if target.table == "transitions" else _episode_groups
        densifier, arrays = Densifier(plan, fitted.fit, merged.tokens), blocks.arrays_of(table)
        data, rows = to_parquet(watch.through(groups(densifier, arrays)))
        if target.table == plan.spec.output.tables[0]:
            clamped = densifier.count_clamped(arrays)
    path = f"{plan.directory}/{target.table}/{target.split}/part-{key - target.first_key:06d}.{suffix}"
    plan.folder.write(path, data)
    day = plan.day.isoformat() if plan.day else None
    shard = Shard(target.table, target.split, day, path, rows, len(data), xxhash.xxh3_128_hexdigest(data))
    return Written(shard, watch.measures, clamped)


def published_schema(plan: Plan, fit: Fit, table: str) -> pa.Schema:
    densifier, rows = Densifier(plan, fit, plan.tokens), blocks.arrays_of(empty_rows(plan, table))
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
    """By hash. Where hashes are equal, as within an episode of the episodes table, by id and number."""
    hashes = to_numpy(rows["order"])
    order = np.argsort(hashes)
    if Segments(hashes[order]).first.all():
        return order
    ids = rows["id"].dictionary_encode()
    id_ranks = to_numpy(pc.rank(ids.dictionary))[to_numpy(ids.indices)]
    return np.lexsort([*(to_numpy(rows[name]) for name in ("final", "number") if name in rows), id_ranks, hashes])


def _in_groups(order: Ints, bytes_so_far: Ints) -> list[Ints]:
    return np.split(order, Segments(bytes_so_far // ROW_GROUP_BYTES).starts[1:])
