"""robomimic's files have a group for each demo, in which `dones` marks success."""

import h5py
import numpy as np
import pytest

from rlprep import InputError
from rlprep.infos import decode_info
from tests.formats.helpers import build, loaded, notices_of, open_source, plain, rows_of
from tests.formats.test_corpus import assert_value, expected_of
from tests.formats.writers import write_hdf5

STATES = np.arange(8.0).reshape(4, 2)
RAW = {"states": STATES[:3], "actions": np.ones((3, 2)) / 2}
DEMO = RAW | {"obs/arm": STATES[:3], "next_obs/arm": STATES[1:], "rewards": [0, 1, 1], "dones": [0, 1, 1]}


def write(path, demos, **masks):
    arrays = {f"data/demo_{at}/{key}": value for at, demo in enumerate(demos) for key, value in demo.items()}
    lists = {f"mask/{name}": np.array([f"demo_{at}" for at in own], "S") for name, own in masks.items()}
    return write_hdf5(path, arrays | lists)


def test_a_file_builds_as_robomimic_reads_it(corpus, tmp_path, small_splits):
    folder = corpus / "robomimic" / "reach_image"
    expected, result = expected_of(folder), build(folder, tmp_path)
    assert (result.ledger["published"], result.ledger["closing"]) == (expected["total"], expected["episode_count"])
    assert not any("Every demo" in notice for notice in result.notices)
    for found, wanted in zip(loaded(tmp_path), expected["episodes"], strict=True):
        assert found.mdp_id == f"image.hdf5/{wanted['id']}"
        assert found.mdp_id in [each.mdp_id for each in loaded(tmp_path, wanted["split"])]
        assert (len(found), found.terminated) == (wanted["transitions"], wanted["terminated"])
        assert found.rews.sum() == wanted["reward_sum"]
        assert np.flatnonzero(found.columns.dones).tolist() == wanted["done_rows"]
        for key, at in (("first_observation", 0), ("last_row_observation", -2), ("last_observation", -1)):
            assert_value(plain(found.obs), at, wanted[key])
        np.testing.assert_allclose(found.acts[[0, -1]], [wanted["first_action"], wanted["last_action"]], rtol=1e-6)
    build(folder, tmp_path, input={"where": {"mask.50_percent": [True]}})
    assert [each.mdp_id.partition("/")[2] for each in loaded(tmp_path)] == expected["masks"]["50_percent"]


def test_raw_demonstrations_have_the_simulators_state_as_their_observation(tmp_path):
    path = write(tmp_path / "demo.hdf5", [RAW])
    with h5py.File(path, "a") as file:
        file["data/demo_0"].attrs.update(model_file="<xml>" * 1000, num_samples=3)
    assert build(path, tmp_path / "out").ledger["no_next_state"] == 1
    (found,) = loaded(tmp_path / "out")
    assert found.obs[:3].tolist() == STATES[:3].tolist() and found.truncated
    assert decode_info(found.columns.large_metadata[0]) == {"model_file": "<xml>" * 1000}


def test_a_notice_says_when_dones_may_only_mark_the_last_row(tmp_path):
    path = write(tmp_path / "a.hdf5", [DEMO, DEMO])
    assert "columns.terminated: null" in notices_of(path)
    build(path, tmp_path / "out", columns={"terminated": None})
    assert [each.truncated for each in loaded(tmp_path / "out")] == [True, True]


def test_masks_are_splits_only_if_they_place_every_demo_once(tmp_path):
    assert open_source(write(tmp_path / "a.hdf5", [DEMO] * 2, train=[0], valid=[1])).splits == ("train", "valid")
    for masks in ({"train": [0], "valid": []}, {"train": [0, 1], "valid": [1]}):
        path = write(tmp_path / "a.hdf5", [DEMO] * 2, **masks)
        assert not open_source(path).splits and "are not used" in notices_of(path)


def test_files_with_other_masks_are_read_together(tmp_path):
    write(tmp_path / "a.hdf5", [DEMO], better=[0])
    write(tmp_path / "b.hdf5", [DEMO])
    assert rows_of(tmp_path)["mask"].to_pylist() == [{"better": True}] * 4 + [{"better": False}] * 4


def test_a_part_that_next_obs_lacks_matters_only_if_it_is_used(tmp_path):
    path = write(tmp_path / "a.hdf5", [DEMO | {"obs/depth": np.zeros((3, 2)), "extra": np.zeros(9)}])
    with pytest.raises(InputError, match=r"next_obs/depth is absent.*\n.*columns\.observations"):
        rows_of(path)
    assert "not read: extra" in notices_of(path, columns={"observations": ["observation.arm"]})


def test_an_oversized_camera_is_not_called_corrupt(tmp_path, monkeypatch):
    monkeypatch.setattr("rlprep.pipelines.codecs.damage.MAX_EPISODE_BYTES", 500)
    camera = dict.fromkeys(["obs/camera", "next_obs/camera"], np.zeros((3, 20, 20), "u1"))
    with pytest.raises(InputError, match=r"\[3, 20, 20\].* over the limit.*\n.*observation\.camera") as caught:
        rows_of(write(tmp_path / "a.hdf5", [DEMO | camera]))
    assert "corrupt" not in str(caught.value).replace(str(tmp_path), "")
