"""This module reads a whole dataset into the replay buffers of d3rlpy and TorchRL, episode by episode."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc

from rlprep.errors import InputError, listing, require
from rlprep.loader.actions import ActionForm, ActionOptions
from rlprep.loader.batch import Batch
from rlprep.loader.columns import to_arrow
from rlprep.loader.episodes import Episodes
from rlprep.loader.for_d3rlpy import Episode, Parts, check_actions, episode
from rlprep.loader.keys import observed
from rlprep.loader.stored import StoredSplit

_EPISODES_AT_ONCE = 64
_LOST_DISCOUNTS = "d3rlpy discounts every step by its own gamma, so this dataset's other discounts are not used."


def replay_buffer(data: StoredSplit, observation: Sequence[str] | None) -> Any:
    d3rlpy = require("d3rlpy", "d3rlpy")
    is_discrete = data.manifest.action_kind == "discrete"
    return d3rlpy.dataset.ReplayBuffer(
        d3rlpy.dataset.InfiniteBuffer(),
        episodes=[d3rlpy.dataset.Episode(*each) for each in d3rlpy_episodes(data, observation)],
        # Left to itself, d3rlpy guesses both from the values that it sees.
        action_space=d3rlpy.ActionSpace.DISCRETE if is_discrete else d3rlpy.ActionSpace.CONTINUOUS,
        action_size=len(data.manifest.actions),
    )


def d3rlpy_episodes(data: StoredSplit, observation: Sequence[str] | None = None) -> list[Episode]:
    """Return the episodes that have a transition, from the episodes table or else by chaining the transitions."""
    manifest = data.manifest
    check_actions(manifest.action_kind)
    # Only transitions have the next state that each row of a joined log gave.
    uses_episodes = data.has("episodes") and not (manifest.spec["episodes"]["joined"] and data.has("transitions"))
    stored = data.table("episodes" if uses_episodes else "transitions").schema.names
    ids = [f"{name}_ids" for name in manifest.inferred.get("id_lengths", ())]
    observations = [*manifest.inferred.get("observations", ()), *ids]
    known = [name for name in ("state_features", *observations) if name in stored]
    if not known:
        raise InputError("d3rlpy needs observations.\nBuild with columns.state_features or columns.observations.")
    paths = (
        [observation] if isinstance(observation, str) else observation or observed(observations, dict.fromkeys(known))
    )
    states = [name for name in known if any(_is_within(path, name) for path in paths)] or known
    _check_rows(data)
    if "reward" not in stored:
        warnings.warn("these are demonstrations, and d3rlpy needs rewards, so each is 0.", stacklevel=4)
    read = _from_episodes if uses_episodes else _from_transitions
    episodes = read(data, states, paths, [name for name in ("reward", "discount") if name in stored])
    return [each for each in episodes if each.terminated or len(each.actions) > 1]


def _from_episodes(data: StoredSplit, states: list[str], paths: Sequence[str], values: list[str]) -> Iterator[Episode]:
    is_uneven = data.manifest.spec["returns"]["clock"] != "steps"
    columns = [*states, *values, "action", "terminated"]
    episodes = Episodes(data.table("episodes"), data.manifest, False)
    for batch in episodes.batches(_EPISODES_AT_ONCE, shuffle=False, columns=columns):
        parts = _picked({name: batch[name] for name in states}, paths)
        for row, terminated in enumerate(batch.terminated.tolist()):
            if "discount" in batch:
                is_uneven |= bool((batch.discount[row][: batch.length[row] - terminated] < 1).any())
            seen = {name: part[row] for name, part in parts.items()}
            seen = {name: np.array([None]) if isinstance(part, list) else part for name, part in seen.items()}
            yield episode(seen, batch.action[row], batch.reward[row] if "reward" in batch else None, terminated)
    if is_uneven:
        warnings.warn(_LOST_DISCOUNTS, stacklevel=6)


def _from_transitions(
    data: StoredSplit, states: list[str], paths: Sequence[str], values: list[str]
) -> Iterator[Episode]:
    returns = data.manifest.spec["returns"]
    if returns["n_step"] > 1:
        raise InputError(
            f"d3rlpy needs single steps, and these transitions cover up to {returns['n_step']}.\n"
            'Build again with: --set "output.tables=[transitions, episodes]"'
        )
    columns = [*states, *(f"next_{name}" for name in states), *values, "action", "terminated", "truncated"]
    rows, is_last = _by_episode(data, columns, {})
    now, then = (_picked({name: rows[prefix + name] for name in states}, paths) for prefix in ("", "next_"))
    if "discount" in rows and not np.allclose(rows.discount[~rows.terminated], returns["gamma"]):
        warnings.warn(_LOST_DISCOUNTS, stacklevel=6)
    for name, part in now.items():
        if part.dtype != object:  # a row's next state must be the state of the row that stands for it
            is_last[:-1] |= (then[name][:-1] != part[1:]).any(axis=tuple(range(1, part.ndim)))
    for start, stop in pairwise([0, *(np.flatnonzero(is_last) + 1).tolist()]):
        seen = {name: np.concatenate([part[start:stop], then[name][stop - 1 : stop]]) for name, part in now.items()}
        rewards = rows.reward[start:stop] if "reward" in rows else None
        yield episode(seen, rows.action[start:stop], rewards, bool(rows.terminated[stop - 1]))


def tensordict(data: StoredSplit, columns: Sequence[str] | None, form: ActionOptions) -> Any:
    require("tensordict", "torchrl")
    _check_rows(data)
    rows, is_last = _by_episode(data, columns, form)
    rows["collector"] = {"traj_ids": np.cumsum(is_last) - is_last}
    return rows.to_tensordict()


def _by_episode(data: StoredSplit, columns: Sequence[str] | None, form: ActionOptions) -> tuple[Batch, np.ndarray]:
    """Return all transitions with each episode's in order, and flags for the rows that no next step follows."""
    table = data.table("transitions")
    # An id that returns on a later day is another episode, whose numbers may start again.
    days = np.unique([group.shard.day or "" for group in table.groups], return_inverse=True)[1]
    keys = table.to_arrow(["mdp_id", "sequence_number", "step_index"])
    keys = keys.add_column(1, "day", to_arrow(days.astype(np.int32).repeat(np.diff(table.edges))))
    places = np.asarray(pc.sort_indices(keys, [(key, "ascending") for key in keys.column_names])).astype(np.int64)
    own = table.take(places, ["mdp_id", "step_index", "terminated", "truncated", "step"])
    is_last = (own["terminated"] | own["truncated"]) & (own["step"] == 1)
    is_last[:-1] |= (own["mdp_id"][1:] != own["mdp_id"][:-1]) | (own["step_index"][1:] != own["step_index"][:-1] + 1)
    is_last[-1] = True
    names = table.names(columns)
    return ActionForm.choose(table.schema, data.manifest, names, **form)(table.take(places, names)), is_last


def _check_rows(data: StoredSplit) -> None:
    if not len(data):
        raise InputError("there are no transitions to hand over.\nChoose a split, or days, with rows.")


def _picked(columns: Mapping[str, Any], paths: Sequence[str]) -> Parts:
    """Return the parts of these columns that lie at or below the dotted paths, in the order of the paths."""
    parts = dict(_leaves(columns))
    if unknown := [path for path in paths if not any(_is_within(name, path) for name in parts)]:
        raise InputError(f"the observation has no part {unknown[0]!r}.\nChoose among: {listing(parts)}.")
    return {name: part for path in paths for name, part in parts.items() if _is_within(name, path)}


def _leaves(columns: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in columns.items():
        yield from _leaves(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [(prefix + name, value)]


def _is_within(path: str, parent: str) -> bool:
    return f"{path}.".startswith(f"{parent}.")
