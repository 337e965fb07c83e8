"""This module reads envlogger logs. A log is a folder with metadata.riegeli and a subfolder for each shard."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from rlprep.errors import InputError
from rlprep.infos import encode_info
from rlprep.pipelines.codecs.damage import DamageError, reading
from rlprep.pipelines.codecs.riegeli.file import RiegeliFile
from rlprep.pipelines.formats.envlogger.values import (
    NOT_A_STEP,
    decode_data,
    decode_datum,
    decode_each,
    deferred_tree,
    stacked,
    step_columns,
)
from rlprep.pipelines.sources.base import File, Source
from rlprep.pipelines.sources.episodic import freeform
from rlprep.pipelines.sources.episodic.episode import Episode, column_for
from rlprep.pipelines.sources.episodic.source import (
    EpisodeSplit,
    folder_of,
    id_prefixes,
    make_source,
    ranges,
)
from rlprep.pipelines.sources.episodic.trees import Deferred, Tree, leaves, reshaped, squeezed, stack
from rlprep.schemas.spec import Spec

_FIRST, _LAST = 0, 2
_SHARD_FILES = ("steps", "step_offsets", "episode_index", "episode_metadata")


@dataclass(frozen=True)
class _Entry:
    """An entry describes one episode, as its shard's index lists it."""

    id: str
    number: int
    records: int
    metadata: dict[str, Any]


class _Steps(NamedTuple):
    """These are the columns of an episode's records. All but the step types are still encoded."""

    kinds: Sequence[Any]
    rewards: Sequence[bytes]
    discounts: Sequence[bytes]
    observations: Sequence[bytes]
    actions: Sequence[bytes]
    infos: Sequence[bytes]


def open_source(files: list[File], spec: Spec) -> Source:
    prefix_of = id_prefixes(files)
    shards: dict[str, dict[str, File]] = defaultdict(dict)
    for file in files:
        name = posixpath.basename(file.path).removesuffix(".riegeli")
        if file.path.endswith(".riegeli") and name in _SHARD_FILES:
            shards[folder_of(file)][name] = file
    counts = {folder_of(file): 0 for file in files if file.path.endswith("/metadata.riegeli")}

    input_splits: list[EpisodeSplit] = []
    entries, notices = [], []
    for folder, shard in sorted(shards.items()):
        log = posixpath.dirname(folder)
        if log not in counts:
            raise InputError(f"{folder} is an envlogger shard with no metadata.riegeli above it.\nName the whole log.")
        if missing := [name for name in _SHARD_FILES if name not in shard]:
            raise InputError(f"{folder} lacks {missing[0]}.riegeli.\nCopy the shard again, or leave it out.")
        offsets = _integers(shard["step_offsets"].path)
        if not len(offsets):
            size = shard["steps"].size
            lost = f"has {size:,} bytes of steps but no index" if size else "is empty"
            notices.append(f"{folder} {lost}, as when a writer dies before it closes. Its episodes are lost.")
            continue
        indexed = _index(shard, len(offsets), prefix_of(log), counts[log])
        counts[log] += len(indexed)
        entries += indexed
        input_splits += _splits(shard["steps"], offsets, indexed)
    return make_source("envlogger", input_splits, spec, notices=notices, free=_type_metadata(entries))


def _integers(path: str) -> np.ndarray:
    parts = [np.empty(0, np.int64)]
    for position, record in RiegeliFile(path).records():
        with reading(path, f"byte {position:,}"):
            values = np.asarray(decode_datum(record))
            if values.dtype.kind not in "iu":
                raise DamageError("a record of its index does not hold integers")
            parts.append(values.astype(np.int64).ravel())
    return np.concatenate(parts)


def _index(shard: dict[str, File], records: int, prefix: str, count_before: int) -> list[_Entry]:
    index_path, metadata_path = shard["episode_index"].path, shard["episode_metadata"].path
    with reading(index_path):
        index = reshaped(_integers(index_path), -1, 2).tolist() or [[0, -1]]
        lengths = np.diff([*(start for start, _ in index), records]).tolist()
        if index[0][0] != 0 or min(lengths) < 1:
            raise DamageError(f"it does not fit the {records:,} steps of step_offsets.riegeli")
    stored, entries = dict(RiegeliFile(metadata_path).records()), []
    for number, ((_, position), length) in enumerate(zip(index, lengths, strict=True)):
        with reading(metadata_path, f"episode {number}"):
            if position >= 0 and position not in stored:
                raise DamageError(f"it has no record at byte {position:,}")
            metadata = _fields(decode_data(stored[position]) if position >= 0 else None, "episode_metadata")
        name = metadata.get("episode_id")
        name = name.decode(errors="backslashreplace") if isinstance(name, bytes) else name
        entries.append(_Entry(f"{prefix}{count_before + number if name is None else name}", number, length, metadata))
    return entries


