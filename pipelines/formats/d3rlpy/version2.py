"""This module reads the dumps of d3rlpy 2, which hold `observations_N`, `actions_N` and so on for each episode N."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, takewhile
from typing import Any

import numpy as np

from rlprep.pipelines.codecs.damage import DamageError, library_decoding, reading, whole_number
from rlprep.pipelines.formats.flat_arrays import are_whole
from rlprep.pipelines.formats.hdf5 import Stored, deferred, member, open_hdf5, read_leaf
from rlprep.pipelines.sources.base import File
from rlprep.pipelines.sources.episodic.episode import Episode, episode_metadata, step_metadata
from rlprep.pipelines.sources.episodic.source import EpisodeSplit, ranges
from rlprep.pipelines.sources.episodic.trees import decoded, length, reshaped
from rlprep.schemas.spec import Spec

_COLUMNS = ("observations", "actions", "rewards", "terminated")


def is_dump(names: set[str]) -> bool:
    return {"num_episodes", "columns", "version"} <= names


def input_splits(files: list[File], prefix_of: Callable[[str], str], spec: Spec) -> list[EpisodeSplit]:
    counts = {file: _count_episodes(file.path) for file in files}
    is_discrete = spec.actions.kind != "features" and all(_has_ids(file.path, counts[file]) for file in files)
    return [
        EpisodeSplit(file.path, size, partial(_episodes, file.path, prefix_of(file.path), run, is_discrete))
        for file, episodes in counts.items()
        for run, size in ranges([file.size / max(episodes, 1)] * episodes)
    ]


def _count_episodes(path: str) -> int:
    with open_hdf5(path) as file, reading(path):
        stated = whole_number(reshaped(read_leaf(_array(file, "num_episodes"))).item())
        with library_decoding():
            stored = sum(name.startswith("terminated_") for name in file)
        if stated != stored:
            raise DamageError(f"it holds {stored:,} episodes, and num_episodes is {stated:,}")
    return stored


def _has_ids(path: str, episodes: int) -> bool:
    """Return whether each action is one whole number, which is how d3rlpy itself tells that they are discrete."""
    with open_hdf5(path) as file:
        for number in range(episodes):
            with reading(path, f"episode {number}"):
                actions = _field(file, "actions", number)
                if isinstance(actions, dict) or actions.shape[1:] not in ((), (1,)) or not are_whole(actions):
                    return False
    return True


def _episodes(path: str, prefix: str, run: range, is_discrete: bool) -> Iterator[Episode]:
    with open_hdf5(path) as file:
        with reading(path):
            listed = read_leaf(_array(file, "columns"))
            # A subclass of d3rlpy's Episode may store more.
            others = [str(name) for name in listed.tolist() if name not in _COLUMNS]
        for done, number in enumerate(run, 1):
            with reading(path, f"episode {number}"):
                observation, action = (deferred(_field(file, name, number)) for name in _COLUMNS[:2])
                action, rewards = decoded(action), read_leaf(_array(file, f"rewards_{number}"))
                terminated = bool(reshaped(read_leaf(_array(file, f"terminated_{number}"))))
                if is_discrete:
                    action = reshaped(action, -1).astype(np.int64)
                elif isinstance(action, np.ndarray) and action.ndim == 1 and action.dtype.kind in "biu":
                    action = action.astype(np.float32)
                more = {name: _field(file, name, number) for name in others}
                single = {name: each for name, each in more.items() if isinstance(each, Stored) and not each.shape}
                steps: dict[str, Any] = {"reward": reshaped(rewards, -1)}
                steps |= step_metadata({name: deferred(each) for name, each in more.items() if name not in single})
                metadata = episode_metadata({name: _as_one_entry(each) for name, each in single.items()}, steps)
            name, taken = f"{prefix}{number}", action if length(action) else None
            yield Episode(
                name, number, done / len(run), observation, taken, terminated, not terminated, steps, metadata
            )


def _as_one_entry(stored: Stored) -> Any:
    value = read_leaf(stored)
    return value.reshape(1) if isinstance(value, np.ndarray) else value


def _field(file: Any, name: str, number: int) -> Stored | dict[str, Stored]:
    """Return one field of an episode. The parts of a tuple are stored as `name_N_0`, `name_N_1` and so on."""
    if (whole := member(file.id, f"{name}_{number}")) is not None:
        return whole
    parts = takewhile(bool, (member(file.id, f"{name}_{number}_{place}") for place in count()))
    return {str(place): part for place, part in enumerate(parts)} or _array(file, f"{name}_{number}")


def _array(file: Any, name: str) -> Stored:
    if not isinstance(found := member(file.id, name), Stored):
        raise DamageError(f'it lacks the array "{name}"')
    return found
