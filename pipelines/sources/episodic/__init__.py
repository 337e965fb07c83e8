"""Formats that store whole episodes. Each is recognized by its files' names, and imported only then."""

from typing import Any

from rlprep.pipelines.sources.base import Opener, Source
from rlprep.schemas.spec import Spec

OPENERS: dict[str, Opener] = {}


def open_trajectories(data: Any, spec: Spec) -> Source | None:
    """The source for a sequence of objects with `obs` and `acts`, or None for anything else."""
    return None
