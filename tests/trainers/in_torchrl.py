"""Samples from the real TorchRL, and resumes torchdata's real loader. .ci/trainers runs this in their environment."""

import pickle
import sys
from itertools import islice
from pathlib import Path

import torch
import torchdata
import torchrl
from torchdata.stateful_dataloader import StatefulDataLoader
from torchrl.data import Categorical, LazyTensorStorage, SliceSampler, TensorDictReplayBuffer
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss

import rlprep
from tests.trainers import logs

FOLDER = Path(sys.argv[1])
FORK = {"multiprocessing_context": "fork"}  # TorchRL would have each worker spawned, which takes seconds


def check_torchrl(name):
    data = rlprep.load(FOLDER / name)
    rows = data.to_tensordict()
    after = rows["next"]
    columns = rows["observation"], rows["action"], after["reward"], after["observation"]
    flags = after["terminated"][:, 0], after["truncated"][:, 0]
    assert sorted(map(logs.row, *(each.numpy() for each in (*columns, *flags)))) == logs.transitions(name)
    sampler = SliceSampler(slice_len=3, traj_key=("collector", "traj_ids"))
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(len(rows)), sampler=sampler, batch_size=24)
    buffer.extend(rows)
    slices = buffer.sample().reshape(8, 3)
    assert slices["next", "observation"][:, :-1].equal(slices["observation"][:, 1:])
    if name == "discrete":
        actor = QValueActor(torch.nn.Linear(3, 4), spec=Categorical(4), action_mask_key="action_mask")
        loss = DQNLoss(actor, action_space="categorical", delay_value=False)
        loss.make_value_estimator(gamma=0.99)
        for batch in (
            buffer.sample(),
            data.sample(16, seed=0).to_tensordict(),
            next(iter(data.torch(8))).to_tensordict(),
        ):
            assert loss(batch)["loss"].isfinite()


def keys(batches):
    return [key for batch in batches for key in zip(batch["mdp_id"], batch["step_index"].tolist(), strict=True)]


def check_stateful_loader(data, **options):
    def loader(epoch=None, **place):
        rows = data.torch(7, **place)
        if epoch is not None:
            rows.set_epoch(epoch)
        return StatefulDataLoader(rows, batch_size=None, **options)

    first, given, states = loader(3), [], []
    for batch in first:
        given.append(keys([batch]))
        states.append(pickle.dumps(first.state_dict()))
    for done, epoch in [(1, 3), (4, None), (len(given) - 1, 3), (len(given), 3)]:
        resumed = loader(epoch)
        resumed.load_state_dict(pickle.loads(states[done - 1]))
        assert [keys([batch]) for batch in resumed] == given[done:], (options, done)
        assert len(keys(resumed)) == len(data)
    for state in (pickle.loads(states[-1]), first.state_dict()):  # after the last batch, and after the loop
        resumed = loader(4)
        resumed.load_state_dict(state)
        assert sorted(keys(resumed)) == sorted(keys(data.batches(7)))
        assert keys(resumed) == keys(loader(4))

    before = [loader(rank=rank, world_size=2) for rank in (0, 1)]
    given = [key for each in before for key in keys(islice(each, 3))]
    for rank in range(3):
        after = loader(rank=rank, world_size=3)
        after.dataset.load_state_dict(before[0].state_dict())
        given += keys(after)
    assert sorted(given) == sorted(keys(data.batches(7)))


def check_spawned_worker(data):
    options = {"batch_size": None, "num_workers": 1, "multiprocessing_context": "spawn"}
    first, resumed = (StatefulDataLoader(data.torch(7), **options) for _ in range(2))
    given = keys(islice(first, 2))
    resumed.load_state_dict(first.state_dict())
    assert given + keys(resumed) == keys(data.batches(7))


if __name__ == "__main__":
    for name in logs.NAMES:
        check_torchrl(name)
    for options in ({}, {"num_workers": 2, **FORK}, {"num_workers": 3, "persistent_workers": True, **FORK}):
        check_stateful_loader(rlprep.load(FOLDER / "discrete"), **options)
    check_spawned_worker(rlprep.load(FOLDER / "discrete"))
    print(f"TorchRL {torchrl.__version__} and torchdata {torchdata.__version__}: passed")
