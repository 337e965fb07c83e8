"""This module takes episodes out of the seen rows and the marks, by which a dated build recognizes a repeat."""

import numpy as np
import pyarrow as pa

from rlprep.arrays import keep
from rlprep.pipelines.erasure.censor import Censor
from rlprep.pipelines.erasure.files import Erased, read_whole, stored_ids, write_successor
from rlprep.pipelines.erasure.target import Target
from rlprep.pipelines.kernels.segments import Hashes, plain, to_numpy
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.marks import routes
from rlprep.schemas.manifest import Shard
from rlprep.schemas.spec import Spec, listed

NAMELESS = ""  # the id of an entry that only keeps the place of a forgotten episode in its stream


def erase_seen(into: Publication, target: Target, shard: Shard) -> Erased:
    ids = plain(stored_ids(into.folder, shard))
    if not (goes := target.names(ids)).any():
        return Erased(shard, shard)
    rest = keep(blocks.load(read_whole(into.folder, shard)), ~goes)
    return Erased(shard, write_entries(into, shard, rest), set(keep(ids, goes).to_pylist()))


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
            return Erased(shard, write_entries(into, shard, keep(table, ~goes)))
    return Erased(shard, shard)


def write_entries(into: Publication, shard: Shard, table: pa.Table) -> Shard | None:
    return write_successor(into, shard, len(table), [blocks.dump(table, "zstd")]) if len(table) else None
