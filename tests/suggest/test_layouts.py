"""Rollouts whose axes, groups, flags or files are laid out in another way than a table of steps."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest

from rlprep.pipelines.suggest import rows
from tests.suggest.rollouts import single, vector
from tests.suggest.test_products import other_choice
from tests.suggest.test_rollouts import FLAGS, PLAIN, assert_endings, assert_episodes, episodes_of


@pytest.mark.parametrize("mode", ["next", "same"])
def test_arrays_with_the_environments_first(init, tmp_path, monkeypatch, mode):
    monkeypatch.setattr(rows, "_MOST_ROWS", 140)  # less than one environment's steps
    rollout = vector("CartPole-v1", mode)
    np.savez(tmp_path / "log.npz", **{key: own.swapaxes(0, 1) for key, own in rollout.pick(**PLAIN, **FLAGS).items()})
    found = init(tmp_path / "log.npz")
    assert_episodes(found, rollout)
    assert_endings(found, rollout)


def test_arrays_with_the_episodes_first(init, tmp_path):
    rollout = single("Pendulum-v1")
    arrays = {key: own.reshape(10, 30, *own.shape[1:]) for key, own in rollout.pick(**PLAIN).items()}
    np.savez(tmp_path / "log.npz", **arrays)
    assert_episodes(init(tmp_path / "log.npz"), rollout)


def test_padded_episodes(init, tmp_path):
    rollout = single("CartPole-v1")
    arrays, padded = rollout.pick(**PLAIN, **FLAGS) | {"mask": np.ones(300)}, {}
    for key, own in arrays.items():
        padded[key] = np.zeros((len(rollout.expected()[1]), 25, *own.shape[1:]), own.dtype)
        padded[key][rollout.arrays["episode"], rollout.arrays["t"]] = own

    def found(*keys):
        np.savez(tmp_path / "log.npz", **{key: padded[key] for key in keys})
        return init(tmp_path / "log.npz")

    assert_episodes(flagged := found(*padded), rollout)
    assert_endings(flagged, rollout)
    assert_episodes(unflagged := found(*PLAIN, "mask"), rollout)
    assert unflagged.built.ledger["published"] == 300
    assert "as padding does" in found(*PLAIN).notices


def test_a_record_for_each_step_of_a_vector(init, tmp_path):
    rollout = vector("CartPole-v1", "next")
    frame = pd.DataFrame({key: own.tolist() for key, own in rollout.pick(**PLAIN, **FLAGS).items()})
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    assert_episodes(init(tmp_path / "log.jsonl"), rollout)


def test_one_record_with_all_episodes(init, tmp_path):
    rollout = single("CartPole-v1")
    (tmp_path / "log.json").write_text(json.dumps(rollout.pick(**PLAIN, **FLAGS), default=np.ndarray.tolist))
    assert_episodes(init(tmp_path / "log.json"), rollout)


def test_a_group_for_each_episode(init, tmp_path):
    rollout = single("CartPole-v1")
    with h5py.File(tmp_path / "log.h5", "w") as file:
        for number, own in enumerate(episodes_of(rollout)):
            file.update({f"episode_{number}/{key}": own[key] for key in (*PLAIN, *FLAGS)})
    found = init(tmp_path / "log.h5")
    assert_episodes(found, rollout)
    assert_endings(found, rollout)


@pytest.mark.parametrize(("name", "more"), [("not_done", {"timeouts": "timeout"}), ("masks", {"dones_float": "done"})])
def test_flags_that_are_zero_at_the_end(init, tmp_path, name, more):
    rollout = single("CartPole-v1")
    np.savez(tmp_path / "log.npz", **rollout.pick(**PLAIN, **more), **{name: 1.0 - rollout.arrays["terminated"]})
    found = init(tmp_path / "log.npz")
    assert_episodes(found, rollout)
    assert_endings(found, rollout)


def test_the_state_after_a_reset_is_no_final_state(init, tmp_path):
    rollout = vector("Pendulum-v1", "same")
    obs = np.vstack([rollout.arrays["obs"], rollout.arrays["next_obs"][-1:]])
    np.savez(tmp_path / "log.npz", **rollout.pick(**PLAIN, **FLAGS) | {"obs": obs})
    assert init(tmp_path / "log.npz").built.ledger["no_next_state"] == len(rollout.episodes)


def test_files_that_go_on_from_one_another_are_pointed_out(init, tmp_path):
    rollout = vector("CartPole-v1", "next")
    frame = rollout.frame(env_id="env", ts="t", **PLAIN, next_obs="next_obs", **FLAGS)
    for name, own in (("timed", frame.assign(ts=frame["ts"] + 1.7e9)), ("untimed", frame.drop(columns="ts"))):
        (tmp_path / name).mkdir()
        for start in (0, 150, 300):
            own[start : start + 150].to_csv(tmp_path / name / f"{start}.csv", index=False)
    assert "run on from file to file" in init(tmp_path / "untimed").notices
    assert_episodes(init(tmp_path / "timed", **other_choice(init(tmp_path / "timed"))), rollout)
