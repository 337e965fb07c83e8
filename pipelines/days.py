"""Building by the day: which files a day reads, and how it fits among the days already published."""

import json
import uuid
from collections.abc import Iterable
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import reduce
from operator import getitem
from typing import Any

import xxhash

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.planning import History
from rlprep.pipelines.sources.base import File
from rlprep.pipelines.sources.files import matching_files
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.manifest import Manifest, Run, Shard
from rlprep.schemas.spec import Spec, microseconds, stored_keys
from rlprep.schemas.tables import TABLES
from rlprep.storage import Folder
from rlprep.transform.stored import parse_fit
from rlprep.transform.values import fold

_DAY = timedelta(days=1)
_LONGEST_RANGE = 36_600
# Days that differed in one of these would not be one dataset.
_SHAPING = (
    "seed", "returns", "splits", "features.names", "features.normalize", "features.types", "actions", "output.tables",
    "episodes.joined", "episodes.continuing", "rewards.window", "rewards.default", "rewards.combine",
)  # fmt: skip
_STALE = "later days are stale"


def parse_days(given: str | date) -> list[date]:
    """One day, or FIRST..LAST."""
    text = str(given.date() if isinstance(given, datetime) else given)
    try:
        first, last = (date.fromisoformat(part.strip()) for part in (text.split("..", 1) * 2)[:2])
        if date.min < first <= last < date.max and (last - first).days < _LONGEST_RANGE:
            return [first + _DAY * number for number in range((last - first).days + 1)]
    except ValueError:
        pass
    raise InputError(f"cannot read the date {excerpt(given)}.\nWrite 2026-03-01, or 2026-03-01..2026-03-07.")


def check_dated(spec: Spec) -> None:
    if spec.rewards.path and not spec.rewards.window:
        raise InputError("--date needs to know how long to wait for a reward.\nSet rewards.window, such as 6h.")
    if "ds" in map(fold, [*spec.columns.keep, *spec.columns.observations]):
        raise InputError(
            '--date adds the column "ds", the day of publication, and the spec carries another of that name.\n'
            "Remove it from the spec, or rename it in the log."
        )
    if spec.episodes.continuing and spec.episodes.max_steps:
        raise InputError(
            "--date publishes a continuing episode before its length is known.\nRemove episodes.max_steps."
        )


def paths_on(day: date, locations: list[str]) -> list[str]:
    paths = [each.replace("{ds}", str(day)) if "{ds}" in each else f"{each.rstrip('/')}/ds={day}" for each in locations]
    for path in paths:
        if matching_files(path) is None:
            raise InputError(
                f"there is no input for {day}: {path} does not exist.\n"
                "Wait for it, or show where the day stands in the path, as in logs/dt={ds}."
            )
    return paths


