"""This module makes the manifest of the next version, which names a build's files and holds its counts."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

from rlprep.errors import RunError, listing
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.stages.job import Job, JobResult
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.manifest import Manifest, Run
from rlprep.schemas.spec import stored_keys
from rlprep.schemas.tables import REASONS, encode_schema
from rlprep.transform.space import FeatureSpace


def run_of(publication: Publication, job: Job, stats: Stats, notices: list[str]) -> Run:
    logs = len(job.gates.reward_logs)
    return Run(
        day=None,
        build_id=publication.build_id,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        ledger=vars(stats.ledger),
        reward_ledger=vars(stats.reward_ledger) if "rewards" in job.reading.logs else None,
        quarantine={reason: stats.quarantine[reason] for reason in REASONS if stats.quarantine[reason]},
        endings=vars(stats.endings),
        transitions={split: stats.transitions[split] for split in job.episodes.output.splits},
        notices=notices,
        reward_ledgers=[vars(stats.reward_log(at)[0]) for at in range(logs) if logs > 1],
        gapped_episodes=stats.remarks.gapped_episodes,
    )


def next_manifest(publication: Publication, build: FullBuild, job: Job, result: JobResult, run: Run) -> Manifest:
    fit, output = result.fitted.fit, job.episodes.output
    _check_written(output.tables, result)
    manifest = Manifest(
        version=publication.version,
        build_id=publication.build_id,
        spec=stored_keys(build.spec),
        inferred=output.layout.to_json(),
        transform=f"{publication.directory}/features.json",
        features=FeatureSpace(fit.state_features or []).columns,
        action_kind=output.layout.action_kind,
        actions=fit.actions or FeatureSpace(fit.action_features or []).columns,
        splits=output.splits,
        schemas={table: encode_schema(schema) for table, schema in job.schemas(fit).items()},
        shards=sorted(
            (each.shard for each in result.written), key=lambda shard: (shard.table, shard.split, shard.path)
        ),
        runs=[],
        format_version=job.writing.densifying.format_version,
    )
    notices = [*run.notices, *(_order_notices(manifest, publication.previous) if publication.previous else ())]
    return build.merged(replace(manifest, runs=[replace(run, notices=notices)]))


def _order_notices(manifest: Manifest, previous: Manifest) -> list[str]:
    """Say when a rebuild puts known features or actions in another order, since a trained model would misread them."""
    notices = []
    for what in ("features", "actions"):
        before, now = getattr(previous, what), getattr(manifest, what)
        shared = set(before) & set(now)
        pairs = zip(filter(shared.__contains__, before), filter(shared.__contains__, now), strict=False)
        if moved := [new for old, new in pairs if old != new]:
            notices.append(
                f"the order of {len(moved):,} {what} differs from that of version {previous.version} "
                f"({listing(moved, 5)}); retrain the models that used it, or keep its order with features.from"
            )
    return notices


def _check_written(tables: list[str], result: JobResult) -> None:
    """Check that the files hold as many rows as the ledger says."""
    ledger, rows = result.stats.ledger, Counter[str]()
    for each in result.written:
        rows[each.shard.table] += each.shard.rows * (each.shard.split == "steps" or each.shard.table == "transitions")
    expected = {"quarantine": ledger.quarantined, "carry": ledger.carried_out}
    for table, count in (expected | ({"transitions": ledger.published} if "transitions" in tables else {})).items():
        if rows[table] != count:
            raise RunError(
                f"{rows[table]:,} rows of {table} were written, and the ledger has {count:,}.\nRun the build again."
            )
