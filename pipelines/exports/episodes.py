"""This module streams a dataset's episodes as raw arrays, and counts what other formats cannot hold."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rlprep.arrays import take
from rlprep.errors import InputError, listing
from rlprep.images.index import each_with_pixels
from rlprep.pipelines.actions import action_space
from rlprep.pipelines.codecs.damage import library_decoding, reading
from rlprep.pipelines.exports import values
from rlprep.pipelines.exports.days import exported_manifest
from rlprep.pipelines.exports.observations import Observations
from rlprep.pipelines.exports.slates import SlatePadding
from rlprep.pipelines.sources.episodic.trees import Path, Tree, cut, grow, to_numpy
from rlprep.schemas.images import CLIPS, has_encoded_images, with_pixels
from rlprep.schemas.tables import decode_schema, id_columns
from rlprep.storage import Folder

_NOT_METADATA = re.compile(
    r"mdp_id|length|total_reward|terminated|truncated|has_final_state|for_rebuilds|reward|discount"
    r"|(raw_)?(state_features|action)(_presence)?"
)
_DROPPED_ACTIONS = "truncated episodes have no final observation, so their last action and its reward are left out"
_DROPPED_EPISODES = "of those episodes had no other step, and are left out"
REPEATED = "terminated episodes have no final observation, so their last one is repeated in its place"
_ABSENT = "states or actions lack some features, which are written as 0"
_JOINED = (
    "This is a joined log. Where its rows chain, a step's next observation is the next row's state, even if the step "
    "logged another."
)


@dataclass(frozen=True)
class Episode:
    """An exported episode has T steps and T + 1 observations. Its text is held in arrays of objects."""

    id: str
    observation: Tree
    action: np.ndarray
    reward: np.ndarray | None
    discount: np.ndarray | None
    terminated: bool
    steps: dict[str, Tree]  # metadata: T entries
    metadata: dict[str, Tree]  # one entry


@dataclass(frozen=True)
class Report:
    episodes: dict[str, int]  # by split
    steps: dict[str, int]
    notices: list[str]


class Export:
    def __init__(
        self,
        folder: Folder,
        name: str,
        observation: Sequence[str],
        holds_bytes: bool,
        days: str | None = None,
        only_metadata: Sequence[str] | None = None,
    ) -> None:
        self.manifest = manifest = exported_manifest(folder, days)
        self.name = name
        self.about = {key: value for key, value in manifest.spec.get("about", {}).items() if value}
        self.notices: list[str] = (
            [_JOINED] if manifest.spec["episodes"]["joined"] and manifest.inferred.get("number") else []
        )
        self.counts: Counter[str] = Counter()  # by the rest of the sentence that reports it
        self._folder, self._holds_bytes = folder, holds_bytes
        self._written: dict[str, Counter[str]] = {"episodes": Counter(), "steps": Counter()}

        self.schema = schema = decode_schema(manifest.schemas["episodes"])
        if has_encoded_images(manifest):
            schema = with_pixels(schema)
        self._encoded = {each.name for each in schema if each.type != self.schema.field(each.name).type}
        self.observations = Observations(manifest, schema, observation, holds_bytes)
        self.action_values = self._action_values()
        self._pad: Callable[[dict[str, pa.Array]], dict[str, pa.Array]] = dict
        if action_space(manifest.action_kind).is_slate:
            slates = (each["action"] for each in self.tables(None, ["action"]))
            self._pad = SlatePadding(manifest.action_kind, slates, self.action_values)
            self.notices += self._pad.notices
            self.action_values = None  # a slate is a vector, and not one discrete action
        self._action = "raw_action" if "raw_action" in schema.names else "action"
        self._per_episode = set(manifest.spec["columns"].get("per_episode", ()))
        observed = {*manifest.inferred.get("observations", ()), *id_columns(manifest.inferred.get("id_lengths", ()))}
        stored = [name for name in schema.names if name not in observed]
        stored = [name for name in stored if only_metadata is None or name in only_metadata]
        self.metadata, self.as_json = self._survey([name for name in stored if not _NOT_METADATA.fullmatch(name)])
        core = ["mdp_id", "terminated", "has_final_state", "reward", "discount", self._action, "action_presence"]
        self._columns = [name for name in schema.names if name in (*core, *self.observations.columns, *self.metadata)]
        if as_json := [".".join(path) for path in (*self.observations.as_json, *sorted(self.as_json))]:
            self.notices.append(f"These fit no array of a fixed shape, and are written as JSON: {listing(as_json)}.")

    def splits(self) -> Iterator[tuple[str, Iterator[Episode]]]:
        """Yield the name and the episodes of each split that has an episode to write."""
        for split in self.manifest.splits:
            episodes = self._episodes(split)
            if first := next(episodes, None):
                yield split, chain([first], episodes)
            else:
                self.notices.append(f"The split {split} has no episode to write.")
        if not self._written["episodes"]:
            raise InputError(
                f"no episode of {self._folder} has a step with a next observation, so there is nothing to export.\n"
                "Log each episode's final state, or set episodes.unflagged: terminated."
            )

    def count_written(self, split: str, steps: int) -> None:
        self._written["episodes"][split] += 1
        self._written["steps"][split] += steps

    def report(self) -> Report:
        counted = [f"{count:,} {what}." for what, count in self.counts.items() if count]
        return Report(dict(self._written["episodes"]), dict(self._written["steps"]), [*counted, *self.notices])

    def _action_values(self) -> np.ndarray | None:
        """Return the number to write for each discrete action: the integer that was logged, or else its id."""
        names = self.manifest.actions
        if not action_space(self.manifest.action_kind).has_ids:
            return None
        pads_with_item = "-1" in names and action_space(self.manifest.action_kind).is_slate
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names) and not pads_with_item:
            return np.array([int(name) for name in names], np.int64)
        self.notices.append(f"Actions are written as ids. From 0, they stand for: {listing(names)}.")
        return np.arange(len(names))

    def tables(self, split: str | None, columns: list[str]) -> Iterator[dict[str, pa.Array]]:
        """Yield these columns of the episodes table, a row group at a time.

        Encoded images come as pixels, an episode at a time, unless their clips are among the columns.
        """
        decodes = not self._encoded.isdisjoint(columns) and CLIPS not in columns
        columns = [*columns, CLIPS] if decodes else columns
        for shard in self.manifest.shards_of("episodes", split):
            with reading(self._folder.locate(shard.path)), library_decoding(), self._folder.open(shard.path) as file:
                stored = pq.ParquetFile(file, page_checksum_verification=True)
                for group in range(stored.num_row_groups):
                    for batch in stored.read_row_group(group, columns).to_batches():
                        table = {name: batch[name] for name in columns}
                        yield from map(self._pad, each_with_pixels(table) if decodes else [table])

    def _survey(self, names: list[str]) -> tuple[list[str], set[Path]]:
        """Return the metadata columns that hold anything logged, and the paths of their parts that need JSON."""
        informative, shapes, as_json = set(), dict[Path, Any](), set()
        for table in self.tables(None, names):
            for name, column in table.items():
                if _is_informative(name, column):
                    informative.add(name)
                for path, part in values.parts(self._entries(name, column), (name,)):
                    shape = None if values.needs_json(part.type, self._holds_bytes) else values.shape_of(part)
                    if shape is None or shapes.setdefault(path, shape) != shape:
                        as_json.add(path)
        return [name for name in names if name in informative], {path for path in as_json if path[0] in informative}

    def _episodes(self, split: str) -> Iterator[Episode]:
        for table in self.tables(split, self._columns):
            for episode in self._decode(table):
                self.count_written(split, len(episode.action))
                yield episode

    def _decode(self, table: dict[str, pa.Array]) -> Iterator[Episode]:
        observation = self.observations.decode(table)
        action = values.as_array(table[self._action].flatten())
        action = action if self.action_values is None else self.action_values[action]
        numbers = {name: table[name].flatten() for name in ("reward", "discount") if name in table}
        numbers = {name: to_numpy(column.fill_null(1)) for name, column in numbers.items()}
        for name in {"state_features_presence", "action_presence"} & table.keys():
            present = to_numpy(table[name].flatten())
            self.counts[_ABSENT] += int((~present.all(axis=tuple(range(1, present.ndim)))).sum())

        lengths = pc.list_value_length(table[self._action]).to_numpy()
        has_final, terminated = to_numpy(table["has_final_state"]), to_numpy(table["terminated"])
        step_edges, state_edges = (np.append(0, each.cumsum()).tolist() for each in (lengths, lengths + has_final))
        steps = self._decode_metadata(table)
        metadata = {name: steps.pop(name) for name in list(steps) if name in self._per_episode}

        for at, (name, (start, stop)) in enumerate(zip(table["mdp_id"].to_pylist(), pairwise(step_edges), strict=True)):
            states = cut(observation, state_edges[at], state_edges[at + 1])
            if not has_final[at] and terminated[at]:
                self.counts[REPEATED] += 1
                states = _with_last_repeated(states)
            elif not has_final[at]:
                stop -= 1
                self.counts[_DROPPED_ACTIONS] += 1
                self.counts[_DROPPED_EPISODES] += start == stop
            if start < stop:
                reward, discount = (cut(numbers, start, stop).get(key) for key in ("reward", "discount"))
                rest = cut(steps, start, stop), cut(metadata, at, at + 1)
                yield Episode(name, states, action[start:stop], reward, discount, bool(terminated[at]), *rest)

    def _decode_metadata(self, table: dict[str, pa.Array]) -> dict[str, Tree]:
        flat = {}
        for name in self.metadata:
            if name in self._per_episode and _changes(table[name]):
                raise InputError(f'"{name}" changes within an episode.\nRemove it from columns.per_episode.')
            for path, part in values.parts(self._entries(name, table[name]), (name,)):
                flat[path] = values.as_json(part) if path in self.as_json else values.as_array(part)
        return grow(flat)

    def _entries(self, name: str, column: pa.Array) -> pa.Array:
        """Return a value for each step, or for each episode if the column describes whole episodes."""
        steps = _filled(name, column.flatten())
        return take(steps, _first_steps(column)) if name in self._per_episode else steps


def _first_steps(column: pa.Array) -> np.ndarray:
    lengths = pc.list_value_length(column).to_numpy()
    return lengths.cumsum() - lengths


def _changes(column: pa.Array) -> bool:
    """Return whether a later step differs from its episode's first. A null does not: large values are stored once."""
    steps = column.flatten()
    firsts = np.repeat(_first_steps(column), pc.list_value_length(column).to_numpy())
    later = np.flatnonzero(to_numpy(steps.is_valid()) & (firsts != np.arange(len(steps))))
    own, first = take(steps, later), take(steps, firsts[later])
    return not own.equals(first) and not np.array_equal(values.as_json(own), values.as_json(first))  # NaN is unequal


def _filled(name: str, steps: pa.Array) -> pa.Array:
    fillers = {"info": "{}", "action_probability": float("nan")}
    return steps.fill_null(fillers[name]) if name in fillers else steps


def _is_informative(name: str, column: pa.Array) -> bool:
    """Return whether a column holds anything logged. Some are stored even where the log had nothing for them."""
    steps = column.flatten()
    if name == "sequence_number":
        lengths = pc.list_value_length(column).to_numpy()
        return bool((to_numpy(steps) != np.arange(len(steps)) - np.repeat(lengths.cumsum() - lengths, lengths)).any())
    if name == "possible_actions_mask":
        return not to_numpy(steps).all()
    if name == "info":
        return bool(pc.any(pc.not_equal(steps, "{}")).as_py())
    if name == "action_index":
        return bool((to_numpy(steps) >= 0).any())
    return steps.null_count < len(steps)


def _with_last_repeated(tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {name: _with_last_repeated(branch) for name, branch in tree.items()}
    return np.concatenate([tree, tree[-1:]])
