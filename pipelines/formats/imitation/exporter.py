"""This module exports to imitation's format: a Hugging Face folder for each split, with a row per trajectory."""

import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError, listing
from rlprep.pipelines.exports import shards
from rlprep.pipelines.exports.episodes import Episode, Export
from rlprep.pipelines.formats.imitation.reader import TIME_LIMIT_KEY
from rlprep.pipelines.sources.base import CHUNK_BYTES
from rlprep.pipelines.sources.episodic.trees import Tree

HOLDS_BYTES = False
_DISCOUNTED = "steps have a logged discount other than 1, which imitation has no place for"


def write(export: Export, folder: Path) -> None:
    if not export.observations.is_one_array:
        parts = export.observations.parts
        raise InputError(
            f"imitation stores one array as the observation, and this one has the parts: {listing(parts)}.\n"
            f"Pick those to join, as in: --observation {parts[0]}"
        )
    splits = []
    for split, episodes in export.splits():
        _write_split(export, episodes, folder / split)
        splits.append(split)
    (folder / "dataset_dict.json").write_text(json.dumps({"splits": splits}))


def _write_split(export: Export, episodes: Iterator[Episode], folder: Path) -> None:
    folder.mkdir()
    rows = (_row(export, episode) for episode in episodes)
    batches = (pa.concat_batches(run) for run in shards.by_size(rows, _size, CHUNK_BYTES))
    paths: list[Path] = []
    for shard in shards.by_size(batches, _size, shards.SHARD_BYTES):
        first = next(shard)
        features = {field.name: _feature(field.type) for field in first.schema}
        schema = first.schema.with_metadata({"huggingface": json.dumps({"info": {"features": features}})})
        paths.append(folder / str(len(paths)))
        with pa.OSFile(str(paths[-1]), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            writer.write_batch(first)
            for batch in shard:
                writer.write_batch(batch)

    info = {key: export.about.get(key, "") for key in ("description", "citation", "homepage", "license")}
    if "supervised_keys" in export.about:
        info["supervised_keys"] = dict(zip(("input", "output"), export.about["supervised_keys"], strict=True))
    state: dict[str, Any] = {
        "_data_files": [{"filename": name} for name in shards.number_shards(paths, "data-{}.arrow")],
        "_fingerprint": uuid.uuid4().hex[:16],  # keys the caches of Hugging Face
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": None,
    }
    (folder / "dataset_info.json").write_text(json.dumps(info | {"features": features}, indent=2))
    (folder / "state.json").write_text(json.dumps(state, indent=2))


def _size(batch: pa.RecordBatch) -> int:
    return batch.get_total_buffer_size()


def _row(export: Export, episode: Episode) -> pa.RecordBatch:
    if episode.discount is not None:
        expected = np.append(np.ones(len(episode.discount) - 1), episode.discount[-1] if episode.terminated else 1)
        export.counts[_DISCOUNTED] += int((episode.discount != expected).sum())
    if episode.metadata:
        export.counts[f"episodes have metadata that imitation has no place for: {listing(episode.metadata)}"] += 1
    columns = {"obs": _lists(episode.observation), "acts": _lists(episode.action), "infos": _lists(_infos(episode))}
    columns["terminal"] = pa.array([True])  # as in imitation's own rollouts, also at a time limit
    if episode.reward is not None:
        columns["rews"] = _lists(episode.reward)
    return pa.record_batch(columns)


def _lists(array: np.ndarray) -> pa.Array:
    """Return an Arrow array with a single value, which holds the whole array as nested lists."""
    values = pa.array(array.ravel(), pa.string() if array.dtype == object else None)
    for size in reversed(array.shape):
        values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, size, dtype=np.int32), values)
    return values


def _infos(episode: Episode) -> np.ndarray:
    """Return each step's info as JSON with the step's metadata added. The last says whether a time limit was hit."""
    others, count = dict(episode.steps), len(episode.action)
    texts = others.pop("info").copy() if "info" in others else np.full(count, "{}", object)
    for step in range(count) if others else [count - 1]:
        info = _as_dict(texts[step])
        added = _plain({name: tree for name, tree in others.items() if name not in info}, step)
        if step == count - 1 and info.get(TIME_LIMIT_KEY, False) is not (not episode.terminated):
            added[TIME_LIMIT_KEY] = not episode.terminated
        if added:
            texts[step] = json.dumps(info | added)
    return texts


def _as_dict(text: str) -> dict[str, Any]:
    try:
        info = json.loads(text)
    except ValueError:
        info = None
    return info if isinstance(info, dict) and not any(key.startswith("py/") for key in info) else {"info": text}


def _plain(tree: Tree, step: int) -> Any:
    if isinstance(tree, dict):
        # imitation decodes infos with jsonpickle, for which such a key would name code to run.
        return {name.replace("py/", "py_"): _plain(branch, step) for name, branch in tree.items()}
    return tree[step : step + 1].tolist()[0]


def _feature(kind: pa.DataType) -> dict[str, Any]:
    if pa.types.is_list(kind):
        return {"feature": _feature(kind.value_type), "_type": "Sequence"}  # datasets 3 does not know `List`
    return {"dtype": "string" if kind == pa.string() else np.dtype(kind.to_pandas_dtype()).name, "_type": "Value"}
