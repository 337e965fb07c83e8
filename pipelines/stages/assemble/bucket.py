"""A bucket holds all the rows of some episodes, from every log."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.kernels.hashing import combine, salt
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows, arrays_of
from rlprep.pipelines.kernels.segments import Hashes, Segments, is_valid, to_numpy
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.digests import digests
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.read.logs import REWARDS

SetAside = tuple[str, str, pa.Table]  # rows for a table that is not published: its name, their kind, and the rows


@dataclass(frozen=True)
class Bucket:
    ids: pa.Array  # each once; a row's `episode` is a place in here
    rows: EpisodeRows  # of the main log, by id and number
    rewards: EpisodeRows  # of the reward log, as they came
    rejected: list[SetAside]  # rows that the read stage has quarantined already
    tables: dict[str, pa.Table]  # everything that came, by the kind of its blocks
    packing: Packing
    tokens: Tokens

    def digests(self, rows: EpisodeRows, seed: int, with_time: bool = False, lasting: bool = False) -> Hashes:
        return digests(self.packing, rows, self.tokens, seed, with_time, lasting)


def open_bucket(packing: Packing, schema: pa.Schema, day: date | None, parts: Iterable[blocks.Block]) -> Bucket:
    merged = blocks.merge(packing, parts)
    steps, rewards = (
        arrays_of(merged.tables[kind] if kind in merged.tables else own.empty_table())
        for kind, own in (("steps", schema), ("rewards", REWARDS))
    )
    if steps["id"].null_count:
        steps["id"] = _digest_ids(packing, steps, merged.tokens, day)
    encoded = pa.concat_arrays([steps["id"], rewards["id"]]).dictionary_encode()
    of_steps, of_rewards = np.split(to_numpy(encoded.indices).astype(np.int64), [len(steps["id"])])
    order = np.lexsort((to_numpy(steps["number"]), of_steps))
    return Bucket(
        ids=encoded.dictionary,
        rows=EpisodeRows(steps, order, of_steps[order]),
        rewards=EpisodeRows(rewards, np.arange(len(of_rewards)), of_rewards),
        rejected=[("quarantine", kind.split()[1], rows) for kind, rows in merged.tables.items() if "rejected" in kind],
        tables=merged.tables,
        packing=packing,
        tokens=merged.tokens,
    )


def _digest_ids(packing: Packing, columns: Arrays, tokens: Tokens, day: date | None) -> pa.Array:
    """Give each row without an id one of 128 bits, from its values, from which copy it is, and from the day."""
    unnamed = ~is_valid(columns["id"])
    rows = EpisodeRows.each_alone(columns, np.flatnonzero(unnamed))
    halves = [digests(packing, rows, tokens, seed, with_time=True) for seed in (0, 1)]
    order = np.lexsort(halves)
    copy = np.empty(len(rows), np.int64)
    copy[order] = Segments(*(half[order] for half in halves)).place
    words = np.stack([combine(half + np.uint64(salt(day)), copy) for half in halves], axis=1)
    digits = pa.py_buffer(words.astype(">u8").tobytes().hex().encode())
    ids = pa.Array.from_buffers(pa.binary(32), len(rows), [None, digits]).cast(pa.binary()).cast(pa.string())
    return ids if unnamed.all() else pc.replace_with_mask(columns["id"], pa.array(unnamed), ids)
