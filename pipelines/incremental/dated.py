"""A dated build processes one day: it takes over the previous day's state, and adds to the days already published."""

import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import pyarrow as pa
import xxhash

from rlprep.errors import InputError
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.incremental.continuing import ContinuingHistory
from rlprep.pipelines.incremental.days import DAY, NOTHING_HANDED_ON, STALE, stale_days, stale_message
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.incremental.history import Day, DayHistory, days_kept
from rlprep.pipelines.incremental.same_dataset import check_no_gap, check_same_columns, check_same_shape
from rlprep.pipelines.sources.base import File
from rlprep.pipelines.stages.assemble.bucket import SEEN_TABLE
from rlprep.pipelines.stages.assemble.increment import Increment
from rlprep.pipelines.stages.assemble.logs.base import LogKind
from rlprep.pipelines.stages.job import JobResult, Work
from rlprep.pipelines.stages.marks import MARKS_TABLE
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.manifest import FORMAT_WITH_LAUNCHES, Manifest, Run, Shard, day_span
from rlprep.schemas.spec import Spec, stored_keys
from rlprep.schemas.tables import TABLES
from rlprep.storage import Folder
from rlprep.transform.stored import Fit, parse_fit


@dataclass(frozen=True)
class DatedBuild(FullBuild):
    """This is the driver's view of a build with `--date`, in which the dataset's other days stay as they are."""

    day: date = date.min
    files: tuple[File, ...] = ()  # the day's input
    has_published: bool = False  # on an earlier day, whereas `fit` may come from a later one

    @classmethod
    def open(cls, spec: Spec, previous: Manifest | None, day: date, folder: Folder, files: list[File]) -> "DatedBuild":
        """Return the build of this day, with the layout, transform and files that other days have left for it."""
        first = cls(spec, previous, day, files=tuple(files))
        if previous and previous.latest.day is None:
            raise InputError(f"{folder} was built without --date.\nBuild the days into a new folder.")
        if not previous or not (others := first.other_runs()):
            return first
        check_no_gap(day, date.fromisoformat(others[0].day or ""), date.fromisoformat(others[-1].day or ""))
        fit = parse_fit(folder.read(previous.transform), previous.transform)
        check_same_shape(spec, previous, fit)

        def days_ahead(shard: Shard) -> int:
            return (date.fromisoformat(shard.day or "") - day).days

        stored = [each for each in previous.shards_of("carry") if days_ahead(each) == -1]
        stored += [
            each for each in previous.shards_of(SEEN_TABLE) if 0 < abs(days_ahead(each)) <= days_kept(spec.episodes)
        ]
        marks = [each for each in previous.shards_of(MARKS_TABLE) if 0 < -days_ahead(each) <= days_kept(spec.episodes)]
        published = [days_ahead(shard) for shard in previous.shards if shard.table in TABLES]
        # The rows that a later day carries were decoded for the transform that this day fixed.
        is_fixed = any(published) or (published and (others[-1].day or "") > str(day))
        # A day whose rows were all filtered or unreadable could only guess at the layout.
        ledgers = [run.ledger for run in others]
        is_known = any(each["read"] + each["carried_in"] > each["filtered"] + each["quarantined"] for each in ledgers)
        return replace(
            first,
            layout=Layout.from_json(previous.inferred) if is_known else None,
            fit=fit if is_fixed else None,
            stored=stored,
            marks=marks,
            has_published=any(ahead < 0 for ahead in published),
        )

    def done(self) -> Run | None:
        run = self._run_on(self.day)
        return run if run and run.inputs == self._input_digest() else None

    def allow_empty_input(self) -> None:
        """Accept a day with no rows, which the `empty` gate judges later."""

    def use_of_time(self, layout: Layout) -> tuple[bool, bool]:
        return bool(layout.ids), bool(layout.number)

    def step_columns(self) -> dict[str, pa.DataType]:
        """Return the columns in which a carried row keeps its source file and its episode's progress."""
        return {"file": pa.string(), "unit": pa.string()} | dict.fromkeys(self._history.carried_progress, pa.int64())

    def increment(self, log: LogKind, window: int | None, leaves_a_fit: bool) -> Increment:
        options, may_hold = self.spec.episodes, leaves_a_fit and not self.has_published
        if log.layout.number and not options.idle_timeout:
            raise InputError(
                "--date needs to know when a silent episode is over.\nSet episodes.idle_timeout, such as 6h."
            )
        return Day(
            self.day,
            kind=self._history,
            log=log,
            options=options,
            window=window,
            is_fitted=bool(self.fit),
            may_hold=may_hold,
        )

    def absent_notices(self, columns: dict[str, str], features: list[str], stats: Stats) -> list[str]:
        """Return a notice for each column that no row has, since on a single day that need not be a mistake."""
        absent = columns.items() if stats.ledger.read else ()
        return [f'no row has the column "{name}" (columns.{role.partition(".")[0]})' for role, name in absent]

    def recorded(self, run: Run, stats: Stats) -> Run:
        """Return the run with digests of the state that it took over and handed on, which reveal stale days.

        If a later day relied on seen rows that have now changed, the outgoing digest gets a random suffix, so that the
        later day no longer matches it.
        """
        before, carried = self._run_on(self.day - DAY), stats.ledger.carried_out + stats.reward_ledger.carried_out
        mark = f"+{uuid.uuid4().hex[:12]}" if stats.handover.misled_ids else ""
        return replace(
            run,
            day=str(self.day),
            state_in=(before and before.state_out) or NOTHING_HANDED_ON,
            state_out=f"{carried}-{stats.handover.digest % 2**64:016x}{mark}",
            inputs=self._input_digest(),
        )

    def widened(self, work: Work, fit: Fit, run: Run, execute: Callable[[Work], JobResult]) -> tuple[FullBuild, Run]:
        if not (self.previous and self.fit):
            return self, run
        run = replace(run, launched=list(fit.news.launched))
        if not fit.news.newcomers:
            return self, run
        from rlprep.pipelines.incremental.growth.rewrite import widen_days

        previous, notices = widen_days(self.previous, str(self.day), self.fit, fit, work, execute)
        return replace(self, previous=previous), replace(run, notices=[*run.notices, *notices])

    def other_runs(self) -> list[Run]:
        return [run for run in self.previous.runs if run.day != str(self.day)] if self.previous else []

    def merged(self, manifest: Manifest) -> Manifest:
        previous, others = self.previous, self.other_runs()
        if previous and self.fit:
            check_same_columns(manifest.schemas, previous.schemas)
        shards = [
            *(each for each in (previous.shards if previous else ()) if each.day != str(self.day)),
            *manifest.shards,
        ]
        others = [replace(run, spec=_differing(previous.spec_of(run), manifest.spec)) for run in others if previous]
        has_seen_rows = manifest.latest.ledger["read"] or (others and previous and previous.inferred)
        has_launches = any(run.launched for run in (*others, manifest.latest))
        return self._with_notices(
            replace(
                manifest,
                format_version=max(manifest.format_version, FORMAT_WITH_LAUNCHES if has_launches else 1),
                inferred=manifest.inferred if has_seen_rows else {},
                shards=sorted(shards, key=lambda shard: (shard.table, shard.split, shard.day or "")),  # stable
                runs=sorted([*others, manifest.latest], key=lambda run: run.day or ""),
            )
        )

    @property
    def _history(self) -> type[DayHistory]:
        return ContinuingHistory if self.spec.episodes.continuing else DayHistory

    def _run_on(self, day: date) -> Run | None:
        return next((run for run in self.previous.runs if run.day == str(day)), None) if self.previous else None

    def _input_digest(self) -> str:
        """Return a digest that changes with the spec, with any input file, and with any rebuild of the day before."""
        files, before = [(file.path, file.size, file.modified) for file in self.files], self._run_on(self.day - DAY)
        return xxhash.xxh3_128_hexdigest(
            json.dumps([stored_keys(self.spec), files, before and before.build_id]).encode()
        )

    def _with_notices(self, manifest: Manifest) -> Manifest:
        """Add notices of what this build means for the other days, and drop earlier builds' notices of stale days."""
        stale, latest = stale_days(manifest), manifest.latest
        notices = [stale_message(stale)] if stale else []
        before, now = (each.inferred.get("unflagged") if each else None for each in (self.previous, manifest))
        if before != now and (days := [run.day for run in self.other_runs() if run.endings["unflagged"]]):
            notices.append(
                f"an episode with no end flag now counts as {now}, and on other days it counted as {before}. "
                f"Set episodes.unflagged, and rebuild with --date {days[0]}..{manifest.runs[-1].day}"
            )

        notices += [
            f"the {table} table lacks earlier days, which were built without it. Rebuild with --date {day_span(own)}"
            for table in manifest.schemas
            if (own := manifest.days_without(table))
        ]

        def noted(run: Run) -> Run:
            kept = [notice for notice in run.notices if not notice.startswith(STALE)]
            return replace(run, notices=kept + (notices if run is latest else []))

        return replace(manifest, runs=list(map(noted, manifest.runs)))


def _differing(own: dict[str, Any], newest: dict[str, Any]) -> dict[str, Any]:
    """Return the sections of a day's spec that the newest spec does not share."""
    return {name: section for name, section in own.items() if newest.get(name) != section}
