"""This module reads Minari datasets, which hold main_data.hdf5 or a folder of Arrow or Parquet for each episode."""

import json
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlprep.errors import InputError
from rlprep.infos import encode_info
from rlprep.pipelines.codecs.damage import DamageError, entry, library_decoding, reading, whole_number
from rlprep.pipelines.codecs.images import decode_images
from rlprep.pipelines.sources.base import File, Source
from rlprep.pipelines.sources.episodic.episode import Episode, episode_metadata, step_metadata
from rlprep.pipelines.sources.episodic.images import Stills
from rlprep.pipelines.sources.episodic.source import (
    EpisodeSplit,
    about,
    folder_of,
    id_prefixes,
    make_source,
    ranges,
    read_json,
)
from rlprep.pipelines.sources.episodic.trees import (
    Deferred,
    Path,
    Tree,
    as_leaf,
    children,
    cut,
    decoded,
    from_arrow,
    grow,
    leaves,
    length,
    reshaped,
    to_numpy,
)
from rlprep.schemas.limits import MAX_ACTIONS
from rlprep.schemas.spec import Spec
from rlprep.storage import open_file

_PART = re.compile(r"(.*)/(\d+)/part-(\d+)\.(?:arrow|parquet)")
_DERIVED = frozenset({"id", "total_steps", *(f"rewards_{name}" for name in ("sum", "mean", "std", "max", "min"))})
_Part: TypeAlias = pa.Table | pq.ParquetFile


@dataclass(frozen=True)
class _Space:
    """A space holds the parts or the shape of a Gymnasium space, which is all that decoding needs."""

    parts: dict[str, "_Space"]
    shape: tuple[int, ...] | None = None

    def part(self, name: str) -> "_Space":
        return self.parts.get(name, _UNKNOWN)


_UNKNOWN = _Space({})


@dataclass(frozen=True)
class _Dataset:
    prefix: str
    observations: _Space
    actions: _Space
    has_rewards: bool
    is_export: bool


def open_source(files: list[File], spec: Spec) -> Source | None:
    prefix_of = id_prefixes(files)
    paths = {file.path for file in files}
    single = {folder_of(file): file for file in files if file.path.endswith("/main_data.hdf5")}
    parted: dict[str, dict[int, list[File]]] = defaultdict(lambda: defaultdict(list))
    for file in sorted(files, key=lambda file: len(file.path)):  # part-2 before part-10
        if (found := _PART.fullmatch(file.path)) and f"{found[1]}/metadata.json" in paths:
            parted[found[1]][int(found[2])].append(file)

    input_splits, action_names, stated = [], [], []
    for folder in sorted({*single, *parted}):
        path = f"{folder}/metadata.json"
        with reading(path):
            metadata = read_json(path) if path in paths else _root_attributes(single[folder].path)
            if folder not in single and not (isinstance(metadata, dict) and "total_episodes" in metadata):
                continue
            count = whole_number(entry(metadata, "total_episodes"))
            dataset, split = _dataset(metadata, prefix_of(folder)), metadata.get("split")
            split = split if isinstance(split, str) and re.fullmatch(r"\w+", split, re.ASCII) else None
            action_names.append(_action_names(metadata))
            stated.append(about(description=metadata.get("description"), homepage=metadata.get("code_permalink")))
        if folder in single:
            file = single[folder]
            _check_count(file.path, _hdf5_numbers(file.path), count)
            for run, size in ranges([file.size / max(count, 1)] * count):
                input_splits.append(
                    EpisodeSplit(file.path, size, partial(_hdf5_episodes, file.path, run, dataset), split)
                )
        else:
            _check_count(folder, set(parted[folder]), count)
            episodes = [parted[folder][number] for number in range(count)]
            for run, size in ranges([sum(file.size for file in parts) for parts in episodes]):
                listed = {number: [file.path for file in episodes[number]] for number in run}
                input_splits.append(EpisodeSplit(folder, size, partial(_arrow_episodes, listed, dataset), split))
    if not stated:
        return None
    defaults: dict[str, Any] = {"about": stated[0]} if stated.count(stated[0]) == len(stated) else {}
    if action_names[0] and action_names.count(action_names[0]) == len(action_names):
        defaults["actions"] = {"names": action_names[0]}
    return make_source("minari", input_splits, spec, defaults=defaults)


