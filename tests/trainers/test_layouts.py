"""What each trainer is given, checked without the trainer. .ci/trainers opens the same data in the real ones."""

import json
import runpy
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep import InputError
from rlprep.loader.columns import to_arrow
from rlprep.loader.dataset import stored_of
from rlprep.loader.for_d3rlpy import Episode
from rlprep.loader.for_torchrl import torchrl_keys
from rlprep.loader.replay import _by_episode, d3rlpy_episodes
from rlprep.pipelines.exports import export
from tests.evaluation.test_datasets import at as time_on
from tests.evaluation.test_datasets import flip, nightly
from tests.loader.logs import build, steps
from tests.trainers import logs

EXPORTED = logs.NAMES[:3]
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return {name: logs.build(tmp_path_factory.mktemp(name), name) for name in logs.NAMES}


@pytest.mark.parametrize("name", logs.NAMES)
def test_d3rlpy_gets_each_transition_once(built, name):
    data = rlprep.load(built[name])
    episodes = d3rlpy_episodes(stored_of(data))
    assert logs.of_d3rlpy(episodes) == logs.transitions(name)
    assert len(logs.transitions(name)) == len(data)
    assert {each.rewards.dtype for each in episodes} == {np.dtype(np.float32)}
    assert episodes[0].observations.shape[1:] == ((3, 42, 42) if name == "pixels" else (3,))


@pytest.mark.parametrize("name", EXPORTED)
def test_the_d3rlpy_export(built, tmp_path, name):
    report = export(built[name], tmp_path / "out", "d3rlpy")
    with h5py.File(tmp_path / "out/train.h5") as file:
        assert (file["version"][()], file["columns"].asstr()[:].tolist()) == (b"2.1", list(Episode._fields))
        count = file["num_episodes"][()]
        episodes = [Episode(*(file[f"{field}_{at}"][()] for field in Episode._fields)) for at in range(count)]
    assert logs.of_d3rlpy(episodes) == logs.transitions(name)
    assert report.steps == {"train": len(logs.transitions(name))}
    notices = " ".join(report.notices)
    assert "6 truncated episodes have no final observation" in notices
    assert ("action_size=4" in notices) == ("stand for: 5000, -1, 7, 9" in notices) == (name != "continuous")


@pytest.mark.parametrize("name", EXPORTED)
def test_the_rllib_export(built, tmp_path, monkeypatch, name):
    monkeypatch.setattr("rlprep.pipelines.exports.shards.SHARD_BYTES", 1500)
    monkeypatch.setattr("rlprep.pipelines.formats.rllib.exporter.GROUP_BYTES", 500)
    report = export(built[name], tmp_path / "out", "rllib")
    assert len(list((tmp_path / "out/train").iterdir())) > 1
    table = pq.read_table(tmp_path / "out/train")
    columns = [table[key].to_pylist() for key in ("obs", "actions", "rewards", "new_obs", "terminateds", "truncateds")]
    assert sorted(map(logs.row, *columns)) == logs.transitions(name)
    assert table["obs"].type.shape == ([42, 42, 3] if name == "pixels" else [3])
    assert np.allclose(table["action_logp"], np.log(0.25))
    assert ("action_space=Discrete(4)" in report.notices[-1]) == (name != "continuous")
    again = rlprep.load(build(tmp_path / "again", None, input={"path": tmp_path / "out"}))
    assert len(again) == len(table)
    assert sum(again.to_arrow()["terminated"].to_pylist()) == logs.EPISODES // 2


def test_the_minari_export_names_an_environment_with_its_spaces(built, tmp_path):
    export(built["continuous"], tmp_path / "out", "minari")
    metadata = json.loads((tmp_path / "out/train-v0/data/metadata.json").read_text())
    spec = json.loads(metadata["env_spec"])
    assert (spec["entry_point"], spec["max_episode_steps"]) == ("rlprep.spaces_only:SpacesOnly", 5)
    assert spec["kwargs"] == {name: metadata[name] for name in ("observation_space", "action_space")}


