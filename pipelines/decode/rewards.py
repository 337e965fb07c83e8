"""This decodes a chunk of a reward log into a table of id, number, time and reward."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import Columns
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.decode.steps import episode_ids, require_columns, sequence_numbers, time_columns
from rlprep.pipelines.kernels.hashing import hash_values, salt
from rlprep.pipelines.kernels.segments import Hashes, plain
from rlprep.schemas.spec import Rewards, Spec, listed
from rlprep.transform.values import fold


def key_columns(key: str | list[str] | Mapping[str, str] | None) -> tuple[list[str], list[str]]:
    """Return the columns that `rewards.key` names in the main log, and those in the reward log."""
    return (list(key), list(key.values())) if isinstance(key, Mapping) else (listed(key), listed(key))


@dataclass(frozen=True)
class RewardColumns:
    """This says which column of the reward log plays each role."""

    ids: list[str]
    number: str | None
    time: str | None
    reward: str | float
    key: list[str]  # in place of the id and the number
    event: list[str]

    @classmethod
    def of(cls, spec: Spec, section: Rewards) -> "RewardColumns":
        own, main, key = section.columns, spec.columns, key_columns(section.key)[1]
        time = own.timestamp or main.timestamp
        # A column that both numbers and times the steps gives a reward's own time, and not its step's.
        number = main.sequence_number if main.sequence_number not in (time, "_row") else None
        reward = main.reward if isinstance(main.reward, str) else "reward"
        return cls(
            [] if key else listed(own.mdp_id or main.mdp_id),
            None if key else own.sequence_number if "sequence_number" in own.model_fields_set else number,
            time,
            reward if own.reward is None else own.reward,
            key,
            listed(own.event_id),
        )

    def names(self) -> list[str]:
        single = (name for name in (self.number, self.time, self.reward) if isinstance(name, str))
        return [*self.ids, *self.key, *self.event, *single]

    def decode(self, columns: Columns, spec: Spec, layout: Layout) -> tuple[pa.Table, np.ndarray]:
        """Return the decoded rows, and mark those whose sequence number is there but cannot be read."""
        require_columns(columns, [*self.ids, *self.key, *self.event, *([self.reward] * isinstance(self.reward, str))])  # type: ignore[list-item]
        decoded = {"id": episode_ids(columns, self.ids, spec), "number": pa.nulls(len(columns), pa.int64())}
        garbled = np.zeros(len(columns), bool)
        if self.number and layout.number:
            logged = columns.or_nulls(self.number)
            decoded["number"] = number = sequence_numbers(logged, self.number, layout, spec)["number"]
            garbled = np.asarray(number.is_null()) & np.asarray(scalars.texts(logged, self.number).is_valid())
        decoded["time"] = pa.nulls(len(columns), pa.int64())
        if self.time:
            decoded |= time_columns("time", columns.or_nulls(self.time), self.time, spec)
        if isinstance(self.reward, str):
            decoded["reward"] = scalars.numbers(columns.or_nulls(self.reward), self.reward, spec.input.decimal).values
        else:
            decoded["reward"] = np.full(len(columns), self.reward)
        decoded |= {"key": episode_ids(columns, self.key, spec), "event": episode_ids(columns, self.event, spec)}
        if not self.event:
            decoded["others"] = _hash_of_others(columns, set(map(fold, self.names())))
        return pa.table(decoded), garbled


def stepless_ids(keys: pa.Array) -> pa.Array:
    """Return an id, which no episode has, for rewards whose key has led to no step."""
    return pc.binary_join_element_wise("\0", keys, "")


def _hash_of_others(columns: Columns, roles: set[str]) -> Hashes:
    """Hash the columns that play no role, by which two events can be told apart that count as one."""
    others = [
        name for name in columns.names if fold(name) not in roles and name not in (*columns.constants, *columns.added)
    ]
    hashes = np.zeros(len(columns), np.uint64)
    for name in others:
        if isinstance(columns.rows, list):
            hashes += _hash_of_cells([row.get(name) for row in columns.rows], name)
            continue
        for place in columns.rows.schema.get_all_field_indices(name):
            try:
                hashes += hash_values(plain(columns.rows[place]), salt(fold(name)))
            except pa.ArrowException:  # a map, or another type that has no text
                hashes += _hash_of_cells(columns.rows[place].to_pylist(), name)
    return hashes


def _hash_of_cells(cells: list[object], name: str) -> Hashes:
    seed = salt(fold(name))
    hashes = (0 if cell is None else xxhash.xxh3_64_intdigest(ascii(cell).encode(), seed) for cell in cells)
    return np.fromiter(hashes, np.uint64, len(cells))
