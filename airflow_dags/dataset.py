"""What tasks need to know of the logs and the dataset. Imported only when a task runs."""

from datetime import date, timedelta
from typing import Any

from airflow.sdk.exceptions import AirflowFailException

from rlprep.errors import InputError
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
        """What of the day's logs is not there yet."""
        marker = [absolute(ready)] if ready else []
        try:
            Search(day=day).find([*listed(self._spec.input.path), *listed(self._spec.rewards.path), *marker])
        except InputError as error:
            return str(error).partition("\n")[0]
        return None

    def check_turn(self, day: date, first_day: date) -> None:
        """A build takes any day as an empty dataset's first, so it cannot tell that the true first day failed."""
        before = day - timedelta(days=1)
        runs = read_manifest(self.folder).runs if list_versions(self.folder) else []
        if day > first_day and str(before) not in [run.day for run in runs]:
            raise AirflowFailException(
                f"{before} has not been built, and days go in order.\nMend that day, then clear its run and this one."
            )

    def counts(self, day: date) -> dict[str, Any]:
        manifest = read_manifest(self.folder)
        run = next(run for run in manifest.runs if run.day == str(day))
        keys = ("day", "ledger", "reward_ledger", "quarantine", "warnings")
        return {"path": str(self.folder), "version": manifest.version} | {key: getattr(run, key) for key in keys}

    def staleness(self) -> str | None:
        days = stale_days(read_manifest(self.folder))
        return stale_message(days) if days else None
