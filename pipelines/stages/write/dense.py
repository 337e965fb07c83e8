"""Turns sparse rows into the columns of the published tables."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from rlprep.arrays import keep, take
from rlprep.pipelines.actions.base import ActionSpace, Choices, FittedActions
from rlprep.pipelines.decode.layout import Layout, Tokens, passed
from rlprep.pipelines.kernels.dense import DenseFeatures, vectors
from rlprep.pipelines.kernels.ids import IndexedIds
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import Segments, is_list, lists, owners, to_numpy, unlist
from rlprep.pipelines.stages.write.rebuilds import for_rebuilds
from rlprep.schemas.tables import FOR_REBUILDS
from rlprep.transform.ids import UNSEEN
from rlprep.transform.stored import Fit

_NULLABLE = ("action_probability", "episode_value", "slate_probabilities")
_NUMBERS = pa.list_(pa.float32())


@dataclass(frozen=True)
class ColumnRules:
    layout: Layout
    actions: ActionSpace
    has_reward: bool  # demonstrations have no reward or value columns


class Densifier:
    format_version = 1  # the oldest format of a dataset that can hold its columns

    @staticmethod
    def check(layout: Layout) -> list[str]:
        """Raise `InputError` if these columns cannot be written, and else return any notices."""
        return []

    def __init__(self, rules: ColumnRules, fit: Fit, tokens: Tokens) -> None:
        self._rules = rules
        self.clamped = Counter[tuple[str, str]]()  # values of states and chosen actions, by space and feature
        self._state = DenseFeatures(fit.state_features or [], tokens["state"])
        self._action = DenseFeatures(fit.action_features or [], tokens["action"])
        self._raw = {
            name: DenseFeatures([replace(each, type=None, possible_values=None) for each in features], tokens[space])
            for name, space, features in (
                ("state_features", "state", fit.state_features), ("action", "action", fit.action_features),
            )
            if features and any(each.type for each in features)
        }  # fmt: skip
        self._ids = {name: IndexedIds.index(fit.ids[name]) for name in rules.layout.id_lengths}
        self.unseen = Counter[str]()  # the ids of states that are stored as 1, by column
        id_of = {name: place for place, name in enumerate(fit.actions or [])}
        ids = np.array([id_of.get(name, -1) for name, _ in tokens["action"]], np.int64)
        self._fitted = FittedActions(self._action, ids, len(id_of), fit.news.unlaunched)

    def row_bytes(self, rows: Arrays) -> np.ndarray:
        """Estimate how large each row is once it is dense."""
        count, action_bytes = len(rows["id"]), 5 * len(self._action.space.columns)
        extra = sum(column.nbytes for name, column in rows.items() if "." in name) // max(count, 1)
        if not self._rules.actions.is_packed:  # an open action may be a long text
            choices = ("action", "next_action", "possible", "possible_next")
            extra += sum(_text_bytes(rows[name]) for name in choices if name in rows) // max(count, 1)
        copies = 2 if "next_action" in rows else 1
        extra += copies * 8 * sum(self._rules.layout.id_lengths.values())
        sizes = np.full(
            count, 60 + extra + copies * (5 * len(self._state.space.columns) + self._fitted.count + action_bytes)
        )
        for name in ("action", "next_action", "possible", "possible_next"):
            if name in rows and is_list(rows[name].type):
                sizes += unlist(rows[name])[0] * (action_bytes or 16)
        return sizes

    def transitions(self, rows: Arrays) -> pa.Table:
        self._count_clamped(rows)
        rules, terminated = self._rules, to_numpy(rows["terminated"])
        columns = {"mdp_id": rows["id"], "sequence_number": rows["number"], "step_index": rows["step_index"]}
        if "state" in rows:
            columns |= self._state.columns("state_features", rows["state"], rows["id"])
            columns |= self._state.columns("next_state_features", rows["next_state"], rows["id"])
        for name, ids in self._ids.items():
            columns[f"{name}_ids"] = self._id_column(name, rows)
            columns[f"next_{name}_ids"] = vectors(ids.matrix(rows[f"next_ids.{name}"]))
        following = Choices("next_", rows["next_action"], rows.get("possible_next"), terminated, rows["id"])
        columns |= self._choices(rows) | rules.actions.columns(following, self._fitted)
        columns["action_probability"] = _probabilities(rows)
        for name, column in rules.actions.by_position(rows, columns.get("action")).items():
            columns[name] = column.cast(_NUMBERS)
        values = (
            ("reward", "discount", "episode_value", "episode_value_complete") if rules.has_reward else ("discount",)
        )
        columns |= {name: rows[name] for name in (*values, "step", "time_diff", "terminated", "truncated")}
        columns["not_terminal"] = pa.array(~terminated)
        nullable = (*_NULLABLE, "next_action") if rules.actions.has_null_next else _NULLABLE
        required = {name for name in columns if not name.startswith(nullable)} | {"episode_value_complete"}
        for name in rules.layout.passed.names:
            columns[name] = rows[passed(name)]
            if name in rules.layout.observations:
                columns[f"next_{name}"] = rows[f"next.{name}"]
        schema = pa.schema([pa.field(name, column.type, name not in required) for name, column in columns.items()])
        return pa.Table.from_arrays(list(columns.values()), schema=schema)

    def episodes(self, entries: Arrays) -> pa.Table:
        """Return one row for each episode. `entries` are its steps in order, and then its final state if it has one."""
        self._count_clamped(entries)
        rules, is_step = self._rules, ~to_numpy(entries["final"])
        episodes = Segments(np.cumsum(to_numpy(entries["first"])))
        lengths = episodes.count(is_step)[episodes.starts]
        observed = {"state", *(passed(name) for name in rules.layout.observations)}
        steps = {name: keep(column, is_step) for name, column in entries.items() if name not in observed}

        states: Arrays = {name: entries[passed(name)] for name in rules.layout.observations}
        own = {"sequence_number": steps["number"], **self._choices(steps), "action_probability": _probabilities(steps)}
        if "state" in entries:
            states = self._state.columns("state_features", entries["state"], entries["id"]) | states
        for name in self._ids:
            states |= {f"{name}_ids": self._id_column(name, entries), f"raw_{name}_ids": entries[f"ids.{name}"]}
        for name, raw in self._raw.items():
            side, packed = (states, entries["state"]) if name == "state_features" else (own, steps["action"])
            side[f"raw_{name}"] = raw.columns(name, packed, entries["id"])[name]
        if rules.has_reward:
            own["reward"] = steps["reward"]
        for name, column in rules.actions.by_position(steps, own.get("action")).items():
            own[name] = column if name == "slate_rewards" else column.cast(_NUMBERS)  # rewards stay float64 here
        if "discount" in steps:
            own["discount"] = steps["discount"].fill_null(1.0).cast(pa.float32())
        own |= {
            name: steps[passed(name)] for name in rules.layout.passed.names if name not in rules.layout.observations
        }

        terminated = to_numpy(entries["terminated"])[episodes.starts]
        columns = {"mdp_id": take(entries["id"], episodes.starts), "length": lengths}
        if rules.has_reward:
            columns["total_reward"] = np.bincount(owners(lengths), to_numpy(steps["reward"]), len(lengths)).astype(
                np.float64
            )
        columns |= {"terminated": terminated, "truncated": ~terminated, "has_final_state": episodes.lengths > lengths}
        columns |= {name: lists(column, episodes.lengths) for name, column in states.items()}
        columns |= {name: lists(column, lengths) for name, column in own.items()}
        if rules.layout.stores_for_rebuilds:
            columns[FOR_REBUILDS] = for_rebuilds(
                entries, episodes, rules.actions, self._fitted, self._raw.get("action")
            )
        return pa.table(columns)

    def _id_column(self, name: str, rows: Arrays) -> pa.Array:
        numbers = self._ids[name].matrix(rows[f"ids.{name}"])
        self.unseen[name] += int(np.count_nonzero(numbers == UNSEEN))
        return vectors(numbers)

    def _count_clamped(self, rows: Arrays) -> None:
        for space, features in (("state", self._state), ("action", self._action)):
            if space in rows:
                self.clamped.update({(space, name): n for name, n in features.count_clamped(rows[space]).items()})

    def _choices(self, rows: Arrays) -> Arrays:
        choices = Choices("", rows["action"], rows.get("possible"), np.zeros(len(rows["id"]), bool), rows["id"])
        return self._rules.actions.columns(choices, self._fitted)


def _text_bytes(column: pa.Array) -> int:
    return _text_bytes(column.flatten()) if is_list(column.type) else column.nbytes * pa.types.is_string(column.type)


def _probabilities(rows: Arrays) -> pa.Array:
    return rows.get("probability", pa.nulls(len(rows["id"]))).cast(pa.float32())
