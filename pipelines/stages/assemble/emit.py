"""Turns linked steps into sparse rows of the transitions and episodes tables, and cuts them into blocks by shard."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.decode.layout import Layout, passed
from rlprep.pipelines.kernels.hashing import combine, hash_values, ranges, salt
from rlprep.pipelines.kernels.ids import last_entries
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import Flags, Hashes, Ints, Segments, as_float32, is_valid, pick
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.assemble.linked import Steps
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.partitions import Partitions
from rlprep.schemas.tables import SLATE_COLUMNS


@dataclass(frozen=True)
class Output:
    """Says which tables are written and what their rows hold."""

    tables: list[str]
    splits: list[str]
    seed: int
    layout: Layout
    actions: ActionSpace
    packing: Packing

    def cut(self, steps: Steps, bucket: Bucket, partitions: Partitions) -> Iterator[blocks.Keyed]:
        linked, rows, sparse = steps.linked, steps.linked.steps, _SparseRows(self, steps, bucket.references)
        id_hashes = hash_values(steps.ids, salt("order", self.seed))[rows.episode]
        row_bytes = sum(column.nbytes for column in rows.columns.values()) / max(len(rows.columns["id"]), 1)
        if "transitions" in self.tables:
            at = np.flatnonzero(steps.chosen & (linked.covered > 0))
            order = combine(id_hashes[at], rows.number[at])
            yield from blocks.cut(
                self._keys(partitions, "transitions", steps.split[at], order),
                lambda part: sparse.transitions(at[part], order[part]),
                2 * row_bytes,
                blocks.label(self.packing, "transitions", bucket.tokens),
            )
        if "episodes" in self.tables:
            entries, *marks = sparse.episode_entries()
            yield from blocks.cut(
                self._keys(partitions, "episodes", steps.split[entries], id_hashes[entries]),
                lambda part: sparse.episodes(entries[part], id_hashes[entries[part]], *(each[part] for each in marks)),
                row_bytes,
                blocks.label(self.packing, "episodes", bucket.tokens),
            )

    def empty(self, steps: Steps, table: str) -> pa.Table:
        at, order, none = np.zeros(0, np.int64), np.zeros(0, np.uint64), np.zeros(0, bool)
        sparse = _SparseRows(self, steps, {})
        return sparse.transitions(at, order) if table == "transitions" else sparse.episodes(at, order, none, none, none)

    def _keys(self, partitions: Partitions, table: str, split: Ints, order: Hashes) -> Ints:
        targets = [partitions.target(table, name) for name in self.splits]
        first_keys, counts = np.array([(target.first_key, target.count) for target in targets]).T
        return first_keys[split] + ranges(order, counts[split])


class _SparseRows:
    """Gathers the columns of the steps that `at` picks out of the linked ones. Packed rows go by reference."""

    def __init__(self, output: Output, steps: Steps, references: Arrays) -> None:
        self._layout, self._actions, self._steps, rows = output.layout, output.actions, steps, steps.linked.steps
        self.linked = replace(steps.linked, steps=replace(rows, columns=rows.columns | references))
        self._ids = {
            (prefix, name): last_entries(rows.columns[f"{prefix}ids.{name}"], length)
            for name, length in output.layout.id_lengths.items()
            for prefix in ("", "next_")
        }
        if "possible" in rows:
            self._gives_next = output.actions.gives_possible_next(rows.columns["possible"])

    def transitions(self, at: Ints, order: Hashes) -> pa.Table:
        linked, layout = self.linked, self._layout
        steps, end = linked.steps.where(at), at + linked.covered[at] - 1
        reward, discount, value = (as_float32(each[at]) for each in (linked.reward, linked.discount, linked.value))
        columns = {
            "order": order,
            "step_index": self._steps.step_index[at],
            "reward": reward,
            "discount": discount,
            "episode_value": pa.array(value, from_pandas=True),
            "episode_value_complete": linked.complete[at],
            "step": linked.covered[at],
            "time_diff": linked.time_diff[at],
            "terminated": linked.terminated[at],
            "truncated": linked.truncated[at],
            **{
                name: steps[name]
                for name in ("id", "number", "state", "action", "possible", "probability", *SLATE_COLUMNS)
                if name in steps
            },
            **{passed(name): steps[passed(name)] for name in layout.passed.names},
            **{f"next.{name}": self._next_observation(name, at, end) for name in layout.observations},
            **self._next_choices(end, linked.terminated[at]),
        }
        if "state" in steps:
            columns["next_state"] = self._next_state(end)
        for name in layout.id_lengths:
            columns[f"ids.{name}"] = take(self._ids["", name], steps.index)
            columns[f"next_ids.{name}"] = self._next_ids(name, end)
        return pa.table(columns)

    def _next_ids(self, name: str, end: Ints) -> pa.Array:
        """Ids are part of the state, so they are null, and later zeros, where the next state is not known."""
        linked, own, logged = self.linked, self._ids["", name], self._ids["next_", name]
        follower, here, has_next = linked.follower[end], linked.steps.index[end], linked.has_next[end]
        follows = has_next & (follower >= 0) & (~linked.episodes.last[end] | is_valid(own)[follower])
        sources = [
            (own, np.where(follows, follower, -1)),
            (logged, np.where(has_next & is_valid(logged)[here], here, -1)),
        ]
        return _first_of(sources[::-1] if linked.trusts_logged_next else sources)

    def _next_state(self, end: Ints) -> pa.Array:
        linked, columns = self.linked, self.linked.steps.columns
        sources = [(columns["state"], np.where(linked.from_follower[end], linked.follower[end], -1))]
        if "next_state" in columns:
            sources.append((columns["next_state"], np.where(linked.has_next[end], linked.steps.index[end], -1)))
        return _first_of(sources)

    def _next_observation(self, name: str, at: Ints, end: Ints) -> pa.Array:
        linked, columns = self.linked, self.linked.steps.columns
        own, follower, index = columns[passed(name)], linked.follower[end], linked.steps.index
        is_usable = (follower >= 0) & (~linked.episodes.last[end] | is_valid(own)[follower])
        sources = [(own, np.where(is_usable, follower, -1)), (own, index[at])]
        if (logged := columns.get(f"next.{name}")) is not None:
            place = 0 if linked.trusts_logged_next else 1
            sources.insert(place, (logged, np.where(is_valid(logged)[index[end]], index[end], -1)))
        return _first_of(sources)

    def _next_choices(self, end: Ints, terminated: Flags) -> dict[str, pa.Array]:
        """Return the next action and the next possible ones. A null stands for no action, and for no list."""
        linked, columns = self.linked, self.linked.steps.columns
        follower, here = np.where(terminated, -1, linked.follower[end]), linked.steps.index[end]
        keeps_action = self._actions.keeps_last_next_action
        if "next_action" in columns:
            choices = {"next_action": pick(columns["next_action"], np.where(terminated & (not keeps_action), -1, here))}
        else:
            choices = {"next_action": pick(columns["action"], follower)}
        if "possible_next" in columns:
            choices["possible_next"] = pick(columns["possible_next"], np.where(terminated, -1, here))
        elif "possible" in columns:
            choices["possible_next"] = pick(columns["possible"], np.where(self._gives_next[follower], follower, -1))
        return choices

    def episode_entries(self) -> tuple[Ints, Flags, Flags, Flags]:
        """List the entries of the episodes table, which are the steps and then the final states.

        For each, return its step, whether it begins its episode, whether it is a final state, and whether the episode
        terminated.
        """
        linked, at = self.linked, np.flatnonzero(self._steps.chosen)
        runs = Segments(np.cumsum(linked.episodes.first)[at], self._steps.split[at], at - np.arange(len(at)))
        terminated = runs.at_last(linked.ends_terminated[at] & linked.episodes.last[at])
        closed = np.flatnonzero(runs.last & linked.has_next[at])
        final = np.arange(len(at) + len(closed)) >= len(at)
        entries = np.concatenate([np.arange(len(at)), closed])
        return at[entries], runs.first[entries] & ~final, final, terminated[entries]

    def episodes(self, at: Ints, order: Hashes, first: Flags, final: Flags, terminated: Flags) -> pa.Table:
        steps, layout = self.linked.steps.where(at), self._layout
        plain = ("id", "number", "action", "possible", "probability", "discount", *SLATE_COLUMNS)
        columns = {
            "order": order,
            "first": first,
            "final": final,
            "terminated": terminated,
            "reward": self.linked.step_reward[at],
            **{name: steps[name] for name in plain if name in steps},
        }
        is_last = self.linked.episodes.last[at]
        columns |= {"time_diff": self.linked.time_diff[at], "is_closed": is_last & (self.linked.follower[at] >= 0)}
        if "possible" in steps:
            columns["possible_next"] = self._next_choices(at, ~is_last)["possible_next"]
        own, last = np.where(final, -1, steps.index), at[final]
        finals = np.where(final, np.cumsum(final) - 1, -1)
        if "state" in steps:
            columns["state"] = _first_of([(steps.columns["state"], own), (self._next_state(last), finals)])
        for name in layout.id_lengths:
            columns[f"ids.{name}"] = _first_of([(self._ids["", name], own), (self._next_ids(name, last), finals)])
        for name in layout.passed.names:
            sources = [(steps.columns[passed(name)], own if name in layout.observations else steps.index)]
            if name in layout.observations:
                sources.append((self._next_observation(name, last, last), finals))
            columns[passed(name)] = _first_of(sources)
        return pa.table(columns)


def _first_of(sources: list[tuple[pa.Array, Ints]]) -> pa.Array:
    """For each row, take the value from the first source whose index is not negative; null if there is none."""
    if all(array is sources[0][0] for array, _ in sources):
        indices = [index for _, index in sources]
        return pick(sources[0][0], np.select([index >= 0 for index in indices], indices, -1))
    parts, places, taken = [], np.full(len(sources[0][1]), -1), 0
    for array, index in sources:
        rows = np.flatnonzero((places < 0) & (index >= 0))
        places[rows] = taken + np.arange(len(rows))
        parts.append(take(array, index[rows]))
        taken += len(rows)
    return pick(pa.concat_arrays(parts), places)
