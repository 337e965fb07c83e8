"""A build's last step before the commit: judge what was measured, and save the measures and the report."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from rlprep.errors import GateError, InputError, counted, listing
from rlprep.pipelines.clearing import FAILED
from rlprep.pipelines.engines.base import Outcome
from rlprep.pipelines.publish import Publication
from rlprep.pipelines.quality.drift import shifts
from rlprep.pipelines.quality.findings import Findings
from rlprep.pipelines.quality.measures import Measures, read_measures
from rlprep.pipelines.quality.report import render_report
from rlprep.pipelines.quality.rows import row_invariants, schema_differences
from rlprep.pipelines.quality.steps import has_recurrence
from rlprep.pipelines.quality.summarize import summarize
from rlprep.pipelines.quality.user_suite import UserSuite
from rlprep.pipelines.quality.verdicts import Verdict, explain, judge
from rlprep.pipelines.quality.warnings import Evidence, warnings_of
from rlprep.pipelines.stages.gates import failed_gates
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.quarantine import describe, locate_examples
from rlprep.pipelines.stages.write import published_schema
from rlprep.schemas.manifest import Run

_BASELINE_DAYS = 7
_MOST_SHIFTS = 200


def review(publication: Publication, plan: Plan, outcome: Outcome, run: Run, suite: UserSuite | None) -> Run:
    """The run with its warnings and files. Raises `GateError` if it may not be published."""
    folder, checks, verdicts = publication.folder, plan.spec.checks, _hard_gates(plan, outcome)
    if not checks.enabled:
        _refuse_if_failed(verdicts, [])
        return run

    previous = publication.previous.runs if publication.previous else []
    days = [each for each in previous if each.day and run.day and each.day < run.day]
    measures, baselines = _with_drift(publication, plan, summarize(outcome.stats, outcome.fitted), days, run)
    warnings = warnings_of(Evidence(plan.spec, measures, [*days, run], baselines if run.day else []))
    if not outcome.fitted.halted:
        findings = _findings(plan, outcome)
        recurrence = ["discount_recurrence"] if has_recurrence(plan) else []
        invariants = row_invariants(plan.layout.action_kind, plan.spec.output.tables)
        verdicts += judge([*invariants, *recurrence, "schema", "row_count"], findings)
        for rule, verdict in suite.judge(findings) if suite else ():
            if not rule.is_advice:
                verdicts.append(verdict)
            elif verdict.failure:
                warnings.append({"check": "suite", "message": verdict.failure.replace("\n", " ")})
    verdicts += [_promoted(check, warnings) for check in dict.fromkeys(checks.promote)]

    run, measures = replace(run, warnings=warnings), replace(measures, verdicts=verdicts)
    page = render_report(folder, plan.spec.model_dump(mode="json"), publication.version, run, [*days, run], measures)
    if any(verdict.failure for verdict in verdicts):
        folder.write(f"{FAILED}/report.html", page)
        _refuse_if_failed(verdicts, [f"The report is in {folder.locate(FAILED)}/report.html"])
    files = {"measures": f"{publication.directory}/measures.json", "report": f"{publication.directory}/report.html"}
    folder.write(files["measures"], measures.to_json())
    folder.write(files["report"], page)
    return replace(run, files=run.files | files)


def _refuse_if_failed(verdicts: list[Verdict], further: list[str]) -> None:
    if failed := [explain(verdict) for verdict in verdicts if verdict.failure]:
        title = f"{counted(len(failed), 'quality gate')} failed, so nothing was published."
        raise GateError("\n".join([title, *failed, *further]))


def _hard_gates(plan: Plan, outcome: Outcome) -> list[Verdict]:
    checks, failed = plan.spec.checks, failed_gates(plan, outcome.stats)
    demands = {
        "max_quarantined": f"At most {checks.max_quarantined * 100:g}% of the rows are quarantined.",
        "max_unmatched": f"At most {checks.max_unmatched * 100:g}% of the reward log is unmatched.",
        "empty": "The day's input has rows." if plan.day else "There are steps to publish.",
    }
    applies = {"max_unmatched": bool(plan.rewards), "empty": not (checks.allow_empty if plan.day else failed)}
    rows = locate_examples(outcome.stats, outcome.fitted.origins)[:10] if failed else []
    examples = {check: list(map(describe, rows)) for check in list(failed)[:1]}
    return [
        Verdict(check, demands.get(check, ""), failed.get(check), examples.get(check, []))
        for check in demands | failed
        if applies.get(check, True) or check in failed
    ]


def _promoted(check: str, warnings: list[dict[str, str]]) -> Verdict:
    message = next((each["message"] for each in warnings if each["check"] == check), None)
    failure = message and f"{message}\nTo publish all the same, take {check} out of checks.promote."
    return Verdict(check, "This warning is not raised (checks.promote).", failure)


def _findings(plan: Plan, outcome: Outcome) -> Findings:
    findings = Findings().add(outcome.stats.measured.findings)
    schemas: dict[str, pa.Schema] = {
        table: published_schema(plan, outcome.fitted.fit, table) for table in plan.spec.output.tables
    }
    for written in outcome.written:
        shard, measures = written.shard, written.measures
        if shard.table not in schemas:
            continue
        checked = measures.findings.judged["rows"] if measures else 0
        findings.note("row_count", checked != shard.rows, [f"{shard.path}: {checked:,} of {shard.rows:,} rows"])
        if measures:
            differences = schema_differences(measures.schema, schemas[shard.table])
            findings.add(measures.findings).note(
                "schema", bool(differences), [f"{shard.path}: {listing(differences, 4)}"]
            )
    return findings


def _with_drift(
    publication: Publication, plan: Plan, measures: Measures, days: list[Run], run: Run
) -> tuple[Measures, list[Measures]]:
    previous, baselines = publication.previous, []
    if previous is None:
        return measures, []
    for earlier in days[-_BASELINE_DAYS:] if run.day else previous.runs[-_BASELINE_DAYS:]:
        with suppress(InputError):  # a build is how a damaged dataset is mended
            if (stored := read_measures(publication.folder, earlier)) and stored.steps:
                baselines.append(stored)
    if not baselines:
        return measures, []
    if run.day:
        baseline = "the day before" if len(days) == 1 else f"each of the {len(days[-_BASELINE_DAYS:])} days before"
    else:
        baseline = f"version {previous.version}"
    drift = shifts(measures, baselines, has_lengths=not plan.spec.episodes.continuing)
    return replace(measures, baseline=baseline, drift=drift[:_MOST_SHIFTS]), baselines
