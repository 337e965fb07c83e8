"""Linked steps, as sparse rows of the transitions and episodes tables, cut into blocks by shard."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.kernels.hashing import combine, hash_values, ranges, salt
from rlprep.pipelines.kernels.segments import Flags, Hashes, Ints, Segments, is_valid, pick
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.faults import allows_nothing
from rlprep.pipelines.stages.link import Linked
from rlprep.pipelines.stages.plan import Plan


@dataclass(frozen=True)
class Emitter:
    """Arrays have one entry for each linked step."""

    plan: Plan
    linked: Linked
    ids: pa.Array
    split: Ints
    step_index: Ints
    chosen: Flags  # due, and not filtered

    def cut(self, tokens: Tokens) -> Iterator[blocks.Keyed]:
        plan, steps = self.plan, self.linked.steps
        id_hashes = hash_values(self.ids, salt("order", plan.spec.seed))[steps.episode]
        row_bytes = sum(column.nbytes for column in steps.columns.values()) / max(len(steps.columns["id"]), 1)
        if "transitions" in plan.spec.output.tables:
            at = np.flatnonzero(self.chosen & (self.linked.covered > 0))
            order = combine(id_hashes[at], steps.number[at])
            yield from blocks.cut(
                self._keys("transitions", at, order),
                lambda part: self._transitions(at[part], order[part]),
                2 * row_bytes,
                blocks.label(plan, "transitions", tokens),
            )
        if "episodes" in plan.spec.output.tables:
            entries, first, final, terminated = self._episode_entries()
            yield from blocks.cut(
                self._keys("episodes", entries, id_hashes[entries]),
                lambda part: self._episodes(
                    entries[part], id_hashes[entries[part]], first[part], final[part], terminated[part]
                ),
                row_bytes,
                blocks.label(plan, "episodes", tokens),
            )

    def empty(self, table: str) -> pa.Table:
        at, order, none = np.zeros(0, np.int64), np.zeros(0, np.uint64), np.zeros(0, bool)
        return self._transitions(at, order) if table == "transitions" else self._episodes(at, order, none, none, none)

    def _keys(self, table: str, at: Ints, order: Hashes) -> Ints:
        targets = [self.plan.target(table, split) for split in self.plan.splits]
        first_keys, counts = np.array([(target.first_key, target.count) for target in targets]).T
        return first_keys[self.split[at]] + ranges(order, counts[self.split[at]])

    def _transitions(self, at: Ints, order: Hashes) -> pa.Table:
        linked, plan = self.linked, self.plan
        steps, end = linked.steps.where(at), at + linked.covered[at] - 1
        with np.errstate(over="ignore"):
            reward, discount, value = (
                each[at].astype(np.float32) for each in (linked.reward, linked.discount, linked.value)
            )
        columns = {
            "order": order,
            "step_index": self.step_index[at],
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
                for name in ("id", "number", "state", "action", "possible", "probability")
                if name in steps
            },
            **{f"carried.{name}": steps[f"carried.{name}"] for name in plan.layout.carried.names},
            **{f"next.{name}": self._next_observation(name, at, end) for name in plan.layout.observations},
            **self._next_choices(end, linked.terminated[at]),
        }
        if "state" in steps:
            columns["next_state"] = self._next_state(end)
        return pa.table(columns)

    def _next_state(self, end: Ints) -> pa.Array:
        linked, columns = self.linked, self.linked.steps.columns
        sources = [(columns["state"], np.where(linked.from_follower[end], linked.follower[end], -1))]
        if "next_state" in columns:
            sources.append((columns["next_state"], np.where(linked.has_next[end], linked.steps.index[end], -1)))
        return _first_of(sources)

    def _next_observation(self, name: str, at: Ints, end: Ints) -> pa.Array:
        linked, columns = self.linked, self.linked.steps.columns
        own, follower, index = columns[f"carried.{name}"], linked.follower[end], linked.steps.index
        is_usable = (follower >= 0) & (~linked.episodes.last[end] | is_valid(own)[follower])
        sources = [(own, np.where(is_usable, follower, -1)), (own, index[at])]
        if (logged := columns.get(f"next.{name}")) is not None:
            place = 0 if self.plan.spec.episodes.joined else 1
            sources.insert(place, (logged, np.where(is_valid(logged)[index[end]], index[end], -1)))
        return _first_of(sources)

    def _next_choices(self, end: Ints, terminated: Flags) -> dict[str, pa.Array]:
        """The next action and the next possible ones. Null stands for none, and for no list."""
        linked, columns, plan = self.linked, self.linked.steps.columns, self.plan
        follower, here = np.where(terminated, -1, linked.follower[end]), linked.steps.index[end]
        keeps_action = plan.layout.action_kind == "features"
        if "next_action" in columns:
            choices = {"next_action": pick(columns["next_action"], np.where(terminated & (not keeps_action), -1, here))}
        else:
            choices = {"next_action": pick(columns["action"], follower)}
        if "possible_next" in columns:
            choices["possible_next"] = pick(columns["possible_next"], np.where(terminated, -1, here))
        elif "possible" in columns:
            options = pick(columns["possible"], follower)
            if plan.layout.action_kind == "discrete" and (lists_none := allows_nothing(plan, options)).any():
                options = pick(options, np.where(lists_none, -1, np.arange(len(options))))
            choices["possible_next"] = options
        return choices

    def _episode_entries(self) -> tuple[Ints, Flags, Flags, Flags]:
        """A step for each entry of each episode's lists. A final state is one more entry, for the last step."""
        linked, at = self.linked, np.flatnonzero(self.chosen)
        runs = Segments(np.cumsum(linked.episodes.first)[at], self.split[at], at - np.arange(len(at)))
        terminated = runs.at_last(linked.ends_terminated[at] & linked.episodes.last[at])
        closed = np.flatnonzero(runs.last & linked.has_next[at])
        final = np.arange(len(at) + len(closed)) >= len(at)
        entries = np.concatenate([np.arange(len(at)), closed])
        return at[entries], runs.first[entries] & ~final, final, terminated[entries]

    def _episodes(self, at: Ints, order: Hashes, first: Flags, final: Flags, terminated: Flags) -> pa.Table:
        steps, plan = self.linked.steps.where(at), self.plan
        plain = ("id", "number", "action", "possible", "probability", "discount")
        columns = {
            "order": order,
            "first": first,
            "final": final,
            "terminated": terminated,
            "reward": self.linked.step_reward[at],
            **{name: steps[name] for name in plain if name in steps},
        }
        own, last = np.where(final, -1, steps.index), at[final]
        finals = np.where(final, np.cumsum(final) - 1, -1)
        if "state" in steps:
            columns["state"] = _first_of([(steps.columns["state"], own), (self._next_state(last), finals)])
        for name in plan.layout.carried.names:
            sources = [(steps.columns[f"carried.{name}"], own if name in plan.layout.observations else steps.index)]
            if name in plan.layout.observations:
                sources.append((self._next_observation(name, last, last), finals))
            columns[f"carried.{name}"] = _first_of(sources)
        return pa.table(columns)


def _first_of(sources: list[tuple[pa.Array, Ints]]) -> pa.Array:
    """For each row, the value from the first source whose index is not negative; null if there is none."""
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
