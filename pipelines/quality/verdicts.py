"""What a gate concludes, and how that reads."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rlprep.errors import counted
from rlprep.pipelines.quality.findings import Findings
from rlprep.pipelines.quality.validation import failed_invariants
from rlprep.schemas.suite import INVARIANTS


@dataclass(frozen=True)
class Verdict:
    check: str
    holds: str  # what the gate demands
    failure: str | None = None  # what was found, with the remedy on a line of its own
    examples: list[str] = field(default_factory=list)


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


def explain(verdict: Verdict) -> str:
    """A failure as lines: the finding, some rows, the remedy."""
    finding, _, remedy = (verdict.failure or "").partition("\n")
    examples = [f"  {example}" for example in verdict.examples]
    return "\n".join([f"{verdict.check}: {finding}", *examples, remedy])
