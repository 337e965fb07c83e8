"""This describes one logged row and its outcome, and follows a carried row from day to day."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from rlprep.pipelines.kernels.segments import HIGHEST
from rlprep.schemas.manifest import LEDGER_IN, LEDGER_OUT, REWARD_LEDGER_OUT

STEPS = "steps"


@dataclass(frozen=True)
class Row:
    log: str  # steps, or a reward log's key in the spec
    mdp_id: str  # its episode
    logged_id: str  # which differs where a stream is cut
    outcome: str  # in the ledger's words
    cause: str  # a few words for a person
    key: str | None  # of the spec, which decided the outcome
    sequence_number: int | None = None  # for a reward, that of its step
    file: str | None = None
    unit: str | None = None  # what `position` counts, such as line or row
    position: int | None = None
    reason: str | None = None  # for quarantine
    at_fault: bool = False  # as opposed to taken along with its episode
    split: str | None = None
    reward: float | None = None  # of a row of a reward log
    read_on: str | None = None  # the day whose log holds it, if that is known
    day: str | None = None  # the day that gave it this outcome


def across_days(days: Iterable[list[Row]]) -> list[Row]:
    """Return each row once, as the last day that had it left it."""
    settled: list[Row] = []
    carried: dict[tuple[Any, ...], list[Row]] = {}
    for rows in days:
        waiting, carried = carried, defaultdict(list)
        for row in rows:
            own = _continued(row, waiting.get(_identity(row), []))
            (carried[_identity(own)] if own.outcome == "carried_out" else settled).append(own)
    return [*settled, *(row for rows in carried.values() for row in rows)]


def as_carried(rows: list[Row], stored: list[Row]) -> list[Row]:
    """Any of several equal copies may be the one that counts. Make it the one that the dataset has carried."""

    def place(row: Row) -> tuple[Any, ...]:
        return row.log == STEPS, row.file, row.position

    def likeness(row: Row) -> tuple[Any, ...]:
        return row.log, row.logged_id, row.sequence_number, row.reward

    held, rows = {place(row) for row in stored if row.outcome == "carried_out"}, list(rows)
    copies = defaultdict(list)
    for at, row in enumerate(rows):
        if row.outcome == "duplicate" and place(row) in held:
            copies[likeness(row)].append(at)
    for at, row in enumerate(rows):
        if row.outcome == "carried_out" and place(row) not in held and copies[likeness(row)]:
            other = copies[likeness(row)].pop()
            rows[at], rows[other] = _placed_as(row, rows[other]), _placed_as(rows[other], row)
    return rows


def in_order(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=_order)


def ledgers_by_day(rows: list[Row], days: list[str], has_rewards: bool) -> list[dict[str, Any]]:
    """Return what these rows add to each day's ledgers."""
    counts: dict[str, Counter[tuple[bool, str]]] = defaultdict(Counter)
    place = {day: at for at, day in enumerate(days)}
    for row in rows if days else ():
        for day in days[place.get(row.read_on or "", 0) : place[row.day or ""] + 1]:
            counts[day][row.log == STEPS, "read" if day == row.read_on else "carried_in"] += 1
            counts[day][row.log == STEPS, row.outcome if day == row.day else "carried_out"] += 1
    return [
        {
            "day": day,
            "ledger": {name: counts[day][True, name] for name in (*LEDGER_IN, *LEDGER_OUT)},
            "reward_ledger": {name: counts[day][False, name] for name in (*LEDGER_IN, *REWARD_LEDGER_OUT)}
            if has_rewards
            else None,
        }
        for day in sorted(counts)
    ]


def _identity(row: Row) -> tuple[Any, ...]:
    return (row.logged_id, row.sequence_number) if row.log == STEPS else (row.position,)


def _continued(row: Row, earlier: list[Row]) -> Row:
    """Give a carried row what the day before knew of it. A published row's place in the log is known only so."""

    def is_same(before: Row) -> bool:
        has_its_place = before.position == row.position and (row.read_on is None or before.file == row.file)
        return has_its_place or row.file is None

    if not (fitting := list(filter(is_same, earlier))):
        return row
    earlier.remove(before := next((each for each in fitting if each.file == row.file), fitting[0]))
    return _placed_as(row, before)


def _placed_as(row: Row, other: Row) -> Row:
    return replace(row, file=other.file, unit=other.unit, position=other.position, read_on=other.read_on)


def _order(row: Row) -> tuple[Any, ...]:
    number = HIGHEST if row.sequence_number is None else row.sequence_number
    is_copy = row.outcome == "duplicate"
    return row.logged_id, number, row.read_on or "", is_copy, row.log, row.file or "", row.position or 0
