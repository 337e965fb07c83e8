"""This module judges what the tasks have measured, and saves the measures and the report with the dataset."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from rlprep.errors import InputError, listing
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.publishing.clearing import FAILED
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.quality.expectations.user_suite import UserSuite
from rlprep.pipelines.quality.findings import Findings
from rlprep.pipelines.quality.judging.drift import shifts
from rlprep.pipelines.quality.judging.verdicts import judge
from rlprep.pipelines.quality.judging.warnings import Evidence, warnings_of
from rlprep.pipelines.quality.measures import Measures, read_measures
from rlprep.pipelines.quality.measuring.observer import Measuring
from rlprep.pipelines.quality.measuring.rows import schema_differences
from rlprep.pipelines.quality.measuring.summarize import summarize
from rlprep.pipelines.quality.measuring.tallies import tallies_of
from rlprep.pipelines.quality.report import load_template, render_report
from rlprep.pipelines.quality.reviewer import Reviewer
from rlprep.pipelines.stages.gates import Verdict, refuse_if_failed
from rlprep.pipelines.stages.job import Job, JobResult
from rlprep.schemas.manifest import Run

_BASELINE_DAYS = 7
_MOST_SHIFTS = 200


class FullReviewer(Reviewer):
    """This reviewer runs the suites, raises the warnings and writes the report, as a build does by default."""

    def __init__(self, build: FullBuild, publication: Publication) -> None:
        super().__init__(build, publication)
        self._suite = UserSuite.read(build.spec.checks.suite) if build.spec.checks.suite else None
        load_template()  # A small build compiles it now, while the suite's process is still starting.

    def watching(self, job: Job) -> Job:
        rules, suite = (
            job.episodes,
            self._suite.share(job.writing.folder, job.writing.directory) if self._suite else None,
        )
        return replace(job, observer=Measuring(rules.log, rules.output, job.writing.columns.has_reward, suite))

    def review(self, job: Job, result: JobResult, run: Run) -> Run:
        spec, publication, folder = self._build.spec, self._publication, self._publication.folder
        days = [each for each in self._build.other_runs() if (each.day or "") < (run.day or "")]
        measures, baselines = self._with_drift(summarize(result.stats, result.fitted, result.written), days, run)
        warnings = warnings_of(Evidence(spec, measures, [*days, run], baselines if days else []))
        verdicts = list(result.fitted.verdicts)
        if not result.fitted.halted:
            findings, output = _findings(job.schemas(result.fitted.fit), result), job.episodes.output
            recurrence = ["discount_recurrence"] * (job.writing.columns.has_reward and job.episodes.log.has_recurrence)
            verdicts += judge(findings, type(output.actions), output.tables, spec.returns.n_step, [run], recurrence)
            for rule, verdict in self._suite.judge(findings) if self._suite else ():
                if not rule.is_advice:
                    verdicts.append(verdict)
                elif verdict.failure:
                    warnings.append({"check": "suite", "message": verdict.failure.replace("\n", " ")})
        verdicts += [_promoted(check, warnings) for check in dict.fromkeys(spec.checks.promote)]

        run, measures = replace(run, warnings=warnings), replace(measures, verdicts=verdicts)
        page = render_report(folder, spec.model_dump(mode="json"), publication.version, run, [*days, run], measures)
        if any(verdict.failure for verdict in verdicts):
            folder.write(f"{FAILED}/report.html", page)
            refuse_if_failed(verdicts, f"The report is in {folder.locate(FAILED)}/report.html")
        files = {"measures": f"{publication.directory}/measures.json", "report": f"{publication.directory}/report.html"}
        folder.write(files["measures"], measures.to_json())
        folder.write(files["report"], page)
        return replace(run, files=run.files | files)

    def _with_drift(self, measures: Measures, days: list[Run], run: Run) -> tuple[Measures, list[Measures]]:
        """Compare a day with the days before it, and a full build with the version that it replaces."""
        previous, baselines = self._publication.previous, []
        for earlier in (days if run.day or not previous else previous.runs)[-_BASELINE_DAYS:]:
            with suppress(InputError):  # a build is how a damaged dataset is fixed
                if (stored := read_measures(self._publication.folder, earlier)) and stored.steps:
                    baselines.append(stored)
        if not baselines:
            return measures, []
        names = {0: f"version {self._publication.version - 1}", 1: "the day before"}
        baseline = names.get(len(days), f"each of the {min(len(days), _BASELINE_DAYS)} days before")
        drift = shifts(measures, baselines, has_lengths=not self._build.spec.episodes.continuing)
        return replace(measures, baseline=baseline, drift=drift[:_MOST_SHIFTS]), baselines


def _promoted(check: str, warnings: list[dict[str, str]]) -> Verdict:
    message = next((each["message"] for each in warnings if each["check"] == check), None)
    failure = message and f"{message}\nTo publish all the same, take {check} out of checks.promote."
    return Verdict(check, "This warning is not raised (checks.promote).", failure)


def _findings(schemas: dict[str, pa.Schema], result: JobResult) -> Findings:
    findings = Findings().add(tallies_of(result.stats).findings)
    for written in result.written:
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
