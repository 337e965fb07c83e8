import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep.errors import InputError
from rlprep.pipelines.exports import export
from rlprep.pipelines.formats.lerobot.statistics import Statistics
from tests.formats.helpers import loaded
from tests.lerobot.helpers import build, distance, steps_of
from tests.support import step


def meta(folder, name):
    return json.loads((folder / "meta" / f"{name}.json").read_text())


def export_log(rows, tmp_path, observation=(), **spec):
    output = {"path": tmp_path / "data", "tables": ["episodes"]}
    rlprep.build({"output": output, "checks": {"enabled": False}} | spec, data=rows, workers=1)
    report = export(tmp_path / "data", tmp_path / "out", "lerobot", observation)
    return (
        pq.read_table(tmp_path / "out" / "data").to_pydict(),
        meta(tmp_path / "out", "info"),
        " ".join(report.notices),
    )


@pytest.mark.parametrize(
    ("name", "images", "to"),
    [
        ("pick_v3_rewards", "pixels", "lerobot"),
        ("pick_v3_rewards", "encoded", "lerobot-v2.1"),
        ("stack_v21", "encoded", "lerobot"),
    ],
)
def test_a_set_goes_out_and_in_again(corpus, built, tmp_path, monkeypatch, name, images, to):
    limits = {"_MOST_VIDEO_SECONDS": 1.3, "DATA_FILE_MB": 0.003, "FILES_IN_A_CHUNK": 2, "_EPISODES_IN_A_FILE": 3}
    for key, value in limits.items():
        monkeypatch.setattr(f"rlprep.pipelines.formats.lerobot.exporter.{key}", value)
    report = export(built(name, images), tmp_path / "out", to)
    build(tmp_path / "out", tmp_path / "again")
    before, after = steps_of(built(name, images)), steps_of(tmp_path / "again")
    assert before.keys() == after.keys() and report.steps == {"train": len(before["action"])} and not report.notices
    for key in before:
        if ".images." in key:
            assert distance(after[key], before[key]) < 3  # neighbouring frames differ by at least 16
        else:
            np.testing.assert_array_equal(after[key], before[key], key, strict=True)
    assert [each.terminated for each in loaded(tmp_path / "again")] == [
        each.terminated for each in loaded(built(name, images))
    ]

    theirs, ours = meta(corpus / "lerobot" / name, "info"), meta(tmp_path / "out", "info")
    for each in (*theirs["features"].values(), *ours["features"].values()):
        each.pop("info", None)
    for key in ("features", "fps", "robot_type", "splits", "total_episodes", "total_frames", "total_tasks"):
        assert ours[key] == theirs[key]


def test_the_statistics_and_tasks_are_those_that_lerobot_wrote(pick, built, tmp_path):
    export(built("pick_v3_rewards", "pixels"), tmp_path / "out", "lerobot")
    theirs, ours = meta(pick, "stats"), meta(tmp_path / "out", "stats")
    assert {name: set(each) for name, each in ours.items()} == {name: set(each) for name, each in theirs.items()}
    for name, key in ((name, key) for name in theirs for key in ("min", "max", "mean", "std", "count")):
        assert np.shape(ours[name][key]) == np.shape(theirs[name][key])
        np.testing.assert_allclose(ours[name][key], theirs[name][key], atol=0.015 if "images" in name else 1e-4)
    for path in ("meta/tasks.parquet", "meta/episodes/chunk-000/file-000.parquet"):
        one, other = (pd.read_parquet(root / path) for root in (pick, tmp_path / "out"))
        assert set(one.columns) == set(other.columns) and list(one.index) == list(other.index)


@pytest.mark.parametrize("seed", range(2))
def test_statistics_merge_across_episodes_in_bounded_memory(monkeypatch, seed):
    monkeypatch.setattr("rlprep.pipelines.formats.lerobot.statistics._MOST_SAMPLED_VALUES", 12_000)
    random = np.random.default_rng(seed)
    values, statistics = 1e6 + np.sort(random.random((50_000, 3)), axis=0), Statistics(is_camera=False)
    for part in np.split(values, np.unique(random.integers(1, len(values), 60))):
        statistics.add(part)
    found = statistics.stored()
    np.testing.assert_allclose([found["mean"], found["std"]], [values.mean(axis=0), values.std(axis=0)], rtol=1e-7)
    np.testing.assert_allclose(found["q90"], np.quantile(values, 0.9, axis=0), atol=0.03, rtol=0)
    assert found["count"] == [50_000] and statistics._sampled <= 4000


def test_a_plain_log_keeps_every_step_its_raw_features_and_its_endings(tmp_path):
    rows = [step(f"e{name}", at, "ab"[at % 2], terminated=name == 2 and at == 1) for name in (10, 2) for at in range(2)]
    rows.append(step("e10", 2, None, 0.0, terminated=False))
    data, info, notices = export_log(rows, tmp_path, features={"normalize": True})
    assert data["observation.state"] == [0, 1, 0, 1] and data["action"] == [0, 1, 0, 1]
    assert data["next.done"] == [False, True, False, False] and data["episode_index"] == [0, 0, 1, 1]
    assert info["features"]["observation.state"]["names"] == ["x"] and info["video_path"] is None
    assert "1 final observations are left out" in notices and "about.robot.fps" in notices


def test_splits_become_ranges_and_images_that_fit_no_video_become_png(tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (8, 33, 21, 3), np.uint8)
    rows = [step(f"e{at}", 0, camera=frames[at], depth=frames[at, :, :, 0] * 0.5) for at in range(8)]
    spec = {"columns": {"observations": ["camera", "depth"]}, "splits": {"fractions": {"train": 0.5, "valid": 0.5}}}
    _, info, notices = export_log(rows, tmp_path, about={"robot": {"fps": 12.5}}, **spec)
    assert (info["fps"], info["features"]["observation.camera"]["dtype"]) == (12.5, "image")
    marks = json.loads(pq.read_schema(next((tmp_path / "out").glob("data/*/*"))).metadata[b"huggingface"])
    assert marks["info"]["features"] == {"observation.camera": {"_type": "Image"}}
    assert f"valid is {info['splits']['valid']}" in notices
    build(tmp_path / "out", tmp_path / "again", "encoded")
    for split in ("train", "valid"):
        for one, other in zip(loaded(tmp_path / "data", split), loaded(tmp_path / "again", split), strict=True):
            np.testing.assert_array_equal(one.obs.camera, other.obs.camera)
            np.testing.assert_array_equal(one.obs.depth, other.obs.depth)


def test_picked_parts_are_joined_into_the_state(tmp_path):
    rows = [step("e", at, arm=[1.0, 2.0 + at], hand=[3.0], other=[9.0]) for at in range(2)]
    data, *_ = export_log(rows, tmp_path, ["hand", "arm"], columns={"observations": ["arm", "hand", "other"]})
    assert data["observation.state"] == [[3, 1, 2], [3, 1, 3]] and "observation.other" not in data


def test_an_rlds_instruction_becomes_the_task(corpus, tmp_path):
    build(corpus / "rlds_conventions" / "template_demos", tmp_path / "data", "encoded")
    export(tmp_path / "data", tmp_path / "out", "lerobot")
    build(tmp_path / "out", tmp_path / "again", "encoded")
    before, after = steps_of(tmp_path / "data"), steps_of(tmp_path / "again")
    assert sorted(after["task"]) == sorted(before["language_instruction"])


def test_text_actions_are_refused(tmp_path):
    with pytest.raises(InputError, match="text or slates"):
        export_log([step("e", 0, "go north")], tmp_path, actions={"open": True})
