"""A manifest is one numbered JSON file that names everything in a version of a dataset."""

import json
import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from rlprep.errors import InputError, listing
from rlprep.storage import Folder

FORMAT_VERSION = 3  # the newest that is read. A dataset is written in the oldest that holds what it needs.
FORMAT_WITH_ERASURES = FORMAT_WITH_LAUNCHES = 2
VERSIONS = "_versions"
LEDGER_IN = ("read", "carried_in")
LEDGER_OUT = ("published", "closing", "duplicate", "no_next_state", "quarantined", "filtered", "carried_out")
REWARD_LEDGER_OUT = ("joined", "duplicate", "late", "unmatched", "quarantined", "filtered", "carried_out")


@dataclass(frozen=True)
class Shard:
    """A shard is a file of at least one row, which never changes.

    It is Parquet, except for the carried rows (table `carry`) and the seen rows (table `memory`), which are Arrow.
    """

    table: str  # transitions or episodes, or one of the pipeline's own, such as quarantine
    split: str
    day: str | None
    path: str  # below the dataset's folder
    rows: int
    bytes: int
    checksum: str  # XXH3, 128 bits, in hex


@dataclass(frozen=True)
class Run:
    """A run records what one build counted. A dataset that is built by the day has one for each day."""

    day: str | None
    build_id: str
    created: str
    ledger: dict[str, int]
    reward_ledger: dict[str, int] | None
    quarantine: dict[str, int]  # rows by reason
    endings: dict[str, int]  # episodes: terminated, truncated, and how many of those were unflagged
    transitions: dict[str, int]  # by split, whichever tables were written
    notices: list[str]
    warnings: list[dict[str, str]] = field(default_factory=list)  # each with `check` and `message`
    files: dict[str, str] = field(default_factory=dict)  # further files by purpose, such as `report`
    reward_ledgers: list[dict[str, int]] = field(default_factory=list)  # of each reward log, if there are several
    state_in: str | None = None  # digests of what a day took over and handed on
    state_out: str | None = None
    inputs: str | None = None  # a digest of the day's spec and files, by which a backfill skips what is done
    launched: list[int] = field(default_factory=list)  # the ids of the actions that were not possible before this day
    basis: dict[str, Any] = field(default_factory=dict)  # digests of its logs, and what was fixed before it began
    spec: dict[str, Any] = field(default_factory=dict)  # the sections in which its spec differs from the manifest's
    gapped_episodes: int | None = None  # a filter took rows from their middle; None: only the notices say

    def wrote(self, table: str) -> bool:
        """Tell whether this run wrote one of the manifest's tables. A dataset of days may gain one later."""
        return "output" not in self.spec or table in self.spec["output"]["tables"]


@dataclass(frozen=True)
class Manifest:
    """This describes one version of a dataset: its spec, its columns, its files and the builds that made them."""

    version: int
    build_id: str
    spec: dict[str, Any]
    inferred: dict[str, Any]  # what the spec left open: a `Layout`, as JSON
    transform: str  # the path of features.json
    features: list[str]  # in column order
    action_kind: str  # a key of `pipelines.actions.ACTION_SPACES`
    actions: list[str]  # discrete: the names in id order; features: the names in column order
    splits: list[str]  # also those that got no row
    schemas: dict[str, str]  # by table: the Arrow schema, serialized, in base64
    shards: list[Shard]  # by table, split and day, and within those in row order
    runs: list[Run]  # in order of day
    format_version: int = 1
    forgotten: str | None = None  # the path of the hashes of what `forget` has erased
    erased_in: int = 0  # the version that `forget` published last

    @property
    def latest(self) -> Run:
        """Return the run of the build that made this version, or that an erasure made it from."""
        return next(run for run in self.runs if run.build_id == self.build_id)

    def shards_of(self, table: str, split: str | None = None) -> list[Shard]:
        return [shard for shard in self.shards if shard.table == table and split in (None, shard.split)]

    def spec_of(self, run: Run) -> dict[str, Any]:
        return self.spec | run.spec

    def days_without(self, table: str) -> list[str]:
        """Return the days that have published steps, and not into this table."""
        runs = (run for run in self.runs if table not in self.schemas or not run.wrote(table))
        return [run.day for run in runs if run.day and run.ledger["published"] + run.ledger["no_next_state"]]

    def paths(self) -> set[str]:
        """Return the path of every file that this version needs."""
        further = (path for run in self.runs for path in run.files.values())
        return {self.transform, *filter(None, [self.forgotten]), *further, *(shard.path for shard in self.shards)}

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()


def require_table(folder: Folder, manifest: Manifest, table: str, days: Collection[str | None] | None = None) -> None:
    """Raise `InputError` unless the table holds all the steps of these days, or of every day."""
    lacking = [day for day in manifest.days_without(table) if days is None or day in days]
    if table in manifest.schemas and not lacking:
        return
    if not manifest.runs[0].day:
        raise InputError(
            f'{folder} has no {table} table.\nBuild it again with: --set "output.tables=[transitions, episodes]"'
        )
    span = day_span(lacking or [manifest.runs[-1].day or ""])
    raise InputError(
        f"{folder} has no {table} table for {span}.\n"
        f"Set output.tables: [transitions, episodes] in the spec, and build those days again with: --date {span}"
    )


def day_span(days: list[str]) -> str:
    """Return the range that covers these days, as `--date` takes it."""
    return days[0] if len(days) == 1 else f"{days[0]}..{days[-1]}"


def manifest_path(version: int) -> str:
    return f"{VERSIONS}/{version:08d}.json"


def list_versions(folder: Folder) -> list[int]:
    if folder.info().is_file:
        return []
    return [int(name[:8]) for name in folder.entries(VERSIONS) if re.fullmatch(r"\d{8}\.json", name)]


def read_manifest(folder: Folder, version: int | None = None) -> Manifest:
    """Read and check the manifest of the given version, or of the newest."""
    versions = list_versions(folder)
    if not versions:
        raise InputError(f"{folder} holds no rlprep dataset.\nBuild one with: rlprep build --input LOGS --output DIR")
    if version is not None and version not in versions:
        raise InputError(f"{folder} has no version {version}. It keeps: {listing(versions)}.")
    path = manifest_path(versions[-1] if version is None else version)
    try:
        stored = json.loads(folder.read(path))
        written_as = stored["format_version"]
        if written_as <= FORMAT_VERSION:
            stored["shards"] = [_known(Shard, shard) for shard in stored["shards"]]
            stored["runs"] = [_known(Run, run) for run in stored["runs"]]
            manifest: Manifest = _known(Manifest, stored)
            if not any(name.startswith("/") or ".." in name.split("/") for name in manifest.paths()):
                return manifest
            raise ValueError("it names a file outside the dataset")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{folder}/{path} is damaged ({error}).\nRestore it, or delete it to fall back to the version before."
        ) from None
    raise InputError(
        f"{folder}/{path} has format version {written_as}, and this rlprep reads up to {FORMAT_VERSION}.\n"
        "Upgrade rlprep."
    )


def _known(kind: Any, stored: dict[str, Any]) -> Any:
    """Build a dataclass from stored JSON, passing over the keys that a later release added within this format."""
    return kind(**{item.name: stored[item.name] for item in fields(kind) if item.name in stored})
