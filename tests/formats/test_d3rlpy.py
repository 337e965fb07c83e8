"""d3rlpy's files have D4RL's names for their arrays, and other flags."""

import numpy as np
import pytest

from rlprep import InputError
from tests.formats.helpers import build, episodes_of, manifest_of, notices_of, rows_of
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


def test_version_2_is_refused_by_name_also_beside_version_1(tmp_path):
    write_hdf5(tmp_path / "a.h5", ARRAYS)
    write_hdf5(tmp_path / "b.h5", {"observations_0": [[1.0]], "actions_0": [[1]], "terminated_0": True})
    with pytest.raises(InputError, match=r"b.h5 was written by d3rlpy 2"):
        rows_of(tmp_path)
