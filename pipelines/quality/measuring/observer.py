"""This observer measures steps while they are assembled, and shards while they are written."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.quality.expectations.user_suite import ShardSuite, SharedSuite
from rlprep.pipelines.quality.findings import Findings
from rlprep.pipelines.quality.measuring.rows import RowChecks
from rlprep.pipelines.quality.measuring.steps import check_recurrence, measure_steps
from rlprep.pipelines.quality.measuring.tallies import StepTallies
from rlprep.pipelines.stages.assemble.emit import Output
from rlprep.pipelines.stages.assemble.linked import Steps
from rlprep.pipelines.stages.assemble.logs.base import LogKind
from rlprep.pipelines.stages.assemble.observer import Observer, ShardWatch
from rlprep.transform.stored import Fit


@dataclass(frozen=True)
class ShardMeasures:
    schema: pa.Schema
    findings: Findings


@dataclass(frozen=True)
class Measuring(Observer):
    log: LogKind
    output: Output
    has_reward: bool
    suite: SharedSuite | None

    def measure_steps(self, steps: Steps, tokens: Tokens) -> StepTallies:
        tallies = measure_steps(steps, tokens, self.output, self.has_reward)
        if self.has_reward and self.log.has_recurrence:
            tallies.findings.add(check_recurrence(steps))
        return tallies

    def watch_shard(self, fit: Fit, table: str) -> ShardWatch:
        """Return the checks of one shard. The user's suite runs on transitions, or else on episodes."""
        is_described = table == "transitions" or "transitions" not in self.output.tables
        rows = RowChecks(table, self.output.actions.own_columns)
        return _Watch(rows, ShardSuite(self.suite.load(), fit) if self.suite and is_described else None)


class _Watch(ShardWatch):
    def __init__(self, rows: RowChecks, suite: ShardSuite | None) -> None:
        self._rows, self._suite = rows, suite

    def through(self, groups: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for group in groups:
            self._rows.add(group)
            if self._suite:
                self._suite.add(group)
            yield group
        findings = self._rows.finish(is_shuffled=True)
        self.measures = ShardMeasures(group.schema, findings.add(self._suite.finish()) if self._suite else findings)
