"""This reads RLlib's Parquet with a row for each step. It has no step number: the order is by path, then by row."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.pipelines.formats.rllib import steps
from rlprep.pipelines.formats.rllib.packed import is_packed, pickled_shape, unpacked
from rlprep.pipelines.kernels.segments import Ints, Segments, is_list, plain, to_numpy, unlist
from rlprep.pipelines.sources.base import CHUNK_BYTES, Chunk, Wanted
from rlprep.pipelines.sources.parquet import ParquetSplit, open_parquet

Unpacked = dict[str | bytes, np.ndarray]
_KEYS = ("eps_id", "agent_id")
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def holds_steps(schema: pa.Schema) -> bool:
    return set(steps.REQUIRED) <= set(schema.names) and "action" not in schema.names


@dataclass(frozen=True)
class TabularSplit(ParquetSplit):
    is_native = False

    steps_before: dict[str, int] = field(default_factory=dict)  # of each episode that began in an earlier input split

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        done, share = dict(self.steps_before), 0.0
        with open_parquet(self.path) as parquet:
            fields = {each.name: each for each in parquet.schema_arrow}
            names = [name for name in fields if name in _KEYS or steps.is_needed(name, wanted)]
            for chunk in self.read(parquet, names):
                assert isinstance(chunk.rows, pa.Table)
                for start, stop in self._runs(chunk):
                    rows, positions = chunk.rows[start:stop], chunk.positions[start:stop]
                    ids = _ids(rows)
                    known: Unpacked = {}
                    columns = {name: self._column(rows[name], fields[name], positions[0], known) for name in names}
                    with steps.decoding(self, positions[0], "this row or a later one"):
                        table = steps.step_table(ids, _numbers(ids, done), columns)
                    yield Chunk(table, positions, share + (chunk.share - share) * stop / len(chunk.rows))
                share = chunk.share

    def step_counts(self) -> dict[str, int]:
        counts: dict[str, int] = {}
        for chunk in ParquetSplit.chunks(self, _KEYS.__contains__):
            _numbers(_ids(chunk.rows), counts)
        return counts

    def _runs(self, chunk: Chunk) -> Iterator[tuple[int, int]]:
        """Yield ranges of rows that stay small once they are unpacked, to judge by the first row."""
        assert isinstance(chunk.rows, pa.Table)
        first = self._column(chunk.rows["obs"][:1], pa.field("obs", pa.null()), chunk.positions[0], {})
        count = max(CHUNK_BYTES // max(2 * first.nbytes, 1), 1)
        return ((start, min(start + count, len(chunk.rows))) for start in range(0, len(chunk.rows), count))

    def _column(self, stored: pa.ChunkedArray, described: pa.Field, position: int, known: Unpacked) -> pa.Array:
        column = plain(stored)
        with steps.decoding(self, position, f'"{described.name}" in this row or a later one'):
            if column.type in _TEXTS and is_packed(column[0].as_py() or ""):
                texts = column.to_pylist()
                new = [text for text in texts if text not in known]  # most of new_obs is the next row's obs
                known.update(zip(new, unpacked(new), strict=True))
                return steps.to_column(np.array([known[text] for text in texts]))
            if not is_list(column.type) or (shape := _shape_of(described)) is None:
                return column
            counts, items = unlist(column)
            if (counts != math.prod(shape)).any():
                raise ValueError(f"it does not have the shape {shape}")
            return steps.shaped(items, shape)


def numbered(input_splits: list[TabularSplit], counts: Iterable[dict[str, int]]) -> list[TabularSplit]:
    """Tell each input split how many steps of its episodes lie in those before it, given their `step_counts`."""
    done: dict[str, int] = {}
    result = []
    for input_split, own in zip(input_splits, counts, strict=True):
        before = {episode: done[episode] for episode in own if episode in done}
        result.append(replace(input_split, steps_before=before))
        done |= own | {episode: count + own[episode] for episode, count in before.items()}
    return result


def _ids(rows: pa.Table) -> pa.Array:
    """Return each row's episode. In an episode of several agents, each agent has one of its own."""
    episodes = plain(rows["eps_id"]).cast(pa.string())
    if "agent_id" not in rows.column_names:
        return episodes
    return pc.coalesce(pc.binary_join_element_wise(episodes, plain(rows["agent_id"]).cast(pa.string()), "/"), episodes)


def _numbers(ids: pa.Array, done: dict[str, int]) -> Ints:
    """Return each row's place in its episode, and add the rows to the episodes' counts in `done`."""
    encoded = ids.fill_null("").dictionary_encode()
    codes, names = to_numpy(encoded.indices), encoded.dictionary.to_pylist()
    order = np.argsort(codes, kind="stable")
    episodes, before = Segments(codes[order]), np.array([done.get(name, 0) for name in names], np.int64)
    numbers = np.empty(len(codes), np.int64)
    numbers[order] = episodes.place + episodes.spread(before)
    done.update(zip(names, (before + episodes.lengths).tolist(), strict=True))
    return numbers


def _shape_of(described: pa.Field) -> list[int] | None:
    """Return the shape of a column of Ray's tensors, each of which is stored as a flat list."""
    if hasattr(described.type, "shape"):  # Ray is imported, or the type is Arrow's own
        return None if None in described.type.shape else list(described.type.shape)
    metadata = described.metadata or {}
    if not metadata.get(b"ARROW:extension:name", b"").startswith(b"ray.data.arrow_tensor"):
        return None
    stated = metadata[b"ARROW:extension:metadata"]
    return pickled_shape(stated) if stated.startswith(b"\x80") else [int(size) for size in json.loads(stated)]
