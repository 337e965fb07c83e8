"""Turning counts of broken invariants into verdicts, by way of Great Expectations."""

from collections.abc import Iterable

from rlprep.errors import counted
from rlprep.pipelines.quality.expectations.validation import failed_invariants
from rlprep.pipelines.quality.findings import Findings
from rlprep.pipelines.stages.gates import Verdict
from rlprep.schemas.suite import INVARIANTS


def judge(checks: Iterable[str], findings: Findings) -> list[Verdict]:
    """Run the suite on these invariants."""
    measures = tuple((check, findings.broken[check]) for check in checks)
    failed, verdicts = failed_invariants(measures), []
    for check, count in measures:
        invariant = INVARIANTS[check]
        failure = f"{invariant.holds} That fails for {counted(count, invariant.unit)}.\n{invariant.remedy}"
        examples = findings.examples.get(check, [])
        verdicts.append(Verdict(check, invariant.holds, failure if check in failed else None, examples))
    return verdicts
