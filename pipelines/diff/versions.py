"""This opens the two sides of a comparison, and chooses the table and the shards that are read of each."""

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from rlprep.errors import InputError
from rlprep.loader.shards import open_shard
from rlprep.pipelines.diff.episode_steps import transitions_of
from rlprep.pipelines.diff.names import Names
from rlprep.pipelines.kernels.rows import Arrays, arrays_of
from rlprep.pipelines.kernels.segments import plain
from rlprep.schemas.images import clip_columns, has_encoded_images
from rlprep.schemas.manifest import Manifest, Shard, list_versions, read_manifest
from rlprep.schemas.tables import TABLES, decode_schema
from rlprep.storage import Folder
from rlprep.transform.stored import Fit, parse_fit

KEYS = ("mdp_id", "sequence_number")


@dataclass(frozen=True)
class Version:
    """This reads the transitions of one version, from whichever table it has."""

    folder: Folder
    manifest: Manifest
    fit: Fit
    names: Names
    table: str
    skipped: frozenset[Shard] = frozenset()
    only: frozenset[str] | None = None  # the columns that are compared, if not all

    @classmethod
    def open(cls, given: str | os.PathLike[str]) -> "Version":
        """Open DIR or DIR@VERSION. A dataset whose own name ends like a version comes first."""
        folder, number = Folder(given), None
        if (parts := re.fullmatch(r"(.+)@([0-9]{1,8})", os.fspath(given), re.DOTALL)) and not list_versions(folder):
            folder, number = Folder(parts[1]), int(parts[2])
        manifest = read_manifest(folder, number)
        fit = parse_fit(folder.read(manifest.transform), manifest.transform)
        return cls(folder, manifest, fit, Names(manifest, fit), _whole_tables(manifest)[0])

    @cached_property
    def schema(self) -> pa.Schema:
        return decode_schema(self.manifest.schemas[self.table])

    @cached_property
    def columns(self) -> list[str]:
        """Name the columns that are compared."""
        names = self._as_transitions(arrays_of(self.schema.empty_table()))
        return [name for name in names if name not in KEYS and (self.only is None or name in self.only)]

    @cached_property
    def shards(self) -> list[Shard]:
        return [shard for shard in self.manifest.shards_of(self.table) if shard not in self.skipped]

    def transitions(self, shard: Shard) -> int:
        if self.table == "transitions":
            return shard.rows
        with open_shard(self.folder, self.manifest.version, shard) as file:
            names = ["mdp_id", "sequence_number", "length", "terminated", "has_final_state"]
            groups = (arrays_of(file.read(group, names)) for group in range(file.metadata.num_row_groups))
            return sum(len(self._as_transitions(each)["mdp_id"]) for each in groups)

    def groups(self, shard: Shard) -> int:
        with open_shard(self.folder, self.manifest.version, shard) as file:
            return int(file.metadata.num_row_groups)

    def read(self, shard: Shard, group: int) -> Arrays:
        """Return the transitions in one row group."""
        with open_shard(self.folder, self.manifest.version, shard) as file:
            rows = file.read_lean(group, file.schema.names)
        return self._as_transitions({name: plain(rows[name]) for name in rows.column_names})

    def _as_transitions(self, columns: Arrays) -> Arrays:
        if self.table == "transitions":
            return columns
        clips = clip_columns(self.manifest)  # an image's key changes with it, so the keys are enough
        return transitions_of({name: each for name, each in columns.items() if name not in clips}, self.names.states)


def comparable(old: Version, new: Version) -> tuple[Version, Version, list[str]]:
    """Choose a table that both have. If there is none, keep the columns that mean the same in either."""
    if has_encoded_images(old.manifest) != has_encoded_images(new.manifest):
        encoded = old if has_encoded_images(old.manifest) else new
        raise InputError(
            f"only {encoded.folder}@{encoded.manifest.version} has output.images: encoded, and encoded images cannot "
            "be compared with pixels.\nBuild a copy of it with --set output.images=pixels, and compare that."
        )
    if table := next((each for each in _whole_tables(old.manifest) if each in _whole_tables(new.manifest)), None):
        notices = ["the episodes tables are compared, which hold no discounted values"] * (table == "episodes")
        return replace(old, table=table), replace(new, table=table), notices
    n_step = (old if old.table == "transitions" else new).manifest.spec["returns"]["n_step"]
    unlike = {"discount", "truncated", "step_index", *(("reward", "terminated") if n_step > 1 else ())}
    only = frozenset(name for name in {*old.columns} & {*new.columns} - unlike if not name.startswith("next_"))
    old, new = replace(old, only=only), replace(new, only=only)
    notice = f"one has only transitions and the other only episodes, so these are compared: {', '.join(new.columns)}"
    return old, new, [notice]


def without_shared(old: Version, new: Version) -> tuple[tuple[Version, Version], int]:
    """Leave out the shards that both have, such as a nightly dataset's earlier days, and count their transitions."""

    def identity(shard: Shard) -> tuple[object, ...]:
        return shard.table, shard.split, shard.day, shard.checksum

    shared = set(map(identity, old.shards)) & set(map(identity, new.shards)) if old.names.agree(new.names) else set()
    skipped = [frozenset(shard for shard in each.shards if identity(shard) in shared) for each in (old, new)]
    return (replace(old, skipped=skipped[0]), replace(new, skipped=skipped[1])), sum(map(old.transitions, skipped[0]))


def _whole_tables(manifest: Manifest) -> list[str]:
    return [table for table in TABLES if table in manifest.schemas and not manifest.days_without(table)]
