"""Chooses how many tasks each stage has, so that each fits in memory and the blocks between them stay few."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.sources.base import SPLIT_BYTES, InputSplit
from rlprep.pipelines.stages.assemble.increment import Increment
from rlprep.pipelines.stages.counts import Decoded
from rlprep.pipelines.stages.partitions import Partitions, Target, working_bytes
from rlprep.pipelines.stages.read import Task
from rlprep.schemas.manifest import Shard
from rlprep.schemas.spec import Output

_BUCKET_BYTES = 40 << 20
_SHARD_BYTES = 80 << 20  # while sparse, which is how a write task holds it
_DENSE_SHARD_BYTES = 2 << 30
_MOST_SHARD_ROWS = 250_000
# Blocks number as the square of the tasks. Past this much, tasks grow as its root, which keeps blocks per byte level.
_GROWS_PAST_BYTES = 16 << 30
_MOST_GROWTH = 16
_MOST_OVERRUN = 2.5  # a log that decodes to so many times its estimate is read again, into more buckets and shards
_FEW_FILES = 100
_FILE_COST = 256 << 10  # opening a file takes about as long as reading this much of one


@dataclass(frozen=True)
class Sizing:
    """This holds all that the number of buckets and shards depends on, apart from the size of the log."""

    output: Output
    shares: dict[str, float]  # the largest part of the rows that each split can be expected to get
    tokens: Tokens
    stored: list[Shard]  # left by other days
    increment: Increment
    workers: int

    def estimate(self, steps: float, row_bytes: float, rewards: float) -> Decoded:
        """Add the rows that earlier days have carried to those that the sample suggests."""
        steps += sum(shard.rows for shard in self.stored if shard.table == "carry")
        return Decoded(math.ceil(steps), math.ceil(steps * row_bytes), math.ceil(rewards))

    def partitions(self, rows: Decoded) -> Partitions:
        total = working_bytes(rows) + sum(each.bytes + each.rows * 40 for each in self.stored if each.table != "carry")
        growth = min(max(math.sqrt(total / _GROWS_PAST_BYTES), 1), _MOST_GROWTH)
        needed = total / (_BUCKET_BYTES * growth)
        # The buckets make whole rounds, so that no worker idles at the end.
        buckets = 1 if needed < 0.25 else math.ceil(needed / self.workers) * self.workers

        shards = self._shards(rows, growth)
        counts: dict[tuple[str, str], int] = {
            (table, split): max(math.ceil(shards * share), 1)
            for table in self.output.tables
            for split, share in self.shares.items()
        }
        counts |= {("quarantine", log): math.ceil(buckets / 16) for log in ("steps", "rewards")}
        targets: list[Target] = []
        for (table, split), count in (counts | self.increment.shard_counts(buckets)).items():
            targets.append(Target(table, split, sum(each.count for each in targets), count))
        return Partitions(buckets, targets, growth, _MOST_OVERRUN * max(total, _BUCKET_BYTES))

    def _shards(self, rows: Decoded, growth: float) -> float:
        """Return how many shards one table needs for all these rows."""
        if self.output.shard_rows:
            return rows.steps / self.output.shard_rows
        dense_bytes = 10 * len(self.tokens["state"]) + 2 * len(self.tokens["action"]) + 1
        by_task = max(2 * rows.step_bytes / _SHARD_BYTES, rows.steps / _MOST_SHARD_ROWS) / growth
        return min(max(by_task, rows.steps * dense_bytes / _DENSE_SHARD_BYTES), rows.steps)


def are_native(input_splits: Sequence[InputSplit]) -> bool:
    """Tell whether reading spends its time outside Python. Opening many small files does not."""
    opening = (len(input_splits) - _FEW_FILES) * _FILE_COST
    return all(each.is_native for each in input_splits) and 4 * opening < sum(each.size for each in input_splits)


def read_tasks(
    log: str, input_splits: Sequence[InputSplit], first_number: int, workers: int, growth: float
) -> list[Task]:
    """Group input splits into tasks, so that small files share one."""
    costs = [input_split.size + _FILE_COST for input_split in input_splits]
    budget = min(SPLIT_BYTES * growth, sum(costs) / workers)
    groups: list[list[tuple[int, InputSplit]]] = []
    spent = math.inf
    for number, (input_split, cost) in enumerate(zip(input_splits, costs, strict=True), first_number):
        if spent + cost > budget:
            groups.append([])
            spent = 0
        groups[-1].append((number, input_split))
        spent += cost
    return [Task(log, group) for group in groups]
