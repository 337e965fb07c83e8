"""This module parses `--date`, and finds the stale days, which were built on state that has since changed."""

from datetime import date, datetime, timedelta

from rlprep.errors import InputError, excerpt
from rlprep.schemas.manifest import Manifest

DAY = timedelta(days=1)
NOTHING_HANDED_ON = "0-0000000000000000"  # the number of carried rows, and their digest
STALE = "later days are stale"
_LONGEST_RANGE = 36_600


def parse_days(given: str | date) -> list[date]:
    """Return the days that a text such as 2026-03-01 or FIRST..LAST names."""
    text = str(given.date() if isinstance(given, datetime) else given)
    try:
        first, last = (date.fromisoformat(part.strip()) for part in (text.split("..", 1) * 2)[:2])
        if date.min < first <= last < date.max and (last - first).days < _LONGEST_RANGE:
            return [first + DAY * number for number in range((last - first).days + 1)]
    except ValueError:
        pass
    raise InputError(f"cannot read the date {excerpt(given)}.\nWrite 2026-03-01, or 2026-03-01..2026-03-07.")


def stale_days(manifest: Manifest) -> list[str]:
    """Return the first day that took over other state than its previous day now hands on, and all later days."""
    runs = [run for run in manifest.runs if run.day]
    handed_on = NOTHING_HANDED_ON
    for place, run in enumerate(runs):
        if handed_on not in (run.state_in, (run.state_in or "").partition("+")[0]):
            return [later.day or "" for later in runs[place:]]
        handed_on = run.state_out or ""
    return []


def stale_message(days: list[str]) -> str:
    span = days[0] if len(days) == 1 else f"{days[0]}..{days[-1]}"
    return f"{STALE}: what {days[0]} took over has changed since it was built. Rebuild with --date {span}"
