"""The real torch, tianshou and Hugging Face datasets."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import rlprep
from rlprep import Batch, InputError
from tests.loader.logs import KEY, keys, plain, stored

more_workers_than_cores = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def test_torch_batches_are_the_same_batches_as_tensors(folder):
    data = rlprep.load(folder)
    loader = DataLoader(data.torch(32, seed=5), batch_size=None)
    batches = list(loader)
    assert len(batches) == len(loader)
    assert isinstance(batches[0], Batch)
    assert (batches[0].state_features.dtype, batches[0].action.dtype) == (torch.float32, torch.int64)
    assert plain(batches) == plain(list(data.batches(32, seed=5)))


@pytest.mark.engine
@more_workers_than_cores
@pytest.mark.parametrize("workers", [0, 2, 3])
def test_workers_and_ranks_see_each_row_once(folder, either_way, workers):
    data, seen = rlprep.load(folder), []
    for rank in (0, 1):
        batches = list(DataLoader(data.torch(16, rank=rank, world_size=2), batch_size=None, num_workers=workers))
        assert sorted(map(keys, batches)) == sorted(map(keys, data.batches(16, rank=rank, world_size=2)))
        seen += keys(*batches)
    assert sorted(seen) == sorted(keys(stored(folder)))


@pytest.mark.engine
@more_workers_than_cores
def test_a_worker_with_no_batch_does_not_hold_up_the_others(folder):
    batches = iter(DataLoader(rlprep.load(folder).torch(8, limit=8, repeat=True), batch_size=None, num_workers=2))
    assert [len(next(batches)) for _ in range(3)] == [8] * 3


@pytest.mark.engine
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_set_epoch_reaches_persistent_workers(folder, start_method):
    data = rlprep.load(folder)
    rows = data.torch(64, columns=KEY)
    loader = DataLoader(rows, None, num_workers=1, persistent_workers=True, multiprocessing_context=start_method)
    for epoch in (0, 1):
        rows.set_epoch(epoch)
        assert keys(*loader) == keys(*data.batches(64, epoch=epoch))


def read_as_rank(rank, folder, meeting):
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    data, found = rlprep.load(folder), [None, None]
    torch.distributed.all_gather_object(found, keys(*data.torch(16)))
    everything = keys(*data.torch(16, world_size=1))
    torch.distributed.destroy_process_group()
    assert found[0] + found[1] == everything


@pytest.mark.engine
def test_the_rank_comes_from_the_process_group(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(read_as_rank, (folder, tmp_path / "meeting"), nprocs=2)


def test_tianshou_keys_lose_no_column(folder):
    batch = next(rlprep.load(folder).batches(200))
    keyed = batch.to_tianshou()
    renamed = {"obs": "state_features", "obs_next": "next_state_features", "act": "action", "rew": "reward"}
    renamed |= {"terminated": "terminated", "truncated": "truncated"}
    assert set(keyed) == {*renamed, "done", "info", "policy"}
    assert plain({stored_as: keyed[key] for key, stored_as in renamed.items()} | dict(keyed.info)) == plain(batch)
    assert np.array_equal(keyed.done, batch.terminated | batch.truncated)
    with pytest.raises(InputError, match="need action"):
        next(rlprep.load(folder).batches(4, columns=["reward"])).to_tianshou()


@pytest.mark.engine
def test_tianshou_takes_our_batch(folder):
    import tianshou.data

    ours = next(rlprep.load(folder).batches(50)).to_tianshou()
    theirs = tianshou.data.Batch(ours)
    assert len(theirs) == 50
    assert isinstance(theirs.info, tianshou.data.Batch)
    assert plain(theirs[3:9].to_dict()) == plain(ours[3:9])
    buffer = tianshou.data.ReplayBuffer(50)
    for row in theirs:
        buffer.add(row)
    assert np.array_equal(buffer[:].obs_next, ours.obs_next)
    assert np.array_equal(buffer[:].info.discount, ours.info.discount)


@pytest.mark.engine
def test_hugging_face(folder):
    import datasets

    data = rlprep.load(folder)
    assert isinstance(data.to_hf(), datasets.Dataset)
    assert data.to_hf().to_dict() == stored(folder).to_pydict()
    assert data.to_hf(["reward"]).column_names == ["reward"]
    episodes = stored(folder, "episodes").drop_columns("for_rebuilds")
    assert data.episodes()[5:30:2].dataset.to_list() == episodes.to_pylist()[5:30:2]
