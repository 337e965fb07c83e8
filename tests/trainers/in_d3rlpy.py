"""Opens each hand-over in the real d3rlpy, and trains on it. .ci/trainers runs this in d3rlpy's environment."""

import os
import runpy
import sys
import warnings
from pathlib import Path

import d3rlpy
import numpy as np

import rlprep
from tests.trainers import logs

FOLDER = Path(sys.argv[1])


def picked(buffer):
    """Return every transition that d3rlpy would sample, as `logs.transitions` does but without `truncated`."""
    found = []
    for at in range(buffer.transition_count):
        each = buffer.transition_picker(*buffer.buffer[at])
        now, then = (np.moveaxis(seen, 0, -1) for seen in (each.observation, each.next_observation))
        found.append(logs.row(now, each.action, each.reward, then, bool(each.terminal), False)[:5])
    return sorted(found)


def train(buffer, name):
    config = d3rlpy.algos.CQLConfig if name == "continuous" else d3rlpy.algos.DiscreteCQLConfig
    scaler = d3rlpy.preprocessing.PixelObservationScaler() if name == "pixels" else None
    algorithm = config(batch_size=8, observation_scaler=scaler).create()
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    ((_, metrics),) = algorithm.fit(buffer, n_steps=3, n_steps_per_epoch=3, **quiet)
    assert np.isfinite(list(metrics.values())).all() and algorithm.grad_step == 3


for name in logs.NAMES:
    buffers = [rlprep.load(FOLDER / name).to_d3rlpy()]
    assert buffers[0].dataset_info.action_size == (2 if name == "continuous" else 4)
    if name != "chained":
        with (FOLDER / f"{name}-d3rlpy/train.h5").open("rb") as file:
            buffers.append(d3rlpy.dataset.ReplayBuffer.load(file, d3rlpy.dataset.InfiniteBuffer()))
    for buffer in buffers:
        assert picked(buffer) == [each[:5] for each in logs.transitions(name)], name
        train(buffer, name)

os.environ["MINARI_DATASETS_PATH"] = str(FOLDER / "continuous-minari")
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    buffer, environment = d3rlpy.datasets.get_minari("train-v0")
assert (environment.observation_space.shape, environment.action_space.shape) == ((3,), (2,))
assert any("wrong actions" in str(each.message) for each in caught)
train(buffer, "continuous")
real = {each[:2] for each in logs.transitions("continuous")}
assert not {each[:2] for each in picked(buffer)} <= real, "get_minari is right now, so remove the warning about it"

sys.argv[1:] = [str(FOLDER / "discrete"), "10"]
runpy.run_path(str(Path(__file__).parents[2] / "examples/d3rlpy_cql.py"), run_name="__main__")
print(f"d3rlpy {d3rlpy.__version__}: passed")
