"""Rows that share an id and a number, and ids for rows that have none."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.kernels.hashing import combine, salt
from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Flags, Segments, is_valid
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.rows import Rows, digests


def find_repeats(plan: Plan, rows: Rows, tokens: Tokens) -> tuple[Flags, Flags]:
    """Which rows count as duplicates, and which of the others are in conflict. The earliest copy is the one kept."""
    duplicate, conflict = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    keys = Segments(rows.episode, rows.number)
    shared = keys.spread(keys.lengths > 1)
    if not shared.any():
        return duplicate, conflict
    if "number_ns" in rows:
        _check_no_collision(plan, rows, keys)
    if plan.spec.episodes.on_conflict == "latest":
        time = rows.values("time", LOWEST)
        duplicate = time < keys.max(time)
        nanos = np.where(duplicate, -1000, rows.values("time_ns", 0))
        duplicate |= nanos < keys.max(nanos)
    at = np.flatnonzero(shared & ~duplicate)
    rivals, key = rows.where(at), np.cumsum(keys.first)[at]
    low, high = digests(plan, rivals, tokens, 0), digests(plan, rivals, tokens, 1)
    as_logged = [pc.rank(rivals[plan.kept_time]).to_numpy()] if plan.kept_time else []
    order = np.lexsort((*as_logged, rivals.values("time", HIGHEST), low, high, key))
    is_first_copy = Segments(key[order], low[order], high[order]).first
    duplicate[at[order]] = ~is_first_copy
    conflict[at[order]] = is_first_copy & (Segments(key[order]).count(is_first_copy) > 1)
    return duplicate, conflict


def _check_no_collision(plan: Plan, rows: Rows, keys: Segments) -> None:
    """Refuse rows whose times differ by less than the microsecond in which sequence numbers are stored."""
    differs = keys.min(rows.values("number_ns", 1000)) < keys.max(rows.values("number_ns", -1000))
    if differs.any():
        name, episode = plan.layout.number, rows["id"][int(differs.argmax())].as_py()
        raise InputError(
            f'two rows of the episode {excerpt(episode)} lie in one microsecond, and "{name}" is stored in whole '
            f"microseconds.\nSet columns.types: {{{name}: int64}} to number the steps in nanoseconds."
        )


def digest_ids(plan: Plan, columns: dict[str, pa.Array], tokens: Tokens) -> pa.Array:
    """128 bits from a row's values, from which copy of those values it is, and from the day."""
    unnamed = ~is_valid(columns["id"])
    index = np.flatnonzero(unnamed)
    halves = [digests(plan, Rows(columns, index, index), tokens, seed, with_time=True) for seed in (0, 1)]
    order = np.lexsort(halves)
    copy = np.empty(len(index), np.int64)
    copy[order] = Segments(*(half[order] for half in halves)).place
    words = np.stack([combine(half + np.uint64(salt(plan.day)), copy) for half in halves], axis=1)
    digits = pa.py_buffer(words.astype(">u8").tobytes().hex().encode())
    ids = pa.Array.from_buffers(pa.binary(32), len(index), [None, digits]).cast(pa.binary()).cast(pa.string())
    return ids if unnamed.all() else pc.replace_with_mask(columns["id"], pa.array(unnamed), ids)
