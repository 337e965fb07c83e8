"""This module holds what an erasure does differently where `episodes.cut` has cut streams into episodes.

A logged id then names a stream, and its episodes are named STREAM#NUMBER. A forgotten episode leaves a nameless entry
among the seen rows, so that later days cut the rest of its stream as before.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep
from rlprep.pipelines.erasure.carried import CarriedRows
from rlprep.pipelines.erasure.censor import Censor
from rlprep.pipelines.erasure.files import Erased, read_whole
from rlprep.pipelines.erasure.hashes import ID
from rlprep.pipelines.erasure.screen import ForgottenScreen, only
from rlprep.pipelines.erasure.seen import NAMELESS, write_entries
from rlprep.pipelines.erasure.target import Target, among, strings
from rlprep.pipelines.incremental.seen import SeenRows
from rlprep.pipelines.kernels.rows import Arrays, arrays_of
from rlprep.pipelines.kernels.segments import (
    HIGHEST,
    LOWEST,
    Flags,
    is_valid,
    latest_before,
    lists,
    pick,
    plain,
    to_numpy,
)
from rlprep.pipelines.kernels.stream_parts import part_names, streams_of
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.assemble.bucket import SEEN_TABLE, Bucket
from rlprep.schemas.manifest import Shard


class StreamTarget(Target):
    def names(self, ids: pa.Array) -> Flags:
        found = super().names(ids)
        return found | among(streams_of(ids), self.logged) if len(self.logged) else found


class CarriedStreams(CarriedRows):
    def _episodes(self, shard: Shard, rows: Arrays) -> pa.Array:
        encoded, numbers = rows["id"].dictionary_encode(), rows["number"]
        streams, stream, number = encoded.dictionary, to_numpy(encoded.indices).astype(np.int64), to_numpy(numbers, 0)
        first = np.full(len(streams), HIGHEST)
        np.minimum.at(first, stream, number)
        # With no seen rows to tell where it was cut, all that is carried of a stream counts as one episode.
        names = part_names(rows["id"], pa.array(first[stream]))
        names = pa.nulls(len(names), names.type) if shard.split == "rewards" else names
        for seen in (each for each in self.manifest.shards_of(SEEN_TABLE) if each.day == shard.day):
            entries = arrays_of(keep(table := self._load(seen), pc.is_in(table["stream"], streams)))
            own = to_numpy(pc.index_in(entries["stream"], streams)).astype(np.int64)
            found = latest_before(own, to_numpy(entries["low"]), stream, number)
            if shard.split == "rewards":  # one may be waiting for a step of the next episode
                by_time = latest_before(own, to_numpy(entries["first_time"]), stream, to_numpy(rows["time"], LOWEST))
                found[number > np.append(to_numpy(entries["high"]), HIGHEST)[found]] = -1
                found = np.where(is_valid(numbers), found, by_time)
            names = pc.coalesce(pick(entries["id"], found), names)
        return names


class StreamScreen(ForgottenScreen):
    def _logged_ids(self, bucket: Bucket) -> pa.Array:
        return bucket.episodes.logged_ids

    def _named_parts(self, bucket: Bucket) -> Flags:
        return self.censor.forgotten.of(ID).has(bucket.ids)

    def _with_places(self, rest: Bucket, bucket: Bucket, gone: Flags) -> Bucket:
        if not self.stores_seen_rows:
            return rest
        streams = self._logged_ids(bucket)
        is_part = gone & ~among(streams, strings(self.censor.mentioning(keep(streams, gone).unique().to_pylist())))
        own, none = replace(only(bucket, is_part), tables={}), np.zeros(0, np.int64)
        reached = {"through": np.full(len(own.ids), HIGHEST)}
        places = pa.table(_nameless(SeenRows(own, self.today).entries(reached, none, none.view(np.uint64))))
        return replace(rest, rejected=[*rest.rejected, (SEEN_TABLE, "steps", places)])


def erase_seen_parts(into: Publication, target: Target, censor: Censor, shard: Shard) -> Erased:
    table = blocks.load(read_whole(into.folder, shard))
    ids = plain(table["id"])
    goes = target.names(ids)
    rest = keep(table, ~goes & ~_of_forgotten_streams(target, censor, plain(table["stream"]), ids))
    if len(rest) == len(table):
        return Erased(shard, shard)
    parts = keep(table, goes)
    parts = keep(parts, ~_of_forgotten_streams(target, censor, plain(parts["stream"]), None))
    rest = pa.concat_tables([rest, pa.table(_nameless(arrays_of(parts)), table.schema)])
    return Erased(shard, write_entries(into, shard, rest), set(keep(ids, goes).to_pylist()))


def _nameless(entries: Arrays) -> Arrays:
    """Return entries that say only where finished episodes lay."""
    count = len(entries["id"])
    return entries | {
        "id": pa.repeat(NAMELESS, count),
        "seen": lists(pa.array([], pa.uint64()), np.zeros(count, np.int64)),
        "through": pa.array(np.full(count, HIGHEST)),
    }


def _of_forgotten_streams(target: Target, censor: Censor, streams: pa.Array, ids: pa.Array | None) -> Flags:
    """Mark the entries whose stream's id holds a forgotten value. With `ids`, only nameless ones are searched."""
    searched = (streams if ids is None else keep(streams, pc.equal(ids, NAMELESS))).unique().to_pylist()
    return among(streams, target.logged) | among(streams, strings(censor.mentioning(searched)))
