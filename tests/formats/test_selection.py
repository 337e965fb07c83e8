"""A build decodes only the fields that its spec uses, so a field that cannot be read stops only those that do."""

import io

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from rlprep import InputError
from rlprep.pipelines.sources.episodic.sql_names import sql_names
from tests.formats import samples, writers
from tests.formats.fixtures.episodes import episodes, with_cameras
from tests.formats.helpers import assert_same, build, loaded, rows_of

STATE_ONLY = {"state_features": "observation.state", "observations": []}


def assert_states(folder, final=True):
    wanted = [each["obs"][: None if final else -1] for each in episodes()]
    assert_same([episode.obs for episode in loaded(folder)], wanted)


def jpeg(height, width):
    Image.new("RGB", (width, height), (128, 128, 128)).save(stream := io.BytesIO(), "JPEG")
    return stream.getvalue()


@pytest.mark.engine
def test_a_four_camera_robot_set_builds_from_the_one_camera_that_is_named(peer, tmp_path):
    """Each large camera decodes to 1.2 GB for one episode."""
    sizes = {"wrist": (16, 16), "left": (1080, 1920), "right": (1080, 1920), "top": (1080, 1920)}
    (episode,) = samples.episodes(1, (200, 201))
    frames = {name: [jpeg(*size)] * 201 for name, size in sizes.items()}
    cameras = {name: ("Image", {"shape": (*size, 3), "encoding_format": "jpeg"}) for name, size in sizes.items()}
    features = samples.rlds_features(cameras | {"state": samples.tensor(np.float32, 8)})
    record = samples.rlds_record(episode | {"obs": frames | {"state": episode["obs"]}})
    record["steps"][-1]["action"] = 0
    peer("tfds", {"": ("write_rlds", tmp_path / "in", features, {"train": [record]})})

    with pytest.raises(InputError, match=r'episode 0 .*\n.*without "observation.left", .* columns.observations'):
        build(tmp_path / "in", tmp_path / "all")
    build(tmp_path / "in", tmp_path / "out", columns=STATE_ONLY | {"observations": ["observation.wrist"]})
    (found,) = loaded(tmp_path / "out")
    assert_same(found.columns["state_features"], episode["obs"])
    assert_same(found.columns["observation.wrist"], np.full((201, 16, 16, 3), 128, np.uint8))


@pytest.mark.parametrize("name", ["rlds", "minari-hdf5-v0", "minari-arrow-v0", "minari-parquet-v0"])
def test_an_image_over_the_limit_stops_only_a_build_that_uses_it(own, tmp_path, monkeypatch, name):
    monkeypatch.setattr("rlprep.pipelines.codecs.damage.MAX_EPISODE_BYTES", 10_000)
    with pytest.raises(InputError, match=r'episode 0 .*\n.*without "observation.image"'):
        build(own / name, tmp_path / "all")
    build(own / name, tmp_path / "out", columns=STATE_ONLY)
    assert_states(tmp_path / "out")


@pytest.mark.parametrize(
    ("camera", "problem"),
    [("zooming", "one step has the shape"), ("flaky", "one step has the part"), ("replaced", "but uint8.* episode 3")],
)
def test_an_envlogger_camera_that_changes_stops_only_a_build_that_uses_it(own, camera, problem):
    with pytest.raises(InputError, match=rf'{problem}.*\n.*without "observation.cameras.{camera}"'):
        rows_of(own / "envlogger-cameras", columns={"observations": [f"observation.cameras.{camera}"]})


@pytest.mark.parametrize("name", ["observation.cameras.wrist", "Observation.Cameras. Wrist", "obs*.c*.w?ist"])
def test_a_field_is_decoded_under_any_name_that_finds_it(own, name):
    rows = rows_of(own / "envlogger-cameras", columns={"observations": [name]}).flatten().flatten()
    wanted = np.concatenate([[step["cameras"]["wrist"] for step in each["obs"]] for each in with_cameras()])
    assert_same(np.array(rows["observation.cameras.wrist"].to_pylist(), np.uint8), wanted)
    assert rows["observation.state"].null_count == len(rows)


def test_fields_that_only_a_filter_or_an_index_names_are_decoded(own, tmp_path):
    columns = {"state_features": ["observation.state.2"], "observations": [], "keep": []}
    build(own / "envlogger-cameras", tmp_path, columns=columns, input={"where": {"observation.room": [1, 2]}})
    assert_same([episode.obs for episode in loaded(tmp_path)], [each["obs"][:, 2:] for each in episodes()[1:3]])


