"""The first stage: decode pieces of the input, and cut the rows into blocks by episode."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import xxhash

from rlprep.arrays import keep, take
from rlprep.errors import InputError
from rlprep.pipelines.decode.columns import CellError, Columns, wanted_by
from rlprep.pipelines.decode.infer import named_columns
from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.decode.sample import Rows as Logged
from rlprep.pipelines.decode.vocabulary import check_size
from rlprep.pipelines.kernels.hashing import hash_values, ranges
from rlprep.pipelines.kernels.segments import Flags, is_valid
from rlprep.pipelines.sources.base import Piece
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.blocks import Keyed
from rlprep.pipelines.stages.gaps import FILTERED
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.quarantine import rejects
from rlprep.pipelines.stages.rows import Rows, digests
from rlprep.pipelines.stages.stats import STATS, Stats
from rlprep.schemas.limits import MAX_ACTIONS
from rlprep.schemas.manifest import Shard

_BUFFER_BYTES = 56 << 20
_SMALL_BYTES = 2 << 20  # of files
REWARD_SCHEMA = pa.schema(
    {
        "id": pa.string(), "number": pa.int64(), "time": pa.int64(), "time_ns": pa.int16(), "reward": pa.float64(),
        "piece": pa.int32(), "position": pa.int64(), "file": pa.string(), "unit": pa.string(),
    }
)  # fmt: skip


@dataclass(frozen=True)
class Task:
    """What one worker reads in one go."""

    log: str  # steps or rewards; or stored, for what earlier days handed on
    pieces: Iterable[tuple[int, Piece]] = ()  # each with its number in `Job.origins`
    stored: list[Shard] = field(default_factory=list)


def read(plan: Plan, task: Task) -> Iterator[Keyed]:
    reader = _Reader(plan, task.log)
    for number, piece in task.pieces:
        yield from reader.piece(number, piece)
    yield from reader.finish()
    for shard in task.stored:
        yield from reader.stored(shard)
    yield STATS, reader.stats.to_bytes()


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """With the schema's columns, null where the table lacks one."""
    have = set(table.column_names)
    columns = [table[each.name] if each.name in have else pa.nulls(len(table), each.type) for each in schema]
    return pa.Table.from_arrays(columns, schema=schema)


