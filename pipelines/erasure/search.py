"""This module settles which values are meant, and finds the episodes that have them."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from uuid import UUID

import pyarrow as pa

from rlprep.arrays import keep, without_nulls
from rlprep.errors import InputError
from rlprep.loader.shards import open_shard
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.erasure.carried import CarriedRows
from rlprep.pipelines.erasure.censor import Censor
from rlprep.pipelines.erasure.files import stored_ids
from rlprep.pipelines.erasure.hashes import ID, Forgotten
from rlprep.pipelines.erasure.naming import Naming
from rlprep.pipelines.erasure.published import search_shard
from rlprep.pipelines.erasure.quarantine import read_quarantined, search_quarantined
from rlprep.pipelines.erasure.request import Value
from rlprep.pipelines.erasure.target import Found, Target, among, id_part, place_among, strings
from rlprep.pipelines.kernels.segments import matches, plain
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.stages.assemble.bucket import SEEN_TABLE
from rlprep.schemas.manifest import Manifest, Shard
from rlprep.schemas.tables import TABLES
from rlprep.transform.values import text_of

_UNPUBLISHED = ("quarantine", "carry", SEEN_TABLE)


@dataclass(frozen=True)
class Search:
    into: Publication
    manifest: Manifest
    column: str
    naming: Naming
    carried: CarriedRows
    before: Forgotten
    pool: Executor

    def meant(self, given: list[Value]) -> dict[str, Value]:
        """Return each distinct value. A line that can be read in several ways means what the dataset has."""
        doubtful = [each for each in given if each.written != each.tidied or each.pieces or each.complaint]
        readings = strings({text for each in doubtful for text in (each.written, each.tidied, *each.pieces) if text})
        known = set(keep(readings, self.before.of(self.column).has(readings)).to_pylist())
        known |= self._find(readings).values if doubtful else set()
        has_binary_ids = self._has_binary_ids()
        meant: dict[str, Value] = {}
        for each in given:
            text = each.written if each.written in known else each.tidied
            if text not in known and each.complaint and (not each.pieces or known.intersection(each.pieces)):
                raise InputError(each.complaint)
            if has_binary_ids and len(text) == 36:
                with suppress(ValueError):
                    text = text_of(UUID(text).bytes) or text
            if text:
                meant.setdefault(text, each)
        return meant

    def target(self, values: pa.Array) -> tuple[Found, Target]:
        """Return what has the values, and all that goes. Ids need no search, since the erasure itself meets them."""
        if self.column == ID:
            return Found(), self.naming.target(values, values)
        found = self._find(values)
        ids = found.ids if self._place is not None else self._named_after(values, found.ids)
        return found, self.naming.target(strings(ids), strings(ids | found.ids), self.before.episodes)

    @property
    def _place(self) -> int | None:
        return place_among(self.manifest.inferred.get("ids", []), self.column)

    def _find(self, values: pa.Array) -> Found:
        if self.column == ID or self._place is not None:
            return self._in(partial(self._search_ids, values), *TABLES, *_UNPUBLISHED)
        quarantined = partial(search_quarantined, self.into, self.column, values, self.naming.lone_reasons)
        return (
            self._in(partial(search_shard, self.into, self.column, values), *TABLES)
            | self._in(quarantined, "quarantine")
            | self._in(partial(self.carried.search, values), "carry")
        )

    def _search_ids(self, values: pa.Array, shard: Shard) -> Found:
        """Find the episodes and streams whose id, or whose id's part from the column, is one of the values."""
        found = Found()
        for stored in self._ids(shard):
            for ids in self.naming.readings(stored):
                own = ids if self._place is None else id_part(ids, self._place)
                if (hits := among(own, values)).any():
                    found |= Found.of(keep(own, hits), keep(ids, hits))
        return found

    def _named_after(self, values: pa.Array, going: set[str]) -> set[str]:
        """Return the ids, such as ann-17, that hold one of the values and of which no step is left to say whose."""
        censor = Censor(Forgotten.nothing().with_values(self.column, values.to_pylist()), [])

        def mentions(shard: Shard) -> Found:
            return Found(ids={each for ids in self._ids(shard) for each in censor.mentioning(ids.unique().to_pylist())})

        if not (named := self.naming.with_streams(self._in(mentions, *_UNPUBLISHED).ids) - going):
            return named
        target = self.naming.target(strings(named), strings(named))

        def steps(shard: Shard) -> Found:
            if shard.table == "carry":
                return self.carried.episodes_of(target, shard)
            return Found(ids={each for ids in self._ids(shard) for each in keep(ids, target.names(ids)).to_pylist()})

        staying = self._in(steps, *TABLES, "carry").ids - going
        return named - self.naming.with_streams(staying)

    def _has_binary_ids(self) -> bool:
        """Tell whether the column was logged as Parquet's UUIDs, which are stored as their 16 bytes."""
        if self.column != ID and self._place is None:
            return bool(Layout.from_json(self.manifest.inferred).passed.field(self.column).type == pa.binary(16))
        first = (ids for shard in self.manifest.shards if shard.table in TABLES for ids in self._ids(shard))
        ids = next(first, strings([]))[:20]
        return bool(matches(ids if self._place is None else id_part(ids, self._place), r"\\x").any())

    def _ids(self, shard: Shard) -> Iterator[pa.Array]:
        if shard.table in TABLES:
            with open_shard(self.into.folder, self.manifest.version, shard) as file:
                yield from (plain(file.read(group, [ID])[0]) for group in range(file.metadata.num_row_groups))
        else:
            is_parquet = shard.table == "quarantine"
            ids = read_quarantined(self.into, shard)[ID] if is_parquet else stored_ids(self.into.folder, shard)
            yield without_nulls(plain(ids))

    def _in(self, search: Callable[[Shard], Found], *tables: str) -> Found:
        found = list(self.pool.map(search, (shard for shard in self.manifest.shards if shard.table in tables)))
        return Found(set().union(*(each.values for each in found)), set().union(*(each.ids for each in found)))
