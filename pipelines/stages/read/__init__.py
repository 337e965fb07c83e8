"""The first stage decodes the input splits, and cuts their rows into blocks by episode."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import xxhash

from rlprep.arrays import keep, take
from rlprep.errors import InputError
from rlprep.pipelines.decode.columns import CellError, Columns, wanted_by
from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.kernels.hashing import hash_values, ranges
from rlprep.pipelines.kernels.references import without_references
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows, arrays_of, conformed
from rlprep.pipelines.kernels.segments import Flags, Ints, is_valid, to_numpy
from rlprep.pipelines.sources.base import InputSplit
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.blocks import Block, Keyed
from rlprep.pipelines.stages.counts import Decoded, Ledger, Remarks, RewardLedger
from rlprep.pipelines.stages.digests import digests
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.partitions import Partitions
from rlprep.pipelines.stages.quarantine import rejects
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.stages.read.logs import FILTERED, Log
from rlprep.pipelines.stages.screen import Screen
from rlprep.pipelines.stages.stats import STATS, Stats
from rlprep.schemas.manifest import Shard
from rlprep.storage import Folder

_BUFFER_BYTES = 56 << 20
_SMALL_BYTES = 2 << 20  # of files
_USUAL_EXPANSION = 4  # a file that expands further when it is decoded counts as that much larger


def _as_stored(block: Block) -> Block:
    return block


@dataclass(frozen=True)
class ReadRules:
    logs: Mapping[str, Log]  # by name
    packing: Packing
    folder: Folder  # the dataset's
    first_rows: dict[int, int] = field(default_factory=dict)  # by input split, where its file began in an earlier one
    restore: Callable[[Block], Block] = _as_stored  # brings rows that an earlier day has carried up to date
    screen: Screen = field(default_factory=Screen)

    def placed(self, number: int, input_split: InputSplit) -> InputSplit:
        """Return the input split with its number and its first `_row`."""
        return replace(input_split, number=number, first_row=self.first_rows.get(number, 0))


@dataclass(frozen=True)
class Task:
    """One worker reads all of this in one go."""

    log: str  # a key of `ReadRules.logs`
    input_splits: Iterable[tuple[int, InputSplit]] = ()  # each with its number in `Job.origins`
    stored: list[Shard] = field(default_factory=list)  # files that earlier days left for this one
    staged: Callable[[], Iterable[Block]] = tuple  # loads blocks that a pass has decoded already
    counted: Stats = field(default_factory=Stats)  # by that pass


def read(rules: ReadRules, partitions: Partitions, task: Task) -> Iterator[Keyed]:
    reader = _Reader(rules, partitions, rules.logs[task.log])
    for number, input_split in task.input_splits:
        yield from reader.input_split(number, input_split)
    for shard in task.stored:
        yield from reader.stored(shard)
    for block in task.staged():
        yield from reader.staged(block)
    yield from reader.finish(task.counted)


def stored_block(folder: Folder, shard: Shard) -> Block:
    """Load a file that an earlier day has left."""
    data = folder.read(shard.path)
    if xxhash.xxh3_128_hexdigest(data) != shard.checksum:
        raise InputError(f"{folder.locate(shard.path)} is damaged.\nWrite it again with --date {shard.day}")
    return blocks.load(data)


class _Reader:
    def __init__(self, rules: ReadRules, partitions: Partitions, log: Log) -> None:
        self._rules, self._partitions, self._log, self._decoder = rules, partitions, log, log.decoder()
        self._router, self._stats = log.router, Stats()
        self._read = self._filtered = self._quarantined = 0
        self._waiting: list[tuple[int, LoggedRows]] = []  # to be decoded
        self._buffer: list[pa.Table] = []  # to be cut into blocks
        self._unreadable: list[pa.Table] = []
        self._waiting_bytes = self._buffered = 0

    def input_split(self, number: int, input_split: InputSplit) -> Iterator[Keyed]:
        input_split = self._rules.placed(number, input_split)
        for rows in self._log.preparation.rows(input_split, wanted_by(self._log.columns)):
            chunk = rows.chunk
            self._stats.add(*rows.counted)
            self._read += len(chunk.positions) + len(chunk.unreadable)
            # Some formats end an episode with a dummy row. The source has dropped it, and it is counted here.
            self._stats.ledger += Ledger(read=chunk.filler, closing=chunk.filler)
            self._stats.ledger += Ledger(read=chunk.skipped, filtered=chunk.skipped)
            self._stats.notices.update(chunk.notices)
            if chunk.extent:  # the lines so far, from which the file's next input split goes on counting
                self._stats.extents[number] = chunk.extent
            if filtered := len(chunk.positions) - len(rows.positions):
                self._filtered += filtered
                yield from self._cut("filtered", [self._decoder.filtered(*each) for each in rows.filtered], {})
            if chunk.unreadable:
                positions, texts = zip(*chunk.unreadable, strict=True)
                texts = tuple(self._rules.screen.lines(texts))
                lines = {"piece": pa.array([number] * len(texts), pa.int32()), "position": positions, "text": texts}
                yield self._reject(pa.table(lines), "unreadable")
                self._unreadable += self._router.unreadable(input_split, rows.unreadable_rows)
            if len(rows.positions):
                if self._waiting and not _can_join(self._waiting[0][1], rows):
                    yield from self._decode_waiting()
                self._waiting.append((number, rows))
                decoded = chunk.rows.nbytes if isinstance(chunk.rows, pa.Table) else chunk.size
                self._waiting_bytes += max(input_split.size, decoded // _USUAL_EXPANSION)
                if self._waiting_bytes > _SMALL_BYTES or chunk.share < 1:
                    yield from self._decode_waiting()

    def stored(self, shard: Shard) -> Iterator[Keyed]:
        schemas = {"filtered": FILTERED} | {name: log.schema for name, log in self._rules.logs.items()}
        merged = blocks.merge(self._rules.packing, [self._rules.restore(stored_block(self._rules.folder, shard))])
        for kind, referring in merged.tables.items():
            table = without_references(referring)
            table = conformed(table, schemas[kind]) if kind in schemas else table
            self._stats.ledger += Ledger(carried_in=len(table) * (kind == "steps"))
            if kind == "rewards":
                for section, count in enumerate(np.bincount(table["section"].fill_null(0).to_numpy())):
                    self._stats.add(Stats.of_reward_log(section, RewardLedger(carried_in=count), Remarks()))
            yield from self._cut(kind, [table], merged.tokens)

    def staged(self, block: Block) -> Iterator[Keyed]:
        if blocks.kind_of(block) == self._log.name:
            yield from self._cut(self._log.name, [block], {})
        else:
            yield 0, block

    def finish(self, counted: Stats) -> Iterator[Keyed]:
        yield from self._decode_waiting()
        yield from self._flush()
        if self._router.knows_ids_of_unreadable:
            yield from self._cut("unreadable", self._unreadable, {})
        elif self._unreadable:  # such a row could be of any stream
            block = pa.concat_tables(self._unreadable).combine_chunks()
            label = blocks.label(self._rules.packing, "unreadable")
            yield from ((bucket, block.replace_schema_metadata(label)) for bucket in range(self._partitions.buckets))
        yield STATS, self._stats.add(self._decoder.stats(self._read, self._filtered, self._quarantined), counted)

    def _decode_waiting(self) -> Iterator[Keyed]:
        """Small files are decoded together, since each decoding has a fixed cost."""
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if len(waiting) > 1:
            with suppress(CellError):  # it is raised again below, where its file is known
                yield from self._accept(*self._decoder.decode(_joined([rows for _, rows in waiting])), waiting)
                return
        for number, rows in waiting:
            with rows.located():
                decoded = self._decoder.decode(rows)
            yield from self._accept(*decoded, [(number, rows)])

    def _accept(self, table: pa.Table, bad: dict[str, Flags], parts: list[tuple[int, LoggedRows]]) -> Iterator[Keyed]:
        numbers = np.repeat([number for number, _ in parts], [len(rows.positions) for _, rows in parts])
        # "piece" is the stored name for the number of a row's input split.
        table = table.append_column("piece", pa.array(numbers, pa.int32()))
        table = table.append_column("position", pa.array(np.concatenate([rows.positions for _, rows in parts])))
        is_bad = np.logical_or.reduce(list(bad.values()))
        table, is_forgotten = self._rules.screen.decoded(self._log.name, table, is_bad, [rows for _, rows in parts])
        if is_forgotten.any():
            self._filtered += int(is_forgotten.sum())
            table, numbers, is_bad = keep(table, ~is_forgotten), numbers[~is_forgotten], is_bad[~is_forgotten]
            bad = {reason: found[~is_forgotten] for reason, found in bad.items()}
        if is_bad.any():
            yield from (self._reject(keep(table, found), reason) for reason, found in bad.items() if found.any())
            for number, rows in parts if self._router.reports_unreadable else ():
                own = table["number"].to_numpy()[is_bad & (numbers == number)]
                self._unreadable += self._router.unreadable(rows.input_split, own)
            table = keep(table, ~is_bad)
        self._buffer.append(conformed(table, self._log.schema))
        self._buffered += table.get_total_buffer_size()
        if self._buffered > _BUFFER_BYTES * self._partitions.growth:
            yield from self._flush()

    def _reject(self, table: pa.Table, reason: str) -> Keyed:
        rejected, stats = rejects(arrays_of(table), np.arange(len(table)), reason, True, self._log.name)
        self._quarantined += len(table)
        self._stats.add(stats)
        bucket = table["piece"][0].as_py() % self._partitions.buckets
        return bucket, rejected.replace_schema_metadata(blocks.label(self._rules.packing, f"rejected {self._log.name}"))

    def _flush(self) -> Iterator[Keyed]:
        if self._buffer:
            yield from self._cut(self._log.name, self._buffer, self._decoder.tokens)
            self._buffer, self._buffered = [], 0

    def _cut(self, kind: str, tables: list[pa.Table], tokens: Tokens) -> Iterator[Keyed]:
        """Cut rows into blocks by bucket. They are joined and sorted by reference, and so copied only once."""
        packing, rows, size = self._rules.packing, sum(map(len, tables)), sum(table.nbytes for table in tables)
        if not rows:
            return
        self._stats.decoded += {"steps": Decoded(rows, size), "rewards": Decoded(rewards=rows)}.get(kind, Decoded())
        table = blocks.joined(tables, packing.spaces)
        columns, label = arrays_of(table), blocks.label(packing, kind, tokens)

        if kind == "steps" and (routed := self._router.routes(columns)):
            routes, more = routed
            buckets, columns = ranges(routes, self._partitions.buckets), columns | more
        else:
            buckets = self._buckets(columns, tokens)

        def rows_at(index: Ints) -> pa.Table:
            return pa.table([take(column, index) for column in columns.values()], schema=table.schema)

        for key, block in blocks.cut(buckets, rows_at, size / rows, label):
            yield key, without_references(block)  # with its own copy, a block is freed as soon as it has been used

    def _buckets(self, columns: Arrays, tokens: Tokens) -> Ints:
        """Return each row's bucket, by its id or, if the log has no ids, by its values."""
        ids, buckets = columns.get("stream", columns["id"]), self._partitions.buckets
        if buckets == 1:
            return np.zeros(len(ids), np.int64)
        if "route" in columns and columns["route"].null_count < len(ids):
            return ranges(
                np.where(is_valid(columns["route"]), to_numpy(columns["route"], 0), hash_values(ids, 0)), buckets
            )
        if not ids.null_count:
            return ranges(hash_values(ids, 0), buckets)
        rows = EpisodeRows.each_alone(columns, np.arange(len(ids)))
        return ranges(digests(self._rules.packing, rows, tokens, 0, with_time=True), buckets)


def _can_join(one: LoggedRows, other: LoggedRows) -> bool:
    """Chunks of CSV are never joined, since the spelling of numbers and dates is settled for each file."""
    is_alike = (one.chunk.split, one.input_split.constants) == (other.chunk.split, other.input_split.constants)
    return is_alike and not (one.columns.untyped or other.columns.untyped) and _schema_of(one) == _schema_of(other)


def _schema_of(part: LoggedRows) -> tuple[list[pa.Field] | None, dict[str, pa.DataType]]:
    rows, added = part.columns.rows, part.columns.added
    return None if isinstance(rows, list) else list(rows.schema), {name: each.type for name, each in added.items()}


def _joined(parts: list[LoggedRows]) -> LoggedRows:
    each = [part.columns.rows for part in parts]
    rows = [row for own in each for row in own] if isinstance(each[0], list) else pa.concat_tables(each)
    added = {name: pa.concat_arrays([part.columns.added[name] for part in parts]) for name in parts[0].columns.added}
    return replace(parts[0], columns=Columns(rows, False, parts[0].columns.constants, added))