@pytest.mark.parametrize("name", EXPORTED)
def test_torchrl_keys(built, name):
    data = rlprep.load(built[name])
    root = torchrl_keys(next(data.batches(len(data))).to_torch())
    after = root["next"]
    columns = root["observation"], root["action"], after["reward"], after["observation"]
    flags = after["terminated"][:, 0], after["truncated"][:, 0]
    assert sorted(map(logs.row, *(each.numpy() for each in (*columns, *flags)))) == logs.transitions(name)
    assert after["reward"].shape == after["done"].shape == root["steps_to_next_obs"].shape == (len(data), 1)
    assert after["done"].equal(after["terminated"] | after["truncated"]) and not root["done"].any()
    assert ("action_mask" in root) == ("action_mask" in after) == (name != "continuous")
    assert "mdp_id" not in root and not [key for key in root if key.startswith("next_")]
    with pytest.raises(InputError, match="need terminated, truncated"):
        torchrl_keys(data.sample(2, columns=["action"]).to_torch())


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """One terminated episode of demonstrations, with a grey image, two vectors and text."""
    numbers = np.arange(3)
    fields = {"grey": np.ones((3, 4, 5), np.uint8), "arm": np.ones((3, 2)) * numbers[:, None], "grip": numbers > 0}
    seen = pa.StructArray.from_arrays([*map(to_arrow, fields.values()), pa.array(["lift"] * 3)], [*fields, "task"])
    log = {"mdp_id": ["a"] * 3, "sequence_number": numbers, "seen": seen, "action": [[1.0], [0.0], [2.0]]}
    log |= {"user": [2**60 + 1, None, 1], "tags": [[2**60 + 1, None], None, []]}
    columns = {"state_features": None, "reward": None, "observations": ["seen"], "keep": ["user", "tags"]}
    return build(tmp_path_factory.mktemp("parts"), pa.table(log), columns=columns)


def test_parts_of_an_observation_for_d3rlpy(parts, tmp_path):
    with pytest.warns(UserWarning, match="demonstrations"):
        (episode,) = d3rlpy_episodes(stored_of(rlprep.load(parts)), ["seen.grip", "seen.grey", "seen.arm"])
        with pytest.raises(InputError, match=r"seen\.task is not"):
            d3rlpy_episodes(stored_of(rlprep.load(parts)))
        with pytest.raises(InputError, match=r"no part 'seen\.leg'"):
            d3rlpy_episodes(stored_of(rlprep.load(parts)), ["seen.leg"])
    grey, vector = episode.observations
    assert (grey.shape, vector.tolist()) == ((3, 1, 4, 5), [[0, 0, 0], [1, 1, 1], [1, 2, 2]])
    for to in ("d3rlpy", "rllib"):
        with pytest.raises(InputError, match="task is not"):
            export(parts, tmp_path / to, to)
    notices = " ".join(export(parts, tmp_path / "out", "d3rlpy", ["seen.arm"]).notices)
    assert "3 steps have no reward" in notices and "CONTINUOUS, action_size=1" in notices
    assert "JSON" not in notices and "repeated" not in notices  # neither tags nor a final observation is written


@pytest.mark.parametrize("tables", [["transitions"], ["episodes"]])
def test_discounts_that_d3rlpy_cannot_use_are_reported(tmp_path, tables):
    build(tmp_path / "data", [row | {"discount": 0.5} for row in steps(4)], tables=tables)
    with pytest.warns(UserWarning, match="other discounts are not used"):
        d3rlpy_episodes(stored_of(rlprep.load(tmp_path / "data")))
    if "episodes" in tables:
        assert "logged discount below 1" in " ".join(export(tmp_path / "data", tmp_path / "out", "rllib").notices)


def test_several_observed_columns_become_one_vector(tmp_path):
    rows = [row | {"speed": [7, 8]} for row in steps(4)]
    build(tmp_path / "data", rows, columns={"observations": ["speed"]})
    assert "order: speed, state_features" in " ".join(export(tmp_path / "data", tmp_path / "out", "rllib").notices)
    table = pq.read_table(tmp_path / "out/train")
    assert [[row["obs"][at] for at in (0, 1, 3)] for row in table.to_pylist()] == [
        [7, 8, t.as_py()] for t in table["t"]
    ]
    for episode in d3rlpy_episodes(stored_of(rlprep.load(tmp_path / "data"))):
        assert episode.observations[:, 1:].tolist() == [[at, 7, 8] for at in range(len(episode.actions))]


def test_the_example_for_decision_transformer(built, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(built["discrete"])])
    inputs = runpy.run_path(str(EXAMPLES / "decision_transformer.py"))["inputs"]
    shapes = [list(tensor.shape) for tensor in inputs.values()]
    assert shapes == [[24, 20, 3], [24, 20, 4], [24, 20, 1], [24, 20], [24, 20]]
    assert inputs["actions"].sum(axis=2).equal(inputs["attention_mask"].float())


