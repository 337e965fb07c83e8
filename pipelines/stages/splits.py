"""Which split each row lies in."""

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.kernels.hashing import hash_values, salt
from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Flags, Hashes, Ints
from rlprep.pipelines.stages.bucket import Bucket
from rlprep.pipelines.stages.link import Linked
from rlprep.pipelines.stages.rows import Rows
from rlprep.schemas.spec import Spec, microseconds

TRAIN = 0


def split_names(spec: Spec) -> list[str]:
    """In an order that does not depend on how the spec lists them."""
    if spec.splits.time:
        return ["train", *sorted(spec.splits.time, key=spec.splits.time.__getitem__)]
    return ["train", *sorted(spec.splits.fractions.keys() - {"train"})]


def assign_splits(bucket: Bucket, rows: Rows) -> tuple[Ints, Flags]:
    """Each row's place in `plan.splits`, and whether its episode runs across a time cut."""
    plan, ids, episodes, uncut = bucket.plan, bucket.ids, rows.episodes, np.zeros(len(rows), bool)
    if plan.source_splits:
        return _one_for_each_episode(
            rows, rows.values("split").astype(np.int64) + 1, ids, "the source's split"
        ) - 1, uncut
    if plan.spec.splits.time:
        cuts = [microseconds(plan.spec.splits.time[name]) for name in plan.splits[1:]]
        if plan.spec.episodes.continuing:
            return np.searchsorted(cuts, rows.values("time", LOWEST), "right"), uncut
        first = np.searchsorted(cuts, episodes.min(rows.values("time", HIGHEST)), "right")
        return first, first != np.searchsorted(cuts, episodes.max(rows.values("time", LOWEST)), "right")
    if len(plan.splits) == 1:
        return np.full(len(rows), TRAIN), uncut
    hashes = hash_values(ids, salt("split", plan.spec.seed))[rows.episode]
    if "group" in rows:
        hashes = _group_hashes(bucket, rows, hashes)
        bucket.placed[rows.episode] = hashes.view(np.int64)
    bounds = np.cumsum([plan.spec.splits.fractions[name] for name in plan.splits])
    return np.searchsorted(bounds / bounds[-1], (hashes >> np.uint64(11)) / 2**53, "right"), uncut


def crosses_cut(linked: Linked, split: Ints) -> Flags:
    """The steps of continuing episodes whose sums take in a reward from another split."""
    changes = np.cumsum(np.diff(split, prepend=split[:1]) != 0)
    return changes[np.arange(len(split)) + np.maximum(linked.reach, linked.covered) - 1] != changes


def _group_hashes(bucket: Bucket, rows: Rows, id_hashes: Hashes) -> Hashes:
    """An episode of no group stands alone. A continuing one stays where an earlier day has placed it."""
    by, placed = f'"{bucket.plan.spec.splits.by}"', bucket.memory.standing.placed[rows.episode]
    groups = _one_for_each_episode(rows, rows.values("group"), bucket.ids, by)
    is_placed, before = placed != LOWEST, placed.view(np.uint64)
    if (varies := is_placed & (before != id_hashes) & (groups != 0) & (groups != before)).any():
        raise _varies(by, bucket.ids[int(rows.episode[varies.argmax()])].as_py())
    return np.select([is_placed, groups != 0], [before, groups], id_hashes)


def _one_for_each_episode(rows: Rows, values: np.ndarray, ids: pa.Array, what: str) -> np.ndarray:
    """0 stands for no value."""
    highest = rows.episodes.max(values)
    if (varies := (values != highest) & (values != 0)).any():
        raise _varies(what, ids[int(rows.episode[varies.argmax()])].as_py())
    return highest


def _varies(what: str, episode: str) -> InputError:
    return InputError(
        f"{what} varies inside the episode {excerpt(episode)}, which must lie in one split.\n"
        "Set splits.by to a column that an episode's rows share."
    )
