"""This module reads trajectories in memory: objects with `obs`, `acts`, `terminal`, and perhaps `rews` and `infos`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError
from rlprep.infos import encode_info
from rlprep.pipelines.codecs.damage import DamageError, library_decoding
from rlprep.pipelines.formats.imitation.reader import ending
from rlprep.pipelines.sources.base import Source
from rlprep.pipelines.sources.episodic.episode import Episode
from rlprep.pipelines.sources.episodic.source import EpisodeSplit, make_source, ranges
from rlprep.pipelines.sources.episodic.trees import Tree, as_leaf, leaves, length, reshaped, stack
from rlprep.schemas.spec import Spec


def open_source(data: Sequence[Any], spec: Spec) -> Source:
    """Return a source that holds the trajectories as plain arrays, since their class may not exist on a worker."""
    episodes = []
    for number, trajectory in enumerate(data):
        try:
            episodes.append(_episode(number, trajectory, spec.episodes.time_limit))
        except DamageError as error:
            raise InputError(
                f"data, episode {number} cannot be read: {error}.\n"
                "Give each trajectory obs and acts, as arrays or dicts of arrays, and terminal."
            ) from None
    rewarded = ["reward" in episode.steps for episode in episodes]
    if len(set(rewarded)) > 1:
        raise InputError(
            f"in data, episode {rewarded.index(True)} has rewards and episode {rewarded.index(False)} has none.\n"
            "Give every trajectory rews, or none."
        )
    if any("info" in episode.steps for episode in episodes):
        for episode in episodes:
            episode.steps.setdefault("info", pa.repeat("{}", 0 if episode.action is None else length(episode.action)))
    sizes = [sum(leaf.nbytes for _, leaf in leaves({"": each.observation, **each.steps})) for each in episodes]
    input_splits = [
        EpisodeSplit("data", size, partial(_shared, episodes[run.start : run.stop])) for run, size in ranges(sizes)
    ]
    return make_source("trajectories", input_splits, spec)


def _shared(episodes: list[Episode]) -> Iterator[Episode]:
    return (replace(episode, share=done / len(episodes)) for done, episode in enumerate(episodes, 1))


def _episode(number: int, trajectory: Any, limit: int | None) -> Episode:
    for name in ("obs", "acts", "terminated" if hasattr(trajectory, "terminated") else "terminal"):
        if not hasattr(trajectory, name):
            raise DamageError(f"it has no {name}")
    observation, action = _tree(trajectory.obs), _tree(trajectory.acts)
    count, steps, last_info = length(action), dict[str, Tree](), None
    if (rewards := getattr(trajectory, "rews", None)) is not None:
        steps["reward"] = reshaped(as_leaf(_array(rewards)), -1)
    if (infos := getattr(trajectory, "infos", None)) is not None and _size(infos):
        listed = list(infos)
        steps["info"], last_info = pa.array(map(encode_info, listed), pa.string()), listed[-1]
    if hasattr(trajectory, "terminated"):
        terminated, notices = bool(_array(trajectory.terminated).ravel()[-1:].any()), list[str]()
    else:
        terminated, notices = ending(bool(reshaped(_array(trajectory.terminal))), last_info, count, limit)
    action = action if count else None
    return Episode(str(number), number, 1.0, observation, action, terminated, not terminated, steps, {}, notices)


def _tree(values: Any) -> Tree:
    """Return a tree of arrays from an array, a mapping such as imitation's DictObs, or a list of each step's value."""
    if hasattr(values, "items"):
        return {str(name): _tree(part) for name, part in values.items()}
    if not _size(values):
        return np.empty(0)
    if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object):
        return stack(list(values))
    if not (array := _array(values)).ndim:
        raise DamageError("it has a single value in place of one for each step")
    return as_leaf(array)


def _size(values: Any) -> int:
    with library_decoding():
        return len(values)


def _array(values: Any) -> np.ndarray:
    with library_decoding():
        return np.asarray(values)