def test_encoded_images_are_handed_over_as_pixels(built, tmp_path):
    plain = rlprep.load(built["pixels"])
    spec = {"input": {"path": built["pixels"]}, "output": {"path": tmp_path / "data", "images": "encoded"}}
    rlprep.build(spec | {"checks": {"enabled": False}})
    data = rlprep.load(tmp_path / "data")
    assert logs.of_d3rlpy(d3rlpy_episodes(stored_of(data))) == logs.transitions("pixels")
    assert np.array_equal(*(np.stack(each.to_pandas()["next_seen"].tolist()) for each in (plain, data)))
    batch = next(rlprep.mix([plain, data]).batches(2 * len(data)))
    assert batch.seen[batch.source == 0].sum() == batch.seen[batch.source == 1].sum()
    assert export(tmp_path / "data", tmp_path / "out", "rllib").steps == {"train": len(data)}


def test_joined_rows_that_do_not_chain_stay_apart(tmp_path):
    pairs = [(0.0, 1.0), (1.0, 2.0), (5.0, 6.0), (6.0, 7.0)]
    rows = [
        {"state_features": [now], "next_state_features": [then], "action": 0, "reward": now, "terminated": then == 7}
        for now, then in pairs
    ]
    numbered = [row | {"mdp_id": "a", "sequence_number": at} for at, row in enumerate(rows)]
    for name, log in {"anonymous": rows, "numbered": numbered}.items():
        data = rlprep.load(build(tmp_path / name, log, episodes={"joined": True}))
        found = [each[:5] for each in logs.of_d3rlpy(d3rlpy_episodes(stored_of(data)))]
        assert found == [logs.row(now, 0, now, then, then == 7, False)[:5] for now, then in pairs]
        notices = " ".join(export(tmp_path / name, tmp_path / f"{name}-out", "rllib").notices)
        assert ("even if the step logged another" in notices) == (name == "numbered")


def test_what_d3rlpy_cannot_take_is_refused(tmp_path):
    several = build(tmp_path / "n", steps(4), tables=["transitions"], returns={"n_step": 3})
    with pytest.raises(InputError, match="needs single steps"):
        d3rlpy_episodes(stored_of(rlprep.load(several)))
    texts = build(tmp_path / "open", steps(4), actions={"open": True})
    with pytest.raises(InputError, match="kind 'open'"):
        d3rlpy_episodes(stored_of(rlprep.load(texts)))
    with pytest.raises(InputError, match="RLlib takes one action id"):
        export(texts, tmp_path / "out", "rllib")


def test_a_data_frame_keeps_shapes_and_large_integers(parts, built):
    frame = rlprep.load(parts).to_pandas().sort_values("step_index")
    assert frame["user"].iloc[0] == 2**60 + 1 and frame["user"].isna().tolist() == [False, True, False]
    assert frame["tags"].tolist() == [[2**60 + 1, None], None, []]
    assert (frame["seen"].iloc[0]["grey"].shape, frame["seen"].iloc[0]["task"]) == ((4, 5), "lift")
    data = rlprep.load(built["pixels"])
    frame, batch = data.to_pandas(), next(data.batches(len(data), shuffle=False))
    assert list(frame) == list(batch)
    for name in frame:
        assert np.array_equal(np.stack(frame[name].tolist()), batch[name])
    assert list(data.to_pandas(["reward"])) == ["reward"]


def test_an_id_that_returns_on_a_later_day_is_another_trajectory(tmp_path):
    rows = [flip("A", t, reward=day, timestamp=time_on(day, t)) for day in (1, 4) for t in range(3)]
    rows += [flip(f"B{day}", 0, reward=9, timestamp=time_on(day)) for day in (2, 3)]
    days = nightly(tmp_path, rows, ["transitions"], 4, episodes={"idle_timeout": "2h", "memory": "1d"})
    rows, is_last = _by_episode(stored_of(rlprep.load(days)), None, {})
    assert (rows.reward.tolist(), np.flatnonzero(is_last).tolist()) == ([1, 1, 1, 4, 4, 4, 9, 9], [2, 5, 6, 7])
    assert [len(each.actions) for each in d3rlpy_episodes(stored_of(rlprep.load(days)))] == [3, 3, 1, 1]