def _dataset(metadata: dict[str, Any], prefix: str) -> _Dataset:
    prefix = re.sub(r"(^|(?<=/))data/$", "", prefix)
    if "split" in metadata:  # an export, whose ids already differ between splits
        prefix = re.sub(r"[^/]+/$", "", prefix)
    spaces = [_space(_stored_space(metadata, key)) for key in ("observation_space", "action_space")]
    return _Dataset(prefix, spaces[0], spaces[1], metadata.get("has_rewards") is not False, "split" in metadata)


def _stored_space(metadata: dict[str, Any], key: str) -> Any:
    text = entry(metadata, key, str, "{}")
    with library_decoding():
        return json.loads(text)


def _space(stored: Any) -> _Space:
    parts = entry(stored, "subspaces", dict | list, {})
    named = parts if isinstance(parts, dict) else {str(at): part for at, part in enumerate(parts)}
    with library_decoding():
        flags, choices = np.ravel(stored.get("n", 0)).tolist(), np.shape(stored.get("nvec", 0))
    shapes = {"Box": entry(stored, "shape", list, None), "MultiBinary": flags, "MultiDiscrete": choices}
    sizes = shapes.get(entry(stored, "type", str, ""))
    shape = None if sizes is None else tuple(map(whole_number, sizes))
    return _Space({name: _space(part) for name, part in named.items()}, shape)


def _action_names(metadata: dict[str, Any]) -> list[str] | None:
    """Return the names of a discrete space's actions, including those never taken, or None for any other space."""
    space = _stored_space(metadata, "action_space")
    if space.get("type") != "Discrete" or entry(space, "n", int) > MAX_ACTIONS:
        return None
    return [str(entry(space, "start", int, 0) + at) for at in range(space["n"])]


def _check_count(path: str, numbers: set[int], count: int) -> None:
    if len(numbers) != count or numbers != set(range(count)):
        missing = next(number for number in range(len(numbers) + 1) if number not in numbers)
        problem = f"lacks episode {missing} of" if missing < count else "has more episodes than"
        raise InputError(f"{path} {problem} the {count:,} that its metadata lists.\nCopy or write the dataset again.")


def _root_attributes(path: str) -> dict[str, Any]:
    """Return the attributes of an HDF5 file's root, where Minari kept a dataset's metadata before 0.5."""
    from rlprep.pipelines.formats.hdf5 import open_hdf5

    with open_hdf5(path) as file, reading(path), library_decoding():
        if "total_episodes" not in file.attrs:
            raise InputError(f"{path} can be read only with its metadata.json.\nName the folder that holds both.")
        return dict(file.attrs)


def _hdf5_numbers(path: str) -> set[int]:
    from rlprep.pipelines.formats.hdf5 import open_hdf5

    with open_hdf5(path) as file, reading(path):
        with library_decoding():
            names = list(map(str, file))
        return {whole_number(name.removeprefix("episode_")) for name in names if name.startswith("episode_")}


