"""Measuring a shard while it is written."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from rlprep.pipelines.quality.findings import Findings
from rlprep.pipelines.quality.rows import RowChecks
from rlprep.pipelines.quality.user_suite import ShardSuite
from rlprep.pipelines.stages.plan import Plan
from rlprep.transform.stored import Fit


@dataclass(frozen=True)
class ShardMeasures:
    schema: pa.Schema
    findings: Findings


class ShardWatch:
    """Looks at the row groups on their way to the file. With the checks disabled, it measures nothing."""

    def __init__(self, plan: Plan, fit: Fit, table: str) -> None:
        self._plan, self._fit, self._table = plan, fit, table
        self.measures: ShardMeasures | None = None

    def through(self, groups: Iterable[pa.Table]) -> Iterator[pa.Table]:
        if not self._plan.spec.checks.enabled:
            yield from groups
            return
        rows, suite = RowChecks(self._table), ShardSuite.of(self._plan, self._fit, self._table)
        for group in groups:
            rows.add(group)
            if suite:
                suite.add(group)
            yield group
        findings = rows.finish(is_shuffled=True)
        self.measures = ShardMeasures(group.schema, findings.add(suite.finish()) if suite else findings)
