"""Building by the day: which files a day reads, and how it fits among the days already published."""

import json
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Any

import xxhash

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.planning import History
from rlprep.pipelines.sources.base import File
from rlprep.pipelines.sources.files import matching_files
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.manifest import Manifest, Run
from rlprep.schemas.spec import Spec, microseconds
from rlprep.schemas.tables import TABLES
from rlprep.storage import Folder
from rlprep.transform.stored import parse_fit

_DAY = timedelta(days=1)
_LONGEST_RANGE = 36_600
# Days that differed in one of these would not be one dataset.
_SHAPING = (
    "seed", "returns", "splits", "features", "actions", "output.tables", "episodes.joined", "episodes.continuing",
    "rewards.default", "rewards.combine",
)  # fmt: skip


def parse_days(given: str | date) -> list[date]:
    """One day, or FIRST..LAST."""
    if isinstance(given, date):
        return [given.date() if isinstance(given, datetime) else given]
    try:
        first, last = (date.fromisoformat(part.strip()) for part in (given.split("..", 1) * 2)[:2])
        if 0 <= (last - first).days < _LONGEST_RANGE:
            return [first + _DAY * number for number in range((last - first).days + 1)]
    except ValueError:
        pass
    raise InputError(f"cannot read the date {excerpt(given)}.\nWrite 2026-03-01, or 2026-03-01..2026-03-07.")


def check_dated(spec: Spec) -> None:
    if spec.rewards.path and not spec.rewards.window:
        raise InputError("--date needs to know how long to wait for a reward.\nSet rewards.window, such as 6h.")
    if spec.episodes.continuing and spec.episodes.max_steps:
        raise InputError(
            "--date publishes a continuing episode before its length is known.\nRemove episodes.max_steps."
        )


def paths_on(day: date, locations: list[str]) -> list[str]:
    paths = [each.replace("{ds}", str(day)) if "{ds}" in each else f"{each.rstrip('/')}/ds={day}" for each in locations]
    for path in paths:
        if matching_files(path) is None:
            raise InputError(f"there is no input for {day}: {path} does not exist.\nWait for it, or correct the path.")
    return paths


def history_for(day: date, spec: Spec, folder: Folder, manifest: Manifest | None) -> History:
    if manifest is None:
        return History(day)
    if manifest.latest.day is None:
        raise InputError(f"{folder} was built without --date.\nBuild the days into a new folder.")
    others = sorted(date.fromisoformat(run.day) for run in manifest.runs if run.day and run.day != str(day))
    if not others:
        return History(day)
    if not others[0] - _DAY <= day <= others[-1] + _DAY:
        first, last = (others[-1] + _DAY, day) if day > others[-1] else (day, others[-1])
        skipped = first if day > others[-1] else day + _DAY
        raise InputError(f"{skipped} has not been built, and days go in order.\nRun with --date {first}..{last}")
    _check_same_shape(spec, manifest)

    reach = _DAY * -(-microseconds(spec.episodes.memory) // microseconds("1d"))
    stored = [
        shard
        for shard in manifest.shards
        if (shard.table == "carry" and shard.day == str(day - _DAY))
        or (
            shard.table == "memory"
            and shard.day != str(day)
            and abs(date.fromisoformat(shard.day or "") - day) <= reach
        )
    ]
    if not spec.rewards.path and any(shard.split == "rewards" for shard in stored):
        raise InputError(f"{day - _DAY} carried rows of a reward log, and the spec has none.\nSet rewards.path again.")
    is_fitted = any(shard.table in TABLES and shard.day != str(day) for shard in manifest.shards)
    fit = parse_fit(folder.read(manifest.transform), manifest.transform) if is_fitted else None
    return History(day, Layout.from_json(manifest.inferred) if manifest.inferred else None, fit, stored)


def state_before(day: date, runs: Iterable[Run]) -> str:
    return next((run.state_out for run in runs if run.day == str(day - _DAY)), None) or state_after(Stats())


def state_after(stats: Stats) -> str:
    """A digest of what a day hands on. It also changes if a later day has published one of its episodes."""
    carried = stats.ledger["carried_out"] + stats.reward_ledger["carried_out"]
    return f"{carried}-{stats.tallies['carry digest'] % 2**64:016x}-{stats.tallies['finished twice']}"


def stale_days(manifest: Manifest) -> list[str]:
    """The days from the first one that was built on what the day before no longer hands on."""
    runs = [run for run in manifest.runs if run.day]
    for place, run in enumerate(runs):
        if run.state_in != state_before(date.fromisoformat(run.day or ""), runs):
            return [later.day or "" for later in runs[place:]]
    return []


def stale_message(days: list[str]) -> str:
    span = days[0] if len(days) == 1 else f"{days[0]}..{days[-1]}"
    return f"what the day before {days[0]} hands on has changed since {days[0]} was built. Rebuild with --date {span}"


def input_digest(spec: Spec, files: Iterable[File], day_before: Run | None) -> str:
    """Changes with the spec, with a file, and with any rebuild of the day before."""
    listed = [(file.path, file.size, file.modified) for file in files]
    return xxhash.xxh3_128_hexdigest(
        json.dumps([spec.model_dump_json(), listed, day_before and day_before.build_id]).encode()
    )


def _check_same_shape(spec: Spec, manifest: Manifest) -> None:
    now = spec.model_dump(mode="json")
    stored = Spec.model_validate(manifest.spec).model_dump(mode="json")
    for key in _SHAPING:
        if (difference := _difference(key, _at(stored, key), _at(now, key))) and not difference.startswith(
            "features.from"
        ):
            raise InputError(
                f"{difference}, so the days would not be one dataset.\nSet it back, or build into a new folder."
            )


def _at(keys: Any, dotted: str) -> Any:
    for part in dotted.split("."):
        keys = keys[part]
    return keys


def _difference(key: str, before: Any, now: Any) -> str | None:
    if isinstance(before, dict) and before.keys() == now.keys():
        return next(filter(None, (_difference(f"{key}.{part}", before[part], now[part]) for part in before)), None)
    return None if before == now else f"{key} is {excerpt(now)}, and other days were built with {excerpt(before)}"
