"""This module makes a source of rows from a format's functions that read episodes."""

import json
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar

import pyarrow as pa

from rlprep.errors import InputError, listing
from rlprep.pipelines.codecs.damage import library_decoding, reading
from rlprep.pipelines.sources.base import CHUNK_BYTES, SPLIT_BYTES, Chunk, File, InputSplit, Source, Wanted
from rlprep.pipelines.sources.episodic.episode import LARGE_METADATA, STEP_ROLES, Episode
from rlprep.pipelines.sources.episodic.large_metadata import LargeMetadata, size_of
from rlprep.pipelines.sources.episodic.rows import StepTable, order
from rlprep.pipelines.sources.episodic.selection import Selection
from rlprep.pipelines.sources.episodic.shapes import Shapes
from rlprep.pipelines.sources.episodic.trees import length
from rlprep.schemas.limits import MAX_FEATURES, MAX_JSON_ARRAY_BYTES
from rlprep.schemas.spec import Spec
from rlprep.storage import open_file

_SAMPLE_EPISODES, _SAMPLE_STEPS, _SAMPLE_BYTES = 16, 2000, 4 << 20


@dataclass(frozen=True)
class EpisodeSplit(InputSplit):
    unit: ClassVar[str] = "episode"

    read: Callable[[], Iterator[Episode]]
    split: str | None = None
    shapes: Shapes | None = None  # set by `make_source`, as are the next two
    selection: Selection = field(default_factory=Selection)
    large: LargeMetadata = field(default_factory=LargeMetadata)

    def episodes(self) -> Iterator[Episode]:
        """Yield the episodes with the fields that the spec uses decoded."""
        return (self.selection.decode(episode, self.path) for episode in self.read())

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        assert self.shapes is not None
        needed = cache(lambda name: name in ("observation", "action") or wanted(name))
        rows, done, share = StepTable(self.shapes, needed, self.selection), 0.0, 0.0
        for episode in self.episodes():
            rows.add(self.large.set_aside(episode, needed(LARGE_METADATA)), self.place(episode.number))
            share = episode.share
            if rows.bytes >= CHUNK_BYTES:
                yield from self._cut(rows, done, share)
                rows, done = StepTable(self.shapes, needed, self.selection), share
        if rows.bytes or rows.notices:
            yield from self._cut(rows, done, 1.0)

    def _cut(self, rows: StepTable, share_before: float, share: float) -> Iterator[Chunk]:
        """Yield the collected rows as chunks of bounded size, since one long episode can fill many."""
        table, positions = rows.finish()
        if self.split:
            table = table.append_column("split", pa.repeat(self.split, len(table)))
        total = max(1, len(table))
        size = -(-total // max(1, rows.bytes // CHUNK_BYTES))
        for start in range(0, total, size):
            stop = min(start + size, total)
            reached = share_before + (share - share_before) * stop / total
            yield Chunk(
                table[start:stop],
                positions[start:stop],
                reached,
                split=self.split,
                notices=[*rows.notices],
                filler=0 if start else rows.filler,
            )


def make_source(
    name: str,
    input_splits: Sequence[EpisodeSplit],
    spec: Spec,
    *,
    defaults: dict[str, dict[str, Any]] | None = None,
    notices: Sequence[str] = (),
    free: dict[str, pa.DataType] | None = None,
) -> Source:
    """Return a source whose columns, shapes and default spec follow from its first episode.

    `free` gives the types of episode metadata that the first episode may lack.
    """
    given = defaults or {}
    implied = {"observations": ["observation"]} | given.get("columns", {})
    selection, observations = Selection.of(spec, implied), implied["observations"]
    sample = _first_episodes(name, (replace(each, selection=selection) for each in input_splits), notices)
    large = LargeMetadata.of((episode for episode, _ in sample), spec)
    (first, origin), notices = sample[0], [*notices, *large.notices]
    shapes = Shapes.of(large.set_aside(first, is_wanted=False), origin, large.types(free or {}))
    for column in ("observation", "action"):
        if not shapes.parts(column):
            raise InputError(f"{origin} has no {column} that can be read.\nLog it as arrays or text.")
    observation = shapes.kinds.get(("observation",))
    is_flat = observation and observation.is_numeric and len(observation.shape) < 2
    kept = [column for column in shapes.columns if column not in (*observations, *STEP_ROLES, "last_reward")]
    merged: dict[str, dict[str, Any]] = {
        "columns": {
            "state_features": "observation"
            if observation and is_flat and 0 < observation.size <= MAX_FEATURES
            else None,
            "observations": observations,
            "keep": kept,
            "per_episode": [column for column in kept if column in shapes.per_episode],
            "reward": "reward" if shapes.parts("reward") else None,
            **({"discount": "discount"} if shapes.parts("discount") else {}),
        },
        "actions": _action_defaults(shapes, notices),
    }
    for section, keys in given.items():
        merged[section] = merged.get(section, {}) | keys
    if spec.actions.model_fields_set:
        del merged["actions"]  # its keys exclude each other

    splits = tuple(dict.fromkeys(input_split.split for input_split in input_splits if input_split.split))
    if splits and ("train" not in splits or not all(input_split.split for input_split in input_splits)):
        notices.append(f"The input's own splits ({listing(splits)}) are not used: they lack train, or some data.")
        splits = ()
    input_splits = [
        replace(
            input_split, shapes=shapes, selection=selection, large=large, split=input_split.split if splits else None
        )
        for input_split in input_splits
    ]
    return Source(name, input_splits, merged, splits, notices)


def _first_episodes(
    name: str, input_splits: Iterable[EpisodeSplit], notices: Sequence[str]
) -> list[tuple[Episode, str]]:
    """Return the first episode that has a step, and a few more if it has metadata, each with its place."""
    sample, steps, size = [], 0, 0
    for input_split in input_splits:
        for episode in input_split.episodes():
            if episode.action is None:
                continue
            sample.append((episode, input_split.place(episode.number)))
            size += size_of([episode.observation, episode.metadata])
            steps += length(episode.action)
            is_enough = len(sample) == _SAMPLE_EPISODES or steps >= _SAMPLE_STEPS or size >= _SAMPLE_BYTES
            if is_enough or not episode.metadata:
                return sample
    if sample:
        return sample
    reasons = "".join(f" {notice}" for notice in notices[:3])
    raise InputError(f"the {name} input holds no episode with a step.{reasons}\nCheck input.path.")


def _action_defaults(shapes: Shapes, notices: list[str]) -> dict[str, Any]:
    parts = shapes.parts("action")
    whole = parts.get(("action",))
    if whole and whole.is_numeric and len(whole.shape) < 2:
        return {}
    if whole and not whole.is_numeric and whole.dtype == pa.string():
        return {"open": True}
    layout, start = [], 0
    for path in order(parts):
        if not parts[path].is_numeric:
            raise InputError(
                f'"{".".join(path)}" is {parts[path]} in {shapes.origin}, which cannot be part of an action vector.\n'
                "Log the action as numbers of a fixed shape, or as one text."
            )
        layout.append(f"{start}:{start + parts[path].size} is {'.'.join(path)} ({parts[path]})")
        start += parts[path].size
    notices.append(f"The action is concatenated: {', '.join(layout)}.")
    return {}


def folder_of(file: File) -> str:
    return posixpath.dirname(file.path)


def id_prefixes(files: Iterable[File]) -> Callable[[str], str]:
    """Return a function that gives a path below the input's root, as a prefix that keeps datasets' ids apart."""
    root = posixpath.commonprefix([f"{root.rstrip('/')}/" for root in {file.root for file in files}])
    return lambda path: f"{path}/"[root.rfind("/") + 1 :]


def ranges(sizes: Sequence[float]) -> Iterator[tuple[range, int]]:
    """Group episodes of these sizes into input splits, and yield each one's range of episodes and its bytes."""
    start, total = 0, 0.0
    for stop, size in enumerate(sizes, 1):
        total += size
        if total >= SPLIT_BYTES or stop == len(sizes):
            yield range(start, stop), round(total)
            start, total = stop, 0.0


def read_json(path: str) -> Any:
    with reading(path), library_decoding(), open_file(path) as file:
        if file.size() > MAX_JSON_ARRAY_BYTES:
            raise InputError(f"{path} is larger than {MAX_JSON_ARRAY_BYTES >> 20} MB.\nShare it among several folders.")
        return json.loads(file.read())


def about(**stated: Any) -> dict[str, str]:
    return {key: value for key, value in stated.items() if value and isinstance(value, str)}
