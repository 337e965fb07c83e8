"""d3rlpy's files have D4RL's names for their arrays, and other flags."""

import numpy as np
import pytest

from rlprep import InputError
from tests.formats.helpers import build, episodes_of, loaded, manifest_of, notices_of, open_source, plain, rows_of
from tests.formats.test_corpus import assert_value, expected_of
from tests.formats.writers import write_hdf5

ARRAYS = {
    "observations": np.arange(14, dtype="f4").reshape(7, 2),
    "actions": np.array([0, 1, 2, 0, 1, 2, 0], "f4"),
    "rewards": np.arange(7, dtype="f4"),
    "terminals": np.array([0, 0, 0, 0, 1, 0, 0], "f4"),
    "episode_terminals": np.array([0, 0, 1, 0, 1, 0, 0], "f4"),
    "discrete_action": True,
}
VERSION = {"version": "1.0"}


def read(path, **spec):
    return [(each["rews"].tolist(), each["terminated"]) for each in episodes_of(rows_of(path, **spec)).values()]


def test_episode_terminals_cut_and_trailing_rows_are_an_episode(tmp_path):
    path = write_hdf5(tmp_path / "dump.h5", ARRAYS | VERSION)
    assert read(path) == read(path, episodes={"time_limit": 2}) == [([0, 1, 2], False), ([3, 4], True), ([5, 6], False)]
    assert "ends with 2 rows" in notices_of(path)


def test_a_termination_always_ends_an_episode(tmp_path):
    path = write_hdf5(tmp_path / "dump.h5", ARRAYS | VERSION | {"episode_terminals": np.arange(7) == 2})
    assert read(path) == [([0, 1, 2], False), ([3, 4], True), ([5, 6], False)]
    assert "1 rows with terminals but not episode_terminals" in notices_of(path)


def test_with_no_version_rewards_sit_one_row_later(tmp_path):
    path = write_hdf5(tmp_path / "dump.h5", ARRAYS)
    assert read(path) == [([1, 2], False), ([4], True), ([6], False)]
    assert "episodes.last_step: real" in notices_of(path)
    assert read(path, episodes={"last_step": "real"})[0] == ([0, 1, 2], False)


@pytest.mark.parametrize(("is_discrete", "shape"), [(True, (7, 1)), (False, (7,))])
def test_the_file_says_whether_actions_are_discrete(tmp_path, is_discrete, shape):
    changes = {"actions": ARRAYS["actions"].reshape(shape), "discrete_action": is_discrete}
    build(write_hdf5(tmp_path / "dump.h5", ARRAYS | VERSION | changes), tmp_path / "out")
    assert manifest_of(tmp_path / "out").action_kind == ("discrete" if is_discrete else "features")


def test_discrete_actions_are_never_rounded(tmp_path):
    with pytest.raises(InputError, match="not whole numbers"):
        rows_of(write_hdf5(tmp_path / "dump.h5", ARRAYS | {"actions": ARRAYS["actions"] / 2}))


def write_version_2(path, episodes, **more):
    arrays = {f"{key}_{number}": value for number, each in enumerate(episodes) for key, value in each.items()}
    header = {"columns": list(episodes[0]), "num_episodes": len(episodes), "version": "2.1"}
    return write_hdf5(path, header | arrays | more)


def episode(*actions, **more):
    column = np.array(actions, "f4").reshape(-1, 1)
    return {"observations": np.tile(column, 2), "actions": column, "rewards": column, "terminated": True} | more


def test_both_versions_are_read_together_and_version_1_also_as_d4rl(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", ARRAYS | VERSION)
    assert read(path, input={"format": "d4rl"}) == read(path)
    write_version_2(tmp_path / "b.h5", [episode(2, 1)])
    assert open_source(tmp_path).format == "d3rlpy"
    assert read(tmp_path) == [*read(path), ([2, 1], True)]


@pytest.mark.parametrize(
    ("last", "actions", "kind"), [(1, {}, "discrete"), (0.5, {}, "features"), (1, {"kind": "features"}, "features")]
)
def test_version_2_is_discrete_if_every_action_is_whole(tmp_path, small_splits, last, actions, kind):
    path = write_version_2(tmp_path / "a.h5", [*(episode(at, 0) for at in range(11)), episode(last)])
    assert len(open_source(path).input_splits) > 2
    build(path, tmp_path / "out", actions=actions)
    assert manifest_of(tmp_path / "out").action_kind == kind
    assert [each.acts.ravel()[0] for each in loaded(tmp_path / "out")] == [*range(11), last]


def test_further_columns_of_version_2_are_metadata(tmp_path):
    row = rows_of(write_version_2(tmp_path / "a.h5", [episode(1, 0, cost=[3, 4], seed=7)])).to_pylist()[1]
    assert (row["cost"], row["seed"]) == (4, 7)


def test_a_dump_that_lacks_episodes_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds 1 episodes, and num_episodes is 2"):
        rows_of(write_version_2(tmp_path / "a.h5", [episode(1)], num_episodes=2))


@pytest.mark.parametrize("name", ["v1_cartpole", "v1_pendulum", "v2_blackjack_tuple", "v2_cartpole", "v2_pendulum"])
def test_a_dump_builds_as_d3rlpy_reads_it(corpus, tmp_path, name):
    expected = expected_of(corpus / "d3rlpy" / name)
    ledger, episodes = build(corpus / "d3rlpy" / name, tmp_path).ledger, loaded(tmp_path)
    assert sum(map(len, episodes)) == ledger["read"] == expected["total_rows"]
    assert manifest_of(tmp_path).action_kind == ("discrete" if expected["discrete_action"] else "features")
    published = sum(each["d3rlpy_transitions"] for each in expected["episodes"])
    if trailing := expected.get("trailing_rows_dropped"):
        assert (len(last := episodes.pop()), last.truncated) == (trailing, True)
        published += trailing - 1
    assert ledger["published"] == published
    for found, wanted in zip(episodes, expected["episodes"], strict=True):
        assert (len(found), found.terminated) == (wanted["transitions"], wanted["terminated"])
        assert found.rews.sum() == pytest.approx(wanted["reward_sum"], rel=1e-6)
        for key, at in (("first_observation", 0), ("last_row_observation", len(found) - 1)):
            value = {str(place): part for place, part in enumerate(wanted[key])} if "tuple" in name else wanted[key]
            assert_value(plain(found.obs), at, value)
        assert (
            found.acts[[0, -1]].ravel().tolist() == np.ravel([wanted["first_action"], wanted["last_action"]]).tolist()
        )
