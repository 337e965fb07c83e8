"""Every reader gives back what was written, on the project's own small files."""

import gzip
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep.infos import decode_info
from tests.formats import writers
from tests.formats.fixtures.episodes import episodes, with_images, with_vector_actions
from tests.formats.helpers import as_sample, assert_same, build, loaded, manifest_of, notices_of, rows_of


def without_final(made):
    return [each | {"obs": each["obs"][:-1]} for each in made]


WRITTEN = {
    "envlogger": episodes(),
    "rlds": with_images(),
    "rlds-unfinished": episodes(),
    "rlds-d4rl-v0": without_final(with_vector_actions()),
    "rlds-d4rl-v2": without_final(with_vector_actions()),
    "imitation": episodes(),
    "imitation-npz": episodes(),
    "imitation-parquet": episodes(),
    "minari-hdf5-v0": with_images(),
    "minari-arrow-v0": with_images(),
    "minari-parquet-v0": with_images(),
    "d4rl": episodes(),
    "d3rlpy-1.0.0": episodes(),
    "d3rlpy-1.1.1": without_final(episodes()),
}


# Stored rows, and how many of them only close an episode. TFDS's D4RL builder adds filler rows, which count as both.
ROWS = {"rlds-d4rl-v0": (16, 2), "rlds-d4rl-v2": (18, 4), "d3rlpy-1.1.1": (14, 0)}


@pytest.mark.parametrize("name", WRITTEN)
def test_a_format_gives_back_its_episodes_and_counts_its_rows(own, tmp_path, name):
    ledger = build(own / name, tmp_path, input={"format": "imitation"} if name == "imitation-parquet" else {}).ledger
    assert_same(list(map(as_sample, loaded(tmp_path))), WRITTEN[name])
    assert (ledger["read"], ledger["closing"]) == ROWS.get(name, (18, 4))
    assert ledger["published"] + ledger["no_next_state"] == 14


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        *((name, {}) for name in ("envlogger", "rlds-d4rl-v2", "imitation", "minari-hdf5-v0", "d4rl", "textworld")),
        ("d3rlpy-1.0.0", {}),
        ("envlogger-cameras", {"observations": ["observation.cameras.wrist"], "keep": []}),
    ],
)
def test_the_spec_in_a_manifest_rebuilds_its_dataset(own, tmp_path, name, columns):
    one, two = tmp_path / "one", tmp_path / "two"
    first = build(own / name, one, columns=columns)
    stored = manifest_of(one).spec
    second = rlprep.build(stored | {"output": stored["output"] | {"path": two}})
    assert second.ledger == first.ledger
    for table in ("transitions", "episodes"):
        assert pq.read_table(two / table) == pq.read_table(one / table)


def test_metadata_whose_names_would_clash_stays_apart(own):
    rows = rows_of(own / "envlogger").to_pylist()
    assert {(row["episode_episode_length"], row["episode_length"]) for row in rows} == {(n, -n) for n in range(4)}
    assert [row["at"] for row in rows[:3]] == [1, 2, 3] and decode_info(rows[0]["reset_info"]) == {"at": 0}


def test_rlds_metadata_whose_names_would_clash_stays_apart(tmp_path):
    record = writers.rlds_steps([1, 0], [1, 0]) | {"length": np.array([7]), "episode_length": np.array([8])}
    row = rows_of(writers.write_rlds(tmp_path / "in", [record])).to_pylist()[0]
    assert (row["episode_episode_length"], row["episode_length"]) == (7, 8)


@pytest.mark.parametrize(
    ("name", "file", "copy"),
    [
        ("rlds", "sample-train.tfrecord-00001", "sample-train.tfrecord-00002"),
        ("textworld", "valid.json", "dev.json"),
        ("imitation-npz", "demos.npz", "demos.pkl"),
    ],
)
def test_a_file_of_episodes_that_is_not_read_is_named(own, tmp_path, name, file, copy):
    folder = shutil.copytree(own / name, tmp_path / "copy")
    assert copy not in notices_of(folder)
    shutil.copy(folder / file, folder / copy)
    assert copy in notices_of(folder)


def test_text_games(own, tmp_path):
    build(own / "textworld", tmp_path)
    (won,), (left,) = loaded(tmp_path, "train"), loaded(tmp_path, "valid")
    assert (list(won.acts), won.terminated, list(left.acts), left.truncated) == (["go", "take"], True, ["dig"], True)
    assert list(won.columns.observation) == ["A hall.", "A key.", "You won."]
    assert list(map(list, left.columns.candidate_observations)) == [["You dig."], ["You dig.", "You rest."]]


@pytest.mark.parametrize("kind", ["discrete", "parametric", "continuous"])
def test_reagents_json(tmp_path, kind):
    choices = {"discrete": ["0", "1"], "parametric": [{"4": 1.0, "5": 0.0}, {"5": 1, "4": 0}]}.get(kind)
    rows = [
        {
            "ds": "2026-03-01",
            "mdp_id": "0",
            "sequence_number": step * 2,
            "state_features": {"10": step + 0.5, "2": -step},
            "action": choices[step % 2] if choices else {"4": step / 4},
            "action_probability": 0.5,
            "possible_actions": choices,
            "reward": step + 1.0,
        }
        for step in (2, 0, 1)
    ]
    (tmp_path / "log.json.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    build(tmp_path / "log.json.gz", tmp_path / "out", returns={"gamma": 0.5}, episodes={"unflagged": "truncated"})
    found = pq.read_table(tmp_path / "out" / "transitions").sort_by("sequence_number").to_pydict()
    assert (found["state_features"], found["next_state_features"]) == ([[0, 0.5], [-1, 1.5]], [[-1, 1.5], [-2, 2.5]])
    assert found["action"] == {"discrete": [0, 1], "parametric": [[1, 0], [0, 1]], "continuous": [[0], [0.25]]}[kind]
    assert (found["episode_value"], found["time_diff"]) == ([2.75, 3.5], [2, 2])
