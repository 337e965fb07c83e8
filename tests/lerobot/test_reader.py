import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep.errors import InputError
from tests.formats.helpers import loaded, manifest_of, notices_of, open_source
from tests.formats.peers.scenes import scene
from tests.lerobot.helpers import build, copied, edit_json, edit_table, played, steps_of, write_video

FRONT, WRIST, LAPTOP = (f"observation.images.{name}" for name in ("front", "wrist", "laptop"))
FIRST_V21 = "data/chunk-000/episode_000000.parquet"
LAPTOP_0 = f"videos/chunk-000/{LAPTOP}/episode_000000.mp4"
BOTH = pytest.mark.parametrize("images", ["pixels", "encoded"])


def rename(root, names):
    edit_json(
        root / "meta/info.json",
        lambda info: info.update(features={names.get(key, key): each for key, each in info["features"].items()}),
    )
    for path in root.glob("data/*/*.parquet"):
        table = pq.read_table(path)
        pq.write_table(table.rename_columns([names.get(name, name) for name in table.column_names]), path)


@BOTH
@pytest.mark.parametrize("name", ["pick_v3_rewards", "stack_v21"])
def test_it_reads_what_lerobot_read(corpus, built, name, images):
    expected = json.loads((corpus / "lerobot" / name / "expected.json").read_text())
    episodes, ledger = loaded(built(name, images)), manifest_of(built(name, images)).latest.ledger
    assert [each.mdp_id for each in episodes] == [str(each["episode_index"]) for each in expected["episodes"]]
    assert ledger["read"] == expected["total_frames"] == ledger["published"] + ledger["no_next_state"]
    for found, wanted in zip(episodes, expected["episodes"], strict=True):
        assert (len(found), found.terminated) == (wanted["rows"], wanted["terminated"])
        for states in (found.obs.state, found.columns.state_features):
            assert states[[0, -1]].tolist() == [wanted["first_state"], wanted["last_state"]]
        assert found.acts[[0, -1]].tolist() == [wanted["first_action"], wanted["last_action"]]
        assert (found.rews.sum() if "reward" in found.columns else None) == pytest.approx(wanted["reward_sum"])
        assert list(dict.fromkeys(found.columns.task)) == wanted["tasks"]
        assert found.columns.task_index.tolist() == wanted["task_index"]
        assert found.columns.step_timestamp[-1] == wanted["last_timestamp"]
        for camera, size in expected["cameras"].items():
            frames = found.obs.images[camera.rpartition(".")[2]]
            assert frames.shape == (wanted["rows"], size["height"], size["width"], 3) and frames.dtype == np.uint8
            np.testing.assert_allclose(frames.mean(axis=(1, 2)), wanted["mean_colours"][camera], atol=0.51)


def test_only_the_named_cameras_are_read(v3, tmp_path):
    for path in v3.glob(f"videos/{WRIST}/*/*"):
        path.unlink()
    with pytest.raises(InputError, match=r"(?s)file-000.mp4 is missing.*episode 0.*columns.observations"):
        build(v3, tmp_path / "all")
    build(v3, tmp_path / "one", columns={"observations": [FRONT]})
    batch = next(rlprep.load(tmp_path / "one").batches(5))
    assert batch[FRONT].shape == batch[f"next_{FRONT}"].shape == (5, 64, 64, 3) and batch.state_features.shape == (5, 6)


@pytest.mark.engine
def test_reading_imports_neither_torch_nor_lerobot_and_needs_pyav_only_for_video(pick, tmp_path):
    script = """
import sys, rlprep
def build(**columns):
    spec = {"input": {"path": sys.argv[1]}, "output": {"path": sys.argv[2]}, "checks": {"enabled": False}}
    rlprep.build(spec | {"columns": columns}, workers=1)
sys.modules["av"] = None
build(observations=[])
try:
    build()
except rlprep.InputError as error:
    print(error)
del sys.modules["av"]
build()
assert not {"torch", "lerobot"} & set(sys.modules)
"""
    run = subprocess.run([sys.executable, "-c", script, pick, tmp_path / "out"], capture_output=True, text=True)
    assert run.returncode == 0 and 'the "lerobot" extra' in run.stdout, run.stderr


