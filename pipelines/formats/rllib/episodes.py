"""This reads RLlib's Parquet with one msgpack `item` for each episode, or for each part of one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError, require
from rlprep.pipelines.formats.rllib import steps
from rlprep.pipelines.formats.rllib.packed import NotAnArray, numeric_dtype
from rlprep.pipelines.sources.base import Chunk, Wanted
from rlprep.pipelines.sources.parquet import ParquetSplit

_KEYS = (b"\xa3id_", b"\xacobservations", b"agent_episodes")  # as msgpack spells them


def holds_episodes(file: ParquetSplit, schema: pa.Schema) -> bool:
    if schema.names != ["item"] or schema.types[0] not in (pa.binary(), pa.large_binary()):
        return False
    first = next((chunk.rows["item"][0].as_py() or b"" for chunk in file.chunks(bool)), b"")  # type: ignore[call-overload]
    return _KEYS[0] in first[:64] and any(key in first for key in _KEYS[1:])


@dataclass(frozen=True)
class EpisodesSplit(ParquetSplit):
    is_native = knows_rows = False

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        share = 0.0
        for chunk in super().chunks(bool):
            yield from steps.in_chunks(self._tables(chunk, wanted), chunk, share)
            share = chunk.share

    def _tables(self, chunk: Chunk, wanted: Wanted) -> Iterator[tuple[pa.Table, int]]:
        assert isinstance(chunk.rows, pa.Table)
        unpack = require("msgpack", "rllib").unpackb
        for position, item in zip(chunk.positions.tolist(), chunk.rows["item"], strict=True):
            with steps.decoding(self, position, "the episode"):
                state = unpack(item.as_py(), object_hook=_array_or_map, strict_map_key=False)
                if "agent_episodes" in state:
                    raise InputError(
                        f"{self.place(position)} is a MultiAgentEpisode, which is not read.\n"
                        "Record each agent's SingleAgentEpisode."
                    )
                yield _table(state, wanted), position


def _table(state: dict[str, Any], wanted: Wanted) -> pa.Table:
    observations, rewards = _column(state["observations"]), _column(state["rewards"])
    count, first = len(rewards), int(state.get("t_started", 0))
    if len(observations) != count + 1:
        raise ValueError(f"it has {count} rewards and {len(observations)} observations")
    if not count:  # it stays as a row with no action, so that it is counted
        return _no_step(state, observations, first)
    is_last = np.arange(count) == count - 1
    outputs = dict(state.get("extra_model_outputs") or {})
    columns = {name: _column(buffer) for name, buffer in outputs.items() if steps.is_needed(name, wanted)} | {
        "obs": observations[:-1],
        "new_obs": observations[1:],
        "actions": _column(state["actions"]),
        "rewards": rewards,
        "terminateds": pa.array(is_last & bool(state["is_terminated"])),
        "truncateds": pa.array(is_last & bool(state["is_truncated"])),
    }
    if wanted("info") and state.get("infos"):
        columns["infos"] = steps.infos_as_json(state["infos"]["data"][-count:])  # the first is that of the reset
    return steps.step_table(pa.repeat(str(state["id_"]), count), np.arange(first, first + count), columns)


def _no_step(state: dict[str, Any], observations: pa.Array, number: int) -> pa.Table:
    columns = {"obs": observations, "new_obs": observations, "actions": pa.nulls(1), "rewards": pa.nulls(1)}
    return steps.step_table(pa.array([str(state["id_"])]), np.array([number]), columns)


def _column(buffer: dict[str, Any]) -> pa.Array:
    """Return a buffer's values without its lookback, which repeats the end of the episode's part before."""
    data = buffer["data"]
    if isinstance(data, list):
        data = tuple(data) if buffer.get("finalized") else steps.stacked(data)
    return steps.to_column(data)[int(buffer.get("lookback") or 0) :]


def _array_or_map(packed: dict[Any, Any]) -> Any:
    """Decode what msgpack-numpy writes for numbers. Its own decoder would unpickle an array of objects."""
    if b"nd" not in packed:
        return packed
    try:
        values = np.frombuffer(packed[b"data"], numeric_dtype(packed[b"type"]))
    except NotAnArray:
        return None  # refused later, if the build needs it
    return values.reshape(packed[b"shape"]) if packed[b"nd"] else values[0]
