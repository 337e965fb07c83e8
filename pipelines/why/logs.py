"""This finds the logs that a run read, along with its spec, and tells whether they still are what it read."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import Any

from pydantic import ValidationError

from rlprep.errors import InputError
from rlprep.pipelines.publishing.basis import log_digests
from rlprep.pipelines.sources.files import Found
from rlprep.pipelines.sources.logs import Logs
from rlprep.schemas.manifest import Manifest, Run
from rlprep.schemas.spec import Spec, listed

_MOST_DURING_A_BUILD = 100  # files that came after a build had listed its input, and before it published


class NoReplayError(Exception):
    """A run cannot be repeated. The message says why, in words that follow "notice:"."""


@dataclass(frozen=True)
class FoundLogs:
    spec: Spec
    logs: Logs
    is_touched: bool  # the files have the same names and sizes, and other times
    newer: tuple[str, ...] = ()  # the files that have come since the run, which `logs` leaves out


def find_again(manifest: Manifest, run: Run, given: Spec | None) -> FoundLogs:
    """Look where the run read its logs, and then where the `given` spec has them. Only that one's code may run."""
    keys = manifest.spec_of(run)
    if not run.basis.get("sizes", keys["input"]["path"]):
        raise NoReplayError("the rows were given in memory, so they cannot be read again")
    try:
        found = _as_it_was(_spec(keys, given), run)
    except NoReplayError:
        if given is None or not given.input.path:
            raise
        found = _as_it_was(_spec(_with_paths(keys, given), given), run)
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


def _as_it_was(spec: Spec, run: Run) -> FoundLogs:
    """Open a table at the version that the run read. Failing that, take the logs as they are now."""
    if (version := run.basis.get("version")) is not None:
        with suppress(NoReplayError):
            pinned = spec.input.model_copy(update={"version": version})
            return _checked(spec.model_copy(update={"input": pinned}), run)
    return _checked(spec, run)


def _checked(spec: Spec, run: Run) -> FoundLogs:
    where = ", ".join([*listed(spec.input.path), *listed(spec.rewards.path)])
    try:
        logs = Logs.find(spec, date.fromisoformat(run.day) if run.day else None)
    except InputError as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise NoReplayError(
            f"a log has moved or is gone since the build ({cause}). If it has moved, name it in a --spec"
        ) from None
    built = (datetime.fromisoformat(run.created) + timedelta(seconds=1)).timestamp() * 10**9
    if not run.basis:  # the first release noted no digests
        return FoundLogs(spec, logs, any(file.modified > built for file in logs.files if not file.table))
    times = sorted({file.modified for file in logs.files if not file.table})
    during = [time for time in times if time <= built][-_MOST_DURING_A_BUILD:]
    for newest in (math.inf, *reversed(during)):
        then = _until(logs, newest)
        if (digests := log_digests(then))["sizes"] == run.basis["sizes"]:
            newer = tuple(sorted({file.path for file in logs.files} - {file.path for file in then.files}))
            return FoundLogs(spec, then, digests["times"] != run.basis["times"], newer)
    raise NoReplayError(f"the log has changed since the build: {where} has other files, or files of other sizes")


def _until(logs: Logs, newest: float) -> Logs:
    """Leave out the plain files that were written after this time."""

    def older(found: Found) -> Found:
        return replace(found, files=[file for file in found.files if file.table or file.modified <= newest])

    return replace(logs, steps=logs.steps and older(logs.steps), rewards=list(map(older, logs.rewards)))