def _hdf5_episodes(path: str, run: range, dataset: _Dataset) -> Iterator[Episode]:
    from rlprep.pipelines.formats.hdf5 import attributes, datasets, h5py, open_hdf5, read_array, read_leaf

    def deferred(node: Any, space: _Space) -> Tree:
        if isinstance(node, dict):
            named = {name.removeprefix("_index_"): child for name, child in node.items()}
            return {name: deferred(child, space.part(name)) for name, child in named.items()}
        if space.shape and len(space.shape) > 1 and 0 < len(node.shape) <= 2:
            return Deferred(node.shape[0], lambda shape: _images(list(read_array(node)), shape), space.shape)
        return Deferred(node.shape[0], read_leaf, node) if node.shape else None

    with open_hdf5(path) as file:
        for number in run:
            with reading(path, f"episode {number}"):
                with library_decoding():
                    group = file[f"episode_{number}"]
                if not isinstance(group, h5py.Group):
                    raise DamageError("it is not a group of arrays")
                spaces = {"observations": dataset.observations, "actions": dataset.actions}
                fields = deferred(datasets(group.id), _Space(spaces))
                metadata = grow({tuple(key.split("/")): value for key, value in attributes(group, _DERIVED).items()})
                episode = _episode(dataset, number, (number + 1 - run.start) / len(run), fields, metadata)
            yield episode


def _arrow_episodes(listed: dict[int, list[str]], dataset: _Dataset) -> Iterator[Episode]:
    for done, (number, paths) in enumerate(listed.items(), 1):
        metadata_path = f"{posixpath.dirname(paths[0])}/metadata.json"
        with reading(metadata_path):
            stored = read_json(metadata_path)
            if not isinstance(stored, dict):
                raise DamageError("it is not an object")
            metadata = {key: value for key, value in stored.items() if key not in _DERIVED}
        with reading(paths[0], f"episode {number}"):
            episode = _episode(dataset, number, done / len(listed), _arrow_fields(paths, dataset), metadata)
        yield replace(episode, file=paths[0])


def _arrow_fields(paths: list[str], dataset: _Dataset) -> dict[str, Tree]:
    """Return the columns of an episode's files. Each part of the observation is read only if it is used."""
    parts = list(map(_open_part, paths))
    with library_decoding():
        schema = parts[0].schema if isinstance(parts[0], pa.Table) else parts[0].schema_arrow
        kinds = dict(zip(schema.names, schema.types, strict=True))
    columns = _read_columns(parts, [name for name in kinds if name != "observations"])
    rows = len(entry(columns, "actions"))
    # All but the observations and infos are padded with a row.
    fields = {name: from_arrow(entry(columns, name)[:-1]) for name in ("rewards", "terminations", "truncations")}
    fields["observations"] = _observed(
        parts, rows, entry(kinds, "observations"), dataset.observations, ("observations",)
    )
    fields["actions"] = _from_arrow(columns["actions"][:-1], dataset.actions)
    fields["infos"] = _infos(entry(columns, "infos", pa.StructArray)) if "infos" in columns else {}
    return fields


def _observed(parts: list[_Part], rows: int, kind: pa.DataType, space: _Space, path: Path) -> Tree:
    if not isinstance(kind, pa.StructType):
        return Deferred(rows, lambda: _from_arrow(_read_leaf(parts, path), space))
    with library_decoding():  # a name may not be UTF-8
        kinds = {field.name: field.type for field in kind}
    return {name: _observed(parts, rows, inner, space.part(name), (*path, name)) for name, inner in kinds.items()}


def _open_part(path: str) -> _Part:
    with open_file(path) as file:
        stored = pa.BufferReader(file.read_buffer())
    with library_decoding():
        if path.endswith(".parquet"):
            return pq.ParquetFile(stored)
        table = pa.ipc.open_file(stored).read_all()
        table.validate(full=True)
    return table


def _read_columns(parts: list[_Part], names: list[str]) -> dict[str, pa.Array]:
    """Return at least these columns or dotted paths, joined over an episode's files."""
    with library_decoding():
        table = pa.concat_tables(
            part if isinstance(part, pa.Table) else part.read(names, use_threads=False) for part in parts
        )
        return {
            name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for name, column in zip(table.column_names, table.columns, strict=True)
        }


def _read_leaf(parts: list[_Part], path: Path) -> pa.Array:
    array = entry(_read_columns(parts, [".".join(path)]), path[0])
    for name in path[1:]:
        array = entry(children(array), name)
    return array


