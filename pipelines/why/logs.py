"""This finds the logs that a run read, along with its spec, and tells whether they still are what it read."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

from pydantic import ValidationError

from rlprep.errors import InputError
from rlprep.pipelines.publishing.basis import log_digests
from rlprep.pipelines.sources.logs import Logs
from rlprep.schemas.manifest import Manifest, Run
from rlprep.schemas.spec import Spec, listed


class NoReplayError(Exception):
    """A run cannot be repeated. The message says why, in words that follow "notice:"."""


@dataclass(frozen=True)
class FoundLogs:
    spec: Spec
    logs: Logs
    is_touched: bool  # the files have the same names and sizes, and other times


def find_again(manifest: Manifest, run: Run, given: Spec | None) -> FoundLogs:
    """Look where the run read its logs, and then where the `given` spec has them. Only that one's code may run."""
    keys = manifest.spec_of(run)
    if not run.basis.get("sizes", keys["input"]["path"]):
        raise NoReplayError("the rows were given in memory, so they cannot be read again")
    try:
        found = _checked(_spec(keys, given), run)
    except NoReplayError:
        if given is None or not given.input.path:
            raise
        found = _checked(_spec(_with_paths(keys, given), given), run)
    if (name := keys["input"].get("transform")) and not (given and given.input.transform):
        raise InputError(
            f"the rows went through input.transform ({name}), and rlprep runs no code that a stored spec names.\n"
            "Pass the spec that has it, with --spec FILE."
        )
    return found


def _spec(keys: dict[str, Any], given: Spec | None) -> Spec:
    try:
        spec = Spec.model_validate(keys)
    except ValidationError:
        raise NoReplayError("this release of rlprep does not accept the stored spec") from None
    transform = given.input.transform if given and spec.input.transform else None
    return spec.model_copy(update={"input": spec.input.model_copy(update={"transform": transform})})


def _with_paths(keys: dict[str, Any], given: Spec) -> dict[str, Any]:
    paths = dict(enumerate(section.path for section in given.rewards.sections))
    sections = keys["rewards"] if isinstance(keys["rewards"], list) else [keys["rewards"]]
    rewards = [own | {"path": own["path"] and paths.get(at, own["path"])} for at, own in enumerate(sections)]
    lookups = {
        name: own | ({"path": given.lookups[name].path} if name in given.lookups else {})
        for name, own in keys.get("lookups", {}).items()
    }
    return keys | {
        "input": keys["input"] | {"path": given.input.path},
        "rewards": rewards if isinstance(keys["rewards"], list) else rewards[0],
        "lookups": lookups,
    }


def _checked(spec: Spec, run: Run) -> FoundLogs:
    where = ", ".join([*listed(spec.input.path), *listed(spec.rewards.path)])
    try:
        logs = Logs.find(spec, date.fromisoformat(run.day) if run.day else None)
    except InputError:
        raise NoReplayError(
            f"a log has moved or is gone since the build, which read {where}. If it has moved, name it in a --spec"
        ) from None
    now = log_digests(logs)
    if run.basis:
        has_changed, is_touched = now["sizes"] != run.basis["sizes"], now["times"] != run.basis["times"]
    else:  # the first release noted neither
        built = (datetime.fromisoformat(run.created) + timedelta(seconds=1)).timestamp() * 10**9
        has_changed, is_touched = False, any(file.modified > built for file in logs.files if not file.table)
    if has_changed:
        raise NoReplayError(f"the log has changed since the build: {where} has other files, or files of other sizes")
    return FoundLogs(spec, logs, is_touched)
