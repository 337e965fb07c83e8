"""This decodes a chunk of a reward log into a table of id, number, time and reward."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import Columns
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.decode.steps import episode_ids, require_columns, sequence_numbers, time_columns
from rlprep.schemas.spec import Spec, listed


@dataclass(frozen=True)
class RewardColumns:
    """This says which column of the reward log plays each role."""

    ids: list[str]
    number: str | None
    time: str | None
    reward: str | float

    @classmethod
    def of(cls, spec: Spec) -> "RewardColumns":
        own, main = spec.rewards.columns, spec.columns
        time = own.timestamp or main.timestamp
        # A column that both numbers and times the steps gives a reward's own time, and not its step's.
        number = main.sequence_number if main.sequence_number != time else None
        return cls(
            listed(own.mdp_id or main.mdp_id),
            own.sequence_number if "sequence_number" in own.model_fields_set else number,
            time,
            own.reward if own.reward is not None else main.reward if isinstance(main.reward, str) else "reward",
        )

    def names(self) -> list[str]:
        return [*self.ids, *(name for name in (self.number, self.time, self.reward) if isinstance(name, str))]

    def decode(self, columns: Columns, spec: Spec, layout: Layout) -> tuple[pa.Table, np.ndarray]:
        """Return the decoded rows, and mark those whose sequence number is there but cannot be read."""
        require_columns(columns, [*self.ids, *([self.reward] if isinstance(self.reward, str) else [])])
        number = pa.nulls(len(columns), pa.int64())
        garbled = np.zeros(len(columns), bool)
        if self.number and layout.number:
            logged = columns.or_nulls(self.number)
            number = sequence_numbers(logged, self.number, layout, spec)["number"]
            garbled = np.asarray(number.is_null()) & np.asarray(scalars.texts(logged, self.number).is_valid())
        times = (
            time_columns("time", columns.or_nulls(self.time), self.time, spec)
            if self.time
            else {"time": pa.nulls(len(columns), pa.int64())}
        )
        if isinstance(self.reward, str):
            reward = scalars.numbers(columns.or_nulls(self.reward), self.reward, spec.input.decimal).values
        else:
            reward = np.full(len(columns), self.reward)
        return pa.table(
            {"id": episode_ids(columns, self.ids, spec), "number": number, **times, "reward": reward}
        ), garbled
