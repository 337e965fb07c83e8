"""Sparse rows, as the columns of the published tables."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep, take
from rlprep.errors import InputError, excerpt
from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.kernels.packed import unpack
from rlprep.pipelines.kernels.segments import Flags, Ints, Segments, is_valid, lists, owners, places, to_numpy, unlist
from rlprep.pipelines.stages.plan import Plan
from rlprep.transform.normalization import Feature
from rlprep.transform.space import FeatureSpace, NameClashError
from rlprep.transform.stored import Fit

Arrays = dict[str, pa.Array]
_NULLABLE = ("action_probability", "episode_value")


def vectors(matrix: np.ndarray) -> pa.Array:
    flat = matrix.reshape(-1)
    if matrix.dtype == bool:
        items = pa.Array.from_buffers(pa.bool_(), len(flat), [None, pa.py_buffer(np.packbits(flat, bitorder="little"))])
    else:
        items = pa.array(flat)
    return pa.Array.from_buffers(pa.list_(items.type, matrix.shape[1]), len(matrix), [None], children=[items])


class _Features:
    def __init__(self, features: list[Feature], tokens: list[tuple[str, str | None]]) -> None:
        self.space = FeatureSpace(features)
        self._slots = np.array([self.space.slot(*token) for token in tokens], np.intp)

    def columns(self, name: str, packed: pa.Array, ids: pa.Array, per_row: Ints | None = None) -> Arrays:
        if not self.space.columns:
            return {}
        counts, entries = unpack(packed)
        try:
            values, present = self.space.dense(counts, self._slots.take(entries["key"]), entries["value"])
        except NameClashError as error:
            row = error.row if per_row is None else int(owners(per_row)[error.row])
            raise InputError(f"in the episode {excerpt(ids[row].as_py())}, {error}") from None
        return {name: vectors(values), f"{name}_presence": vectors(present)}

    def count_clamped(self, packed: pa.Array) -> dict[str, int]:
        if not any(feature.type for feature in self.space.features):
            return {}
        entries = unpack(packed)[1]
        return self.space.out_of_range(self._slots.take(entries["key"]), entries["value"])

    def candidates(self, name: str, packed: pa.Array, ids: pa.Array) -> Arrays:
        counts, items = unlist(packed)
        return {column: lists(values, counts) for column, values in self.columns(name, items, ids, counts).items()}


class Densifier:
    def __init__(self, plan: Plan, fit: Fit, tokens: Tokens) -> None:
        self._plan, self._kind = plan, plan.layout.action_kind
        self._state = _Features(fit.state_features or [], tokens["state"])
        self._action = _Features(fit.action_features or [], tokens["action"])
        self._raw = {
            name: _Features([replace(each, type=None, possible_values=None) for each in features], tokens[space])
            for name, space, features in (
                ("state_features", "state", fit.state_features), ("action", "action", fit.action_features),
            )
            if features and any(each.type for each in features)
        }  # fmt: skip
        id_of = {name: place for place, name in enumerate(fit.actions or [])}
        self._actions = len(id_of)
        self._ids = np.array([id_of.get(name, -1) for name, _ in tokens["action"]], np.int64)

    def row_bytes(self, rows: Arrays) -> np.ndarray:
        """Roughly how large each row is once it is dense."""
        count, action_bytes = len(rows["id"]), 5 * len(self._action.space.columns)
        carried = sum(column.nbytes for name, column in rows.items() if "." in name) // max(count, 1)
        copies = 2 if "next_action" in rows else 1
        sizes = np.full(
            count, 60 + carried + copies * (5 * len(self._state.space.columns) + self._actions + action_bytes)
        )
        for name in ("possible", "possible_next") if self._kind != "discrete" else ():
            if name in rows:
                sizes += unlist(rows[name])[0] * (action_bytes or 16)
        return sizes

    def count_clamped(self, rows: Arrays) -> Counter[tuple[str, str]]:
        """Count the values of states and chosen actions that normalization clamps."""
        spaces = {space: own for space, own in (("state", self._state), ("action", self._action)) if space in rows}
        return Counter(
            {
                (space, name): count
                for space, own in spaces.items()
                for name, count in own.count_clamped(rows[space]).items()
            }
        )

    def transitions(self, rows: Arrays) -> pa.Table:
        plan, terminated = self._plan, to_numpy(rows["terminated"])
        columns = {"mdp_id": rows["id"], "sequence_number": rows["number"], "step_index": rows["step_index"]}
        if "state" in rows:
            columns |= self._state.columns("state_features", rows["state"], rows["id"])
            columns |= self._state.columns("next_state_features", rows["next_state"], rows["id"])
        columns |= self._choices(rows) | self._next_choices(rows, terminated)
        columns["action_probability"] = _probabilities(rows)
        values = ("reward", "discount", "episode_value", "episode_value_complete") if plan.has_reward else ("discount",)
        columns |= {name: rows[name] for name in (*values, "step", "time_diff", "terminated", "truncated")}
        columns["not_terminal"] = pa.array(~terminated)
        nullable = {*_NULLABLE, *(("next_action",) if self._kind == "open" else ())}
        required = columns.keys() - nullable
        for name in plan.layout.carried.names:
            columns[name] = rows[f"carried.{name}"]
            if name in plan.layout.observations:
                columns[f"next_{name}"] = rows[f"next.{name}"]
        schema = pa.schema([pa.field(name, column.type, name not in required) for name, column in columns.items()])
        return pa.Table.from_arrays(list(columns.values()), schema=schema)

    def episodes(self, entries: Arrays) -> pa.Table:
        """`entries` are whole episodes in order: their steps, each followed by its final state if it has one."""
        plan, is_step = self._plan, ~to_numpy(entries["final"])
        episodes = Segments(np.cumsum(to_numpy(entries["first"])))
        lengths = episodes.count(is_step)[episodes.starts]
        observed = {"state", *(f"carried.{name}" for name in plan.layout.observations)}
        steps = {name: keep(column, is_step) for name, column in entries.items() if name not in observed}

        states: Arrays = {name: entries[f"carried.{name}"] for name in plan.layout.observations}
        own = {"sequence_number": steps["number"], **self._choices(steps), "action_probability": _probabilities(steps)}
        if "state" in entries:
            states = self._state.columns("state_features", entries["state"], entries["id"]) | states
        for name, raw in self._raw.items():
            side, packed = (states, entries["state"]) if name == "state_features" else (own, steps["action"])
            side[f"raw_{name}"] = raw.columns(name, packed, entries["id"])[name]
        if plan.has_reward:
            own["reward"] = steps["reward"]
        if "discount" in steps:
            own["discount"] = steps["discount"].fill_null(1.0).cast(pa.float32())
        own |= {
            name: steps[f"carried.{name}"] for name in plan.layout.carried.names if name not in plan.layout.observations
        }

        terminated = to_numpy(entries["terminated"])[episodes.starts]
        columns = {"mdp_id": take(entries["id"], episodes.starts), "length": lengths}
        if plan.has_reward:
            columns["total_reward"] = np.bincount(owners(lengths), to_numpy(steps["reward"]), len(lengths)).astype(
                np.float64
            )
        columns |= {"terminated": terminated, "truncated": ~terminated, "has_final_state": episodes.lengths > lengths}
        columns |= {name: lists(column, episodes.lengths) for name, column in states.items()}
        return pa.table(columns | {name: lists(column, lengths) for name, column in own.items()})

    def _choices(self, rows: Arrays) -> Arrays:
        action, possible = rows["action"], rows.get("possible")
        if self._kind == "discrete":
            everything = np.zeros(len(action), bool)
            return {"action": self._action_ids(action), "possible_actions_mask": self._masks(possible, everything)}
        if self._kind == "features":
            candidates = {} if possible is None else self._action.candidates("possible_actions", possible, rows["id"])
            return self._action.columns("action", action, rows["id"]) | candidates
        index = np.full(len(action), -1)
        if possible is None:
            return {"action": action, "action_index": pa.array(index)}
        counts, items = unlist(possible)
        row = owners(counts)
        hits = np.flatnonzero(to_numpy(pc.equal(items, take(action, row)), False))[::-1]  # so that the first is kept
        index[row[hits]] = places(counts)[hits]
        return {"action": action, "possible_actions": lists(items, counts), "action_index": pa.array(index)}

    def _next_choices(self, rows: Arrays, terminated: Flags) -> Arrays:
        action, possible = rows["next_action"], rows.get("possible_next")
        if self._kind == "discrete":
            return {
                "next_action": self._action_ids(action),
                "possible_next_actions_mask": self._masks(possible, terminated),
            }
        if self._kind == "features":
            candidates = (
                {} if possible is None else self._action.candidates("possible_next_actions", possible, rows["id"])
            )
            return self._action.columns("next_action", action, rows["id"]) | candidates
        if possible is None:
            return {"next_action": action}
        counts, items = unlist(possible)
        return {"next_action": action, "possible_next_actions": lists(items, counts)}

    def _action_ids(self, packed: pa.Array) -> pa.Array:
        counts, entries = unpack(packed)
        ids = np.full(len(packed), -1)
        ids[counts > 0] = self._ids.take(entries["key"])
        return pa.array(ids)

    def _masks(self, packed: pa.Array | None, allows_none: Flags) -> pa.Array:
        masks = np.zeros((len(allows_none), self._actions), bool)
        masks[~allows_none if packed is None else ~allows_none & ~is_valid(packed)] = True
        if packed is not None:
            counts, entries = unpack(packed)
            allowed = entries["value"] != 0
            masks[owners(counts)[allowed], self._ids.take(entries["key"])[allowed]] = True
        return vectors(masks)


def _probabilities(rows: Arrays) -> pa.Array:
    return rows.get("probability", pa.nulls(len(rows["id"]))).cast(pa.float32())