class _Reader:
    def __init__(self, plan: Plan, log: str) -> None:
        self._plan, self._log, self._decoder = plan, log, plan.decoder()
        self.stats = Stats(roles_met=self._decoder.roles_met, notices=self._decoder.notices)
        self._ledger = self.stats.reward_ledger if log == "rewards" else self.stats.ledger
        self._buffer: list[pa.Table] = []
        self._buffered = 0
        self._waiting: list[tuple[int, Logged]] = []
        self._waiting_bytes = 0
        self._tokens: Tokens = {space: each.vocabulary.tokens for space, each in self._decoder.spaces.items()}
        self._checked = {space: len(tokens) for space, tokens in self._tokens.items()}

    def piece(self, number: int, piece: Piece) -> Iterator[Keyed]:
        plan = self._plan
        rewards = plan.rewards if self._log == "rewards" else None
        for chunk in piece.chunks(wanted_by(rewards.names() if rewards else named_columns(plan.spec))):
            rows = Logged.of(piece, chunk, {} if rewards else plan.spec.input.where)
            self._ledger["read"] += len(chunk.positions) + len(chunk.unreadable)
            self.stats.ledger["filtered"] += len(chunk.positions) - len(rows.positions)
            if len(rows.positions) < len(chunk.positions) and plan.layout.number:
                yield from self._filtered(rows)
            self.stats.notices.update(chunk.notices)
            if chunk.extent:
                self.stats.extents[number] = chunk.extent
            if chunk.unreadable:
                positions, texts = zip(*chunk.unreadable, strict=True)
                lines = pa.table(
                    {"piece": pa.array([number] * len(texts), pa.int32()), "position": positions, "text": texts}
                )
                yield from self._reject(lines, "unreadable")
            if len(rows.positions):
                if self._waiting and not _can_join(self._waiting[0][1], rows):
                    yield from self._decode_waiting()
                self._waiting.append((number, rows))
                self._waiting_bytes += piece.size
                if self._waiting_bytes > _SMALL_BYTES or chunk.share < 1:
                    yield from self._decode_waiting()

    def _filtered(self, rows: Logged) -> Iterator[Keyed]:
        """Send on the id and number of each filtered row that has both. A filtered row may not fail the build."""
        with suppress(CellError):
            keys = self._decoder.keys(Columns(rows.chunk.rows, rows.chunk.untyped, rows.piece.constants))
            is_placed = is_valid(keys["id"]) & is_valid(keys["number"])
            table = pa.table([keys["id"], keys["number"]], FILTERED)
            yield from self._cut(
                "filtered", keep(table, is_placed & ~np.isin(rows.chunk.positions, rows.positions)), {}
            )

    def finish(self) -> Iterator[Keyed]:
        yield from self._decode_waiting()
        for space, features in self._decoder.spaces.items():
            self.stats.rounded.update({(space, name): count for name, count in features.rounded.items()})
        self.stats.tallies["null-like ids"] += self._decoder.null_like_ids
        yield from self._flush()

    def _decode_waiting(self) -> Iterator[Keyed]:
        """Small files are decoded together, since each decoding has a fixed cost."""
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        decode = self._rewards if self._log == "rewards" else self._steps
        if len(waiting) > 1:
            with suppress(CellError):  # it is raised again below, where its file is known
                yield from self._accept(*decode(_joined([rows for _, rows in waiting])), waiting)
                return
        for number, rows in waiting:
            with rows.located():
                decoded = decode(rows)
            yield from self._accept(*decoded, [(number, rows)])

    def _steps(self, rows: Logged) -> tuple[pa.Table, Flags]:
        table = self._decoder.decode(rows.columns)
        if self._plan.source_splits:
            split = self._plan.splits.index(rows.chunk.split or "train")
            table = table.append_column("split", pa.array(np.full(len(table), split, np.int16)))
        for space, tokens in self._tokens.items():
            if len(tokens) > self._checked[space]:
                check_vocabulary(self._plan, space, tokens)
                self._checked[space] = len(tokens)
        unreadable = ~is_valid(table["number"].chunk(0))
        return table, unreadable | ~is_valid(table["id"].chunk(0)) if self._plan.layout.ids else unreadable

    def _rewards(self, rows: Logged) -> tuple[pa.Table, Flags]:
        plan = self._plan
        assert plan.rewards
        table, unreadable = plan.rewards.decode(rows.columns, plan.spec, plan.layout)
        has = {name: is_valid(table[name].chunk(0)) for name in ("id", "number", "time")}
        is_timed = plan.window is not None or plan.spec.rewards.combine in ("first", "last")
        is_placed = has["time"] if is_timed else has["time"] | has["number"] | (plan.layout.number is None)
        return table, unreadable | ~has["id"] | ~is_placed

    def _accept(self, table: pa.Table, unreadable: Flags, parts: list[tuple[int, Logged]]) -> Iterator[Keyed]:
        pieces = np.repeat([number for number, _ in parts], [len(rows.positions) for _, rows in parts])
        table = table.append_column("piece", pa.array(pieces, pa.int32()))
        table = table.append_column("position", pa.array(np.concatenate([rows.positions for _, rows in parts])))
        if unreadable.any():
            yield from self._reject(keep(table, unreadable), "unreadable")
            table = keep(table, ~unreadable)
        if self._log == "rewards" and len(table) and (bad := ~(np.abs(table["reward"].to_numpy()) < 3.4e38)).any():
            yield from self._reject(keep(table, bad), "bad_reward")
            table = keep(table, ~bad)
        self._buffer.append(conformed(table, REWARD_SCHEMA if self._log == "rewards" else self._plan.step_schema))
        self._buffered += table.get_total_buffer_size()
        if self._buffered > _BUFFER_BYTES * self._plan.growth:
            yield from self._flush()

    def _reject(self, table: pa.Table, reason: str) -> Iterator[Keyed]:
        self._ledger["quarantined"] += len(table)
        self.stats.tallies[f"unusable {self._log}"] += len(table)
        rejected = rejects(blocks.arrays_of(table), np.arange(len(table)), reason, True, self._log, self.stats)
        bucket = table["piece"][0].as_py() % self._plan.buckets
        yield bucket, blocks.dump(rejected, blocks.label(self._plan, f"rejected {self._log}"))

    def _flush(self) -> Iterator[Keyed]:
        if self._buffer:
            table, self._buffer, self._buffered = pa.concat_tables(self._buffer).combine_chunks(), [], 0
            yield from self._cut(self._log, table, self._tokens)

    def stored(self, shard: Shard) -> Iterator[Keyed]:
        data = self._plan.folder.read(shard.path)
        if xxhash.xxh3_128_hexdigest(data) != shard.checksum:
            raise InputError(
                f"{self._plan.folder.locate(shard.path)} is damaged.\nWrite it again with --date {shard.day}"
            )
        merged = blocks.merge(self._plan, [data])
        for kind, table in merged.tables.items():
            if kind in ("steps", "rewards"):
                (self.stats.ledger if kind == "steps" else self.stats.reward_ledger)["carried_in"] += len(table)
                table = conformed(table, self._plan.step_schema if kind == "steps" else REWARD_SCHEMA)
            yield from self._cut(kind, table, merged.tokens)

    def _cut(self, kind: str, table: pa.Table, tokens: Tokens) -> Iterator[Keyed]:
        plan, columns = self._plan, blocks.arrays_of(table)
        if not len(table):
            return
        if plan.buckets == 1:
            keys = np.zeros(len(table), np.int64)
        elif columns["id"].null_count:
            index = np.arange(len(table))
            keys = ranges(digests(plan, Rows(columns, index, index), tokens, 0, with_time=True), plan.buckets)
        else:
            keys = ranges(hash_values(columns["id"], 0), plan.buckets)
        yield from blocks.cut(keys, partial(take, table), table.nbytes / len(table), blocks.label(plan, kind, tokens))


