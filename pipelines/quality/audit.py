"""`rlprep check` reads a published dataset back, and holds it against its manifest and the invariants."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from rlprep.errors import InputError, listing
from rlprep.pipelines.actions import action_space
from rlprep.pipelines.incremental.days import parse_days, stale_days, stale_message
from rlprep.pipelines.publishing.mirror import mirror_differences, mirror_name
from rlprep.pipelines.quality.expectations.suite_process import SUITE_PROCESS
from rlprep.pipelines.quality.findings import Findings
from rlprep.pipelines.quality.judging.verdicts import judge
from rlprep.pipelines.quality.measures import read_measures
from rlprep.pipelines.quality.measuring.rows import RowChecks, schema_differences
from rlprep.pipelines.stages.gates import Verdict
from rlprep.schemas.manifest import Manifest, Run, Shard, list_versions
from rlprep.schemas.tables import TABLES, decode_schema
from rlprep.storage import Folder

_THREADS = min(pa.cpu_count(), 8)  # each holds one shard


def runs_on(folder: Folder, manifest: Manifest, date: str | None) -> list[Run]:
    """Return the runs of one day or of FIRST..LAST, or all runs if no date is given."""
    if date is None:
        return manifest.runs
    runs, days = {run.day: run for run in manifest.runs}, list(map(str, parse_days(date)))
    if manifest.latest.day is None:
        raise InputError(f"{folder} was built without --date.\nLeave --date out.")
    if absent := [day for day in days if day not in runs]:
        span = f"{manifest.runs[0].day}..{manifest.runs[-1].day}"
        raise InputError(f"{folder} has no day {absent[0]}. It has {span}.\nBuild that day first.")
    return [runs[day] for day in days]


def audit(folder: Folder, manifest: Manifest, runs: list[Run]) -> list[Verdict]:
    """Check the files of these runs, and return a verdict for each invariant."""
    SUITE_PROCESS.start()
    days, findings = {run.day for run in runs}, Findings()
    shards = [shard for shard in manifest.shards if shard.day in days]
    with ThreadPoolExecutor(_THREADS) as pool:
        for own in pool.map(partial(_check_shard, folder, manifest), shards):
            findings.add(own)
        # If a build has published meanwhile, the mirror is its own.
        mirror = _check_mirror(folder, manifest, days, pool)
        findings.add(mirror if list_versions(folder)[-1] == manifest.version else Findings())
    for path in (manifest.transform, *(path for run in runs for path in run.files.values())):
        findings.note("missing_file", not folder.info(path).is_file, [path])
    if stale := stale_days(manifest):
        findings.note("stale_days", len(days.intersection(stale)), [stale_message(stale)])

    further = ["missing_file", "checksum", "mirror", *(["stale_days"] if manifest.latest.day else [])]
    n_step = manifest.spec["returns"]["n_step"]
    verdicts = judge(findings, action_space(manifest.action_kind), manifest.schemas, n_step, runs, further)
    return verdicts + _from_the_build(folder, runs[-1], verdicts)


def _from_the_build(folder: Folder, run: Run, verdicts: list[Verdict]) -> list[Verdict]:
    """Return the verdicts that only the build could reach, which still hold if no file has changed since."""
    if any(verdict.failure for verdict in verdicts):
        return []
    try:
        measures = read_measures(folder, run)
    except InputError as error:
        return [Verdict("measures", "The build's measures can be read.", str(error))]
    repeated = {verdict.check for verdict in verdicts}
    return [verdict for verdict in (measures.verdicts if measures else ()) if verdict.check not in repeated]


def _check_shard(folder: Folder, manifest: Manifest, shard: Shard) -> Findings:
    findings = Findings()
    if not folder.info(shard.path).is_file:
        findings.note("missing_file", 1, [shard.path])
        return findings
    data = folder.read(shard.path)
    is_intact = xxhash.xxh3_128_hexdigest(data) == shard.checksum
    change = "was edited" if len(data) == shard.bytes else f"has {len(data):,} bytes, not {shard.bytes:,}"
    findings.note("checksum", not is_intact, [f"{shard.path} {change}"])
    if shard.table in TABLES:
        try:
            rows = RowChecks(shard.table, action_space(manifest.action_kind).own_columns)
            _check_rows(
                pq.ParquetFile(pa.BufferReader(data)), _as_read(manifest.schemas[shard.table]), shard, rows, findings
            )
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            cause = " ".join(str(error).split())[:160]
            findings.note("row_count", not findings.broken["row_count"], [f"{shard.path} cannot be read: {cause}"])
    return findings


def _check_rows(file: pq.ParquetFile, schema: pa.Schema, shard: Shard, rows: RowChecks, findings: Findings) -> None:
    differences = schema_differences(file.schema_arrow, schema)
    findings.note("schema", bool(differences), [f"{shard.path}: {listing(differences, 4)}"])
    count = file.metadata.num_rows
    findings.note("row_count", count != shard.rows, [f"{shard.path} has {count:,} rows, not {shard.rows:,}"])
    ours = pa.schema({each.name: each.type for each in schema if each.name in rows.checked})
    for number in range(file.num_row_groups):
        rows.add(file.read_row_group(number, ours.names, use_threads=False).select(ours.names).cast(ours))
    findings.add(rows.finish(is_shuffled=False))


@cache
def _as_read(encoded: str) -> pa.Schema:
    """Return a stored schema as Parquet reads it back, since some types, such as times in seconds, change form."""
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, decode_schema(encoded)).close()
    return pq.read_schema(pa.BufferReader(sink.getvalue()))


def _check_mirror(folder: Folder, manifest: Manifest, days: set[str | None], pool: ThreadPoolExecutor) -> Findings:
    findings = Findings()
    wanted = {mirror_name(shard): shard for shard in manifest.shards if shard.table in TABLES}
    checked = {name: shard for name, shard in wanted.items() if shard.day in days}
    for name, problem in zip(checked, pool.map(partial(_mirror_problem, folder), checked.items()), strict=True):
        findings.note("mirror", bool(problem), [f"{name} {problem}"])
    is_whole = len(days) == len(manifest.runs)
    for name in (name for table in TABLES for name in folder.files(table) if name not in wanted):
        is_hidden = any(part.startswith(("_", ".")) for part in name.split("/"))
        is_in_scope = is_whole or any(f"/ds={day}/" in name for day in days)
        findings.note("mirror", is_in_scope and not is_hidden, [f"{name} does not belong to this version"])
    for name in mirror_differences(folder, manifest)[2] if folder.info(manifest.transform).is_file else ():
        findings.note("mirror", 1, [f"{name} is missing or differs"])
    return findings


def _mirror_problem(folder: Folder, mirrored: tuple[str, Shard]) -> str | None:
    name, shard = mirrored
    if not folder.info(name).is_file:
        return "is missing"
    if (
        folder.is_local
        and folder.info(shard.path).is_file
        and Path(folder.path(name)).samefile(folder.path(shard.path))
    ):
        return None  # one file with two names, and its checksum was taken under the other
    return None if xxhash.xxh3_128_hexdigest(folder.read(name)) == shard.checksum else "differs from its shard"