def _splits(steps: File, offsets: np.ndarray, entries: list[_Entry]) -> Iterator[EpisodeSplit]:
    # A record's offset is its chunk's plus its place there, so a jump marks the start of a chunk.
    chunk_starts = np.flatnonzero(np.diff(offsets, prepend=-2) != 1)
    starts = np.cumsum([0, *(entry.records for entry in entries)])
    for run, size in ranges([steps.size * entry.records / len(offsets) for entry in entries]):
        first = starts[run.start]
        chunk = chunk_starts[np.searchsorted(chunk_starts, first, side="right") - 1]
        begin, end = int(offsets[chunk]) if chunk else 0, steps.size if run.stop == len(entries) else None
        read = partial(_episodes, steps.path, begin, int(first - chunk), entries[run.start : run.stop], end)
        yield EpisodeSplit(steps.path, size, read)


def _type_metadata(entries: list[_Entry]) -> dict[str, Any]:
    """Return a type for each column of episode metadata, and change the entries to match.

    Fields get their columns' names, absent ones become None, and values with no common type become JSON text.
    """
    types, names = {}, dict.fromkeys(name for entry in entries for name in entry.metadata)
    columns = {name: column_for(name, "episode", names, {"reset_info"}) for name in names}
    for name in names:
        holders = [entry.metadata for entry in entries if entry.metadata.get(name) is not None]
        if holders and freeform.common_type([holder[name] for holder in holders]) is None:
            for holder in holders:
                holder[name] = encode_info(holder[name])
        if holders:
            types[columns[name]] = freeform.common_type([holder[name] for holder in holders])
    for entry in entries:
        for name in [name for name in entry.metadata if columns[name] != name]:
            entry.metadata[columns[name]] = entry.metadata.pop(name)
        entry.metadata.update({name: None for name in types if name not in entry.metadata})
    return types


def _episodes(path: str, begin: int, skip: int, entries: list[_Entry], end: int | None) -> Iterator[Episode]:
    file, total, done = RiegeliFile(path, begin), sum(entry.records for entry in entries), 0
    records = islice(file.records(skip + total), skip, None)
    for entry in entries:
        done += entry.records
        with reading(path, f"episode {entry.number}"):
            stored = [record for _, record in islice(records, entry.records)]
            if len(stored) < entry.records:
                raise DamageError(f"it ends at byte {file.position:,}, before the steps that its index lists")
            steps = _steps(stored)
            # The index lacks the episode that was under way when a writer last flushed.
            starts = [at for at, kind in enumerate(steps.kinds) if at == 0 or kind == _FIRST]
            episodes = [
                _episode(entry, later, done / total, _Steps._make(column[start:stop] for column in steps))
                for later, (start, stop) in enumerate(zip(starts, [*starts[1:], None], strict=True))
            ]
        if done == total and end is not None and file.position < end:
            episodes[-1].notices.append(
                f"{path} ends with {end - file.position:,} bytes that have no index, as when a writer dies before it "
                "closes. Any steps in them are lost."
            )
        yield from episodes


def _steps(records: list[bytes]) -> _Steps:
    step_types, *others = step_columns(records)
    kinds = decode_each(step_types)
    if not all(
        isinstance(kind, int | np.integer) or (isinstance(kind, np.ndarray) and not kind.ndim) for kind in kinds
    ):
        raise DamageError(NOT_A_STEP)
    return _Steps(kinds, *others)


def _episode(entry: _Entry, later: int, share: float, records: _Steps) -> Episode:
    """Return an episode. Each record after the first holds the action, reward and info that led to its observation."""
    infos, observation = decode_each(records.infos), deferred_tree(records.observations)
    metadata: dict[str, Any] = {name: [None if later else value] for name, value in entry.metadata.items()}
    metadata["reset_info"] = Deferred(1, lambda: [None if infos[0] is None else encode_info(infos[0])])
    name = f"{entry.id}+{later}" if later else entry.id
    if len(infos) == 1:
        return Episode(name, entry.number, share, observation, None, False, True, {}, metadata)

    discount = squeezed(stacked(records.discounts[1:], 1.0))
    steps = {"reward": squeezed(stacked(records.rewards[1:], np.nan)), "discount": discount}
    steps["info"] = Deferred(len(infos) - 1, _as_json, infos[1:])
    fields = [_fields(info, "step_metadata") for info in infos[1:]]
    keys = dict.fromkeys(key for step in fields for key in step)
    for key in keys:
        steps[column_for(key, "step", keys, metadata)] = [step.get(key) for step in fields]
    if not all(isinstance(leaf, np.ndarray) for _, leaf in leaves(discount)):
        raise DamageError("a discount is not a number")
    terminated = records.kinds[-1] == _LAST and not any(leaf[-1].any() for _, leaf in leaves(discount))
    action = stacked(records.actions[1:])
    return Episode(name, entry.number, share, observation, action, terminated, not terminated, steps, metadata)


def _as_json(infos: list[Any]) -> Tree:
    return stack(["{}" if info is None else encode_info(info) for info in infos])


def _fields(metadata: Any, name: str) -> dict[str, Any]:
    if isinstance(metadata, dict):
        return {str(key): value for key, value in metadata.items()}
    return {} if metadata is None else {name: metadata}
