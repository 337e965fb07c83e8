"""Saved positions, resumed with other numbers of ranks and workers."""

import json
import random
from collections import Counter
from itertools import islice

import pytest
from torch.utils.data import DataLoader

import rlprep
from rlprep import InputError
from rlprep.loader.batches import Batches
from rlprep.loader.order import Order
from tests.loader.logs import KEY, keys, stored


def saved(iterator):
    return json.loads(json.dumps(iterator.state_dict()))


def in_turn(workers):
    """Take batches as a DataLoader does."""
    busy = list(workers)
    while busy:
        for worker in list(busy):
            if batch := next(worker, None):
                yield batch
            else:
                busy.remove(worker)


@pytest.fixture(scope="module")
def data(folder):
    return rlprep.load(folder)


@pytest.mark.parametrize("seed", range(60))
def test_no_row_is_repeated_or_lost_however_often_the_ranks_change(data, seed):
    rng = random.Random(seed)
    rows, _ = data._plan(1, {"columns": KEY, "limit": rng.choice([3, 17, 60])})
    epochs, given, state, ranks, in_step = rng.randint(1, 4), Counter(), None, None, True
    for is_last in (False, False, False, True):
        before, ranks = ranks, rng.randint(1, 5)
        if ranks != before:
            size = rng.randint(1, 7)
        count = rng.choice([1, 1, 2, 3])
        orders = [
            [Order(size, True, seed, 2, rank, ranks, repeat=epochs, worker=at, workers=count) for at in range(count)]
            for rank in range(ranks)
        ]
        lanes = [[Batches(rows, order) for order in own] for own in orders]
        for worker in (worker for own in lanes for worker in own if state):
            worker.load_state_dict(state)
        in_step, steps = (in_step or ranks != before) and rng.random() < 0.7, rng.randint(0, 9)
        for own in lanes:
            given.update(keys(*islice(in_turn(own), None if is_last else steps if in_step else rng.randint(0, 9))))
        states = [list(map(saved, own)) for own in lanes]
        running = [own for own in states if not all(each["finished"] for each in own)]
        state = rng.choice(running) if in_step and running else states
    assert given == dict.fromkeys(keys(rows.table.to_arrow(KEY)), epochs)


@pytest.mark.parametrize("option", ["even", "drop_last"])
@pytest.mark.parametrize(("before", "after", "steps"), [(2, 3, 3), (4, 1, 5), (1, 4, 9), (3, 2, 0)])
def test_resumed_ranks_stay_in_step(folder, either_way, option, before, after, steps):
    data, options = rlprep.load(folder), {option: True, "columns": KEY}
    first = [data.batches(8, rank=rank, world_size=before, **options) for rank in range(before)]
    given = [key for batches in first for key in keys(*islice(batches, steps))]
    later = [data.batches(6, rank=rank, world_size=after, **options) for rank in range(after)]
    for batches in later:
        batches.load_state_dict(saved(first[0]))
    rest = list(map(list, later))
    assert set(map(len, rest)) == set(map(len, later)) == {len(rest[0])}
    given += [key for batches in rest for key in keys(*batches)]
    assert len(set(given)) == len(given) > len(data) - (6 * after if option == "drop_last" else 1)


def test_endless_batches_resume_far_into_training(data):
    options = {"repeat": True, "even": True, "limit": 9, "columns": KEY}
    state = saved(data.batches(4, **options)) | {"batches": 3 * 10**9 + 2}  # one row is left of that epoch
    ranks = [data.batches(4, rank=rank, world_size=2, **options) for rank in (0, 1)]
    for batches in ranks:
        batches.load_state_dict(state)
    last = keys(*data.batches(4, epoch=10**9, limit=9))[-1]
    assert sorted(key for own in ranks for key in keys(*islice(own, 2))) == sorted([last, *keys(data.to_arrow()[:9])])


def test_one_ranks_position_gives_another_its_own_batches(data):
    zero, one, resumed = (data.batches(8, rank=rank, world_size=2, columns=KEY) for rank in (0, 1, 1))
    next(zero), next(one)
    resumed.load_state_dict(saved(zero))
    assert list(map(keys, resumed)) == list(map(keys, one))


def test_a_rank_that_ran_out_speaks_for_those_with_one_more_batch(data):
    short, resumed = data.batches(2, world_size=2, limit=9), data.batches(2, limit=9)
    assert len(list(short)) == 2
    resumed.load_state_dict(saved(short))
    assert not list(resumed)


def test_positions_that_do_not_say_what_is_left_are_refused(data):
    ranks = [data.batches(2, rank=rank, world_size=3, limit=13, repeat=3) for rank in range(3)]
    list(ranks[0])
    states = list(map(saved, ranks))
    for state, cause in [
        (states[0], "rank 0 cannot say how far rank 2"),
        (states[1:], "there were 3 ranks"),
        ([*states, states[1] | {"batches": 1}], "one run at one moment"),
        (states[1] | {"workers": 2}, "one among 2 workers"),
        (states[1] | {"left": [1, [0, 5, 99]]}, "rows that the data lacks"),
        (states[1] | {"epoch": 1}, "epoch=1"),
        (states[1] | {"world_size": 1, "rank": 0, "batch_size": 3}, "batch_size=3"),
        ({"model": 1}, "not a saved position"),
    ]:
        with pytest.raises(InputError, match=cause):
            data.batches(2, limit=13, repeat=3).load_state_dict(state)


def test_a_torch_dataset_resumes_its_next_pass_and_no_later_one(data):
    rows = data.torch(32, columns=KEY)
    rows.set_epoch(3)
    batches = iter(DataLoader(rows, batch_size=None))
    next(batches)
    state, resumed = saved(rows), data.torch(32, columns=KEY)
    resumed.load_state_dict(state)
    assert saved(resumed) == state
    assert keys(*resumed) == keys(*batches)
    assert len(keys(*resumed)) == len(data)

    resumed.load_state_dict(state)
    resumed.set_epoch(4)
    with pytest.raises(InputError, match=r"set_epoch\(3\)"):
        iter(resumed)
    resumed.load_state_dict(saved(rows))  # of the finished pass
    assert keys(*resumed) == keys(*data.batches(32, epoch=4))
    with pytest.raises(InputError, match="seed=0"):
        data.torch(32, seed=1).load_state_dict(state)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_share_what_is_left(folder, data, persistent):
    ranks = [data.torch(16, rank=rank, world_size=3, columns=KEY) for rank in range(3)]
    given = [key for rows in ranks for key in keys(*islice(rows, 2))]
    rows = data.torch(16, columns=KEY)
    rows.load_state_dict(state := saved(ranks[0]))
    loader = DataLoader(rows, batch_size=None, num_workers=2, persistent_workers=persistent)
    assert sorted(given + keys(*loader)) == sorted(keys(*loader)) == sorted(keys(stored(folder)))
    with pytest.raises(InputError, match="StatefulDataLoader"):
        rows.state_dict()
    if persistent:
        rows.load_state_dict(state)
        with pytest.raises(InputError, match="persistent workers"):
            list(loader)
