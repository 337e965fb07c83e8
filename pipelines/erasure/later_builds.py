"""A build into a dataset that has forgotten something keeps those rows out, and hands the hashes on."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from rlprep.errors import listing
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.erasure.carried import key_names
from rlprep.pipelines.erasure.censor import Censor
from rlprep.pipelines.erasure.hashes import ID, Forgotten, remembering
from rlprep.pipelines.erasure.naming import naming_of
from rlprep.pipelines.erasure.records import Records, renamed_keys
from rlprep.pipelines.erasure.screen import MARK
from rlprep.pipelines.erasure.target import place_among
from rlprep.pipelines.erasure.unseen import censored_fit
from rlprep.pipelines.incremental.history import days_kept
from rlprep.pipelines.kernels.hashing import combine, hash_values
from rlprep.pipelines.kernels.rows import EpisodeRows, arrays_of
from rlprep.pipelines.kernels.segments import LOWEST
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.publishing.erasures import Erasures
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.digests import digests
from rlprep.pipelines.stages.job import Job, JobResult
from rlprep.pipelines.stages.read import stored_block
from rlprep.schemas.manifest import Manifest, Run, Shard
from rlprep.schemas.spec import Spec

_COMPARED = {"steps": ("through", "offset", "placed"), "rewards": ("number", "time", "time_ns", "section")}


class PastErasures(Erasures):
    def __init__(self, into: Publication) -> None:
        assert into.previous
        self._into, self._previous = into, into.previous
        self._forgotten = Forgotten.read(into.folder, into.previous)
        self._censor = Censor(self._forgotten, into.previous.inferred.get("ids", []))

    def renamed(self, spec: Spec) -> Spec:
        changes = renamed_keys(self._censor, spec.model_dump(include={"features", "columns", "actions"}))
        return spec.model_copy(
            update={name: getattr(spec, name).model_copy(update=own) for name, own in changes.items()}
        )

    def screened(self, job: Job) -> Job:
        log, day, censor = job.reading.logs["steps"], job.episodes.increment.day, self._censor
        censor = replace(censor, id_columns=log.layout.ids)
        options, packing = log.spec.episodes, job.writing.packing
        screen = naming_of(log.spec).screen(
            censor=censor,
            key_columns=key_names(log.spec),
            joins_by_key=any(section.key for section in log.spec.rewards.sections),
            has_ids=bool(log.layout.ids),
            has_discrete_actions="action" not in packing.feature_spaces,
            today=day.toordinal() if day else 0,
            stores_seen_rows=bool(day and days_kept(options)),
        )
        if censor.columns:
            schema = log.schema.append(pa.field(MARK, pa.bool_()))
            log = replace(log, columns=[*log.columns, *censor.columns], schema=schema)
        paths = censor.prose([origin.path for origin in job.origins])
        return replace(
            job,
            reading=replace(job.reading, logs={**job.reading.logs, "steps": log}, screen=screen),
            episodes=replace(job.episodes, screen=screen),
            writing=replace(job.writing, packing=replace(packing, tokens=screen.tokens(packing.tokens))),
            origins=[replace(origin, path=path) for origin, path in zip(job.origins, paths, strict=True)],
        )

    def censored(self, result: JobResult) -> JobResult:
        """A transform from `features.from` may be older than the erasure."""
        return replace(result, fitted=replace(result.fitted, fit=censored_fit(self._censor, result.fitted.fit)))

    def recorded(self, run: Run, job: Job, result: JobResult) -> Run:
        notices = [*run.notices, *self._notices(job.episodes.output.layout)]
        return Records(self._censor).noted(replace(run, notices=notices, state_out=self._state_out(run, job, result)))

    def stored(self, manifest: Manifest, result: JobResult) -> Manifest:
        previous, forgotten = self._previous, self._forgotten
        manifest = replace(
            Records(self._censor).described(manifest),
            format_version=max(manifest.format_version, previous.format_version),
            forgotten=previous.forgotten,
            erased_in=previous.erased_in,
        )
        for name in ("episodes", "keys"):
            hashes = (each for kind, each in result.stats.forgotten if kind == name)
            forgotten = replace(forgotten, **{name: getattr(forgotten, name).with_hashes(hashes)})
        return remembering(self._into, manifest, forgotten) if len(forgotten) > len(self._forgotten) else manifest

    def _notices(self, layout: Layout) -> list[str]:
        dropped = [name for name in self._censor.columns if name not in layout.passed.names]
        dropped = [name for name in dropped if place_among(layout.ids, name) is None]
        notice = f"values of {listing(dropped)} are forgotten, and the spec no longer keeps that; their rows are "
        return [f"{notice}filtered only where the log has a column of that name"] * bool(dropped)

    def _state_out(self, run: Run, job: Job, result: JobResult) -> str | None:
        """A day that is built again keeps its digest if it carries just the rows that the erasure had left it."""
        before = next((each.state_out for each in self._previous.runs if each.day == run.day), None)
        if not before or not run.state_out:
            return run.state_out
        (old, _, _), (new, *misled) = before.partition("+"), run.state_out.partition("+")
        stored = [each for each in self._previous.shards if each.day == run.day]
        written = [each.shard for each in result.written]
        if old != new and self._digest(job, stored, True) != self._digest(job, written, False):
            return run.state_out
        return "".join([old, *misled])

    def _digest(self, job: Job, shards: list[Shard], are_old: bool) -> int:
        """Hash the rows that these shards carry, whatever their order and their files.

        Old ones may hold the first rows of an episode that showed a forgotten value only later, and these do not count.
        """
        naming = naming_of(job.reading.logs["steps"].spec)
        carried = naming.carried(self._into, self._previous, ID)
        target = naming.target(remembered=self._forgotten.episodes)
        packing, total = job.reading.packing, 0
        for shard in (each for each in shards if each.table == "carry" and each.split in _COMPARED):
            merged = blocks.merge(packing, [stored_block(self._into.folder, shard)])
            rows = EpisodeRows.each_alone(arrays_of(merged.tables[shard.split]), np.arange(shard.rows))
            if are_old:
                rows = rows.where(~carried.belong_to(target, shard, rows.columns))
            if "key" in rows:
                rows = rows.where(~self._forgotten.keys.has(rows["key"]))
            if shard.split == "steps":
                hashes = digests(packing, rows, merged.tokens, 0, with_time=True, lasting=True)
            else:
                hashes = hash_values(rows["reward"], 0)
            for name in _COMPARED[shard.split]:
                hashes = combine(hashes, rows.values(name, LOWEST if name in ("number", "time") else 0))
            total += int(combine(hashes, hash_values(rows["id"], 0)).sum())
        return total % 2**64
