"""Chooses the split of each episode, and filters those that cross a time cut or are too long."""

from dataclasses import dataclass

import numpy as np

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.kernels.hashing import hash_values, salt
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import LOWEST, Flags, Hashes, Ints
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.assemble.logs.base import LogKind
from rlprep.schemas.spec import Splits, microseconds

TRAIN = 0


@dataclass(frozen=True)
class Placement:
    split: Ints  # for each row, a place in `Splitter.names`
    is_filtered: Flags  # for each row
    placed: Ints  # for each id, the hash that chose its split under `splits.by`, or LOWEST


def split_names(options: Splits) -> list[str]:
    """List the splits with train first, in an order that does not depend on how the spec lists them."""
    if options.time:
        return ["train", *sorted(options.time, key=options.time.__getitem__)]
    return ["train", *sorted(options.fractions.keys() - {"train"})]


@dataclass(frozen=True)
class Splitter:
    names: list[str]
    options: Splits
    seed: int
    max_steps: int | None
    log: LogKind

    def place(self, bucket: Bucket, rows: EpisodeRows, placed: Ints) -> Placement:
        """Choose each row's split. `placed` is what earlier days chose, and an episode that they began stays there."""
        is_filtered = np.zeros(len(rows), bool)
        if "split" in rows:
            split = _one_for_each_episode(rows, rows.values("split").astype(np.int64) + 1, "the source's split") - 1
        elif self.options.time:
            cuts = [microseconds(self.options.time[name]) for name in self.names[1:]]
            split, is_filtered = self.log.split_by_time(rows, cuts)
        elif len(self.names) == 1:
            split = np.full(len(rows), TRAIN)
        else:
            hashes = hash_values(bucket.ids, salt("split", self.seed))[rows.episode]
            if "group" in rows:
                hashes, placed = self._group_hashes(rows, hashes, placed[rows.episode]), placed.copy()
                placed[rows.episode] = hashes.view(np.int64)
            bounds = np.cumsum([self.options.fractions[name] for name in self.names])
            split = np.searchsorted(bounds / bounds[-1], (hashes >> np.uint64(11)) / 2**53, "right")
        if self.max_steps:
            is_filtered = is_filtered | (rows.episodes.count(~self.log.closing_rows(rows)) > self.max_steps)
        return Placement(split, is_filtered, placed)

    def _group_hashes(self, rows: EpisodeRows, id_hashes: Hashes, placed: Ints) -> Hashes:
        """Return the hash of each row's `splits.by` value, or of its id if its episode has no such value."""
        by, is_placed, before = f'"{self.options.by}"', placed != LOWEST, placed.view(np.uint64)
        groups = _one_for_each_episode(rows, rows.values("group"), by)
        _refuse_any(is_placed & (before != id_hashes) & (groups != 0) & (groups != before), rows, by)
        return np.select([is_placed, groups != 0], [before, groups], id_hashes)


def _one_for_each_episode(rows: EpisodeRows, values: np.ndarray, what: str) -> np.ndarray:
    """Return the value that each episode's rows share, where 0 stands for no value."""
    highest = rows.episodes.max(values)
    _refuse_any((values != highest) & (values != 0), rows, what)
    return highest


def _refuse_any(varies: Flags, rows: EpisodeRows, what: str) -> None:
    if varies.any():
        raise InputError(
            f"{what} varies inside the episode {excerpt(rows['id'][int(varies.argmax())].as_py())}, which must lie in "
            "one split.\nSet splits.by to a column that an episode's rows share."
        )
