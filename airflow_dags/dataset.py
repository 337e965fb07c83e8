"""This module tells the tasks what they need to know of the logs and the dataset. Only a running task imports it."""

from datetime import date, timedelta
from typing import Any

from airflow.sdk.exceptions import AirflowFailException

from rlprep.errors import InputError
from rlprep.jobs.submission import Submission
from rlprep.pipelines.incremental.days import stale_days, stale_message
from rlprep.pipelines.planning.specs import load_spec
from rlprep.pipelines.sources.files import Search
from rlprep.schemas.manifest import list_versions, read_manifest
from rlprep.schemas.spec import listed
from rlprep.storage import Folder, absolute


class Dataset:
    def __init__(self, spec: str) -> None:
        try:
            self._spec = load_spec(spec)
        except InputError as error:
            raise AirflowFailException(str(error)) from None
        if not (self._spec.input.path and self._spec.output.path):
            raise AirflowFailException(f"{spec} must set input.path and output.path.")
        self.folder = Folder(self._spec.output.path)

    def awaited(self, day: date, ready: str | None) -> str | None:
        """Return a message that names a log or marker file of this day that is still missing, or None."""
        marker = [absolute(ready)] if ready else []
        rewards = [path for section in self._spec.rewards.sections for path in listed(section.path)]
        try:
            Search(day=day).find([*listed(self._spec.input.path), *rewards, *marker])
        except InputError as error:
            return str(error).partition("\n")[0]
        return None

    def finds(self, location: str) -> bool:
        return bool(Folder(location).info().is_file)

    def check_turn(self, day: date, first_day: date) -> None:
        """Fail if the previous day is not built. The build cannot tell, since an empty dataset accepts any day."""
        before = day - timedelta(days=1)
        if day > first_day and not self.build_id(before):
            raise AirflowFailException(
                f"{before} has not been built, and days go in order.\nFix that day, then clear its run and this one."
            )

    def build_id(self, day: date) -> str | None:
        """Return the id of the build that published this day, if any has."""
        runs = read_manifest(self.folder).runs if list_versions(self.folder) else []
        return next((run.build_id for run in runs if run.day == str(day)), None)

    def submission(self) -> Submission:
        return Submission.of(self._spec)

    def counts(self, day: date) -> dict[str, Any]:
        manifest = read_manifest(self.folder)
        run = next(run for run in manifest.runs if run.day == str(day))
        keys = ("day", "ledger", "reward_ledger", "quarantine", "warnings")
        return {"path": str(self.folder), "version": manifest.version} | {key: getattr(run, key) for key in keys}

    def staleness(self) -> str | None:
        days = stale_days(read_manifest(self.folder))
        return stale_message(days) if days else None
