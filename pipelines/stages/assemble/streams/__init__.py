"""With `episodes.cut`, an id names a stream. This package cuts a bucket's streams into episodes, and names them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import LOWEST
from rlprep.pipelines.stages.assemble.bucket import Bucket, Grouping
from rlprep.pipelines.stages.assemble.repeats import RepeatRules
from rlprep.pipelines.stages.assemble.streams.cuts import CutRules
from rlprep.pipelines.stages.assemble.streams.parts import Parts
from rlprep.pipelines.stages.assemble.streams.windows import Windows
from rlprep.pipelines.stages.blocks import Block
from rlprep.pipelines.stages.counts import Remarks

__all__ = ["CutRules", "Resets", "Streams"]


@dataclass(frozen=True)
class Resets(Grouping):
    """Each id is an episode, in which the row after an end flag is the closing row."""

    rules: CutRules
    repeats: RepeatRules

    def buckets(self, parts: Iterable[Block], growth: float) -> Iterator[Bucket]:
        for bucket in super().buckets(parts, growth):
            yield Parts(self.rules, self.repeats, bucket).with_closing_rows()


@dataclass(frozen=True)
class Streams(Resets):
    today: int  # as an ordinal, in a dated build
    files: tuple[int, ...]  # for each input split, the first one of its file
    scratch: str | None  # a local folder for streams that do not fit in memory

    def buckets(self, parts: Iterable[Block], growth: float) -> Iterator[Bucket]:
        windows = Windows(self.packing, parts, growth, self.scratch)
        resumed = ("", LOWEST)
        for merged, bound in windows:
            episodes = Parts(self.rules, self.repeats, self.sorted(merged), self.today, bound)
            bucket = episodes.as_episodes(np.array([*self.files, 0]), resumed)
            windows.hold(episodes.held(merged))
            resumed = episodes.resumed(resumed)
            del merged, episodes
            yield bucket
            del bucket

    def remarks(self, rows: EpisodeRows) -> Remarks:
        """A reset row that is taken for a step begins the next episode, and never has a reward."""
        if self.rules.autoreset or not self.rules.flags:
            return Remarks()
        is_paid, second = rows.values("reward", 0.0) != 0, np.flatnonzero(rows.episodes.place == 1)
        paid_first, paid_second = int(is_paid[second - 1].sum()), int(is_paid[second].sum())
        return Remarks(longer_parts=len(second), paid_first_rows=paid_first, paid_second_rows=paid_second)
