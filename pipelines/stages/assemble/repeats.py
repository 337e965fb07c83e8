"""Rows that share an id and a number are duplicates if their values agree, and in conflict if they differ."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.kernels.hashing import hash_values
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Flags, Segments
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.assemble.outcomes import Decided, Outcome
from rlprep.pipelines.stages.episode_filter import FILTER_COLUMN


@dataclass(frozen=True)
class RepeatRules:
    latest_wins: bool  # `episodes.on_conflict: latest`
    number_column: str | None  # for messages


def drop_repeats(rules: RepeatRules, bucket: Bucket, rows: EpisodeRows) -> tuple[EpisodeRows, Decided, Flags]:
    """Keep the earliest copy of each row. Also mark which of the kept rows are in conflict."""
    duplicate, conflict = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    keys = Segments(rows.episode, rows.number)
    shared = keys.spread(keys.lengths > 1)
    if shared.any():
        _check_no_collision(rules.number_column, rows, keys)
        if rules.latest_wins:
            time = rows.values("time", LOWEST)
            duplicate = time < keys.max(time)
            nanos = np.where(duplicate, -1000, rows.values("time_ns", 0))
            duplicate |= nanos < keys.max(nanos)
        at = np.flatnonzero(shared & ~duplicate)
        rivals, key, logged_time = rows.where(at), np.cumsum(keys.first)[at], bucket.packing.logged_time
        low, high = bucket.digests(rivals, 0), bucket.digests(rivals, 1)
        as_logged = [pc.rank(rivals[logged_time]).to_numpy()] if logged_time else []
        # Copies may differ in what only episodes.filter reads, and the same one must be kept on every engine.
        tested = [hash_values(rivals[name], 0) for name in rivals.columns if name.startswith(FILTER_COLUMN)]
        order = np.lexsort((*tested, *as_logged, rivals.values("time", HIGHEST), low, high, key))
        is_first_copy = Segments(key[order], low[order], high[order]).first
        duplicate[at[order]] = ~is_first_copy
        conflict[at[order]] = is_first_copy & (Segments(key[order]).count(is_first_copy) > 1)
    return rows.where(~duplicate), Decided(rows.index[duplicate], Outcome.DUPLICATE), conflict[~duplicate]


def _check_no_collision(name: str | None, rows: EpisodeRows, keys: Segments) -> None:
    """Refuse rows whose times differ by less than the microsecond in which sequence numbers are stored."""
    if "number_ns" not in rows:
        return
    if (differs := keys.min(rows.values("number_ns", 1000)) < keys.max(rows.values("number_ns", -1000))).any():
        episode = excerpt(rows["id"][int(differs.argmax())].as_py())
        raise InputError(
            f'two rows of the episode {episode} lie in one microsecond, and "{name}" is stored in whole '
            f"microseconds.\nSet columns.types: {{{name}: int64}} to number the steps in nanoseconds."
        )
