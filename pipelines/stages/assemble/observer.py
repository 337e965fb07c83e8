"""The quality checks and `rlprep why` watch a build through these hooks. These classes themselves measure nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.kernels.segments import Flags
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.assemble.increment import Settled
from rlprep.pipelines.stages.assemble.linked import Steps
from rlprep.transform.stored import Fit


@dataclass(frozen=True)
class Decisions:
    """Holds the outcome of each row of a bucket, and what it takes to tell which rule decided it."""

    bucket: Bucket
    settled: Settled
    steps: Steps
    is_unwanted: Flags  # for each id: `episodes.filter` or `rewards.required` takes it out
    lacks_required: Flags  # for each id


class ShardWatch:
    """Sees a shard's row groups on their way to the file, and leaves what it found in `measures`."""

    measures: Any = None

    def through(self, groups: Iterator[pa.Table]) -> Iterator[pa.Table]:
        return groups


class Observer:
    def note_decisions(self, decisions: Decisions) -> None:
        """See a bucket once each of its rows has an outcome."""

    def measure_steps(self, steps: Steps, tokens: Tokens) -> Any:
        """Measure a bucket's steps while each episode still lies in one piece. The result goes in `Stats.measured`."""

    def watch_shard(self, fit: Fit, table: str) -> ShardWatch:
        return ShardWatch()
