import copy
import pickle

import numpy as np
import pytest
import torch

from rlprep import Batch, InputError
from tests.loader.logs import plain


@pytest.fixture
def batch():
    return Batch(
        obs={"position": np.arange(12.0).reshape(6, 2), "name": list("abcdef")},
        act=[0, 1, 2, 3, 4, 5],
        done=np.arange(6) % 2 == 0,
        policy={},
    )


def test_attributes_and_keys_are_the_same_columns(batch):
    batch.weight = [1.0] * 6
    batch["extra"] = {"x": np.zeros(6)}
    assert batch["weight"] is batch.weight is batch.get("weight")
    assert batch.weight.dtype == np.float64
    assert batch.extra.x.shape == (6,)
    del batch.extra
    assert list(batch) == list(batch.keys()) == ["obs", "act", "done", "policy", "weight"]
    assert list(batch.values())[1] is batch.act
    assert batch.get("extra", 7) == 7
    with pytest.raises(AttributeError, match=r"no 'extra'.*obs, act"):
        _ = batch.extra


def test_a_column_named_like_a_method_goes_by_key(batch):
    with pytest.raises(AttributeError, match="by key"):
        batch.values = np.zeros(6)
    batch["values"] = np.arange(6)
    assert batch[2:4]["values"].tolist() == [2, 3]


def test_a_list_of_dicts_becomes_columns():
    rows = Batch([{"a": 1, "b": {"c": np.ones(2)}}, {"a": 2, "b": {"c": np.zeros(2)}, "d": 0.5}])
    assert plain(rows) == {"a": [1, 2], "b": {"c": [[1, 1], [0, 0]]}, "d": [None, 0.5]}
    assert Batch(info=[{"x": 1}, {"x": 2}]).info.x.tolist() == [1, 2]


@pytest.mark.parametrize("values", [[1, "1"], [1, None], [[1], [1, 2]], [2**63 + 1, -1], [["a"], [1]], ["a\0"], []])
def test_values_are_not_bent_to_fit_one_type(values):
    assert repr(plain(Batch(x=values).x)) == repr(values)


@pytest.mark.parametrize("index", [2, -1, slice(1, 5, 2), [4, 0, 0], np.array([3, 1]), np.arange(6) > 3])
def test_rows_are_picked_as_numpy_picks_them(batch, index):
    picked = batch[index]
    np.testing.assert_array_equal(picked.act, batch.act[index])
    np.testing.assert_array_equal(picked.obs.position, batch.obs.position[index])
    np.testing.assert_array_equal(picked.obs.name, batch.obs.name[index])


def test_rows_are_assigned(batch):
    last = plain(batch[4:])
    batch[:2] = batch[4:]
    assert plain(batch[:2]) == last
    with pytest.raises(InputError, match="done"):
        batch[0] = {"act": 1}


def test_len_counts_rows_and_refuses_to_guess(batch):
    assert (len(batch), len(batch[:0]), len(Batch())) == (6, 0, 0)
    with pytest.raises(TypeError, match="single value"):
        len(batch[0])
    batch.short = [1, 2]
    with pytest.raises(TypeError, match="'short': 2"):
        len(batch)


def test_split_and_cat_undo_each_other(batch):
    parts = list(batch.split(4, shuffle=False))
    assert [len(part) for part in parts] == [4, 2]
    assert plain(Batch.cat(parts)) == plain(batch)
    mixed = Batch.cat(batch.split(4, seed=1))
    assert mixed.act.tolist() != batch.act.tolist()
    assert plain(mixed[np.argsort(mixed.act)]) == plain(batch) == plain(Batch([batch[row] for row in range(6)]))


def test_append_grows_in_place(batch):
    grown = Batch()
    grown.append(batch[:2])
    grown.append(batch[2:])
    assert plain(grown) == plain(batch)


def test_cat_invents_nothing(batch):
    with pytest.raises(InputError, match="done, obs, policy"):
        batch.append({"act": [1]})
    with pytest.raises(InputError, match="list of batches"):
        batch.cat(batch)
    with pytest.raises(InputError, match="single value"):
        batch.append(batch[0])
    assert plain(Batch.cat([{"x": [[1]]}, {"x": [[2, 3]]}]).x) == [[1], [2, 3]]
    assert plain(Batch.cat([{"x": np.array([1])}, {"x": np.array(["a"])}]).x) == [1, "a"]


def test_to_torch_and_back_in_place(batch):
    before = plain(batch)
    batch.to_torch(torch.float32, "cpu")
    assert (batch.obs.position.dtype, batch.act.dtype, batch.done.dtype) == (torch.float32, torch.int64, torch.bool)
    assert plain(Batch.cat(batch.split(4, shuffle=False))) == before
    batch.obs.position.requires_grad_()
    batch.to_numpy()
    assert batch.obs.position.dtype == np.float32
    assert plain(batch) == before
    assert batch.to_torch(device="meta").act.is_meta


def test_to_torch_takes_any_layout():
    times = np.array([1, 2], "M8[us]")
    converted = Batch(back=np.arange(2)[::-1], fixed=np.broadcast_to(1, 2), when=times, one=np.float32(3)).to_torch()
    assert plain(converted) == {"back": [1, 0], "fixed": [1, 1], "when": [1, 2], "one": 3}
    assert all(isinstance(value, torch.Tensor) for value in converted.values())


@pytest.mark.parametrize("clone", [lambda batch: pickle.loads(pickle.dumps(batch)), copy.deepcopy, Batch.copy])
def test_copies(batch, clone):
    twin = clone(batch)
    assert plain(twin) == plain(batch)
    twin.obs.other = np.zeros(6)
    assert "other" not in batch.obs


def test_repr_gives_each_column_one_line(batch):
    batch.image = np.zeros((6, 84, 84), np.uint8)
    lines = repr(batch).splitlines()
    assert "    act: int64[6] [0 1 2 3 4 5]," in lines
    assert any(line.startswith("        position: float64[6, 2] ") for line in lines)
    assert len(lines) == 10
    assert max(map(len, lines)) < 120
    assert "bfloat16[6, 2]" in repr(batch.to_torch(torch.bfloat16))
    assert "float32[6, 2]" in repr(batch.to_torch(torch.float32, "meta"))


def test_large_ids_are_neither_rounded_nor_wrapped():
    for other in (np.array([1]), np.array([0.5])):
        assert Batch.cat([{"id": np.array([2**63 + 1], np.uint64)}, {"id": other}]).id.tolist() == [2**63 + 1, *other]
    assert Batch.cat([{"x": np.array([1])}, {"x": np.array([0.5])}]).x.dtype == np.float64
    batch = Batch(time=np.array([2**40]), id=np.array([2**40], np.uint64), action=np.array([3])).to_torch(torch.int32)
    assert (batch.time.item(), batch.id.item(), batch.action.dtype) == (2**40, 2**40, torch.int32)
