"""Each rank of a real gloo group gets its own rows, whenever the dataset was made."""

import copy
import json
import os
import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader

import rlprep
from rlprep import Batch, InputError
from tests.loader.logs import KEY, keys

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
START_METHODS = ("fork", "spawn", "forkserver")


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.delenv("WORLD_SIZE", raising=False)


def share(folder, rank=0, world_size=1, epoch=0):
    return keys(*rlprep.load(folder).batches(16, rank=rank, world_size=world_size, epoch=epoch))


def join(rank, meeting):
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)


def made_before_the_group(rank, folder, meeting, start_method):
    data = rlprep.load(folder)
    rows, warmed = data.torch(16, columns=KEY), data.torch(16, columns=KEY)
    workers = {"num_workers": 1, "multiprocessing_context": start_method}
    loader, persistent = DataLoader(rows, None, **workers), DataLoader(warmed, None, persistent_workers=True, **workers)
    assert len(loader) == len(data.batches(16))
    assert type(next(iter(persistent))) is Batch
    join(rank, meeting)

    with pytest.raises(InputError, match=f"since become rank {rank} of 2"):
        list(persistent)
    assert keys(*loader) == share(folder, rank, 2)
    assert len(loader) == len(data.batches(16, rank=rank, world_size=2))
    for epoch in (0, 1):
        warmed.set_epoch(epoch)
        assert keys(*persistent) == share(folder, rank, 2, epoch)
    torch.distributed.destroy_process_group()


@pytest.mark.engine
@pytest.mark.parametrize("start_method", START_METHODS)
def test_workers_follow_a_group_that_came_after_the_dataset(folder, tmp_path, start_method):
    torch.multiprocessing.spawn(made_before_the_group, (folder, tmp_path / "meeting", start_method), nprocs=2)


def given_one_dataset(rank, folder, meeting, rows):
    data = rlprep.load(folder)
    begun, sized, whole = iter(data.torch(16)), data.torch(16, world_size=2), data.torch(16, world_size=1)
    chosen = data.torch(16, rank=2, world_size=3)
    join(rank, meeting)

    loader = DataLoader(rows, None, num_workers=2, persistent_workers=True, multiprocessing_context="fork")
    assert sorted(keys(*loader)) == sorted(share(folder, rank, 2))
    rows.set_epoch(5 + rank)
    torch.distributed.barrier()
    assert keys(*rows) == share(folder, rank, 2, epoch=5 + rank)
    assert sorted(keys(*loader)) == sorted(share(folder, rank, 2, epoch=5 + rank))

    assert (keys(*sized), keys(*whole), keys(*chosen)) == (share(folder, rank, 2), share(folder), share(folder, 2, 3))
    with pytest.raises(InputError, match="begin a new pass"):
        next(begun)
    with pytest.raises(InputError, match="Pass rank too"):
        data.torch(16, world_size=3)
    torch.distributed.destroy_process_group()
    assert keys(*rows) == share(folder, rank, 2, epoch=5 + rank)


@pytest.mark.engine
def test_ranks_that_got_one_dataset_from_their_parent(folder, tmp_path):
    rows = rlprep.load(folder).torch(16, columns=KEY)
    torch.multiprocessing.spawn(given_one_dataset, (folder, tmp_path / "meeting", rows), nprocs=2)
    assert keys(*rows) == share(folder)


TRAIN = """
import json, os, sys, rlprep, torch
loader = torch.utils.data.DataLoader(rlprep.load(sys.argv[1]).torch(16), None, num_workers=1, persistent_workers=True)
def one_pass():
    return [[id, int(number)] for batch in loader for id, number in zip(batch.mdp_id, batch.sequence_number)]
before = len(loader), one_pass()
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.distributed.init_process_group("gloo", "file://" + os.path.abspath("meeting"), rank=rank, world_size=size)
assert before == (len(loader), one_pass())
torch.distributed.destroy_process_group()
with open(f"{rank}.json", "w") as file:
    json.dump(before[1], file)
"""


@pytest.mark.engine
def test_under_torchrun_the_rank_is_known_before_the_group(folder, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={tmp_path / 'store'}", "--rdzv-conf=store_type=file"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting]
    environment = os.environ | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    subprocess.run([*launch, "train.py", folder], cwd=tmp_path, env=environment, check=True, timeout=240)
    for rank in (0, 1):
        assert list(map(tuple, json.loads((tmp_path / f"{rank}.json").read_text()))) == share(folder, rank, 2)


def test_the_environment_gives_the_rank_unless_the_user_does(folder, monkeypatch):
    data = rlprep.load(folder)
    rows = data.torch(16)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert keys(*rows) == share(folder, 1, 3)
    assert keys(*data.torch(16, world_size=1)) == share(folder)
    monkeypatch.setenv("RANK", "3")
    with pytest.raises(InputError, match="RANK='3' and WORLD_SIZE='3'"):
        len(rows)


def test_a_copy_has_an_epoch_of_its_own(folder):
    rows = rlprep.load(folder).torch(16)
    for other in (copy.copy(rows), copy.deepcopy(rows)):
        other.set_epoch(1)
        assert (keys(*rows), keys(*other)) == (share(folder), share(folder, epoch=1))
