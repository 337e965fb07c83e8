"""This module has the Great Expectations suite judge what was measured, and words its verdicts."""

from collections.abc import Collection, Iterator

from rlprep.errors import counted
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.quality.expectations.suite_process import SUITE_PROCESS
from rlprep.pipelines.quality.findings import Findings
from rlprep.pipelines.stages.gates import Verdict
from rlprep.schemas.manifest import Run
from rlprep.schemas.suite import INVARIANTS, Measure, column_ranges


def judge(
    findings: Findings,
    actions: type[ActionSpace],
    tables: Collection[str],
    n_step: int,
    runs: list[Run],
    further: list[str],
) -> list[Verdict]:
    """Run the suite on what was found in the shards of these runs, and return a verdict for each check.

    `further` names the invariants that the caller has counted besides those that `RowChecks` counts.
    """
    counts = ["not_finite", *actions.invariants(tables), "repeated_key", "schema", "row_count", *further]
    measures = [Measure(check, check, "sum", findings.broken[check], 0, 0) for check in counts]
    rows: dict[str, str] = {}
    for column, (check, low, high) in column_ranges(n_step, actions.has_features).items():
        if column in findings.extremes:
            lowest, highest = f"the lowest {column}", f"the highest {column}"
            (least, rows[lowest]), (most, rows[highest]) = findings.extremes[column]
            measures.append(Measure(check, lowest, "min", least, low, None))
            measures += [Measure(check, highest, "max", most, None, high)] * (high is not None)
    measures += _against_the_ledger(findings, tables, runs)

    failed, verdicts = SUITE_PROCESS.failures(measures), []
    for check in dict.fromkeys(each.check for each in measures):
        invariant, own = INVARIANTS[check], [each for each in failed if each.check == check]
        found = " ".join(_describe(each, invariant.unit) for each in own)
        examples = findings.examples.get(check) or sorted({rows[each.name] for each in own if each.name in rows})
        failure = f"{invariant.holds} {found}\n{invariant.remedy}" if own else None
        verdicts.append(Verdict(check, invariant.holds, failure, examples))
    return verdicts


def _against_the_ledger(findings: Findings, tables: Collection[str], runs: list[Run]) -> Iterator[Measure]:
    """Yield each table's number of steps. A step with no next state is in the episodes table alone."""
    for table in tables:
        outcomes = ("published", "no_next_state") if table == "episodes" else ("published",)
        expected = sum(run.ledger[outcome] for run in runs if run.wrote(table) for outcome in outcomes)
        yield Measure("ledger", f"the number of steps in {table}", "sum", findings.steps[table], expected, expected)


def _describe(measure: Measure, unit: str) -> str:
    if measure.name == measure.check:
        return f"That fails for {counted(int(measure.value), unit)}."
    value = f"{measure.value:,}" if isinstance(measure.value, int) else f"{measure.value:.8g}"
    expected = f", not {measure.low:,}" if measure.low == measure.high else ""
    return f"{measure.name[0].upper()}{measure.name[1:]} is {value}{expected}."
