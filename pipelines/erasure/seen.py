"""This module takes episodes out of the seen rows and the marks, by which a dated build recognizes a repeat."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep
from rlprep.pipelines.erasure.censor import Censor
from rlprep.pipelines.erasure.files import Erased, read_whole, stored_ids, write_successor
from rlprep.pipelines.erasure.target import Target, among, strings
from rlprep.pipelines.kernels.rows import Arrays, arrays_of
from rlprep.pipelines.kernels.segments import HIGHEST, Flags, Hashes, lists, plain, to_numpy
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.marks import routes
from rlprep.schemas.manifest import Shard
from rlprep.schemas.spec import Spec, listed

NAMELESS = ""  # the id of an entry that only keeps the place of a forgotten episode in its stream


def erase_seen(into: Publication, target: Target, censor: Censor, shard: Shard) -> Erased:
    ids = plain(stored_ids(into.folder, shard))
    if not target.is_cut and not target.names(ids).any():
        return Erased(shard, shard)
    table = blocks.load(read_whole(into.folder, shard))
    goes = target.names(ids)
    rest = [keep(table, ~goes)]
    if target.is_cut:
        rest = [keep(table, ~goes & ~_of_forgotten_streams(target, censor, plain(table["stream"]), ids))]
        if len(rest[0]) == len(table):
            return Erased(shard, shard)
        parts = keep(table, goes)
        parts = keep(parts, ~_of_forgotten_streams(target, censor, plain(parts["stream"]), None))
        rest.append(pa.table(nameless(arrays_of(parts)), table.schema))
    return Erased(shard, _written(into, shard, pa.concat_tables(rest)), set(keep(ids, goes).to_pylist()))


def nameless(entries: Arrays) -> Arrays:
    """Return entries that say only where finished episodes lay, so that later days cut their streams as before."""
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


def forgotten_routes(spec: Spec, censor: Censor, asked: pa.Array) -> Hashes:
    """Return the routes of the marks that are hashes of these values, as a reward log's key or event id."""
    found = [np.zeros(0, np.uint64)]
    for place, section in enumerate(spec.rewards.sections):
        for role, names in (("key", listed(section.key)), ("event", listed(section.columns.event_id))):
            if len(names) == 1:
                found.append(routes(keep(asked, censor.found(asked, names[0])), role, place))
    return np.concatenate(found)


def erase_marks(into: Publication, forgotten: Hashes, shard: Shard) -> Erased:
    if len(forgotten):
        table = blocks.load(read_whole(into.folder, shard))
        if (goes := np.isin(to_numpy(plain(table["route"])), forgotten)).any():
            return Erased(shard, _written(into, shard, keep(table, ~goes)))
    return Erased(shard, shard)


def _written(into: Publication, shard: Shard, table: pa.Table) -> Shard | None:
    return write_successor(into, shard, len(table), [blocks.dump(table, "zstd")]) if len(table) else None
