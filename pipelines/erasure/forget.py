"""`forget` publishes a version without some episodes, and then deletes every file that had them."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from rlprep.errors import RlprepError, RunError, listing
from rlprep.pipelines.erasure.censor import Censor
from rlprep.pipelines.erasure.hashes import ID
from rlprep.pipelines.erasure.request import Value, column_named, given_values, values_in_file
from rlprep.pipelines.erasure.unseen import numeric_enums
from rlprep.pipelines.erasure.version import Draft, Eraser
from rlprep.pipelines.publishing.clearing import FAILED, STAGING, clear_before, rival_attempts
from rlprep.pipelines.publishing.commit import LostRaceError, Publication
from rlprep.pipelines.publishing.mirror import refresh_mirror
from rlprep.schemas.manifest import VERSIONS, Manifest, list_versions, read_manifest
from rlprep.schemas.tables import TABLES
from rlprep.storage import Folder
from rlprep.transform.stored import parse_fit

_TRIES = 5
_THREADS = min(pa.cpu_count(), 8)  # each holds one shard
_REMOTE_THREADS = 8
_KINDS = {"quarantine": "quarantined", "carry": "carried"}


@dataclass(frozen=True)
class ForgetResult:
    """This describes what `forget` removed. It holds none of the values, so that it may be logged."""

    path: str
    version: int  # the newest
    is_new: bool  # false if there was nothing left to remove or to remember
    values: int = 0  # the distinct ones that were given
    unmatched: list[int] = field(default_factory=list)  # the lines or positions, from 1, of those that match nothing
    forgotten_before: int = 0  # how many of those an earlier run has taken out
    episodes: int = 0
    rows: dict[str, int] = field(default_factory=dict)  # by table, and those quarantined and carried
    files: int = 0  # of rows, rewritten or removed
    unseen: int = 0  # columns and ids of the transform
    dropped_versions: list[int] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def forget(
    path: str | os.PathLike[str], ids: Iterable[Any] | os.PathLike[str], column: str | None = None
) -> ForgetResult:
    """Erase the episodes that have one of these values from a dataset, and keep them out of later builds into it.

    `ids` are values of `mdp_id`, or of the kept `column`. A `pathlib.Path` names a file with one on each line.
    Raises `InputError` or `RunError`. The dataset is then whole, and calling this again finishes the job.
    """
    if isinstance(ids, os.PathLike):
        return forget_listed(path, ids, column)
    values = given_values(ids)
    return _forget(Folder(path), column, lambda *_: (values, False))


def forget_listed(path: str | os.PathLike[str], file: str | os.PathLike[str], column: str | None) -> ForgetResult:
    """Do the same for the values in a file, which may be at a URI."""
    return _forget(Folder(path), column, partial(values_in_file, file))


def _forget(
    folder: Folder, column: str | None, read: Callable[[str, Manifest], tuple[list[Value], bool]]
) -> ForgetResult:
    try:
        manifest = read_manifest(folder)
        column = column_named(column, manifest)
        own, has_header = read(column, manifest)
        notices = ["the first line names the column, and was passed over"] * has_header
        if not any(each.written for each in own):
            return ForgetResult(str(folder), manifest.version, False, notices=[*notices, "no value was given"])
        for _ in range(_TRIES):
            try:
                return _attempt(folder, own, column, notices)
            except LostRaceError:
                continue
    except OSError as error:
        raise RunError(
            f"the storage failed: {error}\nThe dataset is whole, but may still hold the values. Run forget again."
        ) from error
    raise RunError(
        f"builds published to {folder} each of the {_TRIES} times that forget ran, so it removed nothing.\n"
        "Run it again when they have ended."
    )


def _attempt(folder: Folder, values: list[Value], column: str, notices: list[str]) -> ForgetResult:
    publication, versions = Publication(folder), list_versions(folder)
    previous = publication.previous or read_manifest(folder)
    pool = ThreadPoolExecutor(_THREADS if folder.is_local else _REMOTE_THREADS)
    try:
        publication.begin()
        try:
            draft = Eraser(publication, previous, column_named(column, previous), pool).draft(values)
        finally:
            pool.shutdown(cancel_futures=True)
        rivals = rival_attempts(folder, publication.attempt, (draft.manifest or previous).erased_in)
        if draft.manifest:
            publication.commit(draft.manifest, previous.spec["output"]["keep_versions"])
    except (OSError, RlprepError):
        publication.check_race()
        raise
    finally:
        publication.abandon()
    manifest = draft.manifest or previous
    _clear(folder, manifest, draft.censor)

    ids = previous.inferred.get("ids", [])
    if column == ID and len(ids) > 1 and any("|" not in each.tidied for each in draft.unmatched):
        notices = [
            *notices,
            f"an id here is written {'|'.join(ids)}; for the values of one part, name it with --column",
        ]
    if rivals:
        notices = [
            *notices,
            "a build that began earlier may still be running. It can publish nothing, and deletes what it writes when "
            "it ends; if it is killed first, run forget again",
        ]
    return ForgetResult(
        path=str(folder),
        version=manifest.version,
        is_new=draft.manifest is not None,
        values=draft.values,
        unmatched=[each.place for each in draft.unmatched],
        forgotten_before=draft.known,
        episodes=draft.episodes,
        rows=_rows(previous, draft),
        files=sum(file.new != file.old for file in draft.files),
        unseen=draft.placeholders,
        dropped_versions=[version for version in versions if version < manifest.erased_in],
        notices=[*notices, *_left_alone(folder, manifest, draft.censor)],
    )


def _clear(folder: Folder, manifest: Manifest, censor: Censor) -> None:
    """Delete what the last erasure has replaced. A build that is still writing there can make a try fail."""
    for tries_left in reversed(range(_TRIES)):
        try:
            refresh_mirror(folder)
            clear_before(folder, manifest.erased_in)
            for name in folder.files(FAILED):
                if censor.mentioning([folder.read(name).decode(errors="replace")]):
                    folder.delete(name)
            return
        except (OSError, RlprepError) as error:
            if not tries_left:
                raise RunError(
                    f"version {manifest.version} lacks the values, but older files may still hold them: {error}\n"
                    "Fix that, then run forget again."
                ) from error


def _rows(manifest: Manifest, draft: Draft) -> dict[str, int]:
    rows = Counter(dict.fromkeys([*manifest.schemas, *_KINDS.values()], 0))
    for file in draft.files:
        table = file.old.table
        is_current = table != "carry" or (file.old.day == manifest.runs[-1].day and file.old.split != "filtered")
        if is_current and _KINDS.get(table, table) in rows:
            rows[_KINDS.get(table, table)] += file.rows
    return dict(rows)


def _left_alone(folder: Folder, manifest: Manifest, censor: Censor) -> Iterable[str]:
    ours = {VERSIONS, STAGING, FAILED, "README.md", "features.json", "lost+found", *TABLES}
    foreign = [name for name in folder.entries() if name not in ours]
    foreign += [
        name
        for table in TABLES
        for name in folder.files(table)
        if not re.fullmatch(r"part-.*\.parquet", name.rpartition("/")[2])
    ]
    if foreign:
        yield f"forget has not looked into what others have put in the folder: {listing(censor.prose(foreign), 5)}"
    if enums := numeric_enums(censor, parse_fit(folder.read(manifest.transform), manifest.transform)):
        yield (
            f"a forgotten number still names a column of {listing(enums)}, which was fitted as a numeric ENUM; "
            "a build without --date fits it again"
        )
    if censor.mentioning([str([manifest.spec["columns"], manifest.inferred.get("features")])]):
        yield "the spec keeps a value as a column's name, which later days need; rename it and build into a new folder"
