"""This module lays episodes out as d3rlpy holds them. It does not need d3rlpy.

d3rlpy keeps as many observations as actions. Of an episode that did not terminate, the last observation only ends the
last transition, so a known final state gets a step of its own, whose action and reward are never trained on.
"""

from typing import NamedTuple

import numpy as np

from rlprep.errors import InputError

Parts = dict[str, np.ndarray]  # of an observation, by their dotted paths
_CHANNELS = (1, 3, 4)


class Episode(NamedTuple):
    """These are the fields of d3rlpy's `Episode`."""

    observations: np.ndarray | list[np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool


def episode(states: Parts, actions: np.ndarray, rewards: np.ndarray | None, terminated: bool) -> Episode:
    """Convert T actions and rewards, with T states or T + 1."""
    steps = len(actions)
    size = steps if terminated else len(next(iter(states.values())))
    actions = actions.reshape(steps, -1).astype(np.int64 if actions.ndim == 1 else np.float32)
    padded = np.zeros((size, 1), np.float32)
    padded[:steps, 0] = 0 if rewards is None else rewards
    seen = _observations({name: part[:size] for name, part in states.items()})
    return Episode(seen, actions[np.minimum(np.arange(size), steps - 1)], padded, terminated)


def _observations(parts: Parts) -> np.ndarray | list[np.ndarray]:
    """Return each image with its channels first, then all other numbers as one vector. One array stands alone."""
    arrays, vectors = [], []
    for name, part in parts.items():
        if part.dtype.kind not in "biuf":
            raise InputError(
                f"d3rlpy takes numbers of a fixed shape, and the observation {name} is not.\n"
                "Pick other parts with observation=[...], or with --observation."
            )
        if part.ndim == 4:
            arrays.append(np.ascontiguousarray(np.moveaxis(part, 3, 1) if has_channels_last(part) else part))
        elif part.ndim == 3 and part.dtype == np.uint8:
            arrays.append(part[:, None].copy())
        else:
            vectors.append(part.reshape(len(part), -1))
    arrays += [np.concatenate(vectors, axis=1, dtype=np.float32)] if vectors else []
    return arrays[0] if len(arrays) == 1 else arrays


def has_channels_last(images: np.ndarray) -> bool:
    return images.ndim == 4 and images.shape[3] in _CHANNELS and images.shape[1] not in _CHANNELS


def check_actions(kind: str, library: str = "d3rlpy") -> None:
    if kind not in ("discrete", "features"):
        raise InputError(
            f"{library} takes one action id or one vector for each step, and these actions are of the kind {kind!r}.\n"
            "Train from the loader's batches, or build without actions.open and actions.slate."
        )
