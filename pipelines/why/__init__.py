"""This package tells what became of one episode's rows, by taking them through the build's own stages again."""

import datetime
import os
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from rlprep.errors import InputError, excerpt
from rlprep.loader.days import choose_days
from rlprep.pipelines.planning.specs import SpecLike, load_spec
from rlprep.pipelines.why.asked import Asked
from rlprep.pipelines.why.causes import FORGOTTEN
from rlprep.pipelines.why.keys import Keys, with_their_steps
from rlprep.pipelines.why.logs import FoundLogs, NoReplayError, find_again
from rlprep.pipelines.why.notices import Gaps, log_notices
from rlprep.pipelines.why.replay import replayed_keys, replayed_rows
from rlprep.pipelines.why.rows import STEPS, Row, across_days, in_order, ledgers_by_day
from rlprep.pipelines.why.stored import StoredRows
from rlprep.schemas.manifest import LEDGER_OUT, REWARD_LEDGER_OUT, Manifest, Run, day_span, read_manifest
from rlprep.schemas.tables import REASONS
from rlprep.storage import Folder


@dataclass(frozen=True)
class Explanation:
    """This says what became of the rows with one id. Each logged row counts once, under its latest outcome."""

    mdp_id: str
    rows: dict[str, int]  # for each outcome of the ledger
    reason: str | None  # the first that any quarantined row has
    rewards: dict[str, int] | None  # likewise for the reward logs, if there are any
    steps: list[dict[str, Any]]  # each row of the main log, with the fields of `Row`
    reward_rows: list[dict[str, Any]]
    days: list[dict[str, Any]]  # for each day that met the id: its share of `ledger` and of `reward_ledger`
    forgotten: bool  # `rlprep forget` has erased the id, or an episode of it
    complete: bool  # false if some log could not be read again, so that only the dataset's own rows are known
    notices: list[str]


def why(
    path: str | os.PathLike[str], mdp_id: str | int, *, spec: SpecLike = None, date: str | datetime.date | None = None
) -> Explanation:
    """Tell what became of each row of an episode, or of a stream, and of its rewards.

    `spec` supplies the build's `input.transform`, and the paths of logs that have moved. `date` is a day or
    "FIRST..LAST", and limits the days that are read. Raises `InputError` if the id was never met.
    """
    folder = Folder(path)
    manifest, given = read_manifest(folder), None if spec is None else load_spec(spec)
    days = [run.day for run in manifest.runs]
    runs = [run for run in manifest.runs if date is None or run.day in choose_days(date, days)]
    asked = Asked.of(str(mdp_id), manifest)
    logs, gaps = dict[str | None, FoundLogs](), Gaps()
    for run in runs:
        with gaps.noted(run):
            logs[run.day] = find_again(manifest, run, given)
    keys = _keys(StoredRows(folder, manifest, asked), runs, logs)
    asked = replace(asked, stepless=frozenset(name for _, name in keys))
    stored, by_day = StoredRows(folder, manifest, asked), []
    for run in runs:
        own = None
        if run.day in logs:
            with gaps.noted(run):
                own = replayed_rows(stored, run, logs[run.day])
        by_day.append(stored.of_day(run.day) if own is None else own)
    rows = in_order(row for row in with_their_steps(across_days(by_day), keys, asked) if asked.names(row))
    notices = [*gaps.notices(), *log_notices(runs, logs, gaps), *stored.mentions(runs)]
    forgotten = _is_forgotten(folder, manifest, asked) or any(row.cause == FORGOTTEN.cause for row in rows)
    notices += ["rlprep forget has erased rows with this id, which every build now counts as filtered"] * forgotten
    if not rows and not (forgotten and gaps.runs):
        where = f"{folder} for {day_span([run.day or '' for run in runs])}" if len(runs) < len(days) else str(folder)
        raise _never_met(where, asked, bool(gaps.runs), notices)

    steps, rewards = ([row for row in rows if (row.log == STEPS) == is_step] for is_step in (True, False))
    met = [run.day for run, own in zip(runs, by_day, strict=True) if run.day and own]
    has_rewards = any(run.reward_ledger for run in runs)
    return Explanation(
        mdp_id=asked.text,
        rows=_counted(steps, LEDGER_OUT),
        reason=min((row.reason for row in steps if row.reason), key=REASONS.index, default=None),
        rewards=_counted(rewards, REWARD_LEDGER_OUT) if has_rewards else None,
        steps=list(map(asdict, steps)),
        reward_rows=list(map(asdict, rewards)),
        days=ledgers_by_day(rows, met, has_rewards),
        forgotten=forgotten,
        complete=not gaps.runs,
        notices=notices,
    )


def _keys(stored: StoredRows, runs: list[Run], logs: dict[str | None, FoundLogs]) -> Keys:
    """Gather the keys of the id's steps from all days first, since a reward may come a day before or after its step."""
    keys: Keys = {}
    for run in runs:
        if run.day in logs and any(section.key for section in logs[run.day].spec.rewards.sections):
            with suppress(NoReplayError):  # it is met again, and told, when the day's rows are read
                keys |= replayed_keys(stored, run, logs[run.day])
    return keys


def _is_forgotten(folder: Folder, manifest: Manifest, asked: Asked) -> bool:
    if not manifest.forgotten:
        return False
    from rlprep.pipelines.why.forgotten import is_forgotten

    return is_forgotten(folder, manifest, asked)


def _counted(rows: list[Row], outcomes: tuple[str, ...]) -> dict[str, int]:
    return dict.fromkeys(outcomes, 0) | Counter(row.outcome for row in rows)


def _never_met(where: str, asked: Asked, has_gaps: bool, notices: list[str]) -> InputError:
    if has_gaps:
        cause = f"{where} holds no row with the id {excerpt(asked.text)}, which was filtered or never logged."
    else:
        cause = f"no row with the id {excerpt(asked.text)} was read into {where}."
    notes = [f"{notice[0].upper()}{notice[1:]}." for notice in notices]
    return InputError("\n".join([cause, *notes, f"Check the id. {asked.spelling}"]))
