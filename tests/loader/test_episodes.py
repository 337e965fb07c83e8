import json
import pickle
import random
from collections.abc import Sequence

import numpy as np
import pytest

import rlprep
from rlprep import Batch, InputError
from rlprep.infos import encode_info
from tests.loader import logs
from tests.loader.logs import plain, stored
from tests.loader.test_infos import Touch


def test_trajectories_are_what_was_logged(episodes, logged):
    assert isinstance(episodes, Sequence)
    assert sorted(episode.mdp_id for episode in episodes) == sorted(logged)
    for episode in episodes:
        wanted = logged[episode.mdp_id]
        assert {name: plain(getattr(episode, name)) for name in wanted} == wanted
        assert (len(episode), episode.terminal, episode.infos) == (len(wanted["acts"]), True, None)
        assert (episode.obs.dtype, episode.acts.dtype) == (np.float32, np.int64)


def test_indices_and_slices_work_as_on_a_list(folder, episodes):
    rng, ids = random.Random(0), plain(stored(folder, "episodes")["mdp_id"])
    assert len(logs.shard_paths(folder, "episodes")) > 2
    assert [episodes[index].mdp_id for index in (-1, np.int64(7), -len(ids))] == [ids[-1], ids[7], ids[0]]
    for index in (len(ids), -len(ids) - 1):
        with pytest.raises(IndexError):
            episodes[index]

    def any_slice():
        ends = (rng.choice([None, rng.randint(-70, 70)]) for _ in range(2))
        return slice(*ends, rng.choice([None, 2, 7, -1, -3]))

    for _ in range(30):
        outer, inner = any_slice(), any_slice()
        part, wanted = episodes[outer][inner], ids[outer][inner]
        assert len(part) == len(wanted)
        assert plain(Batch.cat(part.batches(50, shuffle=False, columns=["mdp_id"])).get("mdp_id", [])) == wanted
        assert not wanted or part[-1].mdp_id == wanted[-1]
    assert [episode.mdp_id for episode in pickle.loads(pickle.dumps(rlprep.load(folder).episodes(limit=9)))] == ids[:9]


def test_batches_of_lists(episodes, logged):
    batches = [batch for rank in (0, 1) for batch in episodes.batches(7, rank=rank, world_size=2)]
    assert sorted(Batch.cat(batches).mdp_id) == sorted(logged)
    for batch in [*batches, episodes.sample(9, seed=0)]:
        for column, name in {"state_features": "obs", "action": "acts", "reward": "rews"}.items():
            assert plain(batch[column]) == [logged[mdp_id][name] for mdp_id in batch.mdp_id]


def masked(batch, row):
    found = {}
    for column, mask in {"state_features": "state_mask", "action": "step_mask", "reward": "step_mask"}.items():
        kept = batch[mask][row]
        assert not batch[column][row][~kept].any()
        assert sorted(kept, reverse=True) == list(kept)
        found[column] = plain(batch[column][row][kept])
    return tuple(found.values())


def test_padded_batches(episodes, logged):
    for batch in episodes.batches(7, padded=True):
        longest = batch.length.max()
        assert (batch.action.shape, batch.state_features.shape) == ((len(batch), longest), (len(batch), longest + 1, 2))
        for row, mdp_id in enumerate(batch.mdp_id):
            assert masked(batch, row) == tuple(logged[mdp_id][name] for name in ("obs", "acts", "rews"))
    hot = episodes.sample(5, seed=0, padded=True, one_hot_action=True)
    assert np.array_equal(hot.action.sum(axis=2), hot.step_mask)


@pytest.mark.parametrize(("length", "stride"), [(1, 1), (4, 1), (3, 3), (4, 2), (2, 5), (12, 1)])
@pytest.mark.parametrize("drop_short", [False, True])
def test_windows(episodes, logged, length, stride, drop_short):
    wanted = {}
    for mdp_id, episode in logged.items():
        for start in range(0, len(episode["acts"]), stride):
            stop = start + length
            obs, acts, rews = episode["obs"][start : stop + 1], episode["acts"][start:stop], episode["rews"][start:stop]
            is_last = stop >= len(episode["acts"])
            ending = (is_last and episode["terminated"], is_last and episode["truncated"], len(obs) > len(acts))
            if len(acts) == length or not drop_short:
                wanted[mdp_id, start] = (obs, acts, rews, len(acts), *ending)
            if is_last:
                break
    found = []
    for rank in (0, 1):
        for batch in episodes.windows(32, length=length, stride=stride, drop_short=drop_short, rank=rank, world_size=2):
            assert (batch.action.shape[1], batch.state_features.shape[1]) == (length, length + 1)
            for row in range(len(batch)):
                flags = (batch[name][row] for name in ("length", "terminated", "truncated", "has_final_state"))
                found.append(((batch.mdp_id[row], batch.window_start[row]), (*masked(batch, row), *flags)))
    assert sorted(found) == sorted(wanted.items())


def test_windows_resume(episodes):
    windows = episodes.windows(16, length=3)
    next(windows)
    state, resumed = windows.state_dict(), episodes.windows(16, length=3)
    resumed.load_state_dict(state)
    assert plain(Batch.cat(resumed)) == plain(Batch.cat(windows))
    with pytest.raises(InputError, match="length=3"):
        episodes.windows(16, length=4).load_state_dict(state)


def test_demonstrations_with_infos(tmp_path):
    mark = tmp_path / "ran"
    infos = [encode_info({"lives": np.arange(2)}), None, encode_info({"object": Touch(str(mark))})]
    rows = [
        {
            "mdp_id": "a",
            "sequence_number": step,
            "state_features": {"x": 1.0},
            "action": 0,
            "info": info,
            "step_mask": 1,
        }
        for step, info in enumerate(infos)
    ]
    logs.build(tmp_path / "data", rows, tables=["episodes"], columns={"reward": None, "keep": ["step_mask"]})
    data = rlprep.load(tmp_path / "data")
    assert len(data) == 3
    episode = data.episodes()[0]
    assert not hasattr(episode, "rews")
    assert plain(episode.infos[:]) == [{"lives": [0, 1]}, {}, json.loads(infos[2])]
    assert episode.infos[0] is episode.infos[-3]

    trusted = data.episodes(trust=True)[0].infos
    assert trusted[0]["lives"].dtype == np.int64
    assert not mark.exists()
    assert trusted[2] == {"object": "restored"}
    assert mark.exists()

    with pytest.raises(InputError, match="no transitions table"):
        data.batches(1)
    with pytest.raises(InputError, match="logged column 'step_mask'"):
        data.episodes().batches(1, padded=True)


def test_text_games_come_as_four_aligned_lists(games):
    def wanted(split):
        return [
            (
                [step["observation"]["feedback"] for step in steps],
                [step["previous_action"] for step in steps],
                [[way["action"] for way in step["candidates"]] for step in steps],
                [[way["observation"]["feedback"] for way in step["candidates"]] for step in steps],
            )
            for steps in logs.GAMES[split]
        ]

    def aligned(batch):
        lists = batch.observation, batch.previous_action, batch.candidate_actions, batch.candidate_observations
        return list(zip(*lists, strict=True))

    drawn = aligned(rlprep.load(games).episodes().sample(40, seed=0))
    assert {wanted("train").index(sequence) for sequence in drawn} == set(range(5))
    valid = rlprep.load(games, "valid").episodes()
    in_order = aligned(Batch.cat(valid.batches(2, shuffle=False)))
    assert sorted(in_order) == wanted("valid")
    assert [sequence[0] for sequence in in_order] == [episode.obs for episode in valid]
