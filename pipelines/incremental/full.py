"""This module defines what the driver asks about a dataset's other days, and answers it for a full build."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date

import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.stages.assemble.increment import Increment
from rlprep.pipelines.stages.assemble.logs.base import LogKind
from rlprep.pipelines.stages.job import JobResult, Work
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.manifest import Manifest, Run, Shard
from rlprep.schemas.spec import Spec
from rlprep.transform.stored import Fit


@dataclass(frozen=True)
class FullBuild:
    """A full build takes nothing over from earlier versions, and replaces whatever the dataset held."""

    spec: Spec
    previous: Manifest | None  # the dataset's newest version
    day: date | None = None
    layout: Layout | None = None  # as other days have settled it
    fit: Fit | None = None  # as other days have fitted it
    stored: list[Shard] = field(default_factory=list)  # the files that other days have left for this one
    marks: list[Shard] = field(default_factory=list)  # likewise, for the passes over the reward logs

    def done(self) -> Run | None:
        """Return an earlier run that had the same spec and input, so that a backfill need not repeat it."""
        return None

    def allow_empty_input(self) -> None:
        path = self.spec.input.path or "the data"
        raise InputError(f"{path} holds no rows.\nGive a file, a folder or a glob of logs.")

    def use_of_time(self, layout: Layout) -> tuple[bool, bool]:
        """Return whether this kind of build reads timestamps, and whether each step needs one."""
        return False, False

    def step_columns(self) -> dict[str, pa.DataType]:
        """Return the columns that the decoded steps need beyond those of the log."""
        return {}

    def increment(self, log: LogKind, window: int | None, leaves_a_fit: bool) -> Increment:
        """Return the object that tells the tasks which rows are due today.

        `window` is that of the reward log. `leaves_a_fit` says that part of the transform depends on the data.
        """
        return Increment()

    def absent_notices(self, columns: dict[str, str], features: list[str], stats: Stats) -> list[str]:
        """Raise `InputError` if the spec names a column that no row has, and else return the notices to show.

        `columns` maps each role to such a column, and `features` holds the notices about features that no row has.
        """
        for role, name in columns.items() if stats.steps.total() else ():
            if not role.startswith("reward."):  # a term of the reward may be rare
                raise InputError(f'the log has no column "{name}".\nCorrect columns.{role}, or set it to null.')
        return features

    def recorded(self, run: Run, stats: Stats) -> Run:
        """Return the run as the manifest will store it, with a notice if it replaces a dataset of days."""
        if self.previous and self.previous.latest.day:
            notice = f"this full build replaced a dataset of {len(self.previous.runs):,} days"
            return replace(run, notices=[*run.notices, notice])
        return run

    def widened(self, work: Work, fit: Fit, run: Run, execute: Callable[[Work], JobResult]) -> tuple["FullBuild", Run]:
        """Bring the other days to the width of `fit`. Return the build that takes them over, and its run."""
        return self, run

    def other_runs(self) -> list[Run]:
        """Return the runs of earlier builds that stay part of the dataset."""
        return []

    def merged(self, manifest: Manifest) -> Manifest:
        """Return the manifest of the next version, given a manifest that describes this build alone."""
        return manifest