def _from_arrow(array: pa.Array, space: _Space) -> Tree:
    if isinstance(array.type, pa.StructType):
        return {name: _from_arrow(child, space.part(name)) for name, child in children(array).items()}
    if space.shape is None:
        return from_arrow(array)
    if array.type == pa.binary():
        return _images(array.to_pylist(), space.shape)
    return reshaped(to_numpy(array), len(array), *space.shape)


def _infos(array: pa.StructArray) -> dict[str, Tree]:
    infos: dict[str, Tree] = {}
    for field, child in zip(array.type, children(array).values(), strict=True):
        if isinstance(field.type, pa.StructType):
            infos[field.name] = _infos(child)
        elif field.metadata and b"shape" in field.metadata:
            infos[field.name] = Deferred(len(child), _shaped_info, child, field.metadata[b"shape"].decode("latin-1"))
        else:
            infos[field.name] = child
    return infos


def _shaped_info(array: pa.Array, shape: str) -> Tree:
    sizes = [whole_number(size.strip()) for size in shape.split(",") if size]
    return as_leaf(reshaped(to_numpy(array), len(array), *sizes))


def _images(blobs: list[Any], shape: tuple[int, ...]) -> Stills:
    return Stills(blobs, partial(_pixels, shape))


def _pixels(shape: tuple[int, ...], blobs: Sequence[Any]) -> np.ndarray:
    frames = decode_images(blobs, math.prod(shape[2:]), "minari")
    if blobs and frames.shape[1:3] != shape[:2]:
        raise DamageError(f"its images are {list(frames.shape[1:3])}, in a space of {list(shape)}")
    return reshaped(frames, len(blobs), *shape)


def _episode(dataset: _Dataset, number: int, share: float, fields: dict[str, Tree], stored: dict[str, Any]) -> Episode:
    if any(leaf is None for key in ("observations", "actions") for _, leaf in leaves(entry(fields, key))):
        raise DamageError("it has a single value in place of its observations or actions")
    fields |= {key: decoded(entry(fields, key)) for key in ("actions", "terminations", "truncations")}
    count = length(fields["actions"])
    infos = {path: leaf for path, leaf in leaves(entry(fields, "infos", dict, {})) if leaf is not None}
    # Infos line up with observations, so the first is the reset's and each later one belongs to the step before it.
    at_reset = {path: leaf for path, leaf in infos.items() if len(leaf) == count + 1}
    by_step = grow({path: cut(leaf, int(path in at_reset), None) for path, leaf in infos.items()})
    steps = {"discount": by_step.pop("discount")} if dataset.is_export and "discount" in by_step else {}
    steps |= step_metadata(by_step)
    if dataset.has_rewards:
        steps["reward"] = reshaped(decoded(entry(fields, "rewards")), -1)
    if isinstance(stored.get("seed"), int | np.integer) and stored["seed"] >= 0:
        stored["seed"] = np.uint64(stored["seed"])  # Minari draws seeds from all 64 bits
    name = stored.pop("mdp_id", number)
    values: dict[str, Any] = {key: [value] for key, value in stored.items()}
    if at_reset and not dataset.is_export:
        values.setdefault("reset_info", Deferred(1, _reset_info, at_reset))
    metadata = episode_metadata(values, steps)
    terminated, truncated = (reshaped(fields[key], -1) != 0 for key in ("terminations", "truncations"))
    action = fields["actions"] if count else None
    return Episode(
        f"{dataset.prefix}{name}", number, share, fields["observations"], action, terminated, truncated, steps, metadata
    )


def _reset_info(infos: dict[Path, Any]) -> list[str]:
    return [encode_info(grow({path: _first(decoded(leaf)) for path, leaf in infos.items()}))]


def _first(leaf: Any) -> Any:
    if isinstance(leaf, pa.Array):
        return leaf[0].as_py()
    return leaf[0].item() if leaf.ndim == 1 else leaf[0]
