"""This module takes episodes out of the rows that each day has carried to the next."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep, without_nulls
from rlprep.pipelines.decode.layout import Tokens, passed
from rlprep.pipelines.erasure.censor import Censor
from rlprep.pipelines.erasure.files import Erased, read_whole, write_successor
from rlprep.pipelines.erasure.hashes import ID
from rlprep.pipelines.erasure.quarantine import edited
from rlprep.pipelines.erasure.target import Target, among, items_of, rows_with, streams_of, strings
from rlprep.pipelines.kernels.rows import Arrays, arrays_of
from rlprep.pipelines.kernels.segments import HIGHEST, Flags, latest_before, pick, to_numpy
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.assemble.bucket import SEEN_TABLE
from rlprep.pipelines.stages.packing import Packing
from rlprep.schemas.manifest import Manifest, Shard
from rlprep.schemas.spec import Spec, listed

_PACKED = {"state": ("state", "next_state"), "action": ("action", "next_action", "possible", "possible_next")}


@dataclass(frozen=True)
class CarriedRows:
    into: Publication
    manifest: Manifest
    column: str
    is_cut: bool

    def search(self, shard: Shard, values: pa.Array) -> tuple[set[str], set[str]]:
        """Return those of the values that a file of steps has in the column, and the episodes that have them."""
        rows, name = arrays_of(self._load(shard)), "id" if self.column == ID else passed(self.column)
        if name not in rows:
            return set(), set()
        found = among(items := items_of(rows[name], self.column), values)
        has_value = rows_with(rows[name], found)
        episodes = keep(self._episodes(shard, rows, keep(rows["id"], has_value)), has_value)
        return set(keep(items, found).to_pylist()), set(without_nulls(episodes).to_pylist())

    def erase(
        self, target: Target, censor: Censor, values: pa.Array, key_columns: list[str], keys: set[str], shard: Shard
    ) -> Erased:
        """Erase from one file. `keys` are those by which rewards would have found the steps that have gone."""
        table = self._load(shard)
        rows = arrays_of(table)
        goes = among(rows["id"], target.logged)
        if shard.split != "rewards":
            goes = goes | target.names(self._episodes(shard, rows, streams_of(target.episodes)))
        elif not self.is_cut:  # in a stream, the next day's cut finds a reward's episode
            goes = goes | target.names(rows["id"])
        if passed(self.column) in rows:  # such a row may have no id yet
            cells = rows[passed(self.column)]
            goes = goes | rows_with(cells, among(items_of(cells, self.column), values))
        if "key" in rows:
            goes = goes | among(rows["key"], strings(keys)) | has_forgotten_key(censor, rows, key_columns)

        gone, rest = arrays_of(keep(table, goes)), arrays_of(keep(table, ~goes))
        changes = censored_ids(censor, rest)
        changes |= {"file": edited(rest["file"], censor.prose)} if "file" in rest else {}
        tokens = _tokens(table)
        are_actions = bool(self.manifest.actions) and not self._has_action_features
        censored = {space: censor.tokens(own, space == "action" and are_actions) for space, own in tokens.items()}
        if not goes.any() and censored == tokens and all(new is rest[name] for name, new in changes.items()):
            return Erased(shard, shard)
        new = None
        if not goes.all():
            spaces = {name: space for space, own in tokens.items() if own for name in _PACKED[space]}
            packing = Packing(spaces, (), tokens, {}, (), None)
            data = blocks.dump_alone(packing, shard.split, pa.table(rest | changes, table.schema), censored)
            new = write_successor(self.into, shard, len(rest["id"]), [data])
        sections = gone["section"].fill_null(0).to_pylist() if "section" in gone else [0] * len(gone["id"])
        own_keys = {key for name in gone if name.startswith("key.") for key in without_nulls(gone[name]).to_pylist()}
        return Erased(shard, new, set(without_nulls(gone["id"]).to_pylist()), Counter(map(str, sections)), own_keys)

    @property
    def _has_action_features(self) -> bool:
        return "action" in self.manifest.inferred["features"]

    def _episodes(self, shard: Shard, rows: Arrays, streams: pa.Array) -> pa.Array:
        """Return the id under which each row would be published. If streams are cut, only these get theirs."""
        if not self.is_cut:
            return rows["id"]
        streams = streams.unique()
        stream, number = to_numpy(pc.index_in(rows["id"], streams), -1).astype(np.int64), to_numpy(rows["number"])
        first = np.full(len(streams) + 1, HIGHEST)
        np.minimum.at(first, stream, number)
        # With no seen rows to tell where it was cut, all that is carried of a stream counts as one episode.
        names = pc.binary_join_element_wise(pick(streams, stream), pa.array(first[stream]).cast(pa.string()), "#")
        for seen in self.manifest.shards_of(SEEN_TABLE) if (stream >= 0).any() else ():
            if seen.day == shard.day:
                entries = arrays_of(keep(table := self._load(seen), pc.is_in(table["stream"], streams)))
                own = to_numpy(pc.index_in(entries["stream"], streams)).astype(np.int64)
                found = latest_before(own, to_numpy(entries["low"]), stream, number)
                names = pc.coalesce(pick(entries["id"], found), names)
        return names

    def _load(self, shard: Shard) -> pa.Table:
        return blocks.load(read_whole(self.into.folder, shard))


def censored_ids(censor: Censor, steps: Arrays) -> Arrays:
    """Return the columns of decoded steps that hold the values of `features.ids`, without the forgotten ones."""
    names = (name for name in steps if name.startswith(("ids.", "next_ids.")))
    return {name: censor.ids(steps[name], name.partition(".")[2]) for name in names}


def key_names(spec: Spec) -> list[str]:
    """Return the main log's column that each reward log is joined by, or "" if that is not one column."""
    return [names[0] if len(names := listed(each.key)) == 1 else "" for each in spec.rewards.sections]


def has_forgotten_key(censor: Censor, rewards: Arrays, key_columns: list[str]) -> Flags:
    """Mark the rewards that are joined by a key which is itself a forgotten value."""
    section, found = to_numpy(rewards["section"], 0), np.zeros(len(rewards["key"]), bool)
    for place, name in enumerate(key_columns):
        if name:
            found |= (section == place) & censor.found(rewards["key"], name)
    return found


def _tokens(block: pa.Table) -> Tokens:
    return {space: list(map(tuple, own)) for space, own in orjson.loads(block.schema.metadata[b"tokens"]).items()}
