"""The third stage puts a shard's rows in order, makes them dense and writes one file."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rlprep.arrays import take
from rlprep.errors import InputError, excerpt
from rlprep.pipelines.codecs.parquet.file import to_parquet
from rlprep.pipelines.codecs.parquet.pages import Part
from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.kernels.references import gathered, without_references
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
    first_table: str  # clamped values and unseen ids are counted in this one alone
    folder: Folder
    directory: str  # this build's own, below `folder`
    day: date | None
    compression: str
    densifying: type[Densifier] = Densifier

    def densifier(self, fit: Fit, tokens: Tokens) -> Densifier:
        return self.densifying(self.columns, fit, tokens)


@dataclass(frozen=True)
class Written:
    shard: Shard
    measures: Any = None  # what the `Observer` found in a published table
    clamped: Counter[tuple[str, str]] = field(default_factory=Counter)  # values, by feature space and name
    unseen: Counter[str] = field(default_factory=Counter)  # ids that are stored as 1, by column


def write(
    rules: WriteRules, observer: Observer, fit: Fit, origins: Origins, target: Target, key: int, parts: Iterable[Block]
) -> Written:
    """Write one shard. A task that runs twice writes the same file twice, or a second one under another name."""
    merged = blocks.merge(rules.packing, parts)
    table, file = merged.tables.pop(target.table), _File(rules, target, key)
    if target.table == "quarantine":
        return Written(file.write_parquet([origins.published(without_references(table))]))
    if target.table not in TABLES:  # a later build reads these rows back as a block
        kind = target.split if target.table == "carry" else target.table
        table = origins.resolve(table) if "piece" in table.column_names else table
        data = blocks.dump_alone(rules.packing, kind, table, merged.tokens)
        return Written(file.write_block(data, len(table)))
    densifier, watch = rules.densifier(fit, merged.tokens), observer.watch_shard(fit, target.table)
    groups = _transition_groups if target.table == "transitions" else _episode_groups
    shard = file.write_parquet(watch.through(groups(densifier, arrays_of(table))))
    if target.table != rules.first_table:
        return Written(shard, watch.measures)
    return Written(shard, watch.measures, densifier.clamped, densifier.unseen)


class _File:
    """Stores a shard's bytes, and describes them for the manifest."""

    def __init__(self, rules: WriteRules, target: Target, key: int) -> None:
        self._rules, self._target, self._key, self._rows = rules, target, key, 0

    def write_parquet(self, groups: Iterable[pa.Table]) -> Shard:
        def counted() -> Iterator[pa.Table]:
            for group in groups:
                self._rows += len(group)
                yield group

        return self._write("parquet", to_parquet(counted(), self._rules.compression))

    def write_block(self, data: pa.Buffer, rows: int) -> Shard:
        """The name holds a hash of the bytes, since those depend on the order in which the blocks came."""
        self._rows = rows
        return self._write(f"{xxhash.xxh3_64_hexdigest(data)}.arrow", [data])

    def _write(self, suffix: str, parts: Iterable[Part]) -> Shard:
        rules, target, checksum, sizes = self._rules, self._target, xxhash.xxh3_128(), []

        def hashed() -> Iterator[Part]:
            for part in parts:
                checksum.update(part)
                sizes.append(len(part))
                yield part

        path = f"{rules.directory}/{target.table}/{target.split}/part-{self._key - target.first_key:06d}.{suffix}"
        rules.folder.write_parts(path, hashed())
        day = str(rules.day) if rules.day else None
        return Shard(target.table, target.split, day, path, self._rows, sum(sizes), checksum.hexdigest())


def dense_schema(rules: WriteRules, fit: Fit, table: str, no_rows: pa.Table) -> pa.Schema:
    densifier, rows = rules.densifier(fit, rules.packing.tokens), arrays_of(no_rows)
    return (densifier.transitions(rows) if table == "transitions" else densifier.episodes(rows)).schema


def _transition_groups(densifier: Densifier, rows: Arrays) -> Iterator[pa.Table]:
    order = _shuffled(rows)
    yield from map(densifier.transitions, _row_groups(rows, order, np.cumsum(densifier.row_bytes(rows)[order])))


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
    yield from map(densifier.episodes, _row_groups(entries, order, episodes.at_last(np.cumsum(sizes))))


def _row_groups(rows: Arrays, order: Ints, bytes_so_far: Ints) -> Iterator[Arrays]:
    """Yield the rows in this order, a row group at a time. This is where packed rows are copied from their place."""
    # Light columns are put in order whole, each while it fits the processor's cache. A dot in its name marks a
    # pass-through column, which may be large.
    light = {
        name: take(column, order) for name, column in rows.items() if "." not in name and not column.type.num_fields
    }
    groups = Segments(bytes_so_far // ROW_GROUP_BYTES)
    for start, length in zip(groups.starts.tolist(), groups.lengths.tolist(), strict=True):
        index = order[start : start + length]
        yield {
            name: gathered(light[name].slice(start, length)) if name in light else take(rows[name], index)
            for name in rows
        }


def _shuffled(rows: Arrays) -> Ints:
    """Order rows by hash. Equal hashes, as within an episode of the episodes table, go by id and number."""
    hashes = to_numpy(rows["order"])
    # With each row's place in the low bits of its hash, a plain sort is enough. That is several times as fast.
    low_bits = np.uint64((1 << len(hashes).bit_length()) - 1)
    marked = np.sort(hashes & ~low_bits | np.arange(len(hashes), dtype=np.uint64))
    if Segments(marked & ~low_bits).first.all():
        return (marked & low_bits).view(np.int64)
    ids = rows["id"].dictionary_encode()
    id_ranks = to_numpy(pc.rank(ids.dictionary))[to_numpy(ids.indices)]
    return np.lexsort([*(to_numpy(rows[name]) for name in ("final", "number") if name in rows), id_ranks, hashes])