def test_a_misspelled_field_is_told_the_ones_that_are_not_decoded(own, tmp_path):
    with pytest.raises(InputError, match=r"It has: observation.image, observation.state"):
        build(own / "rlds", tmp_path, columns=STATE_ONLY | {"observations": ["observation.imgae"]})


def test_d4rl_reads_neither_observations_nor_infos_that_are_not_used(tmp_path):
    arrays = samples.d4rl_arrays(episodes())
    del arrays["next_observations"]
    path = writers.write_hdf5(tmp_path / "flat.hdf5", {"observations/state": arrays.pop("observations")} | arrays)
    with h5py.File(path, "a") as file:
        for name in ("observations/camera", "infos/depth"):
            file.create_dataset(name, (len(arrays["rewards"]), 2**30), "u1", chunks=(1, 1024))
    with pytest.raises(InputError, match=r'without "depth", .* columns.keep'):
        build(path, tmp_path / "all", columns=STATE_ONLY)
    build(path, tmp_path / "out", columns=STATE_ONLY | {"keep": []})
    assert_states(tmp_path / "out", final=False)


def test_imitation_leaves_out_a_part_that_has_no_fixed_shape(tmp_path):
    rows = [
        {
            "obs": [{"state": list(state), "points": [0] * at} for at, state in enumerate(each["obs"])],
            "acts": each["acts"],
            "terminal": each["terminated"],
        }
        for each in episodes()
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "demos.parquet")
    with pytest.raises(InputError, match=r'without "observation.points"'):
        rows_of(tmp_path, input={"format": "imitation"})
    build(tmp_path / "demos.parquet", tmp_path / "out", input={"format": "imitation"}, columns=STATE_ONLY)
    assert_states(tmp_path / "out")


@pytest.mark.parametrize("name", ["observation.images.front", "observation.*front"])
def test_a_key_may_have_dots_of_its_own(tmp_path, name):
    observation = {"images.front": np.array([5, 6]), "images.back": np.array([7, 8])}
    folder = writers.write_rlds(tmp_path / "in", [writers.rlds_steps([1, 0], [1, 0], observation=observation)])
    found = rows_of(folder, columns={"observations": [name]})["observation"][0].as_py()
    assert found == {"images.front": 5, "images.back": None}


def test_metadata_is_decoded_under_the_name_of_its_column(tmp_path):
    record = writers.rlds_steps([1, 0], [1, 0], timestamp=np.array([5, 6]), other=np.array([1, 2]))
    folder = writers.write_rlds(tmp_path / "in", [record | {"length": np.array([7]), "seed": np.array([8])}])
    row = rows_of(folder, columns={"keep": ["step_timestamp", "episode_length"]}).to_pylist()[0]
    assert [row[name] for name in ("step_timestamp", "episode_length", "other", "seed")] == [5, 7, None, None]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a.b[1] > c", ["a.b", "c"]),
        ('"a ""b"""."c" = \'d\' -- e', ['a "b".c']),
        ("list_sum(a.b) + a.c.abs()", ["a.b", "a.c"]),
        ("greatest(*COLUMNS('x'))", ["*"]),
    ],
)
def test_the_names_in_an_expression(text, names):
    assert sql_names(text) == names


@pytest.mark.parametrize(
    "keys",
    [
        {"input": {"filter": "goal = 2"}},
        {"input": {"derive": {"twice": "goal * 2"}, "where": {"twice": [4]}}},
        {"episodes": {"filter": "max(goal) = 2"}},
        {"input": {"transform": lambda rows: rows.append_column("copy", rows["goal"]), "where": {"copy": [2]}}},
        {"input": {"filter": "goals.is_hard"}, "lookups": {"goals": {"path": "goals.csv", "key": "goal"}}},
    ],
)
def test_a_field_that_only_prepares_or_filters_rows_is_decoded(tmp_path, monkeypatch, keys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "goals.csv").write_text("goal,is_hard\n1,false\n2,true\n")
    ends = np.array([0, 1, 0, 1], bool)
    arrays = {"observations": np.ones((4, 2)), "actions": [0, 1, 1, 1], "terminals": ends, "timeouts": ends & False}
    path = writers.write_hdf5(tmp_path / "flat.hdf5", arrays | {"infos/goal": [1, 1, 2, 2]})
    ledger = build(path, tmp_path / "out", columns={"keep": []}, checks={"enabled": False}, **keys).ledger
    assert (ledger["filtered"], ledger["published"]) == (2, 2)
