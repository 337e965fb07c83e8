"""This reads the JSON of RLlib's old API, in which each line is a batch of columns from several episodes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.formats.rllib import steps
from rlprep.pipelines.formats.rllib.packed import is_packed, unpacked
from rlprep.pipelines.sources.base import Chunk, Wanted
from rlprep.pipelines.sources.json_lines import JsonSplit
from rlprep.pipelines.sources.named import NAMED, first_records

_BATCH = re.compile(rb'\s*\{\s*"type":\s*"(SampleBatch|MultiAgentBatch)"')
_DEFAULT_POLICY = "default_policy"


def holds_batches(file: JsonSplit) -> bool:
    """Tell by the line's start as RLlib writes it, or else by parsing, since a tool may have reordered the keys."""
    if _BATCH.match(head := file.head()):
        return True
    records = first_records(file) if NAMED["rllib"][JsonSplit].search(head) else []
    return any("policy_batches" in each or each.get("type") == "SampleBatch" for each in records)


@dataclass(frozen=True)
class BatchSplit(JsonSplit):
    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        share = 0.0
        for chunk in super().chunks(wanted):
            # A writer that was stopped leaves half a line at the end. Any other would leave holes in episodes.
            if damaged := chunk.unreadable[: -1 if chunk.ends_mid_line else None]:
                raise InputError(
                    f"{self.place(damaged[0][0])} is not JSON, so episodes would lack its steps: "
                    f"{excerpt(damaged[0][1])}.\nCopy the file again, or remove it from the input."
                )
            yield from steps.in_chunks(self._tables(chunk, wanted), chunk, share)
            share = chunk.share

    def _tables(self, chunk: Chunk, wanted: Wanted) -> Iterator[tuple[pa.Table, int]]:
        for position, line in zip(chunk.positions.tolist(), chunk.rows, strict=True):
            with steps.decoding(self, position, "the batch"):
                for policy, batch in dict(line.get("policy_batches", {_DEFAULT_POLICY: line})).items():
                    if len(batch["eps_id"]):
                        yield self._table(dict(batch), policy, position, wanted), position

    def _table(self, batch: dict[str, Any], policy: str, position: int, wanted: Wanted) -> pa.Table:
        if "terminateds" not in batch and "dones" in batch:
            batch |= _flags_before_gymnasium(batch)
        names = [name for name in batch if name not in ("type", "eps_id") and steps.is_needed(name, wanted)]
        columns = {}
        for name in dict.fromkeys([*steps.REQUIRED[1:], "t", *names]):
            with steps.decoding(self, position, f'"{name}"'):
                columns[name] = steps.infos_as_json(batch[name]) if name == "infos" else _column(batch[name])
        episodes = list(map(str, batch["eps_id"]))
        agents = batch.get("agent_index") or [0] * len(episodes)
        ids = [f"{episode}/{agent}" if agent else episode for episode, agent in zip(episodes, agents, strict=True)]
        ids = ids if policy == _DEFAULT_POLICY else [f"{each}/{policy}" for each in ids]
        columns |= {"eps_id": pa.array(episodes), "policy": pa.repeat(policy, len(ids))}
        return steps.step_table(pa.array(ids), np.asarray(columns["t"]), columns)


def _column(stored: Any) -> pa.Array:
    if isinstance(stored, list) and stored and isinstance(stored[0], str) and is_packed(stored[0]):
        return steps.to_column(np.array(unpacked(stored)))
    return steps.to_column(_arrays(stored))


def _arrays(stored: Any) -> Any:
    if isinstance(stored, dict):
        return {name: _arrays(part) for name, part in stored.items()}
    return unpacked([stored])[0] if isinstance(stored, str) else steps.stacked(stored)


def _flags_before_gymnasium(batch: dict[str, Any]) -> dict[str, list[bool]]:
    """Split `dones`, which Ray wrote before 2.3. Only the info tells a time limit from a true end."""
    infos = batch.get("infos") or [None] * len(batch["dones"])
    limits = [isinstance(info, dict) and bool(info.get("TimeLimit.truncated")) for info in infos]
    pairs = list(zip(map(bool, batch["dones"]), limits, strict=True))
    return {
        "terminateds": [done and not limit for done, limit in pairs],
        "truncateds": [done and limit for done, limit in pairs],
    }
