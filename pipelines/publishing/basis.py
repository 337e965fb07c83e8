"""A run notes what it was built on, so that `rlprep why` can tell whether the log is the same, and repeat its rules."""

import json
from typing import Any

import xxhash

from rlprep.pipelines.sources.logs import Logs
from rlprep.pipelines.stages.job import Job


def basis_of(logs: Logs, job: Job) -> dict[str, Any]:
    """Return `Run.basis`. It holds no name or value from the log, so nothing in it has to be erased."""
    output = job.episodes.output
    return {
        **log_digests(logs),
        "fitted": list(output.packing.fitted),  # the spaces whose features were fixed beforehand
        "actions": len(output.actions.names or ()),  # how many were fixed beforehand
        "unflagged": output.layout.unflagged,
        "version": logs.steps and logs.steps.version,
        "holds": job.episodes.increment.holds,
    }


def log_digests(logs: Logs) -> dict[str, str | None]:
    """Return `sizes`, which a copy of the logs shares, and `times`. Rows that were given in memory have neither."""
    if logs.steps is None:
        return {"sizes": None, "times": None}
    sizes = [[(file.name, file.size) for file in found.files] for found in (logs.steps, *logs.rewards)]
    return {"sizes": _digest(sizes), "times": _digest([(file.size, file.modified) for file in logs.files])}


def _digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(value).encode())
