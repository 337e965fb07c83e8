"""The step that RLDS marks `is_last` is padding in some datasets and real in others."""

import numpy as np
import pytest

from rlprep import InputError
from tests.formats.helpers import episodes_of, notices_of, open_source, rows_of
from tests.formats.writers import rlds_steps, write_rlds

PADDED = rlds_steps([0.5, 0.25, 0.0], [1, 2, 0])
REAL = [rlds_steps([0.5, 0.25, last], [0, 0, 1]) for last in (0.75, 0.125)]


def read(folder, **spec):
    """Each episode's observations, actions and return."""
    found = episodes_of(rows_of(folder, **spec)).values()
    return [(len(each["obs"]), len(each["acts"]), each["rews"].sum()) for each in found]


@pytest.mark.parametrize(
    ("records", "wanted"),
    [
        ([PADDED] * 2, [(3, 2, 3)] * 2),
        ([rlds_steps([0.5, np.nan], [1, np.nan])], [(2, 1, 1)]),
        (REAL, [(3, 3, 1)] * 2),
        ([rlds_steps([0.5, last], [0, 0]) for last in (1.0, 2.0)], [(2, 2, 0)] * 2),
        ([rlds_steps([0.5, 0.0], [0, 1])] * 2, [(2, 2, 1)] * 2),
        ([rlds_steps([0, 1, last], [0, 0, last == 2]) for last in (0, 1, 2)], [(3, 3, 0), (3, 3, 0), (3, 3, 1)]),
        ([rlds_steps([0.5, 0.0], [1, 0], is_last=np.zeros(2, bool)), PADDED], [(2, 2, 1), (3, 2, 3)]),
        ([rlds_steps([1, 2, last, last], [1, 1, 1, 0]) for last in (0, 3, 4)], [(4, 3, 3)] * 3),
    ],
    ids=["zeros", "nan", "template", "no reward", "only a reward", "action 0 is real", "no is_last", "copies"],
)
def test_the_last_steps_show_the_convention(tmp_path, records, wanted):
    assert read(write_rlds(tmp_path / "in", records)) == wanted


def test_only_real_last_steps_give_a_notice(tmp_path):
    assert "2 of 2 sampled episodes" in notices_of(write_rlds(tmp_path / "real", REAL))
    assert not notices_of(write_rlds(tmp_path / "padded", [PADDED]))


@pytest.mark.parametrize(
    "records",
    [
        [PADDED, rlds_steps([0.5, 0.25, 0.75], [1, 1, 1])],
        [rlds_steps([1, 2, -1], [1, 1, 0]), rlds_steps([2, 1, -1], [1, 1, 0])],
        [rlds_steps([1, last, last], [0, 1, 1]) for last in (2, 3)],
        [rlds_steps([0, 1, 0], [0, 0, reward]) for reward in (0, 1, 1)],
    ],
    ids=["mixed", "constant", "copied", "reward on arrival"],
)
def test_the_spec_settles_what_is_unknowable(tmp_path, records):
    folder = write_rlds(tmp_path / "in", records)
    with pytest.raises(InputError, match=r"episodes\.last_step"):
        open_source(folder)
    for choice, steps in (("real", 3), ("padding", 2)):
        wanted = [(3, steps, each["steps"]["reward"][:steps].sum()) for each in records]
        assert read(folder, episodes={"last_step": choice}) == wanted


@pytest.mark.parametrize("is_real", [False, True])
def test_an_episode_past_the_sample_may_not_contradict_it(tmp_path, small_splits, is_real):
    real = [rlds_steps([0.5, 0.25, 1.0 + n], [0, 0, 1]) for n in range(70)]
    source = write_rlds(tmp_path / "in", [*real, PADDED] if is_real else [*[PADDED] * 70, real[0]])
    assert len(open_source(source).input_splits) > 2
    with pytest.raises(InputError, match=r"episode 70 .*\n.*episodes\.last_step"):
        rows_of(source)


def test_each_dataset_of_an_input_has_its_own_convention(tmp_path):
    write_rlds(tmp_path / "a", [PADDED])
    write_rlds(tmp_path / "b", REAL)
    assert read(tmp_path) == [(3, 2, 3), (3, 3, 1), (3, 3, 1)]


def test_rl_unplugged_pads_with_other_values_than_zeros(tmp_path):
    folder = write_rlds(tmp_path / "in", REAL, moduleName="tensorflow_datasets.rl_unplugged.rlu_atari.rlu_atari")
    assert read(folder) == [(3, 2, 0)] * 2
    assert "RL Unplugged" in notices_of(folder) and "have a reward" in notices_of(folder)


def test_a_spec_that_names_last_reward_means_padding(tmp_path):
    rows = rows_of(write_rlds(tmp_path / "in", REAL[:1]), columns={"reward": {"reward": 1, "last_reward": 1}})
    assert (rows["action"].to_pylist(), rows["last_reward"].to_pylist()) == ([0.5, 0.25, None], [0, 0, 1])


def test_d4rls_false_final_observations_stay_unknown_with_padding(own):
    assert read(own / "rlds-d4rl-v2", episodes={"last_step": "padding"}) == read(own / "rlds-d4rl-v2")
    assert "(4 episodes) is from TFDS's D4RL builder" in notices_of(own / "rlds-d4rl-v2")


def test_odd_flags_give_a_notice(own, tmp_path):
    assert "unfinished" in notices_of(own / "rlds-unfinished")
    record = rlds_steps([1, 1, 0], [1, 1, 0], is_first=np.array([True, True, False]))
    assert "is_first set on a later step" in notices_of(write_rlds(tmp_path / "in", [record]))
