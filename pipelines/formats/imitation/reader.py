"""This module reads imitation's trajectories from a Hugging Face folder, from Parquet or from the older .npz."""

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlprep.errors import InputError, listing
from rlprep.infos import decode_info
from rlprep.pipelines.codecs.damage import DamageError, entry, library_decoding, reading
from rlprep.pipelines.formats.arrays import npz
from rlprep.pipelines.formats.arrays.stored import StoredArray
from rlprep.pipelines.sources.base import File, Source
from rlprep.pipelines.sources.episodic.episode import Episode
from rlprep.pipelines.sources.episodic.known_layouts import wants_plain_arrays
from rlprep.pipelines.sources.episodic.source import EpisodeSplit, about, folder_of, id_prefixes, make_source, read_json
from rlprep.pipelines.sources.episodic.trees import as_leaf, decoded, from_arrow, is_list
from rlprep.schemas.spec import Spec
from rlprep.storage import open_file

TIME_LIMIT_KEY = "TimeLimit.truncated"
_UNMARKED = (
    f'Episodes that are terminal with no "{TIME_LIMIT_KEY}" in their last info count as terminated. '
    "If some ended at a time limit, set episodes.time_limit."
)
_NPZ_ARRAYS = ("obs", "acts", "indices", "terminal")
_PARQUET_BATCH = 8  # trajectories


def open_source(files: list[File], spec: Spec) -> Source | None:
    prefix_of = id_prefixes(files)
    by_path, limit = {file.path: file for file in files}, spec.episodes.time_limit
    input_splits: list[EpisodeSplit] = []
    notices, stated, unread = [], [], []
    for file in files:
        folder = folder_of(file)
        if file.path.endswith("/state.json") and f"{folder}/dataset_info.json" in by_path:
            with reading(f"{folder}/dataset_info.json"):
                info = read_json(f"{folder}/dataset_info.json")
                if not {"obs", "acts"} <= (entry(info, "features", dict | None, None) or {}).keys():
                    continue
                stated.append(
                    about(**{key: info.get(key) for key in ("description", "homepage", "citation", "license")})
                )
            input_splits += _folder_splits(folder, prefix_of(folder), by_path, limit)
        elif file.path.endswith(".npz"):
            names = npz.array_names(file.path)
            if not names.issuperset(_NPZ_ARRAYS) or wants_plain_arrays(spec, ("obs", "acts", "rews")):
                unread.append(file.name)
                continue
            if "infos" in names:
                notices.append("The infos of an .npz file are pickled, and reading them could run code: left out.")
            read = partial(_npz_episodes, file.path, prefix_of(file.path), limit)
            input_splits.append(EpisodeSplit(file.path, file.size, read))
        elif file.path.endswith(".parquet") and spec.input.format == "imitation":
            read = partial(_table_episodes, file.path, prefix_of(file.path), limit)
            input_splits.append(EpisodeSplit(file.path, file.size, read))
    if not input_splits:
        return None
    unread += [file.name for file in files if file.path.endswith(".pkl")]
    if unread:
        notices.append(f"These files are pickles or have another layout, and are not read: {listing(unread)}.")
    defaults = {"about": stated[0]} if stated and stated.count(stated[0]) == len(stated) else {}
    return make_source("imitation", input_splits, spec, defaults=defaults, notices=list(dict.fromkeys(notices)))


def ending(terminal: bool, last_info: Any, steps: int, limit: int | None) -> tuple[bool, list[str]]:
    """Return whether a trajectory terminated, and any notice. imitation sets `terminal` at a time limit too."""
    if isinstance(last_info, dict) and TIME_LIMIT_KEY in last_info:
        return terminal and not last_info[TIME_LIMIT_KEY], []
    if limit is not None:
        return terminal and steps < limit, []
    return terminal, [_UNMARKED] * terminal


def _folder_splits(folder: str, prefix: str, by_path: dict[str, File], limit: int | None) -> Iterator[EpisodeSplit]:
    with reading(f"{folder}/state.json"):
        listed = entry(read_json(f"{folder}/state.json"), "_data_files", list)
        paths = [f"{folder}/{entry(each, 'filename', str)}" for each in listed]
    parent, _, name = folder.rpartition("/")
    is_split = f"{parent}/dataset_dict.json" in by_path and re.fullmatch(r"\w+", name, re.ASCII)
    for shard, path in enumerate(paths):
        if path not in by_path:
            raise InputError(f"{path} is missing, though state.json lists it.\nCopy the dataset again.")
        read = partial(_table_episodes, path, f"{prefix}{shard}/" if len(paths) > 1 else prefix, limit)
        yield EpisodeSplit(path, by_path[path].size, read, name if is_split else None)