@BOTH
@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"g": "250"}),
        ("libx264", {"x264-params": "keyint=8:min-keyint=8:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}),
        ("libx265", {"x265-params": "keyint=8:bframes=3:b-adapt=0:scenecut=0:log-level=none:pools=none"}),
        ("mpeg4", {"g": "6", "bf": "2"}),
    ],
)
def test_frames_go_by_time_stamp_in_any_codec(v21, tmp_path, codec, options, images):
    """The steps start late, skip frames, repeat one, and are stored out of order."""
    write_video(v21 / LAPTOP_0, list(scene(0, 40, 64, 64)), 10, codec, options)
    shown = np.array([7, 8, 9, 13, 14, 15, 15, 16, 23, 30, 31, 39])
    edit_table(v21 / FIRST_V21, timestamp=lambda _: shown / 10 + np.resize([0.01, -0.02], 12))
    pq.write_table(
        pa.Table.from_pylist(pq.read_table(v21 / FIRST_V21).to_pylist()[::-1], pq.read_schema(v21 / FIRST_V21)),
        v21 / FIRST_V21,
    )
    build(v21, tmp_path / "out", images, columns={"observations": [LAPTOP]})
    np.testing.assert_array_equal(loaded(tmp_path / "out")[0].obs[LAPTOP], played(v21 / LAPTOP_0)[shown])


def test_a_dropped_frame_is_not_replaced_by_its_neighbour(v21, tmp_path):
    write_video(v21 / LAPTOP_0, list(scene(0, 12, 64, 64)), 10, "libx264", {}, without=[5])
    with pytest.raises(InputError, match=r"episode_000000.mp4 has no frame for step 5 of episode 0.*0.5000 s"):
        build(v21, tmp_path / "out")


def test_a_time_stamp_does_not_reach_into_the_next_episode(v3, tmp_path):
    edit_table(v3 / "data/chunk-000/file-000.parquet", timestamp=lambda stamps: np.array(stamps) + 1 / 30)
    with pytest.raises(InputError, match="no frame for step 13 of episode 0"):
        build(v3, tmp_path / "out")


def test_only_the_last_rows_flag_ends_an_episode(v3, tmp_path):
    edit_table(
        v3 / "data/chunk-000/file-000.parquet", next__done=lambda old: [at in (3, 12, 13, 20) for at in range(len(old))]
    )
    result = build(v3, tmp_path / "out", columns={"observations": []})
    assert [each.terminated for each in loaded(tmp_path / "out")] == [True, False, False, True]
    assert result.ledger["quarantined"] == 0 and any("columns.terminated: null" in each for each in result.notices)
    build(v3, tmp_path / "cut", columns={"observations": [], "terminated": None})
    assert not any(each.terminated for each in loaded(tmp_path / "cut"))


def test_the_splits_are_used_if_they_hold_every_episode_once(v3, tmp_path):
    edit_json(v3 / "meta/info.json", lambda info: info.update(splits={"train": "0:3", "test": "3:4"}))
    build(v3, tmp_path / "out", columns={"observations": []})
    assert [each.mdp_id for each in loaded(tmp_path / "out", "test")] == ["3"]
    edit_json(v3 / "meta/info.json", lambda info: info.update(splits={"train": "0:3", "test": "2:4"}))
    assert "are not used" in notices_of(v3)


def test_several_sets_keep_their_episodes_apart(pick, tmp_path, monkeypatch):
    monkeypatch.setattr("rlprep.pipelines.sources.episodic.source.SPLIT_BYTES", 2000)
    for name in "ab":
        copied(pick, tmp_path / "sets" / name)
    result = build(tmp_path / "sets", tmp_path / "out", "encoded")
    assert [each.mdp_id for each in loaded(tmp_path / "out")] == [f"{name}/{at}" for name in "ab" for at in range(4)]
    assert result.ledger["read"] == 128 and not any("not read" in each for each in result.notices)
    frames = steps_of(tmp_path / "out")[WRIST]
    np.testing.assert_array_equal(frames[:64], frames[64:])


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        ({"observation.state": "state", "action": "actions"}, {"observation.state", "state_features", "action"}),
        ({"action": "action.arm", "next.reward": "action.gripper"}, {"action"}),
        ({"next.reward": "observation.state.gripper"}, {"observation.state", "observation.state.gripper"}),
        ({"next.reward": "next.success"}, {"next.success"}),
    ],
)
def test_other_names_of_features(v3, tmp_path, names, wanted):
    rename(v3, names)
    build(v3, tmp_path / "out", "encoded")
    steps = steps_of(tmp_path / "out")
    assert wanted <= steps.keys() and steps["action"].shape == (64, 6 + ("action.arm" in names.values()))


