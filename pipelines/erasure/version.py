"""This module writes the version of a dataset that lacks some values' episodes, short of publishing it."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import pyarrow as pa

from rlprep.pipelines.erasure.carried import key_names
from rlprep.pipelines.erasure.censor import Censor
from rlprep.pipelines.erasure.files import Erased
from rlprep.pipelines.erasure.hashes import ID, Forgotten, remembering
from rlprep.pipelines.erasure.ledgers import recounted
from rlprep.pipelines.erasure.naming import naming_of
from rlprep.pipelines.erasure.published import PublishedTables
from rlprep.pipelines.erasure.quarantine import erase_quarantined
from rlprep.pipelines.erasure.records import Records, with_reports
from rlprep.pipelines.erasure.request import Value
from rlprep.pipelines.erasure.search import Search
from rlprep.pipelines.erasure.seen import erase_marks, forgotten_routes
from rlprep.pipelines.erasure.target import Target, strings
from rlprep.pipelines.erasure.unseen import Unseen, censored_fit, renamed_columns
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.stages.assemble.bucket import SEEN_TABLE
from rlprep.pipelines.stages.marks import MARKS_TABLE
from rlprep.schemas.manifest import Manifest, Shard
from rlprep.schemas.spec import Spec
from rlprep.schemas.tables import TABLES
from rlprep.transform.stored import Fit, parse_fit

Result = TypeVar("Result")


@dataclass(frozen=True)
class Draft:
    manifest: Manifest | None  # None if nothing changes
    censor: Censor
    files: list[Erased]
    values: int
    episodes: int
    unmatched: list[Value]
    known: int  # of the unmatched values, those that were forgotten before
    placeholders: int  # names and ids that the transform has lost


class Eraser:
    def __init__(self, into: Publication, previous: Manifest, column: str, pool: Executor) -> None:
        self._into, self._previous, self._column, self._pool = into, previous, column, pool
        self._spec = Spec.model_validate(previous.spec | {"input": {}})  # the first release stored filters now refused
        self._naming = naming_of(self._spec)
        self._carried = self._naming.carried(into, previous, column)
        self._before = Forgotten.read(into.folder, previous)

    def draft(self, given: list[Value]) -> Draft:
        into, previous, before = self._into, self._previous, self._before
        search = Search(into, previous, self._column, self._naming, self._carried, before, self._pool)
        meant = search.meant(given)
        values = strings(list(meant))
        forgotten = before.with_values(self._column, list(meant))
        found, target = search.target(values)
        if self._column != ID and previous.inferred.get("ids"):  # a later day may bring rows without the value
            forgotten = forgotten.with_episodes(list(found.ids))
        censor = Censor(forgotten, previous.inferred.get("ids", []))

        old = parse_fit(into.folder.read(previous.transform), previous.transform)
        new = censored_fit(censor, old)
        files = self._erase(target, censor, values, Unseen(censor, old, new))
        met, ids = found.values, {each for file in files for each in file.ids}
        if self._column == ID:
            met = meant.keys() & self._naming.with_streams(ids)
        forgotten = replace(forgotten, keys=forgotten.keys.with_values(key for file in files for key in file.keys))

        # The measures quote rows of the quarantine, also those that went without their episodes.
        quoted = set(target.episodes.to_pylist()).union(*(each.ids for each in files if each.old.table == "quarantine"))
        manifest = self._described(files, old, new, Records(censor), replace(target, episodes=strings(quoted)))
        changed = None
        if manifest != previous or new != old or len(forgotten) > len(before):
            if new != old:
                manifest = replace(manifest, transform=f"{into.directory}/features.json")
                into.folder.write(manifest.transform, new.to_json())
            changed = replace(remembering(into, manifest, forgotten), version=into.version, erased_in=into.version)
        unmatched = [text for text in meant if text not in met]
        known = int(before.of(self._column).has(strings(unmatched)).sum())
        episodes, lost = self._count_episodes(files), _count_lost(old, new)
        return Draft(changed, censor, files, len(meant), episodes, [meant[text] for text in unmatched], known, lost)

    def _erase(self, target: Target, censor: Censor, values: pa.Array, unseen: Unseen) -> list[Erased]:
        into, previous, compression = self._into, self._previous, self._spec.output.compression
        carried = partial(self._carried.erase, target, censor, values, key_names(self._spec))
        files = self._each(PublishedTables(into, target, unseen, compression).erase, *TABLES)
        quarantined = partial(erase_quarantined, into, target, censor, self._column, values, compression)
        files += self._each(quarantined, "quarantine")
        files += self._each(partial(self._naming.erase_seen, into, target, censor), SEEN_TABLE)
        files += self._each(partial(erase_marks, into, forgotten_routes(self._spec, censor, values)), MARKS_TABLE)
        rewards = previous.shards_of("carry", "rewards")
        files += self._pool.map(partial(carried, set()), set(previous.shards_of("carry")).difference(rewards))
        keys = {key for file in files for key in file.keys}
        if keys:  # another episode's step may have the same key
            rest = (file.new for file in files if file.new and (file.new.table, file.new.split) == ("carry", "steps"))
            keys = keys.difference(*self._pool.map(self._carried.keys_in, rest))
        return [*files, *self._pool.map(partial(carried, keys), rewards)]

    def _described(self, files: list[Erased], old: Fit, new: Fit, records: Records, target: Target) -> Manifest:
        previous, successors = self._previous, {file.old: file.new for file in files}
        features, actions = (renamed_columns(old, new, space) for space in ("state", "action"))
        manifest = replace(
            described := records.described(previous),
            features=[features.get(name, name) for name in previous.features],
            actions=[actions.get(name, name) for name in previous.actions],
            shards=list(filter(None, (successors[shard] for shard in previous.shards))),
            runs=recounted(described, files),
        )
        runs = [with_reports(self._into, records, target, manifest, run) for run in manifest.runs]
        return replace(manifest, runs=runs)

    def _count_episodes(self, files: list[Erased]) -> int:
        """Count the episodes that lost a published, quarantined or carried step."""
        ids, carried = set[str](), set[str]()
        for file in files:
            if file.old.table in TABLES or (file.old.table, file.old.split) == ("quarantine", "steps"):
                ids |= file.ids
            elif (file.old.table, file.old.split, file.old.day) == ("carry", "steps", self._previous.runs[-1].day):
                carried |= file.ids
        return self._naming.count(ids, carried)

    def _each(self, work: Callable[[Shard], Result], *tables: str) -> list[Result]:
        shards = (shard for shard in self._previous.shards if shard.table in tables)
        return list(self._pool.map(work, shards))


def _count_lost(old: Fit, new: Fit) -> int:
    pairs = [pair for space in ("state", "action") for pair in renamed_columns(old, new, space).items()]
    ids = (new.ids[name].values.count("") - own.values.count("") for name, own in old.ids.items())
    return sum(before != after for before, after in pairs) + sum(ids)
