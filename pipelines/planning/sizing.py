"""Choosing how many tasks each stage has, so that each fits in memory and the blocks between them stay few."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.sources.base import SPLIT_BYTES, InputSplit
from rlprep.pipelines.stages.assemble.increment import Increment
from rlprep.pipelines.stages.partitions import Partitions, Target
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
_BOOKKEEPING_BYTES = 120  # for each row, in the arrays that `assemble` works with
_REWARD_BYTES = 60
_FILE_COST = 256 << 10  # opening a file takes about as long as reading this much of one


@dataclass(frozen=True)
class Volume:
    """How much a build reads, as estimated from the sample."""

    rows: float
    row_bytes: float  # once decoded
    reward_rows: float
    stored: list[Shard]  # left by other days

    @property
    def all_rows(self) -> float:
        return self.rows + sum(shard.rows for shard in self.stored if shard.table == "carry")

    @property
    def working_bytes(self) -> float:
        """The bytes that take time. Seen rows take room but little time, and are left out."""
        rewards = self.reward_rows * (_REWARD_BYTES + _BOOKKEEPING_BYTES)
        return self.all_rows * (self.row_bytes + _BOOKKEEPING_BYTES) + rewards


def partitions_for(
    volume: Volume, output: Output, shares: dict[str, float], tokens: Tokens, increment: Increment, workers: int
) -> Partitions:
    """`shares` gives the largest part of the rows that each split can be expected to get."""
    total = volume.working_bytes + sum(each.bytes + each.rows * 40 for each in volume.stored if each.table != "carry")
    growth = min(max(math.sqrt(total / _GROWS_PAST_BYTES), 1), _MOST_GROWTH)
    needed = total / (_BUCKET_BYTES * growth)
    buckets = 1 if needed < 0.25 else math.ceil(needed / workers) * workers  # whole rounds, so that no worker idles

    dense_bytes = 10 * len(tokens["state"]) + 2 * len(tokens["action"]) + 1
    fitting = min(
        growth * min(_SHARD_BYTES / (2 * volume.row_bytes), _MOST_SHARD_ROWS), _DENSE_SHARD_BYTES / dense_bytes
    )
    shards = volume.all_rows / (output.shard_rows or max(fitting, 1))
    counts: dict[tuple[str, str], int] = {
        (table, split): max(math.ceil(shards * share), 1) for table in output.tables for split, share in shares.items()
    }
    counts |= {("quarantine", log): math.ceil(buckets / 16) for log in ("steps", "rewards")}
    targets: list[Target] = []
    for (table, split), count in (counts | increment.shard_counts(buckets)).items():
        targets.append(Target(table, split, sum(each.count for each in targets), count))
    return Partitions(buckets, targets, growth)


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
