"""Cases that the corpus lacks, written here with NumPy and h5py."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import rlprep
from rlprep import InputError
from tests.formats import samples
from tests.formats.helpers import (
    as_sample,
    assert_same,
    build,
    episodes_of,
    loaded,
    manifest_of,
    notices_of,
    open_source,
    rows_of,
)
from tests.formats.writers import write_hdf5, write_npz


def trajectories(episodes):
    return [
        SimpleNamespace(obs=e["obs"], acts=e["acts"], rews=e["rews"], infos=None, terminal=e["terminated"])
        for e in episodes
    ]


@pytest.mark.parametrize("seed", range(5))
def test_d4rl_gives_back_the_episodes_that_were_flattened(tmp_path, small_splits, seed):
    episodes = samples.episodes(30, (1, 12), seed=seed)
    path = write_hdf5(tmp_path / "flat.hdf5", samples.d4rl_arrays(episodes))
    assert_same(list(episodes_of(rows_of(path)).values()), episodes)


def test_d4rl_without_timeouts_needs_a_time_limit(tmp_path):
    episodes = [each for each in samples.episodes(60, (1, 6)) if each["terminated"] or len(each["acts"]) == 5]
    arrays = samples.d4rl_arrays(episodes)
    del arrays["timeouts"], arrays["next_observations"]
    path = write_hdf5(tmp_path / "flat.hdf5", arrays)
    with pytest.raises(InputError, match=r"episodes\.time_limit"):
        rows_of(path)
    found = episodes_of(rows_of(path, episodes={"time_limit": 5}))
    assert_same(list(found.values()), [each | {"obs": each["obs"][:-1]} for each in episodes])


def test_d4rl_ends_an_episode_where_the_next_observation_is_not_the_next_rows(tmp_path):
    episodes = samples.episodes(8)
    arrays = samples.d4rl_arrays(episodes)
    arrays["timeouts"][:] = False
    path = write_hdf5(tmp_path / "flat.hdf5", arrays)
    assert_same(list(episodes_of(rows_of(path)).values()), episodes)
    assert "next_observations differs" in notices_of(path)


def test_d4rl_keeps_arrays_of_one_name_apart_and_names_those_it_leaves(tmp_path):
    arrays = samples.d4rl_arrays(samples.episodes(2))
    ones = np.ones(len(arrays["rewards"]))
    path = write_hdf5(tmp_path / "flat.hdf5", arrays | {"goal": ones, "infos/goal": 2 * ones, "metadata/seed": 3})
    row = rows_of(path).to_pylist()[0]
    assert (row["goal"], row["infos_goal"]) == (1, 2)
    assert "are not read: metadata/seed" in notices_of(path)


def test_shapes_that_differ_name_both_episodes(tmp_path):
    write_npz(tmp_path / "a.npz", samples.episodes(2))
    write_npz(tmp_path / "b.npz", samples.episodes(2, observe=lambda rng, steps: np.zeros((steps, 5), np.float32)))
    with pytest.raises(InputError, match=r"float32\[8\] in .*a.npz, episode 0, but float32\[5\] in .*b.npz, episode 0"):
        build(tmp_path, tmp_path / "out")


def test_metadata_that_differs_can_be_left_out(tmp_path):
    for name, size in (("a", 2), ("b", 3)):
        arrays = samples.d4rl_arrays(samples.episodes(2))
        write_hdf5(tmp_path / f"{name}.hdf5", arrays | {"infos/goal": np.zeros((len(arrays["rewards"]), size))})
    with pytest.raises(InputError, match=r'"goal" is float64\[2\].*\n.*columns.keep'):
        build(tmp_path, tmp_path / "out")
    build(tmp_path, tmp_path / "out", columns={"keep": []})
    assert len(loaded(tmp_path / "out")) == 4


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_an_npz_is_never_unpickled(tmp_path):
    episodes, bombs = samples.episodes(3), np.array([Bomb(tmp_path / "exploded")])
    path = write_npz(tmp_path / "infos.npz", episodes, infos=bombs)
    assert_same(list(episodes_of(rows_of(path)).values()), episodes)
    assert "pickled" in notices_of(path)
    with pytest.raises(InputError, match="pickled"):
        rows_of(write_npz(tmp_path / "obs.npz", episodes, obs=bombs))
    assert not (tmp_path / "exploded").exists()


def test_an_npz_in_fortran_order_and_with_a_time_limit(tmp_path):
    episodes = [each | {"terminated": True} for each in samples.episodes(12, (2, 5))]
    path = write_npz(tmp_path / "a.npz", episodes, obs=np.asfortranarray(np.concatenate([e["obs"] for e in episodes])))
    assert "episodes.time_limit" in notices_of(path)
    found = episodes_of(rows_of(path, episodes={"time_limit": 4}))
    assert_same(list(found.values()), [each | {"terminated": len(each["acts"]) < 4} for each in episodes])


def test_two_formats_in_one_input_are_refused_and_plain_logs_are_mentioned(tmp_path):
    write_npz(tmp_path / "a.npz", samples.episodes(2))
    (tmp_path / "log.csv").write_text("a,b\n1,2\n")
    assert "not read: log.csv" in notices_of(tmp_path)
    write_hdf5(tmp_path / "b.hdf5", samples.d4rl_arrays(samples.episodes(2)))
    with pytest.raises(InputError, match="both imitation and d4rl"):
        open_source(tmp_path)
    assert open_source(tmp_path, input={"format": "d4rl"}).format == "d4rl"


def test_files_that_only_look_like_episodes_are_left_to_other_readers(tmp_path):
    (tmp_path / "train.json").write_text(json.dumps([{"mdp_id": "a"}]))
    np.savez(tmp_path / "weights.npz", w=np.zeros(2))
    write_hdf5(tmp_path / "model.h5", {"w": np.zeros(2)})
    assert open_source(tmp_path).format == "jsonl"


def test_ids_keep_several_logs_apart(own, tmp_path):
    for name in ("a/one", "b/two"):
        shutil.copytree(own / "envlogger", tmp_path / name)
    ids = rows_of(tmp_path)["mdp_id"].unique().to_pylist()
    assert ids == [f"{name}/{number}" for name in ("a/one", "b/two") for number in range(4)]
    build(tmp_path, tmp_path / "out", input={"path": [tmp_path / "a" / "one", tmp_path / "b" / "two"]})
    assert [episode.mdp_id for episode in loaded(tmp_path / "out")] == ids


def test_two_versions_of_one_rlds_dataset_are_refused(own, tmp_path):
    for version in ("1.0.0", "1.1.0"):
        shutil.copytree(own / "rlds", tmp_path / version)
    with pytest.raises(InputError, match="several versions"):
        open_source(tmp_path)


def test_a_minari_space_names_actions_that_were_never_taken(own, tmp_path):
    folder = shutil.copytree(own / "minari-arrow-v0", tmp_path / "in", copy_function=shutil.copyfile)
    path = folder / "data" / "metadata.json"
    path.write_text(path.read_text().replace('\\"n\\": 5', '\\"n\\": 6'))
    build(folder, tmp_path / "out")
    assert manifest_of(tmp_path / "out").actions == list("012345")


def test_trajectories_with_dict_observations(tmp_path):
    def observe(rng, steps):
        return {"image": samples.images(rng, steps, 4), "arm": {"angles": rng.normal(size=(steps, 2))}}

    episodes = samples.episodes(6, observe=observe)
    data = trajectories(episodes)
    data[1].terminal, data[1].infos = True, [{"k": np.arange(2), "TimeLimit.truncated": True}] * len(data[1].acts)
    build(data, tmp_path / "first")
    found = loaded(tmp_path / "first")
    assert_same(list(map(as_sample, found)), episodes)
    assert_same(found[1].infos[0], data[1].infos[0])

    build(found, tmp_path / "second")
    assert_same(list(map(as_sample, loaded(tmp_path / "second"))), episodes)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float64])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_flat_observation_also_fills_the_state_features(tmp_path, dtype, shape):
    episodes = samples.episodes(3, observe=lambda rng, steps: rng.integers(0, 3, (steps, *shape)).astype(dtype))
    build(trajectories(episodes), tmp_path)
    batch = next(iter(rlprep.load(tmp_path).batches(100)))
    assert batch.observation.dtype == dtype
    assert_same(batch.state_features, batch.observation.reshape(len(batch), -1).astype(np.float32))
    assert_same(batch.next_state_features, batch.next_observation.reshape(len(batch), -1).astype(np.float32))


def test_a_struct_action_is_concatenated_and_the_card_gives_its_layout(tmp_path):
    episodes = samples.episodes(
        3, act=lambda rng, steps: {"move": rng.random((steps, 2, 2)), "grip": np.ones(steps, bool)}
    )
    build(trajectories(episodes), tmp_path)
    for episode, wanted in zip(loaded(tmp_path), episodes, strict=True):
        joined = np.column_stack([wanted["acts"]["grip"], wanted["acts"]["move"].reshape(-1, 4)])
        assert_same(episode.acts, joined.astype(np.float32))
    card = (tmp_path / "README.md").read_text().replace("\\", "")
    assert "0:1 is action.grip (bool), 1:5 is action.move (float64[2, 2])" in card


def test_whole_rewards_may_be_followed_by_fractions(tmp_path, small_splits):
    episodes = samples.episodes(40)
    for each in episodes[:30]:
        each["rews"] = np.ones(len(each["acts"]), np.int64)
    build(trajectories(episodes), tmp_path)
    assert_same(list(map(as_sample, loaded(tmp_path))), episodes, dtypes=False)


def test_an_episode_with_no_step_is_counted(tmp_path):
    episodes = samples.episodes(3, observe=lambda rng, steps: {"image": samples.images(rng, steps, 4)})
    episodes[0] |= {"obs": {"image": episodes[0]["obs"]["image"][:1]}, "acts": [], "rews": []}
    build(trajectories(episodes), tmp_path, checks={"max_quarantined": 1})
    assert manifest_of(tmp_path).latest.quarantine == {"missing_action": 1}
    assert_same(list(map(as_sample, loaded(tmp_path))), episodes[1:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rews": None}, "episode 0 has rewards and episode 2 has none"),
        ({"rews": np.zeros(50)}, r'episode 2 has \d actions, but 50 entries of "reward"'),
        ({"obs": np.zeros((50, 8), np.float32)}, '50 entries of "observation"'),
        ({"obs": [np.zeros(8), np.zeros(7)]}, r"episode 2 .* \[8\], and another \[7\]"),
        ({"acts": None}, "episode 2 cannot be read"),
    ],
)
def test_bad_trajectories_are_named(tmp_path, change, message):
    episodes = samples.episodes(3)
    episodes[2] |= change
    with pytest.raises(InputError, match=message):
        build(trajectories(episodes), tmp_path)
