"""A dated build remembers the keys and the events that it has finished with, as hashes that are called marks.

Seen rows are kept by episode. A reward with a key or an event id may come again without its episode, so its mark is
kept by a `route`, which leads to the bucket in which a pass meets such rewards.
"""

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.hashing import combine, hash_values, mix
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import LOWEST, Flags, Hashes, Ints

MARKS_TABLE = "marks"  # its name in manifests
MARKS = pa.schema({"route": pa.uint64(), "mark": pa.uint64(), "time": pa.int64()})
_ROLES = ("event", "key")


def routes(values: pa.Array, role: str, section: int | Ints) -> Hashes:
    """Return the route of each event id or key. It also is the mark of an event, and of a step with that key."""
    return combine(hash_values(values, _ROLES.index(role)), np.broadcast_to(section, len(values)))


def keyed_marks(rewards: EpisodeRows, had_step: Flags) -> tuple[Hashes, Hashes]:
    """Return the routes and marks of rewards with a key. One that had no step counts if it comes with its step."""
    route = routes(rewards["key"], "key", rewards.values("section", 0))
    times = combine(route + rewards.values("time_ns", 0).astype(np.uint64), rewards.values("time", LOWEST))
    marks = combine(times, (rewards.values("reward") + 0.0).view(np.uint64))
    return route, np.where(had_step, marks, mix(marks))


def marks_table(route: Hashes, mark: Hashes, time: Ints | None = None) -> pa.Table:
    return pa.table([route, mark, pa.nulls(len(route), pa.int64()) if time is None else time], MARKS)
