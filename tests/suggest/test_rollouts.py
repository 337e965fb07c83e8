"""Real rollouts go through init and build with no edit, and give the returns that the environment reported."""

import numpy as np
import pandas as pd
import pytest

from rlprep.pipelines.suggest import rows
from tests.suggest.rollouts import save, single, vector

PLAIN = {"obs": "obs", "action": "action", "reward": "reward"}
FLAGS = {"terminated": "terminated", "truncated": "truncated"}
SAVED = [("CartPole-v1", "csv"), ("Pendulum-v1", "npz"), ("CartPole-v1", "h5")]


def assert_episodes(found, *rollouts):
    returns, lengths = (
        sorted(np.concatenate(each)) for each in zip(*(own.expected() for own in rollouts), strict=True)
    )
    assert found.lengths == lengths, found.text
    assert found.returns == pytest.approx(returns, rel=1e-5)


def assert_endings(found, rollout):
    endings = found.built.manifest.latest.endings
    assert endings["terminated"] == len(rollout.episodes) - rollout.time_outs


@pytest.mark.parametrize(("name", "suffix"), SAVED)
def test_one_environment_with_no_ids(init, tmp_path, name, suffix):
    rollout = single(name)
    found = init(save(rollout, tmp_path / f"log.{suffix}", **PLAIN, done="done"))
    assert_episodes(found, rollout)
    assert len(found.built.features) == rollout.arrays["obs"].shape[1]
    assert ("cannot tell" in found.notices, "time limit" in found.notices) == (False, name == "Pendulum-v1")


@pytest.mark.parametrize("mode", ["next", "same"])
@pytest.mark.parametrize(("name", "suffix"), SAVED)
def test_vector_environments(init, tmp_path, name, mode, suffix):
    rollout = vector(name, mode)
    following = {} if suffix == "h5" else {"next_obs": "next_obs"}
    found = init(save(rollout, tmp_path / f"log.{suffix}", **PLAIN, **following, **FLAGS))
    assert_episodes(found, rollout)
    assert_endings(found, rollout)
    assert (found.episodes.get("autoreset", False), found.notices) == (mode == "next", "")
    # In same-step mode, the last step's next_obs is the next episode's first state.
    assert bool(found.columns.get("next_state_features")) == (mode == "next" and bool(following))


@pytest.mark.parametrize("mode", ["next", "same"])
@pytest.mark.parametrize("name", ["FrozenLake-v1", "Blackjack-v1", "Taxi-v4", "MountainCar-v0", "CartPole-v1"])
def test_the_states_show_the_reset_mode_where_rewards_do_not(init, tmp_path, name, mode):
    rollout = vector(name, mode)
    arrays = rollout.pick(**PLAIN, **FLAGS)
    np.savez(tmp_path / "log.npz", **arrays | {"reward": arrays["reward"] * rollout.arrays["done"]})
    found = init(tmp_path / "log.npz")
    assert (found.lengths, found.notices) == (rollout.expected()[1], ""), found.text


def test_ends_that_lie_past_the_first_rows(init, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "_MOST_ROWS", 60)
    for mode in ("next", "same"):
        rollout = vector("Pendulum-v1", mode)
        for suffix in ("npz", "csv"):
            assert_episodes(init(save(rollout, tmp_path / f"{mode}.{suffix}", **PLAIN, **FLAGS)), rollout)


def test_a_reset_mode_that_nothing_shows_is_pointed_out(init, tmp_path):
    rollout = vector("CartPole-v1", "next")
    arrays = rollout.pick(**PLAIN, **FLAGS)
    noise = np.random.default_rng(0).normal(size=arrays["obs"].shape)
    np.savez(tmp_path / "log.npz", **arrays | {"obs": noise, "reward": rollout.arrays["done"] * 1.0})
    found = init(tmp_path / "log.npz")
    assert "--set episodes.autoreset=true" in found.notices
    assert "episodes.autoreset: true" in found.text


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_a_replay_buffer_of_stable_baselines(init, tmp_path, suffix):
    rollout = vector("CartPole-v1", "same")
    names = {"observations": "obs", "actions": "action", "rewards": "reward", "dones": "done", "timeouts": "timeout"}
    arrays = {name: array.astype(np.float32) for name, array in rollout.pick(**names).items()}
    arrays["actions"] = rollout.arrays["action"][..., None]
    found = init(
        save(type(rollout)(arrays, True, [], [], 0), tmp_path / f"log.{suffix}", **{name: name for name in names})
    )
    assert_episodes(found, rollout)
    assert_endings(found, rollout)
    assert (rollout.time_outs > 0, found.built.actions) == (True, ["0", "1"])


def test_vector_arrays_under_the_names_of_d4rl(init, tmp_path):
    rollout = vector("CartPole-v1", "next")
    names = {"observations": "obs", "actions": "action", "rewards": "reward", "terminals": "terminated"}
    assert_episodes(init(save(rollout, tmp_path / "log.h5", **names, timeouts="truncated")), rollout)


