"""The quality checks watch a build through these hooks. With the checks off, these classes measure nothing."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.stages.assemble.linked import Steps
from rlprep.transform.stored import Fit


class ShardWatch:
    """Sees a shard's row groups on their way to the file, and leaves what it found in `measures`."""

    measures: Any = None

    def through(self, groups: Iterator[pa.Table]) -> Iterator[pa.Table]:
        return groups


class Observer:
    def measure_steps(self, steps: Steps, tokens: Tokens) -> Any:
        """Measure a bucket's steps while each episode still lies in one piece. The result goes in `Stats.measured`."""

    def watch_shard(self, fit: Fit, table: str) -> ShardWatch:
        return ShardWatch()
