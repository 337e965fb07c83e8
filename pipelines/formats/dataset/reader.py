"""This module opens published datasets as a build's input, with an input split for each shard of their episodes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from rlprep.arrays import take
from rlprep.errors import InputError, listing
from rlprep.pipelines.codecs.damage import DamageError, library_decoding, reading
from rlprep.pipelines.formats.dataset.features import UNSEEN
from rlprep.pipelines.formats.dataset.recipe import Recipe
from rlprep.pipelines.formats.dataset.rows import ALWAYS_READ, EpisodeRows, columns_of
from rlprep.pipelines.kernels.hashing import hash_values
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import Flags, Hashes, Ints, offsets_of, plain, to_numpy
from rlprep.pipelines.sources.base import Chunk, File, InputSplit, Source, Wanted
from rlprep.pipelines.sources.datasets import MANIFEST
from rlprep.pipelines.sources.locations import ask_each
from rlprep.pipelines.sources.parquet import ParquetSplit
from rlprep.pipelines.sources.row_groups import OpenParquet
from rlprep.schemas.images import CLIPS, has_encoded_images
from rlprep.schemas.manifest import VERSIONS, Manifest, Shard, read_manifest
from rlprep.schemas.spec import Spec
from rlprep.schemas.tables import FOR_REBUILDS
from rlprep.storage import Folder, open_file


@dataclass(frozen=True)
class ShardSplit(InputSplit):
    unit: ClassVar[str] = "episode"
    is_native = True

    shard: Shard
    recipe: Recipe
    repeated: Hashes  # of this shard's ids that have several rows in the table
    joins_parts: bool  # those rows are parts of one episode, and not episodes of their own
    images: str | None = None  # the build's `output.images`, if the dataset's are encoded

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        every = columns_of(self.recipe)
        columns = {name: column for name, column in every.items() if wanted(name) or name == "mdp_id"}
        needed = {*ALWAYS_READ, *(name for column in columns.values() for name in column.stored)}
        constants = {"split": self.shard.split, "ds": self.shard.day}
        parquet = OpenParquet(pa.BufferReader(self._checked_bytes()), "ns")
        names = [name for name in self.recipe.stored if name in needed]
        for episodes, numbers, share in self._episodes(parquet, names):
            is_repeated = np.isin(hash_values(episodes["mdp_id"], 0), self.repeated)
            if is_repeated.any() and not self.joins_parts:
                episodes["mdp_id"] = self._ids_of_parts(episodes, is_repeated)
            rows = EpisodeRows(self.recipe, episodes, is_repeated & self.joins_parts)
            made = {name: column.make(rows) for name, column in columns.items()}
            for name, value in constants.items():
                if value and name not in every and wanted(name):
                    made[name] = pa.repeat(value, len(rows.owner))
            notices = [
                f'some values of the feature "{name}" had no column in the dataset, and are read as "{UNSEEN}"'
                for name in rows.with_unseen
            ]
            yield Chunk(pa.table(made), numbers[rows.owner], share, split=self.shard.split, notices=notices)

    def _episodes(self, parquet: OpenParquet, names: list[str]) -> Iterator[tuple[Arrays, Ints, float]]:
        """Yield runs of episodes, with their numbers in the shard and the share of it that has been read."""
        names = [*names, CLIPS] if self.images else names
        for chunk in ParquetSplit(self.path, self.size).read(parquet, names):
            assert isinstance(chunk.rows, pa.Table)
            episodes = {name: plain(chunk.rows[name]) for name in names}
            if not self.images:
                yield episodes, chunk.positions - 1, chunk.share
                continue
            from rlprep.pipelines.formats.dataset.images import with_images

            with reading(self.path):
                for position, one in zip(chunk.positions, with_images(episodes, self.images == "encoded"), strict=True):
                    yield one, np.array([position - 1]), position / self.shard.rows

    def _checked_bytes(self) -> pa.Buffer:
        with open_file(self.path) as file, reading(self.path):
            data = file.read_buffer()
            if xxhash.xxh3_128_hexdigest(data) != self.shard.checksum:
                raise DamageError("its checksum differs from the one in the dataset's manifest")
        return data

    def _ids_of_parts(self, episodes: dict[str, pa.Array], is_repeated: Flags) -> pa.Array:
        starts = offsets_of(to_numpy(episodes["length"]))[:-1]
        firsts = take(episodes["sequence_number"].flatten(), starts).cast(pa.string())
        apart = pc.binary_join_element_wise(episodes["mdp_id"], *filter(None, [self.shard.day]), firsts, "#")
        return pc.if_else(is_repeated, apart, episodes["mdp_id"])


def open_source(files: list[File], spec: Spec) -> Source | None:
    versions = {file.root: int(found[1]) for file in files if (found := MANIFEST.search(file.path))}
    if not versions:
        return None
    if others := [file.path for file in files if not file.path.startswith(f"{file.root}/{VERSIONS}/")]:
        raise InputError(f"the input holds both a published dataset and logs: {listing(others, 3)}.\nName one of them.")
    input_splits: list[InputSplit] = []
    defaults, splits, notices = list[dict[str, Any]](), list[str](), list[str]()
    for root, version in versions.items():
        folder = Folder(root)
        manifest = read_manifest(folder, version)
        recipe = Recipe.of(folder, manifest, spec)
        own = _input_splits(folder, manifest, recipe)
        defaults.append(recipe.defaults(manifest, spec) | {"output": {}})
        if has_encoded_images(manifest):
            images = spec.output.images if "images" in spec.output.model_fields_set else "encoded"
            own, defaults[-1]["output"] = [replace(each, images=images) for each in own], {"images": images}
        _check_candidates(folder, recipe, spec)
        notices += _notices(folder, manifest, recipe, spec, own)
        input_splits += own
        splits += manifest.splits
    own_splits = tuple(dict.fromkeys(splits)) if len(set(splits)) > 1 else ()
    return Source("dataset", input_splits, _shared(list(versions), defaults), own_splits, notices)


def _input_splits(folder: Folder, manifest: Manifest, recipe: Recipe) -> list[ShardSplit]:
    """An id has several rows if a joined log's chain broke, or if its steps lie in several days or splits."""
    shards, episodes = manifest.shards_of("episodes"), manifest.spec["episodes"]
    paths = [folder.locate(shard.path) for shard in shards]
    has_cuts = episodes["continuing"] and bool(manifest.spec["splits"].get("time"))
    may_repeat = (episodes["joined"] or has_cuts or len(manifest.runs) > 1) and bool(recipe.layout.ids)
    hashes = ask_each(_id_hashes, paths) if may_repeat else [np.zeros(0, np.uint64)] * len(paths)
    every = np.sort(np.concatenate([np.zeros(0, np.uint64), *hashes]))
    repeated = np.unique(every[1:][every[1:] == every[:-1]])
    # The steps before a time cut are not in the dataset, so the parts on its two sides do not join up.
    joins_parts = episodes["continuing"] and not has_cuts
    return [
        ShardSplit(path, shard.bytes, shard, recipe, _among(own, repeated), joins_parts)
        for path, shard, own in zip(paths, shards, hashes, strict=True)
    ]


