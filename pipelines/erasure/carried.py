"""This module takes episodes out of the rows that each day has carried to the next."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa

from rlprep.arrays import keep, without_nulls
from rlprep.pipelines.actions import action_space
from rlprep.pipelines.decode.layout import Tokens, passed
from rlprep.pipelines.erasure.censor import Censor
from rlprep.pipelines.erasure.files import Erased, read_whole, write_successor
from rlprep.pipelines.erasure.quarantine import edited
from rlprep.pipelines.erasure.target import Found, Target, among, items_of, rows_with, strings
from rlprep.pipelines.kernels.rows import Arrays, arrays_of
from rlprep.pipelines.kernels.segments import Flags, to_numpy
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.packing import Packing
from rlprep.schemas.manifest import Manifest, Shard
from rlprep.schemas.spec import Spec, listed

_PACKED = {"state": ("state", "next_state"), "action": ("action", "next_action", "possible", "possible_next")}


@dataclass(frozen=True)
class CarriedRows:
    into: Publication
    manifest: Manifest
    column: str

    def search(self, values: pa.Array, shard: Shard) -> Found:
        """Find the episodes of which a carried step has one of the values in the kept column."""
        rows = arrays_of(self._load(shard)) if shard.split == "steps" else {}
        if (cells := rows.get(passed(self.column))) is None:
            return Found()
        if not (hits := among(items := items_of(cells, self.column), values)).any():
            return Found()
        return Found.of(keep(items, hits), keep(self._episodes(shard, rows), rows_with(cells, hits)))

    def episodes_of(self, target: Target, shard: Shard) -> Found:
        """Find those of a target's episodes that have a carried step."""
        if shard.split != "steps":
            return Found()
        episodes = self._episodes(shard, arrays_of(self._load(shard)))
        return Found(ids=set(keep(episodes, target.names(episodes)).to_pylist()))

    def erase(
        self, target: Target, censor: Censor, values: pa.Array, key_columns: list[str], keys: set[str], shard: Shard
    ) -> Erased:
        """Erase from one file. `keys` are those by which rewards would have found the steps that have gone."""
        table = self._load(shard)
        rows = arrays_of(table)
        goes = self.belong_to(target, shard, rows)
        if passed(self.column) in rows:  # such a row may have no id yet
            cells = rows[passed(self.column)]
            goes = goes | rows_with(cells, among(items_of(cells, self.column), values))
        if "key" in rows:
            goes = goes | among(rows["key"], strings(keys)) | has_forgotten_key(censor, rows, key_columns)

        gone, rest = arrays_of(keep(table, goes)), arrays_of(keep(table, ~goes))
        changes = censored_ids(censor, rest)
        changes |= {"file": edited(rest["file"], censor.prose)} if "file" in rest else {}
        tokens = _tokens(table)
        are_actions = not action_space(self.manifest.action_kind).has_features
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
        return Erased(shard, new, set(without_nulls(gone["id"]).to_pylist()), Counter(map(str, sections)), _keys(gone))

    def belong_to(self, target: Target, shard: Shard, rows: Arrays) -> Flags:
        """Mark the rows of a file that have the id of a forgotten episode or stream."""
        return among(rows["id"], target.logged) | target.names(self._episodes(shard, rows))

    def keys_in(self, shard: Shard) -> set[str]:
        return _keys(arrays_of(self._load(shard)))

    def _episodes(self, shard: Shard, rows: Arrays) -> pa.Array:
        """Return the id under which each row would be published."""
        return rows["id"]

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


def _keys(steps: Arrays) -> set[str]:
    return {key for name in steps if name.startswith("key.") for key in without_nulls(steps[name]).to_pylist()}


def _tokens(block: pa.Table) -> Tokens:
    return {space: list(map(tuple, own)) for space, own in orjson.loads(block.schema.metadata[b"tokens"]).items()}