@pytest.mark.parametrize(
    ("state", "following"), [("s{}", "ns{}"), ("s{}", "s{}'"), ("s{}", "sp{}"), ("s{}", "new_s{}"), ("u{}", "w{}")]
)
def test_next_states_are_no_features(init, tmp_path, state, following):
    rollout = single("CartPole-v1")
    frame = rollout.frame(**{state: "obs"}, a="action", r="reward", **{following: "next_obs"}, **FLAGS)
    frame.insert(4, state.format(4), 0.0)
    frame.insert(11, following.format(4), 0.0)
    frame.to_csv(tmp_path / "log.csv", index=False)
    found = init(tmp_path / "log.csv")
    assert_episodes(found, rollout)
    assert found.built.features == [state.format(place) for place in range(5)]
    logged = sorted([*row, 0] for row in rollout.arrays["next_obs"].tolist())
    assert sorted(found.built["next_state_features"]) == logged

    if state == "s{}":  # shuffled, only the names are left to go by
        frame.sample(frac=1, random_state=0).to_csv(tmp_path / "log.csv", index=False)
        found = init(tmp_path / "log.csv")
        assert (found.episodes, sorted(found.built["next_state_features"])) == ({"joined": True}, logged)


def test_a_state_that_is_named_after_the_step(init, tmp_path):
    rollout = single("CartPole-v1")
    found = init(
        save(rollout, tmp_path / "log.npz", prev_obs="obs", action="action", reward="reward", obs="next_obs", **FLAGS)
    )
    assert sorted(found.built["state_features"]) == sorted(rollout.arrays["obs"].tolist())


def test_time_outs_that_no_flag_marks_join_no_episodes(init, tmp_path):
    rollout, names = single("CartPole-v1"), PLAIN | {"next_obs": "next_obs", "done": "terminated"}
    found = init(save(rollout, tmp_path / "log.csv", **names))
    assert (found.episodes, "seem to end unmarked" in found.notices) == ({"joined": True}, True)
    assert_episodes(init(save(rollout, tmp_path / "log.csv", step="t", **names)), rollout)


def test_flags_on_the_first_step_are_pointed_out(init, tmp_path):
    rollout = vector("CartPole-v1", "same")
    np.savez(tmp_path / "log.npz", **rollout.pick(**PLAIN), dones=np.roll(rollout.arrays["done"], 1, axis=0))
    assert "an episode's first step" in init(tmp_path / "log.npz").notices


@pytest.mark.parametrize(
    "keys",
    [
        {"episode_index": "episode", "frame_index": "t"},
        {"episode": "episode"},
        {"step": "t"},
        {"episode": "episode", "step": "t", "done": "done"},
        {"done": "done"},
    ],
    ids="+".join,
)
def test_ids_that_restart_in_each_file(init, tmp_path, keys):
    files = 1 if keys.keys() == {"episode", "step", "done"} else 3
    rollouts = [single("CartPole-v1", 150, seed) for seed in range(files)]
    for seed, rollout in enumerate(rollouts):
        save(rollout, tmp_path / f"worker-{seed}.csv", **keys, **PLAIN)
    found = init(tmp_path)
    assert_episodes(found, *rollouts)
    assert (len(found.built.features), found.notices) == (4, "")


def test_a_counter_that_runs_on_across_files_keeps_episodes_whole(init, tmp_path):
    rollout = single("CartPole-v1")
    frame = rollout.frame(**PLAIN, **FLAGS)
    for start in range(0, 300, 100):
        frame[start : start + 100].to_csv(tmp_path / f"part-{start}.csv", index_label="step")
    assert_episodes(init(tmp_path), rollout)


@pytest.mark.parametrize("mode", ["next", "same"])
@pytest.mark.parametrize(
    "keys", [{"step": "t"}, {"episode": "episode"}, {"episode": "episode", "step": "t"}], ids="+".join
)
def test_vector_logs_with_counters(init, tmp_path, keys, mode):
    rollout = vector("CartPole-v1", mode)
    found = init(save(rollout, tmp_path / "log.csv", **keys, **PLAIN, **FLAGS))
    assert_episodes(found, rollout)
    assert len(found.built.features) == 4


@pytest.mark.parametrize("mode", ["next", "same"])
def test_environments_that_take_turns_with_no_id(init, tmp_path, mode):
    rollout = vector("Pendulum-v1", mode)
    rollout.frame(**PLAIN, **FLAGS).to_csv(tmp_path / "log.csv", index=False)
    assert_episodes(init(tmp_path / "log.csv"), rollout)


