"""This module chooses among the days of a dataset that was built with --date."""

from datetime import date
from typing import TypeAlias

from rlprep.errors import InputError

Days: TypeAlias = str | date | tuple[str | date | None, str | date | None]


def choose_days(days: Days, built: list[str | None]) -> list[str | None]:
    """Return the built days that `days` names: one day, "FIRST..LAST" or (first, last).

    Both ends count, and either may be left open.
    """
    ends = days if isinstance(days, tuple) else str(days).split("..") if ".." in str(days) else (days, days)
    try:
        first, last = (date.fromisoformat(str(end)).isoformat() if end else None for end in ends)
    except ValueError:
        raise InputError(f'days is {days!r}.\nWrite "2026-03-01", or "2026-03-01..2026-03-07".') from None
    dated = [day for day in built if day]
    if not dated:
        raise InputError("this dataset has no days.\nLeave days out, or build it with --date.")
    chosen: list[str | None] = [day for day in dated if (first or day) <= day <= (last or day)]
    if not chosen:
        raise InputError(f"there is no day in {days!r}.\nChoose within {dated[0]}..{dated[-1]}.")
    return chosen
