"""Writes small inputs in the formats that need only NumPy, h5py, JSON or rlprep's own TFRecord encoder."""

import json

import h5py
import numpy as np

from rlprep.pipelines.codecs.tfrecord import framed, serialize_example
from rlprep.pipelines.formats.rlds.exporter import _describe_episode, _encode
from rlprep.pipelines.sources.episodic.trees import leaves


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_npz(path, episodes, **more):
    arrays = {key: np.concatenate([each[key] for each in episodes]) for key in ("obs", "acts", "rews")}
    indices = np.cumsum([len(each["acts"]) for each in episodes])[:-1]
    np.savez_compressed(path, **arrays | more, indices=indices, terminal=[each["terminated"] for each in episodes])
    return path


def rlds_steps(actions, rewards, **more):
    """A terminated episode whose observations count from 1."""
    is_last = np.arange(len(actions)) == len(actions) - 1
    observation = np.arange(1, len(actions) + 1, dtype=np.float32)
    steps = {"observation": observation, "action": np.array(actions), "reward": np.array(rewards, np.float32)}
    return {"steps": steps | {"is_last": is_last, "is_terminal": is_last} | more}


def write_rlds(folder, records, **info):
    """Episode metadata has a first axis of size 1."""
    folder.mkdir(parents=True)
    (folder / "features.json").write_text(json.dumps(_describe_episode(records[0])))
    splits = [{"name": "train", "shardLengths": [str(len(records))]}]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "sample", "splits": splits} | info))
    with (folder / "sample-train.tfrecord-00000-of-00001").open("wb") as file:
        for record in records:
            file.writelines(framed(serialize_example({"/".join(path): _encode(leaf) for path, leaf in leaves(record)})))
    return folder


def game(*steps):
    """Each step is the action before it, its text, and its candidate actions."""
    return [
        {
            "previous_action": action,
            "observation": {"feedback": text},
            "candidates": [{"action": each, "observation": {"feedback": f"You {each}."}} for each in offered],
        }
        for action, text, offered in steps
    ]


GAMES = {
    "train": [game(("restart", "A hall.", ["go", "wait"]), ("go", "A key.", ["take"]), ("take", "You won.", []))],
    "valid": [game(("restart", "A cave.", ["dig"]), ("dig", "Sand.", ["dig", "rest"]))],
}


def write_games(folder):
    folder.mkdir()
    for split, sequences in GAMES.items():
        (folder / f"{split}.json").write_text(json.dumps(sequences))
    return folder
