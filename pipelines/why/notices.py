"""This words what an answer lacks or leaves in doubt, where the logs are no longer what the builds read."""

from collections.abc import Iterator
from contextlib import contextmanager

from rlprep.errors import counted, listing
from rlprep.pipelines.why.logs import FoundLogs, NoReplayError
from rlprep.schemas.manifest import Run


class Gaps:
    """These are the runs that cannot be repeated."""

    def __init__(self) -> None:
        self.runs: dict[str | None, str] = {}  # the cause, by the run's day

    @contextmanager
    def noted(self, run: Run) -> Iterator[None]:
        try:
            yield
        except NoReplayError as cause:
            self.runs[run.day] = str(cause)

    def notices(self) -> list[str]:
        """Return one notice for each kind of cause, with the details of its first day."""
        kinds: dict[str, list[str | None]] = {}
        for day in sorted(self.runs, key=str):
            kinds.setdefault(self.runs[day].replace(str(day), ""), []).append(day)
        without = (
            "without the log, only the published, quarantined and carried rows are known, which the dataset holds. "
            "Closing, duplicate, filtered and no_next_state rows may be missing, and so are the joined rewards"
        )
        return [*(f"{_on(days)}{self.runs[days[0]]}" for days in kinds.values()), *[without] * bool(kinds)]


def log_notices(runs: list[Run], logs: dict[str | None, FoundLogs], gaps: Gaps) -> Iterator[str]:
    read = {run.day: logs[run.day] for run in runs if run.day not in gaps.runs}
    if days := [day for day, found in read.items() if found.is_touched]:
        yield (
            f"{_on(days)}the input's files may have changed since the build, which wrote down other times for them. "
            "They were read as they are now, and agree with what the dataset holds of this id"
        )
    if days := [day for day, found in read.items() if found.newer]:
        files = [path for found in read.values() for path in found.newer]
        yield (
            f"{_on(days)}{counted(len(files), 'file')} came too late for the build, and went unread here too: "
            f"{listing(files, 3)}. Build again to take such rows in"
        )


def _on(days: list[str | None]) -> str:
    first, last = days[0], days[-1]
    return "" if not first else f"for {first}, " if first == last else f"for {len(days)} days of {first}..{last}, "
