"""This module exports to the Parquet files that RLlib's offline API reads by default, with a row for each step."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlprep.pipelines.exports import shards
from rlprep.pipelines.exports.episodes import Episode, Export
from rlprep.pipelines.exports.numeric import numeric_splits
from rlprep.pipelines.sources.episodic.trees import Tree, leaves

HOLDS_BYTES = False
ONLY_METADATA = ("action_probability",)
GROUP_BYTES = 8 << 20
_GROUP_EPISODES = 1024  # tiny ones take more memory as objects than their values do


def write(export: Export, folder: Path) -> None:
    for split, episodes in numeric_splits(export, "RLlib"):
        (folder / split).mkdir()
        first = next(episodes)
        groups = _row_groups(map(_steps, chain([first], episodes)))
        for number, own in enumerate(shards.by_size(groups, lambda group: group.nbytes, shards.SHARD_BYTES)):
            group = next(own)
            path = folder / split / f"part-{number:05}.parquet"
            with pq.ParquetWriter(path, group.schema, compression="zstd") as writer:
                for each in chain([group], own):
                    writer.write_table(each)
    actions = _space(first.action) if export.action_values is None else f"Discrete({len(export.action_values)})"
    seen = _space(_one_array(first.observation))
    export.notices.append(f"RLlib needs observation_space={seen} and action_space={actions}.")


def _row_groups(episodes: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    for run in shards.by_size(episodes, lambda steps: max(steps.nbytes, GROUP_BYTES // _GROUP_EPISODES), GROUP_BYTES):
        yield pa.Table.from_batches(list(run)).combine_chunks()


def _steps(episode: Episode) -> pa.RecordBatch:
    count, seen = len(episode.action), _one_array(episode.observation)
    is_last = np.arange(count) == count - 1
    columns = {
        "eps_id": pa.repeat(episode.id, count),
        "t": np.arange(count),
        "obs": _column(seen[:-1]),
        "actions": _column(episode.action),
        "rewards": np.asarray(episode.reward, np.float32),
        "new_obs": _column(seen[1:]),
        "terminateds": is_last & episode.terminated,
        "truncateds": is_last & (not episode.terminated),
    }
    if "action_probability" in episode.steps:
        probabilities = np.asarray(episode.steps["action_probability"], np.float32)
        columns["action_prob"] = pa.array(probabilities, mask=np.isnan(probabilities))
        columns["action_logp"] = pa.array(np.log(probabilities), mask=np.isnan(probabilities))
    return pa.record_batch(columns)


def _one_array(observation: Tree) -> np.ndarray:
    """Join the parts of a dict. RLlib's default models take none, and Ray would drop the shapes of its arrays."""
    parts = [np.asarray(part) for _, part in leaves(observation)]
    if len(parts) == 1 and parts[0].ndim > 2:
        return parts[0]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=np.float32)


def _column(array: np.ndarray) -> pa.Array:
    """Return arrays as Arrow's tensors, which Ray gives to RLlib with their shape."""
    if array.ndim == 1:
        return pa.array(array)
    flat = pa.array(array.ravel())
    storage = pa.FixedSizeListArray.from_arrays(flat, array[0].size)
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(flat.type, array.shape[1:]), storage)


def _space(array: np.ndarray) -> str:
    """Spell the Gymnasium space that holds every value of this type and shape."""
    limits = "-np.inf, np.inf" if array.dtype.kind == "f" else "0, 1"
    if array.dtype.kind in "iu":
        limits = f"{np.iinfo(array.dtype).min}, {np.iinfo(array.dtype).max}"
    return f"Box({limits}, {array.shape[1:]}, np.{array.dtype.name})"
