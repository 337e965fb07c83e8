"""tensorflow-datasets, and envlogger, which shares its environment."""

import os
import tempfile
from pathlib import Path

import dm_env
import envlogger
import h5py
import numpy as np
import tensorflow_datasets as tfds
import tree
from envlogger import step_data
from envlogger.backends import riegeli_backend_writer, schedulers, tfds_backend_writer
from tensorflow_datasets.d4rl import dataset_utils as d4rl

tfds.core.utils.gcs_utils._is_gcs_disabled = True
np.unicode_ = np.str_  # envlogger 1.2 predates NumPy 2


def _step(value, at):
    return value[at] if isinstance(value, list) else tree.map_structure(lambda leaf: leaf[at], value)


def write_envlogger(path, episodes, options="transpose,brotli:6,chunk_size:1M", per_shard=10_000, dies=False):
    if dies and os.fork():
        os.wait()
        return
    Path(path).mkdir(parents=True)
    flushes = schedulers.NStepScheduler(10 if dies else 5000)
    writer = riegeli_backend_writer.RiegeliBackendWriter(str(path), per_shard, options, flushes)
    for each in episodes:
        count, infos = len(each["rews"]), each.get("infos")
        writer.record_step(step_data.StepData(dm_env.restart(_step(each["obs"], 0)), None, infos and infos[0]), True)
        for at in range(count):
            ending = dm_env.termination if each["terminated"] else dm_env.truncation
            timestep = (ending if at == count - 1 else dm_env.transition)(each["rews"][at], _step(each["obs"], at + 1))
            writer.record_step(step_data.StepData(timestep, _step(each["acts"], at), infos and infos[at + 1]), False)
        if "metadata" in each:
            writer.set_episode_metadata(each["metadata"])
    if dies:
        os._exit(0)
    writer.close()


def iterate_envlogger(path):
    with envlogger.Reader(str(path)) as reader:
        for _ in reader.steps:
            pass


def _features(described):
    if isinstance(described, dict):
        return {name: _features(part) for name, part in described.items()}
    kind, *arguments, options = described
    return getattr(tfds.features, kind)(*map(_features, arguments), **options)


def write_rlds(path, described, splits, per_shard=1000, module="peer"):
    """Each feature is described as (class, arguments..., options)."""
    Path(path).mkdir(parents=True)
    identity = tfds.core.DatasetIdentity("sample", tfds.core.Version("1.0.0"), str(path), module)
    info = tfds.core.DatasetInfo(builder=identity, features=tfds.features.FeaturesDict(_features(described)))
    writer = tfds.core.SequentialWriter(info, per_shard)
    writer.initialize_splits(list(splits))
    writer.add_examples(splits)
    writer.close_all()


def write_rlds_with_envlogger(path, episodes):
    """An episode that did not terminate is left unfinished, as by an early reset."""
    Path(path).mkdir(parents=True)
    observation = tfds.features.Tensor(shape=episodes[0]["obs"].shape[1:], dtype=np.float32)
    config = tfds.rlds.rlds_base.DatasetConfig(
        name="sample",
        observation_info=observation,
        action_info=np.int64,
        reward_info=np.float64,
        discount_info=np.float64,
    )
    writer = tfds_backend_writer.TFDSBackendWriter(str(path), config)
    for each in episodes:
        writer.record_step(step_data.StepData(dm_env.restart(each["obs"][0]), None), True)
        for at, (action, reward) in enumerate(zip(each["acts"], each["rews"], strict=True), 1):
            kind = dm_env.termination if each["terminated"] and at == len(each["acts"]) else dm_env.transition
            writer.record_step(step_data.StepData(kind(reward, each["obs"][at]), action), False)
    writer.close()


def write_rlds_from_d4rl(path, arrays):
    """With the function that TFDS's D4RL builders share."""
    with tempfile.NamedTemporaryFile() as flat:
        with h5py.File(flat.name, "w") as file:
            file.update(arrays)
        records = [record for _, record in d4rl.generate_examples(flat.name)]

    def tensor(shape, dtype):
        return "Tensor", {"shape": shape, "dtype": dtype}

    steps = {name: np.asarray(values) for name, values in records[0]["steps"].items()}
    steps = {name: tensor(each.shape[1:], np.bool_ if "is_" in name else np.float32) for name, each in steps.items()}
    metadata = {name: value for name, value in records[0].items() if name != "steps"}
    described = tree.map_structure(lambda array: tensor(array.shape, np.float32), metadata)
    write_rlds(path, described | {"steps": ("Dataset", steps, {})}, {"train": records}, module=d4rl.__name__)


def read_rlds(path, split):
    builder = tfds.builder_from_directory(path)
    stored = builder.as_dataset(split=split)
    whole = stored.map(lambda episode: episode | {"steps": episode["steps"].batch(1000).get_single_element()})
    episodes = list(whole.as_numpy_iterator())
    info = builder.info
    assert info.splits[split].num_examples == len(episodes)
    about = {"description": info.description, "homepage": info.homepage, "citation": info.citation}
    keys = info.supervised_keys
    return episodes, about | {"license": info.redistribution_info.license, "supervised_keys": keys and list(keys)}


def iterate_rlds(path):
    """A whole episode at a time, which is much faster than a step at a time."""
    episodes = tfds.builder_from_directory(path).as_dataset(split="train")
    for _ in episodes.flat_map(lambda episode: episode["steps"].batch(1000)).as_numpy_iterator():
        pass
