"""Frame stacks, action chunks, windows for Decision Transformer, and episodes picked by an array."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import rlprep
from rlprep import Batch, InputError
from rlprep.loader import table
from tests.loader import logs
from tests.loader.logs import plain, stored


@pytest.mark.parametrize(("history", "chunk"), [(1, 1), (4, 3), (12, 16)])
def test_steps(episodes, logged, history, chunk):
    wanted = {}
    for mdp_id, episode in logged.items():
        last = len(episode["acts"]) - 1
        for step in range(last + 1):
            past, coming = range(step - history + 1, step + 1), range(step, step + chunk)
            wanted[mdp_id, step] = {
                "state_features": [episode["obs"][max(at, 0)] for at in past],
                "history_mask": [at >= 0 for at in past],
                "action": [episode["acts"][min(at, last)] for at in coming],
                "chunk_mask": [at <= last for at in coming],
                "reward": episode["rews"][step],
                "terminated": episode["terminated"] and step == last,
                "truncated": episode["truncated"] and step == last,
            }
    for rank in (0, 1):
        for batch in episodes.steps(32, history=history, chunk=chunk, rank=rank, world_size=2):
            for row in range(len(batch)):
                own = wanted.pop((batch.mdp_id[row], batch.step_index[row]))
                assert {name: plain(batch[name][row]) for name in own} == own
    assert not wanted


def test_steps_resume_and_choose_columns(episodes):
    options = {"history": 2, "chunk": 5, "columns": ["action"], "one_hot_action": True}
    steps, resumed = episodes.steps(16, **options), episodes.steps(16, **options)
    first = next(steps)
    assert set(first) == {"mdp_id", "step_index", "length", "action", "history_mask", "chunk_mask"}
    assert first.action.shape == (16, 5, 3)
    resumed.load_state_dict(state := steps.state_dict())
    assert plain(Batch.cat(resumed)) == plain(Batch.cat(steps))
    with pytest.raises(InputError, match="history=2"):
        episodes.steps(16, chunk=5).load_state_dict(state)
    with pytest.raises(InputError, match="chunk is 0"):
        episodes.steps(16, chunk=0)


@pytest.mark.parametrize("room", [0, table.ROOM_BYTES])
def test_steps_stack_images_and_text(tmp_path, either_way, monkeypatch, room):
    monkeypatch.setattr(table, "ROOM_BYTES", room)
    numbers = np.arange(200)
    pixels = pa.array(np.repeat(numbers.astype(np.uint8), 8 * 8 * 3))
    for size in (3, 8, 8):
        pixels = pa.FixedSizeListArray.from_arrays(pixels, size)
    seen = pa.StructArray.from_arrays([pixels, pa.array(map(str, numbers))], ["camera", "text"])
    log = {"mdp_id": numbers // 20, "sequence_number": numbers, "seen": seen, "action": [[n, 0.5] for n in numbers]}
    logs.build(tmp_path, pa.table(log), columns={"state_features": None, "reward": None, "observations": ["seen"]})
    batch = Batch.cat(rlprep.load(tmp_path).episodes().steps(32, history=3, chunk=2))
    first, step = batch.mdp_id.astype(int)[:, None] * 20, batch.step_index[:, None]
    past = first + np.maximum(step - [2, 1, 0], 0)
    assert (batch.seen.camera.shape, batch.seen.camera.dtype) == ((200, 3, 8, 8, 3), np.uint8)
    assert (batch.seen.camera == past[..., None, None, None]).all()
    assert np.array_equal(batch.seen.text.astype(int), past)
    assert np.array_equal(batch.action[..., 0], first + np.minimum(step + np.arange(2), 19))
    assert batch.action_presence.shape == (200, 2, 2)


def test_steps_have_the_candidates_of_their_own_step(parametric):
    batch = Batch.cat([next(rlprep.load(parametric).episodes().steps(64, chunk=3))])
    chosen = batch.possible_actions[np.arange(64), batch.possible_actions_mask.sum(axis=1) - 1]
    assert np.array_equal(batch.action[:, 0], chosen)


@pytest.mark.parametrize(("length", "stride"), [(1, 1), (4, 3), (12, 1)])
@pytest.mark.parametrize("pad", ["left", "right"])
def test_windows_with_returns_to_go(episodes, logged, length, stride, pad):
    def padded(values, steps, width, filler=0):
        before = length - steps if pad == "left" else 0
        return [filler] * before + list(values) + [filler] * (width - before - len(values))

    batch = Batch.cat(episodes.windows(32, length=length, stride=stride, pad=pad, returns_to_go=True))
    assert len(batch) == sum(map(len, episodes.windows(32, length=length, stride=stride)))
    for row in range(len(batch)):
        episode, start = logged[batch.mdp_id[row]], batch.window_start[row]
        places = range(start, min(start + length, len(episode["acts"])))
        states, steps = episode["obs"][start : start + length + 1], len(places)
        wanted = {
            "state_features": padded(states, steps, length + 1, [0, 0]),
            "state_mask": padded([True] * len(states), steps, length + 1),
            "action": padded([episode["acts"][at] for at in places], steps, length),
            "returns_to_go": padded([sum(episode["rews"][at:]) for at in places], steps, length),
            "step_index": padded(places, steps, length),
            "step_mask": padded([True] * steps, steps, length),
        }
        assert {name: plain(batch[name][row]) for name in wanted} == wanted


def test_a_huge_reward_does_not_blur_the_returns_of_other_steps(tmp_path):
    rewards = [1e30, 0.25, 0.5] * 3
    log = {"mdp_id": np.arange(9) // 3, "sequence_number": range(9), "action": [0] * 9, "reward": rewards}
    episodes = rlprep.load(logs.build(tmp_path, pa.table(log), columns={"state_features": None})).episodes()
    batch = next(episodes.windows(9, length=3, returns_to_go=True, columns=["action"]))
    assert plain(batch.returns_to_go) == [[1e30, 0.75, 0.5]] * 3
    assert "reward" not in batch


def test_windows_refuse_what_they_cannot_give(tmp_path):
    episodes = rlprep.load(logs.build(tmp_path, logs.steps(4), columns={"reward": None})).episodes()
    with pytest.raises(InputError, match="needs rewards"):
        episodes.windows(4, length=2, returns_to_go=True)
    with pytest.raises(InputError, match="pad is 'both'"):
        episodes.windows(4, length=2, pad="both")


def test_an_array_picks_episodes_as_numpy_does(folder, episodes, logged):
    rng, ids = np.random.default_rng(0), np.array(plain(stored(folder, "episodes")["mdp_id"]))
    numbers = rng.integers(-60, 60, 20, np.int8)
    for index in (numbers, rng.random(60) < 0.2, [5, 5, 0], []):
        for inner in (slice(None, None, -1), np.arange(len(ids[index]))[::3]):
            part, wanted = episodes[index][inner], ids[index][inner].tolist()
            assert [episode.mdp_id for episode in part] == wanted
            assert [mdp_id for batch in part.batches(7, shuffle=False) for mdp_id in batch.mdp_id] == wanted
            assert sorted(mdp_id for batch in part.batches(7) for mdp_id in batch.mdp_id) == sorted(wanted)
    part = pickle.loads(pickle.dumps(episodes[::-1][numbers]))
    assert [plain(each.acts) for each in part] == [logged[mdp_id]["acts"] for mdp_id in ids[::-1][numbers]]
    assert sum(map(len, part.steps(64))) == sum(len(each) for each in part)
    assert set(episodes[[3, 9]].sample(30, seed=0).mdp_id) == set(ids[[3, 9]])
    assert plain(part._table.to_arrow(["mdp_id"])["mdp_id"]) == ids[::-1][numbers].tolist()
    assert episodes[np.array(3)].mdp_id == ids[3]
    with pytest.raises(InputError, match="other data"):
        episodes[[1, 2]].steps(1).load_state_dict(episodes[[1, 3]].steps(1).state_dict())


@pytest.mark.parametrize("index", [[60], [-61], [0.5], [True, False], [[1]]])
def test_an_array_that_picks_no_episodes_is_refused(folder, index):
    with pytest.raises(IndexError):
        rlprep.load(folder).episodes()[np.array(index)]
