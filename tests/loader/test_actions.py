import pickle

import numpy as np
import pytest

import rlprep
from rlprep import Batch, InputError
from tests.loader import logs
from tests.loader.logs import plain, stored

CANDIDATES = ("possible_actions", "possible_next_actions")


def unpadded(values, mask):
    assert not np.any(values[~mask])
    return [plain(row[kept]) for row, kept in zip(values, mask, strict=True)]


@pytest.mark.parametrize("width", [None, 7])
def test_padded_candidates(parametric, either_way, width):
    table = stored(parametric)
    for number, batch in enumerate(rlprep.load(parametric).batches(5, shuffle=False, width=width)):
        rows = table.slice(5 * number, 5).to_pydict()
        for name in CANDIDATES:
            assert batch[name].shape == (len(batch), width or max(1, *map(len, rows[name])), 3)
            for column in (name, f"{name}_presence"):
                assert unpadded(batch[column], batch[f"{name}_mask"]) == rows[column]


def test_no_candidate_is_cut_off_to_fit_a_width(parametric):
    with pytest.raises(InputError, match=r"a row has 5 possible_actions, but width is 4.\nRaise"):
        list(rlprep.load(parametric).batches(500, width=4))


def test_flat_candidates(parametric, either_way):
    table = stored(parametric)
    batch = Batch.cat(rlprep.load(parametric).batches(7, shuffle=False, candidates="flat"))
    assert len(batch) == len(pickle.loads(pickle.dumps(batch))) == len(table)
    for name in CANDIDATES:
        for column in (name, f"{name}_presence"):
            rows = np.split(batch[column], np.cumsum(batch[f"{name}_lengths"])[:-1])
            assert plain(rows) == plain(table[column])
    with pytest.raises(InputError, match="flat candidates"):
        batch[:2]


def test_next_pairs_join_the_next_state_to_each_candidate(parametric):
    data = rlprep.load(parametric)
    wanted = [
        [row["next_state_features"] + candidate for candidate in row["possible_next_actions"]]
        for row in stored(parametric).to_pylist()
    ]
    padded = next(data.batches(len(data), shuffle=False, next_pairs=True))
    flat = next(data.batches(len(data), shuffle=False, next_pairs=True, candidates="flat"))
    assert [] in wanted
    assert unpadded(padded.next_pairs, padded.possible_next_actions_mask) == wanted
    assert plain(flat.next_pairs) == [pair for pairs in wanted for pair in pairs]


def test_a_batch_with_no_next_candidate_still_has_a_place_to_take_a_max_over(parametric):
    batch = next(batch for batch in rlprep.load(parametric).batches(1, next_pairs=True) if batch.terminated[0])
    assert batch.next_pairs.shape == (1, 1, 5)
    assert plain(batch.possible_next_actions_mask) == [[False]]


def test_candidates_in_episodes(parametric):
    episodes, wanted = rlprep.load(parametric).episodes(), plain(stored(parametric, "episodes")["possible_actions"])
    batch = next(episodes.batches(len(episodes), shuffle=False, padded=True))
    for row, (episode, steps) in enumerate(zip(episodes, wanted, strict=True)):
        assert unpadded(episode.columns.possible_actions, episode.columns.possible_actions_mask) == steps
        assert unpadded(batch.possible_actions[row], batch.possible_actions_mask[row])[: len(steps)] == steps
    assert np.array_equal(batch.possible_actions_mask.any(axis=2), batch.step_mask)


@pytest.mark.parametrize(
    "make", [lambda rng: f"take {rng.integers(999)}", lambda rng: 2**60 + int(rng.integers(999))], ids=["text", "ids"]
)
def test_open_actions_stay_as_logged(tmp_path, streamed, make):
    logs.build(tmp_path, logs.with_candidates(make), actions={"open": True})
    data, table = rlprep.load(tmp_path), stored(tmp_path)
    assert table["next_action"].null_count
    assert plain(Batch.cat(data.batches(9, shuffle=False))) == table.to_pydict()
    padded = data.sample(30, seed=0, candidates="padded")
    assert plain(padded.possible_actions[np.arange(30), padded.action_index]) == plain(padded.action)
    with pytest.raises(InputError, match="discrete"):
        data.batches(9, one_hot_action=True)
