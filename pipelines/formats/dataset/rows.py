"""This module lays published episodes out as a log: a row for each step, and a closing row where the log had one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import take
from rlprep.pipelines.decode.passthrough import unsized
from rlprep.pipelines.formats.dataset.features import Values
from rlprep.pipelines.formats.dataset.recipe import BEYOND_SLATE, Recipe
from rlprep.pipelines.kernels.segments import (
    Flags,
    Ints,
    is_list,
    lists,
    offsets_of,
    owners,
    pick,
    places,
    sums,
    unlist,
)
from rlprep.pipelines.kernels.segments import to_numpy as flat_numpy
from rlprep.pipelines.sources.episodic.trees import children, to_numpy
from rlprep.schemas.tables import FOR_REBUILDS

Maker = Callable[["EpisodeRows"], pa.Array]


@dataclass(frozen=True)
class Column:
    """This says how one column of the log is made, and from which columns of the episodes table."""

    make: Maker
    stored: tuple[str, ...] = ()


ALWAYS_READ = ("mdp_id", "length", "terminated", "has_final_state", "sequence_number", FOR_REBUILDS)


def columns_of(recipe: Recipe) -> dict[str, Column]:
    """Return all columns of the log by name."""
    stored, rows = recipe.stored, EpisodeRows
    of_state = ("raw_state_features" if "raw_state_features" in stored else "state_features", "state_features_presence")
    of_action = ("raw_action" if "raw_action" in stored else "action", "action_presence")
    columns = {
        "mdp_id": Column(rows.ids),
        "sequence_number": Column(rows.numbers),
        "terminated": Column(rows.terminated),
        "truncated": Column(rows.truncated),
        "action": Column(rows.action, of_action),
    }
    for name in {"length", "total_reward"}.intersection(stored):
        columns[name] = Column(partial(rows.of_episode, name=name), (name,))
    for name in {"reward", "discount", "action_probability", "slate_rewards", "slate_probabilities"}.intersection(
        stored
    ):
        columns[name] = Column(partial(rows.of_step, name=name), (name,))
    if "slate_rewards" in stored and "slate_rewards" not in recipe.kept:
        columns[BEYOND_SLATE] = Column(rows.reward_beyond_slate, ("reward", "slate_rewards"))
    if recipe.has_possible:
        columns["possible_actions"] = Column(
            rows.possible, tuple(name for name in stored if name.startswith("possible_"))
        )
    if "state_features" in recipe.features:
        columns["state_features"] = Column(rows.state, of_state)
        if recipe.logs_next:
            columns["next_state_features"] = Column(rows.final_state, of_state)
    for role in recipe.as_columns:
        make, needs = (rows.action_feature, of_action) if role == "action" else (rows.state_feature, of_state)
        columns |= {name: Column(partial(make, name=name), needs) for name in recipe.features[role].names}
    for name in recipe.layout.observations:
        columns[name] = Column(partial(rows.observation, name=name), (name,))
        if recipe.logs_next:
            columns[f"next_{name}"] = Column(partial(rows.final_observation, name=name), (name,))
    columns |= {name: Column(partial(rows.kept, name=name), (name,)) for name in recipe.kept}
    for name in recipe.layout.id_lengths.keys() - recipe.layout.observations:
        columns[name] = Column(partial(rows.id_feature, name=name), (f"raw_{name}_ids", name))
        if recipe.logs_next:
            columns.setdefault(f"next_{name}", Column(partial(rows.final_id_feature, name=name), (f"raw_{name}_ids",)))
    return dict(sorted(columns.items()))


class EpisodeRows:
    """This makes columns of rows from some episodes. `goes_on` marks those that are parts of a longer one."""

    def __init__(self, recipe: Recipe, episodes: dict[str, pa.Array], goes_on: Flags) -> None:
        self._recipe, self._episodes, self._goes_on = recipe, episodes, goes_on
        self._extras = children(episodes[FOR_REBUILDS]) if FOR_REBUILDS in episodes else {}
        self._entries = cache(lambda name: episodes[name].flatten())
        self._has_ended, has_final = flat_numpy(episodes["terminated"]), flat_numpy(episodes["has_final_state"])
        lengths = flat_numpy(episodes["length"])
        self._is_closed = self._with_closing_row(has_final)
        self.owner, place = owners(lengths + self._is_closed), places(lengths + self._is_closed)
        length = lengths[self.owner]
        self._is_closing, self._is_last = place == length, place == length - 1
        # Each of these holds, for each row, a place among the entries of steps or of states, or -1 for none.
        self._latest_step = offsets_of(lengths)[self.owner] + place - self._is_closing
        self._step = np.where(self._is_closing, -1, self._latest_step)
        state = offsets_of(lengths + has_final)[self.owner] + place
        self._state = np.where(self._is_closing & ~has_final[self.owner], -1, state)
        self._final = np.where(self._is_last & (has_final & ~self._is_closed)[self.owner], state + 1, -1)
        self._latest_state = np.where(self._state < 0, state - 1, state)

    def _with_closing_row(self, has_final: Flags) -> Flags:
        """Mark the episodes whose log had a closing row, as far as that makes a difference."""
        recipe = self._recipe
        is_closed = has_final & (not recipe.logs_next)
        if "time_diff" in self._extras:
            is_closed |= (self._gaps != 1) | flat_numpy(self._extras["has_closing_row_too"])
        if recipe.has_possible:
            is_closed |= flat_numpy(self._final_possible.is_valid())
        return is_closed & ~self._goes_on & recipe.has_numbers

    @cached_property
    def _gaps(self) -> Ints:
        if "time_diff" not in self._extras:
            return np.full(len(self._goes_on), self._recipe.usual_gap)
        return np.maximum(flat_numpy(self._extras["time_diff"]), 1)

    def ids(self) -> pa.Array:
        return self.of_episode("mdp_id")

    def numbers(self) -> pa.Array:
        numbers = flat_numpy(self._entries("sequence_number"))[self._latest_step]
        numbers += self._gaps[self.owner] * self._is_closing
        return pa.array(numbers, pa.timestamp("us", "UTC") if self._recipe.layout.number_is_time else pa.int64())

    def terminated(self) -> pa.Array:
        return pa.array(self._is_last & self._has_ended[self.owner])

    def truncated(self) -> pa.Array:
        return pa.array(self._is_last & ~(self._has_ended | self._goes_on)[self.owner])

    def of_episode(self, name: str) -> pa.Array:
        return take(self._episodes[name], self.owner)

    def of_step(self, name: str) -> pa.Array:
        return _at(self._entries(name), self._step)

    def kept(self, name: str) -> pa.Array:
        """A closing row repeats the last step's value, so that a filter keeps it with its episode."""
        return _at(self._entries(name), self._latest_step)

    def observation(self, name: str) -> pa.Array:
        """A tensor may not be null, so on a closing row with no final state it repeats that of the last step."""
        entries = self._entries(name)
        repeats = "state_features" in self._recipe.features and entries.type != unsized(entries.type)
        return _at(entries, self._latest_state if repeats else self._state)

    def final_observation(self, name: str) -> pa.Array:
        return pick(self._entries(name), self._final)

    def id_feature(self, name: str) -> pa.Array:
        """Return a column of `features.ids`. If it is also kept, the steps have their whole lists in their own type."""
        if name not in self._recipe.kept:
            return _at(self._raw_ids(name, self._recipe.layout.id_lengths[name] > 1), self._state)
        logged = self._entries(name)
        closing = pick(self._raw_ids(name, is_list(logged.type)), self._state[self._is_closing])
        try:
            both = pa.concat_arrays([logged, closing.cast(logged.type)])
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # a list of a fixed size was cut to its last entries
            return self.kept(name)
        return take(both, np.where(self._is_closing, len(logged) + self._is_closing.cumsum() - 1, self._step))

    def final_id_feature(self, name: str) -> pa.Array:
        return pick(self._raw_ids(name, as_lists=True), self._final)

    def _raw_ids(self, name: str, as_lists: bool) -> pa.Array:
        stored = self._entries(f"raw_{name}_ids")
        counts, ids = unlist(stored)
        return stored if as_lists else pick(ids, np.where(counts > 0, counts.cumsum() - 1, -1))

    def state(self) -> pa.Array:
        return _at(self._whole_states, self._state)

    def final_state(self) -> pa.Array:
        return pick(self._whole_states, self._final)

    def state_feature(self, name: str) -> pa.Array:
        return _at(self._states.by_name[name], self._state)

    def action_feature(self, name: str) -> pa.Array:
        return _at(self._actions.by_name[name], self._step)

    def action(self) -> pa.Array:
        if "action" in self._recipe.features:
            return _at(self._actions.whole(), self._step)
        actions, names = self._entries("action"), self._recipe.action_names
        if names is not None and is_list(actions.type):
            counts, ids = unlist(actions)
            actions = lists(take(names, ids), counts)
        elif names is not None:
            actions = take(names, actions)
        return _at(actions, self._step)

    def reward_beyond_slate(self) -> pa.Array:
        counts, items = unlist(self._entries("slate_rewards"))
        return _at(pa.array(flat_numpy(self._entries("reward")) - sums(flat_numpy(items), counts)), self._step)

    def possible(self) -> pa.Array:
        raw = {name: column.flatten() for name, column in self._extras.items() if name.startswith("possible_actions")}
        own = raw or {name: self._entries(name) for name in self._episodes if name.startswith("possible_actions")}
        steps = self._listed(own, "possible_actions")
        if not self._is_closed.any() or self._final_possible.type != steps.type:
            return _at(steps, self._step)
        both = pa.concat_arrays([steps, self._final_possible])
        return take(both, np.where(self._is_closing, len(steps) + self.owner, self._step))

    @cached_property
    def _final_possible(self) -> pa.Array:
        """Return the possible actions in each final state, or null where they are not restricted."""
        name = "possible_next_actions"
        if not any(each.startswith(name) for each in self._extras):
            return pa.nulls(len(self._goes_on))
        listed, names = self._listed(self._extras, name), self._recipe.action_names
        is_unknown = pc.equal(listed.value_lengths(), 0 if names is None else len(names))
        return pick(listed, np.where(flat_numpy(is_unknown), -1, np.arange(len(listed))))

    def _listed(self, stored: dict[str, pa.Array], name: str) -> pa.Array:
        """Return lists of possible actions as they were logged, from their masks or their vectors."""
        recipe = self._recipe
        if recipe.action_names is not None:
            masks = to_numpy(stored[f"{name}_mask"])
            return lists(take(recipe.action_names, masks.nonzero()[1]), masks.sum(axis=1))
        counts, items = unlist(stored[name])
        if "action" in recipe.features:
            presence = stored[f"{name}_presence"].flatten()
            items = recipe.features["action"].of(items, presence, has_raw_presence=True).whole()
        return lists(items, counts)

    @cached_property
    def _states(self) -> Values:
        return self._values("state_features")

    @cached_property
    def _whole_states(self) -> pa.Array:
        return self._states.whole()

    @cached_property
    def _actions(self) -> Values:
        return self._values("action")

    def _values(self, role: str) -> Values:
        raw = self._entries(f"raw_{role}" if f"raw_{role}" in self._episodes else role)
        return self._recipe.features[role].of(raw, self._entries(f"{role}_presence"))

    @property
    def with_unseen(self) -> list[str]:
        """Name the features that were read, and have a value in some row that the dataset does not hold."""
        roles = (role for role in self._recipe.features if f"{role}_presence" in self._episodes)
        return [name for role in roles for name in (self._actions if role == "action" else self._states).with_unseen]


def _at(entries: pa.Array, index: Ints) -> pa.Array:
    """Return the entries at `index`, which ascends but for its -1s. Without closing rows, that is often all of them."""
    is_all = len(index) == len(entries) and np.array_equal(index, np.arange(len(index)))
    return entries if is_all else pick(entries, index)
