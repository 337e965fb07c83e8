"""The manifest of the next version: this build's shards and counts, beside those of the other days."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from rlprep.errors import InputError, RunError, listing
from rlprep.pipelines import days
from rlprep.pipelines.engines.base import Outcome
from rlprep.pipelines.publish import Publication
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.stats import Stats
from rlprep.pipelines.stages.write import published_schema
from rlprep.schemas.manifest import LEDGER_IN, LEDGER_OUT, REWARD_LEDGER_OUT, Manifest, Run
from rlprep.schemas.spec import stored_keys
from rlprep.schemas.tables import REASONS, decode_schema, encode_schema
from rlprep.transform.space import FeatureSpace


def run_of(publication: Publication, plan: Plan, stats: Stats, notices: list[str], inputs: str | None) -> Run:
    previous, day = publication.previous, plan.day
    if previous and previous.latest.day and not day:
        notices = [*notices, f"this full build replaced a dataset of {len(previous.runs):,} days"]
    reward_ledger = {key: stats.reward_ledger[key] for key in (*LEDGER_IN, *REWARD_LEDGER_OUT)}
    return Run(
        day=day.isoformat() if day else None,
        build_id=publication.build_id,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        ledger={key: stats.ledger[key] for key in (*LEDGER_IN, *LEDGER_OUT)},
        reward_ledger=reward_ledger if plan.rewards else None,
        quarantine={reason: stats.quarantine[reason] for reason in REASONS if stats.quarantine[reason]},
        endings={key: stats.endings[key] for key in ("terminated", "truncated", "unflagged")},
        transitions={split: stats.transitions[split] for split in plan.splits},
        notices=notices,
        state_in=days.state_before(day, previous.runs if previous else []) if day else None,
        state_out=days.state_after(stats) if day else None,
        inputs=inputs,
    )


def next_manifest(publication: Publication, plan: Plan, outcome: Outcome, run: Run) -> Manifest:
    stats, fit, previous, day = outcome.stats, outcome.fitted.fit, publication.previous, run.day
    _check_written(plan, outcome)
    schemas = {str(table): published_schema(plan, fit, table) for table in plan.spec.output.tables}
    other_runs = [each for each in previous.runs if each.day != day] if previous and day else []
    other_shards = [shard for shard in previous.shards if shard.day != day] if previous and day else []
    if previous and plan.is_fitted:
        _check_same_columns(schemas, previous)

    shards = [*other_shards, *(each.shard for each in outcome.written)]
    has_seen_rows = stats.ledger["read"] or (other_runs and previous and previous.inferred)
    manifest = Manifest(
        version=publication.version,
        build_id=publication.build_id,
        spec=stored_keys(plan.spec),
        inferred=plan.layout.to_json() if has_seen_rows else {},
        transform=f"{publication.directory}/features.json",
        features=FeatureSpace(fit.state_features or []).columns,
        action_kind=plan.layout.action_kind,
        actions=fit.actions or FeatureSpace(fit.action_features or []).columns,
        splits=plan.splits,
        schemas={table: encode_schema(schema) for table, schema in schemas.items()},
        shards=sorted(shards, key=lambda shard: (shard.table, shard.split, shard.day or "", shard.path)),
        runs=sorted([*other_runs, run], key=lambda each: each.day or ""),
    )
    return days.with_notices(_with_order_notices(manifest, previous), previous)


def _with_order_notices(manifest: Manifest, previous: Manifest | None) -> Manifest:
    """Say when a rebuild puts known features or actions in another order, since a trained model would misread them."""
    notices = []
    for what in ("features", "actions") if previous else ():
        before, now = getattr(previous, what), getattr(manifest, what)
        shared = set(before) & set(now)
        pairs = zip(filter(shared.__contains__, before), filter(shared.__contains__, now), strict=True)
        if moved := [new for old, new in pairs if old != new]:
            notices.append(
                f"the order of {len(moved):,} {what} differs from that of version {manifest.version - 1} "
                f"({listing(moved, 5)}); retrain the models that used it, or keep its order with features.from"
            )
    latest = manifest.latest
    return replace(
        manifest, runs=[replace(run, notices=run.notices + notices) if run is latest else run for run in manifest.runs]
    )


def _check_written(plan: Plan, outcome: Outcome) -> None:
    """The files hold as many rows as the ledger says."""
    ledger, rows = outcome.stats.ledger, Counter[str]()
    for each in outcome.written:
        rows[each.shard.table] += each.shard.rows * (each.shard.split == "steps" or each.shard.table == "transitions")
    expected = {"quarantine": ledger["quarantined"], "carry": ledger["carried_out"]}
    expected |= {"transitions": ledger["published"]} if "transitions" in plan.spec.output.tables else {}
    for table, count in expected.items():
        if rows[table] != count:
            raise RunError(
                f"{rows[table]:,} rows of {table} were written, and the ledger has {count:,}.\nRun the build again."
            )


def _check_same_columns(schemas: dict[str, pa.Schema], previous: Manifest) -> None:
    for table, schema in schemas.items():
        before = decode_schema(previous.schemas[table])
        if changed := sorted({field.name for field in set(schema) ^ set(before)}):
            raise InputError(
                f"this day's {table} would differ from the other days' in: {', '.join(changed)}.\n"
                "Set the role that is new to null under columns, or build all days into a new folder."
            )