class _Stream(io.RawIOBase):
    """This stream gives Arrow no more than the file holds, as Python bytes, since Arrow's pool would keep them."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._file.read(min(size, self._file.size() - self._file.tell()))


def _batches(path: str) -> Iterator[tuple[pa.RecordBatch, float]]:
    """Yield a file's record batches, each with the share of the file that has been read by its end."""
    with open_file(path) as file:
        if path.endswith(".parquet"):
            with reading(path), library_decoding():
                stored, done = pq.ParquetFile(file), 0
                for batch in stored.iter_batches(_PARQUET_BATCH):
                    done += len(batch)
                    yield batch, done / stored.metadata.num_rows
            return
        with reading(path, "byte 0"), library_decoding():
            batches = iter(pa.ipc.open_stream(_Stream(file)))
        while True:
            start = file.tell()
            with reading(path, f"byte {start:,}"), library_decoding():
                batch = next(batches, None)
                if batch is None:
                    # Arrow takes a file that is cut between two batches for a whole one.
                    if file.read_at(9, start) != b"\xff\xff\xff\xff\0\0\0\0":
                        raise DamageError("it has no end mark")
                    return
                batch.validate(full=True)
            yield batch, file.tell() / file.size()


def _table_episodes(path: str, prefix: str, limit: int | None) -> Iterator[Episode]:
    number, before = 0, 0.0
    for batch, reached in _batches(path):
        with reading(path, f"episode {number}"):
            with library_decoding():
                columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            for name in ("obs", "acts", *({"rews", "infos"} & columns.keys())):
                if not is_list(entry(columns, name).type):
                    raise DamageError(f'"{name}" does not hold a list for each trajectory')
            terminal = entry(columns, "terminal")
        for row in range(len(batch)):
            with reading(path, f"episode {number}"):
                fields = {name: _entries(columns[name], row) for name in ("obs", "acts", "rews") if name in columns}
                steps = {"reward": decoded(from_arrow(fields["rews"]))} if "rews" in fields else {}
                count, last_info = len(fields["acts"]), None
                if "infos" in columns and count:
                    infos = _entries(columns["infos"], row)
                    with library_decoding():
                        steps["info"] = infos.cast(pa.string())
                    text = (len(infos) and steps["info"][-1].as_py()) or ""
                    last_info = decode_info(text) if TIME_LIMIT_KEY in text else None
                terminated, notices = ending(bool(terminal[row].as_py()), last_info, count, limit)
                observation, action = from_arrow(fields["obs"]), decoded(from_arrow(fields["acts"])) if count else None
            share = before + (reached - before) * (row + 1) / len(batch)
            name = f"{prefix}{number}"
            yield Episode(name, number, share, observation, action, terminated, not terminated, steps, {}, notices)
            number += 1
        before = reached


def _entries(column: pa.Array, row: int) -> pa.Array:
    return column.slice(row, 1).flatten()


class _Member:
    """A member is an array in an .npz file, which is read a few rows at a time."""

    def __init__(self, path: str, name: str, array: StoredArray) -> None:
        if array.is_pickled:
            raise InputError(
                f'"{name}" in {path} is pickled, and reading it could run code.\n'
                "If you trust it, load it with imitation and save it again."
            )
        if not array.shape:
            raise DamageError(f'"{name}" is a single value')
        self._array, self.left = array, array.shape[0]

    def next_rows(self, rows: int) -> np.ndarray:
        if not 0 <= rows <= self.left:
            raise DamageError("indices does not fit the other arrays")
        start, self.left = self._array.shape[0] - self.left, self.left - rows
        return self._array.read(start, start + rows)


def _npz_episodes(path: str, prefix: str, limit: int | None) -> Iterator[Episode]:
    with npz.open_arrays(path) as arrays:
        with reading(path):
            members = {name: _Member(path, name, arrays[name,]) for name in (*_NPZ_ARRAYS, "rews") if (name,) in arrays}
            indices, terminal = (members[name].next_rows(members[name].left) for name in ("indices", "terminal"))
            if indices.ndim != 1 or terminal.ndim != 1 or indices.dtype.kind not in "iuf":
                raise DamageError("indices or terminal is not a list of numbers")
            total = members["acts"].left
            counts = np.diff([0, *indices.astype(np.int64), total]).tolist()
            sizes = {"obs": total + len(counts), "rews": total}
            if len(terminal) != len(counts) or any(members[key].left != sizes[key] for key in sizes.keys() & members):
                raise DamageError("indices does not fit the other arrays")
        for number, count in enumerate(counts):
            with reading(path, f"episode {number}"):
                observation = as_leaf(members["obs"].next_rows(count + 1))
                action = as_leaf(members["acts"].next_rows(count)) if count else None
                steps = {"reward": as_leaf(members["rews"].next_rows(count))} if "rews" in members else {}
                terminated, notices = ending(bool(terminal[number]), None, count, limit)
            name, share = f"{prefix}{number}", 1 - members["acts"].left / max(total, 1)
            yield Episode(name, number, share, observation, action, terminated, not terminated, steps, {}, notices)