def test_simulation_time_orders_the_steps(init, tmp_path):
    rollout = single("Pendulum-v1")
    frame = rollout.frame(episode="episode", time="t", **PLAIN)
    frame.assign(time=frame["time"] * 0.05).sample(frac=1, random_state=0).to_csv(tmp_path / "log.csv", index=False)
    found = init(tmp_path / "log.csv")
    assert (found.columns["sequence_number"], len(found.built.features)) == ("time", 3)
    assert sorted(found.built["state_features"]) == sorted(rollout.arrays["obs"].tolist())
    assert_episodes(found, rollout)


def episodes_of(rollout):
    numbers = rollout.arrays["episode"]
    return [{key: array[numbers == number] for key, array in rollout.arrays.items()} for number in np.unique(numbers)]


def test_a_file_for_each_episode(init, tmp_path):
    rollout = single("Pendulum-v1")
    for number, own in enumerate(episodes_of(rollout)):
        obs = np.vstack([own["obs"], own["next_obs"][-1:]])
        np.savez(tmp_path / f"episode_{number}.npz", obs=obs, actions=own["action"], rewards=own["reward"])
    assert_episodes(init(tmp_path), rollout)


@pytest.mark.parametrize(
    ("layout", "has_ids", "suffix"),
    [("lists", True, "jsonl"), ("lists", False, "parquet"), ("steps", True, "parquet"), ("steps", False, "jsonl")],
)
def test_one_record_for_each_episode(init, tmp_path, layout, has_ids, suffix):
    rollout, records = single("CartPole-v1"), []
    for number, own in enumerate(episodes_of(rollout)):
        record = {"episode_id": f"e{number}"} if has_ids else {}
        if layout == "lists":
            obs = [*own["obs"].tolist(), own["next_obs"][-1].tolist()]
            record |= {"observations": obs, "actions": own["action"].tolist(), "rewards": own["reward"].tolist()}
            record["terminated"] = bool(own["terminated"][-1])
        else:
            keys = ("obs", "action", "reward", "terminated", "truncated")
            record["steps"] = [{key: own[key][at].tolist() for key in keys} for at in range(len(own["t"]))]
            record["reward"] = own["reward"].sum()
        records.append(record)
    frame, path = pd.DataFrame(records), tmp_path / f"log.{suffix}"
    frame.to_parquet(path) if suffix == "parquet" else frame.to_json(path, orient="records", lines=True)
    found = init(path)
    assert_episodes(found, rollout)
    assert_endings(found, rollout)
    assert len(found.built.features) == 4


@pytest.mark.parametrize(
    ("name", "layout", "as_floats"),
    [
        ("CartPole-v1", "obs action reward done", False),
        ("CartPole-v1", "obs action reward done", True),
        ("CartPole-v1", "obs action reward next_obs terminated truncated", True),
        ("CartPole-v1", "episode t obs action reward", True),
        ("Pendulum-v1", "obs action reward terminated truncated", False),
        ("Pendulum-v1", "obs action next_obs reward done", False),
        ("FrozenLake-v1", "obs action reward next_obs done", True),
    ],
)
def test_a_file_with_no_header(init, tmp_path, name, layout, as_floats):
    rollout, path = single(name), tmp_path / "log.csv"
    frame = rollout.frame(**{key: key for key in layout.split()})
    np.savetxt(path, frame.to_numpy(float), delimiter=",") if as_floats else frame.to_csv(
        path, header=False, index=False
    )
    found = init(path)
    assert_episodes(found, rollout)
    assert len(found.built.features) == rollout.arrays["obs"][0].size
    assert "input.header" in found.notices


def test_ids_of_episodes_do_not_hide_the_reset_mode(init, tmp_path):
    rollout = vector("Pendulum-v1", "same")
    found = init(save(rollout, tmp_path / "log.csv", episode="episode", **PLAIN, next_obs="next_obs", **FLAGS))
    assert (found.columns["mdp_id"], found.columns["next_state_features"]) == (["env_id", "episode"], None)

    rollout = vector("FrozenLake-v1", "next")
    counted_later = np.vstack([rollout.arrays["episode"][:1], rollout.arrays["episode"][:-1]])
    np.savez(tmp_path / "log.npz", episode=counted_later, **rollout.pick(**PLAIN, **FLAGS))
    assert_episodes(init(tmp_path / "log.npz"), rollout)


def test_a_logged_final_state_replaces_the_next_episodes_first(init, tmp_path):
    rollout = vector("Pendulum-v1", "same")
    final = np.where(rollout.arrays["done"][..., None], 7.0, np.nan) + rollout.arrays["obs"] * 0
    np.savez(tmp_path / "log.npz", **rollout.pick(**PLAIN, next_obs="next_obs", **FLAGS), final_obs=final)
    assert init(tmp_path / "log.npz").built["next_state_features"].count([7, 7, 7]) == len(rollout.episodes)


def test_a_vector_of_one_environment(init, tmp_path):
    rollout = vector("CartPole-v1", "next", envs=1)
    found = init(save(rollout, tmp_path / "log.npz", **PLAIN, done="done"))
    assert_episodes(found, rollout)
    assert len(found.built.features) == 4