def _can_join(one: Logged, other: Logged) -> bool:
    """Not CSV, where how a number or a date is spelled is settled for each file."""
    if (
        one.chunk.untyped
        or other.chunk.untyped
        or (one.chunk.split, one.piece.constants) != (other.chunk.split, other.piece.constants)
    ):
        return False
    return _schema_of(one) == _schema_of(other)


def _schema_of(part: Logged) -> list[pa.Field] | None:
    return None if isinstance(part.columns.rows, list) else list(part.columns.rows.schema)


def _joined(parts: list[Logged]) -> Logged:
    each = [part.columns.rows for part in parts]
    rows = [row for own in each for row in own] if isinstance(each[0], list) else pa.concat_tables(each)
    return replace(parts[0], columns=Columns(rows, constants=parts[0].piece.constants))


def check_vocabulary(plan: Plan, space: str, tokens: list[tuple[str, str | None]]) -> None:
    if space == "action" and plan.layout.action_kind == "discrete":
        if len(tokens) > MAX_ACTIONS and not plan.action_names:
            raise InputError(
                f"the log has over {MAX_ACTIONS:,} distinct actions, and each would be a column of the masks.\n"
                "For a catalogue or free text, set actions.open: true."
            )
    elif (plan.fixed.state_features if space == "state" else plan.fixed.action_features) is None:
        names = plan.known_names(space)
        check_size((token for token in tokens if names is None or token[0] in names), space)