def _among(hashes: Hashes, ascending: Hashes) -> Hashes:
    return (
        hashes[ascending.take(ascending.searchsorted(hashes), mode="clip") == hashes] if len(ascending) else ascending
    )


def _id_hashes(path: str) -> Hashes:
    with open_file(path) as file, reading(path), library_decoding():
        return hash_values(plain(pq.ParquetFile(file).read(["mdp_id"])["mdp_id"]), 0)


def _check_candidates(folder: Folder, recipe: Recipe, spec: Spec) -> None:
    is_lost = recipe.has_possible and "raw_action" in recipe.stored and FOR_REBUILDS not in recipe.stored
    if is_lost and spec.columns.possible_actions:
        raise InputError(
            f"{folder} was begun by an earlier release, which stored its possible actions only normalized.\n"
            "Set columns.possible_actions: null to go without them, or build from the raw logs."
        )


def _notices(folder: Folder, manifest: Manifest, recipe: Recipe, spec: Spec, own: list[ShardSplit]) -> Iterator[str]:
    stored, now = manifest.spec, spec.model_dump(mode="json")
    yield (
        f"read version {manifest.version} of the dataset {folder}; it holds only the rows, columns and features that "
        "its build published, with its filters, joins and rewards applied"
    )
    shaping = [("returns", key) for key in now["returns"]] + [("features", "normalize"), ("features", "method")]
    differing = [
        f"{section}.{key}: {str(stored[section][key]).lower()}"
        for section, key in shaping
        if stored[section].get(key, now[section][key]) != now[section][key]
        and key not in getattr(spec, section).model_fields_set
    ]
    if stored["seed"] != spec.seed and "seed" not in spec.model_fields_set:
        differing.append(f"seed: {stored['seed']}")
    if differing:
        yield f"the dataset's own settings are not taken over; to keep them, set {listing(differing)}"
    if FOR_REBUILDS not in recipe.stored and recipe.has_numbers:
        yield (
            "the dataset was begun by an earlier release, and lacks the numbers and possible actions of closing rows; "
            "each is taken to lie one tick after its last step, and to allow every action"
        )
    if cut := [name for name, length in recipe.layout.id_lengths.items() if length > 1 and name not in recipe.kept]:
        yield (
            f"the dataset holds only the last entries of {listing(cut)}, so their ids may get other numbers; "
            "to keep the numbers, set features.from to the dataset"
        )
    if stored["episodes"]["joined"]:
        yield (
            "the dataset's log was joined; its chains are read as episodes, so episode_value comes from their steps "
            "and not from a timeline, and a chain's last step has no next action"
        )
    if any(len(each.repeated) and not each.joins_parts for each in own):
        yield "some ids have several episodes in the dataset; each is read as ID#[DAY#]FIRST_SEQUENCE_NUMBER"


def _shared(roots: list[str], defaults: list[dict[str, dict[str, Any]]]) -> dict[str, Any]:
    """Return the defaults that all datasets have. Their columns must agree, and names that differ are ranked anew."""
    first = defaults[0]
    for root, own in zip(roots, defaults, strict=True):
        differing = [f"columns.{key}" for key, value in own["columns"].items() if first["columns"][key] != value]
        differing += ["actions"] * (own["actions"].keys() != first["actions"].keys())
        differing += ["output.images"] * (own["output"] != first["output"])
        if differing:
            raise InputError(
                f"the datasets {roots[0]} and {root} differ in {listing(differing)}.\nBuild from one at a time."
            )
    return {
        section: {key: value for key, value in keys.items() if all(own[section].get(key) == value for own in defaults)}
        for section, keys in first.items()
    }