def test_tasks_whose_text_is_an_unnamed_index(v3, tmp_path):
    path = v3 / "meta/tasks.parquet"
    pq.write_table(pq.read_table(path).rename_columns(["task_index", "__index_level_0__"]), path)
    build(v3, tmp_path / "out", columns={"observations": []})
    assert loaded(tmp_path / "out")[3].columns.task[-1] == "Put the cube in the bowl."


def test_rows_and_files_that_the_metadata_omits_are_reported(v3):
    edit_json(v3 / "meta/info.json", lambda info: info.update(total_episodes=2))
    path = v3 / "meta/episodes/chunk-000/file-000.parquet"
    pq.write_table(pq.read_table(path)[:2], path)
    notices = notices_of(v3)
    assert "has 9 rows of episodes that the metadata omits" in notices and "data/chunk-000/file-001.parquet" in notices


def cut_off(path, keep=0.5):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * keep)])


def info(**keys):
    return lambda root: edit_json(root / "meta/info.json", lambda stored: stored.update(keys))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (info(codebase_version="v1.6"), "version 'v1.6'"),
        (info(fps=0), "info.json is cut off or corrupt"),
        (info(total_episodes=9), "lists 3 of the 9"),
        (info(data_path="../{episode_index.real}"), "is missing"),
        (lambda root: cut_off(root / "meta/info.json"), "info.json is cut off"),
        (lambda root: cut_off(root / "meta/episodes.jsonl"), "episodes.jsonl, line 2 is cut off"),
        (lambda root: (root / "meta/tasks.jsonl").unlink(), "tasks.jsonl is missing"),
        (lambda root: (root / "meta/tasks.jsonl").write_text(""), "task_index 0"),
        (lambda root: cut_off(root / FIRST_V21), "episode_000000.parquet is cut off"),
        (lambda root: pq.write_table(pq.read_table(root / FIRST_V21)[:5], root / FIRST_V21), "5 rows.*counts 12"),
        (lambda root: edit_table(root / FIRST_V21, frame_index=lambda old: [0] * len(old)), "one frame_index"),
        (lambda root: edit_table(root / FIRST_V21, timestamp=lambda old: [np.nan, *old[1:]]), "no frame for step 0"),
        (lambda root: cut_off(root / LAPTOP_0), "episode_000000.mp4"),
        (lambda root: (root / LAPTOP_0).write_text("version https://git-lfs"), "mp4, episode 0 is cut off or corrupt"),
        (lambda root: rename(root, {"action": "command"}), 'no feature named "action"'),
    ],
)
@BOTH
def test_bad_input_is_named(v21, tmp_path, spoil, message, images):
    spoil(v21)
    with pytest.raises(InputError, match=message):
        build(v21, tmp_path / "out", images)


@pytest.mark.parametrize(
    ("data", "message"), [(None, "only the paths"), (b"II*\0", "TIFF"), (b"", "not a PNG or JPEG")]
)
def test_images_that_cannot_be_read_can_be_left_out(v21, tmp_path, data, message):
    camera = {"observation.depth": {"dtype": "image", "shape": [8, 8, 1]}}
    edit_json(v21 / "meta/info.json", lambda info: info["features"].update(camera))
    for path in v21.glob("data/*/*"):
        table, kind = pq.read_table(path), pa.struct([("bytes", pa.binary()), ("path", pa.string())])
        images = pa.array([{"bytes": data, "path": "frame"}] * len(table), kind)
        pq.write_table(table.append_column(*camera, images), path)
    with pytest.raises(InputError, match=f'(?s){message}.*without "observation.depth"'):
        build(v21, tmp_path / "out", "encoded")
    assert build(v21, tmp_path / "out", columns={"observations": [LAPTOP]}).ledger["read"] == 38


def test_much_video_is_announced_before_it_is_decoded(pick, monkeypatch, caplog):
    monkeypatch.setattr("rlprep.pipelines.formats.lerobot.reader._MANY_PIXEL_BYTES", 1e6)
    open_source(pick, output={"images": "pixels"})
    open_source(pick, columns={"observations": [FRONT]})
    assert not caplog.text
    open_source(pick)
    assert "output.images: encoded" in caplog.text


def test_an_episode_too_large_for_pixels_points_to_encoded_images(pick, tmp_path, monkeypatch):
    monkeypatch.setattr("rlprep.pipelines.formats.lerobot.footage.MAX_EPISODE_BYTES", 100_000)
    with pytest.raises(InputError, match=r"output\.images: encoded"):
        build(pick, tmp_path / "out")
    assert build(pick, tmp_path / "out", "encoded").ledger["read"] == 64