def history_for(day: date, spec: Spec, folder: Folder, manifest: Manifest | None) -> History:
    if manifest is None:
        return History(day)
    if manifest.latest.day is None:
        raise InputError(f"{folder} was built without --date.\nBuild the days into a new folder.")
    others = [run for run in manifest.runs if run.day != str(day)]
    if not others:
        return History(day)
    _check_no_gap(day, date.fromisoformat(others[0].day or ""), date.fromisoformat(others[-1].day or ""))
    _check_same_shape(spec, manifest)

    def days_ahead(shard: Shard) -> int:
        return (date.fromisoformat(shard.day or "") - day).days

    reach = -(-microseconds(spec.episodes.memory) // microseconds("1d"))
    stored = [shard for shard in manifest.shards_of("carry") if days_ahead(shard) == -1]
    stored += [shard for shard in manifest.shards_of("memory") if 0 < abs(days_ahead(shard)) <= reach]
    published = [days_ahead(shard) for shard in manifest.shards if shard.table in TABLES and shard.day != str(day)]
    # The rows that a later day carries were decoded for the transform that this day fixed.
    is_relied_on = (others[-1].day or "") > str(day) and any(shard.table in TABLES for shard in manifest.shards)
    fit = parse_fit(folder.read(manifest.transform), manifest.transform) if published or is_relied_on else None
    # A day whose rows were all filtered or unreadable could only guess at the layout.
    is_known = any(
        run.ledger["read"] + run.ledger["carried_in"] > run.ledger["filtered"] + run.ledger["quarantined"]
        for run in others
    )
    layout = Layout.from_json(manifest.inferred) if is_known else None
    return History(day, layout, fit, stored, has_published=any(ahead < 0 for ahead in published))


def state_before(day: date, runs: Iterable[Run]) -> str:
    return next((run.state_out for run in runs if run.day == str(day - _DAY)), None) or state_after(Stats())


def state_after(stats: Stats) -> str:
    """A digest of what a day hands on.

    If a later day relied on a memory that has changed, a mark follows that no day can have taken over yet.
    """
    carried = stats.ledger["carried_out"] + stats.reward_ledger["carried_out"]
    mark = f"+{uuid.uuid4().hex[:12]}" if stats.tallies["misled ids"] else ""
    return f"{carried}-{stats.tallies['carry digest'] % 2**64:016x}{mark}"


def stale_days(manifest: Manifest) -> list[str]:
    """The days from the first one that was built on what the day before no longer hands on."""
    runs = [run for run in manifest.runs if run.day]
    handed_on = state_after(Stats())
    for place, run in enumerate(runs):
        if handed_on not in (run.state_in, (run.state_in or "").partition("+")[0]):
            return [later.day or "" for later in runs[place:]]
        handed_on = run.state_out or ""
    return []


def stale_message(days: list[str]) -> str:
    span = days[0] if len(days) == 1 else f"{days[0]}..{days[-1]}"
    return f"{_STALE}: what {days[0]} took over has changed since it was built. Rebuild with --date {span}"


def with_notices(manifest: Manifest, previous: Manifest | None) -> Manifest:
    """Tells the newest build what it means for the other days. What earlier builds said of stale days is dropped."""
    stale, latest = stale_days(manifest), manifest.latest
    notices = [stale_message(stale)] if stale else []
    before, now = (each.inferred.get("unflagged") if each else None for each in (previous, manifest))
    if before != now and (others := [run.day for run in manifest.runs if run != latest and run.endings["unflagged"]]):
        notices.append(
            f"an episode with no end flag now counts as {now}, and on other days it counted as {before}. "
            f"Set episodes.unflagged, and rebuild with --date {others[0]}..{manifest.runs[-1].day}"
        )

    def noted(run: Run) -> Run:
        kept = [notice for notice in run.notices if not notice.startswith(_STALE)]
        return replace(run, notices=kept + (notices if run is latest else []))

    return replace(manifest, runs=list(map(noted, manifest.runs)))


def input_digest(spec: Spec, files: Iterable[File], day_before: Run | None) -> str:
    """Changes with the spec, with a file, and with any rebuild of the day before."""
    listed = [(file.path, file.size, file.modified) for file in files]
    return xxhash.xxh3_128_hexdigest(
        json.dumps([stored_keys(spec), listed, day_before and day_before.build_id]).encode()
    )


def _check_no_gap(day: date, first: date, last: date) -> None:
    if day > last + _DAY:
        raise InputError(
            f"{last + _DAY} has not been built, and days go in order.\nRun with --date {last + _DAY}..{day}"
        )
    if day < first - _DAY:
        raise InputError(
            f"the dataset begins on {first}, so {day + _DAY} would be skipped.\n"
            f"Build --date {day}..{last} into a new folder."
        )


def _check_same_shape(spec: Spec, manifest: Manifest) -> None:
    earlier = Spec.model_validate(manifest.spec | {"input": {}})  # the first release stored filters now refused
    before, now = _shape(earlier), _shape(spec)
    if isinstance(earlier.columns.reward, dict) and isinstance(spec.columns.reward, dict):
        for name in sorted(earlier.columns.reward.keys() & spec.columns.reward.keys()):
            key = f"the weight of {name} in columns.reward"
            before[key], now[key] = earlier.columns.reward[name], spec.columns.reward[name]
    if difference := next(filter(None, (_difference(key, before[key], now[key]) for key in now)), None):
        raise InputError(
            f"{difference}, so the days would not be one dataset.\nSet it back, or build into a new folder."
        )


def _shape(spec: Spec) -> dict[str, Any]:
    """Columns may be renamed from one day to the next, but what makes up the reward may not change."""
    keys, reward, worth = spec.model_dump(mode="json"), spec.columns.reward, spec.rewards.columns.reward
    return {
        "the use of rewards.path": bool(spec.rewards.path),
        "the weighting in columns.reward": sorted(reward.values()) if isinstance(reward, dict) else reward and [1.0],
        "the number in rewards.columns.reward": worth if isinstance(worth, float) else None,
        **{key: reduce(getitem, key.split("."), keys) for key in _SHAPING},
    }


def _difference(key: str, before: Any, now: Any) -> str | None:
    if isinstance(before, dict) and before.keys() == now.keys():
        return next(filter(None, (_difference(f"{key}.{part}", before[part], now[part]) for part in before)), None)
    return None if before == now else f"{key} is {excerpt(now)}, and other days were built with {excerpt(before)}"
