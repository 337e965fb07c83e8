import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa

import rlprep
from rlprep.arrays import keep
from rlprep.pipelines.sources import open_files
from rlprep.pipelines.sources.episodic import trees
from rlprep.pipelines.sources.files import find_files
from rlprep.schemas.manifest import read_manifest
from rlprep.schemas.spec import Spec
from rlprep.storage import Folder


def open_source(path, **spec):
    return open_files(find_files(str(path)), Spec(**spec))


def chunks_of(source):
    """As a worker gets them."""
    return [
        chunk
        for input_split in source.input_splits
        for chunk in pickle.loads(pickle.dumps(input_split)).chunks(lambda _: True)
    ]


def rows_of(path, **spec):
    chunks = chunks_of(open_source(path, **spec))
    return pa.concat_tables([chunk.rows for chunk in chunks], promote_options="permissive")


def notices_of(path, **spec):
    source = open_source(path, **spec)
    return " ".join([*source.notices, *(notice for chunk in chunks_of(source) for notice in chunk.notices)])


def episodes_of(rows):
    """Rows as the episodes of `samples`, by id."""
    episodes = {}
    for name in rows["mdp_id"].unique().to_pylist():
        own = keep(rows, np.array(rows["mdp_id"]) == name)
        steps = keep(own, own["action"].is_valid())
        episodes[name] = {
            "obs": as_numpy(own["observation"].combine_chunks()),
            "acts": as_numpy(steps["action"].combine_chunks()),
            "rews": steps["reward"].to_numpy() if "reward" in rows.column_names else None,
            "terminated": any(own["terminated"].to_pylist()),
        }
    return episodes


def as_numpy(array):
    if isinstance(array.type, pa.StructType):
        return dict(zip(array.type.names, map(as_numpy, array.flatten()), strict=True))
    return trees.to_numpy(array)


def assert_same(found, wanted, dtypes=True):
    if isinstance(wanted, dict):
        assert sorted(found) == sorted(wanted)
        for key in wanted:
            assert_same(found[key], wanted[key], dtypes)
    elif isinstance(wanted, list):
        assert len(found) == len(wanted)
        for one, other in zip(found, wanted, strict=True):
            assert_same(one, other, dtypes)
    else:
        assert np.shape(found) == np.shape(wanted)
        np.testing.assert_array_equal(found, wanted, strict=dtypes and isinstance(wanted, np.ndarray))


def build(source, folder, **spec):
    """From a path or from data, with both tables."""
    is_data = not isinstance(source, Path)
    spec["input"] = ({} if is_data else {"path": source}) | spec.get("input", {})
    spec["output"] = {"path": folder, "tables": ["transitions", "episodes"]}
    return rlprep.build(spec, data=source if is_data else None)


def manifest_of(folder):
    return read_manifest(Folder(folder))


def loaded(folder, split=None):
    """The published trajectories, in the order of the numbers in their ids."""
    splits = [split] if split else dict.fromkeys(shard.split for shard in manifest_of(folder).shards_of("episodes"))
    episodes = [episode for name in splits for episode in rlprep.load(folder, split=name).episodes()]
    return sorted(episodes, key=lambda episode: (len(episode.mdp_id), episode.mdp_id))


def plain(value):
    """A Batch as dicts."""
    return {key: plain(value[key]) for key in value.keys()} if isinstance(value, rlprep.Batch) else value  # noqa: SIM118


def as_sample(episode):
    rewards = getattr(episode, "rews", None)
    return {"obs": plain(episode.obs), "acts": episode.acts, "rews": rewards, "terminated": episode.terminated}
