"""Large episode metadata is stored once for each episode, and small metadata on every step."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from rlprep.infos import decode_info
from rlprep.pipelines.exports import export
from tests.formats.fixtures.episodes import weights
from tests.formats.helpers import assert_same, build, loaded, notices_of, rows_of
from tests.formats.writers import rlds_steps, write_rlds


def record(steps, seed, size=5000):
    policy = {"name": np.array([f"p{seed}"], object), "weights": np.random.default_rng(seed).random((1, size, 2), "f4")}
    return rlds_steps([1] * steps + [0], [1] * steps + [0]) | {"policy": policy, "goal": np.full((1, 300), seed, "f4")}


def test_it_is_stored_once_and_whole(tmp_path, small_splits):
    records = [record(40, seed) for seed in range(3)]
    result = build(write_rlds(tmp_path / "in", records), tmp_path / "out")
    assert any("policy.weights" in notice for notice in result.notices)
    table = pq.read_table(tmp_path / "out" / "transitions")
    assert table.nbytes < 3 * (2 * 40_000 + 40 * 1500)
    for row in table.to_pylist():
        seed = int(row["mdp_id"][-1])
        assert (row["policy"], row["goal"]) == ({"name": f"p{seed}"}, [seed] * 300)
        assert (row["large_metadata"] is None) == (row["step_index"] > 0)
    for episode, given in zip(loaded(tmp_path / "out"), records, strict=True):
        stored = decode_info(episode.columns.large_metadata[0])
        assert_same(stored, {"policy": {"weights": given["policy"]["weights"][0]}})


@pytest.mark.parametrize("columns", [{"keep": ["policy"]}, {"observations": ["observation", "policy.w*"]}])
def test_what_the_spec_names_is_on_every_step(own, columns):
    rows = rows_of(own / "rlds-d4rl-v2", columns=columns)
    assert "large_metadata" not in rows.column_names
    assert all(row["weight"] == weights().tolist() for row in rows["policy"].to_pylist())


def test_free_form_metadata_that_the_first_episode_lacks(own):
    rows = rows_of(own / "envlogger").to_pylist()
    assert {row["mdp_id"] for row in rows if row["policy"] == {"name": "greedy"}} == {"1"}
    (holder,) = (row for row in rows if row["large_metadata"])
    assert (holder["mdp_id"], holder["sequence_number"]) == ("1", 0)
    assert_same(decode_info(holder["large_metadata"]), {"policy": {"weights": weights()}})


def test_metadata_that_is_large_only_past_the_sample_is_kept_with_a_notice(tmp_path):
    notes = ["short"] * 20 + ["long" * 1000]
    folder = write_rlds(tmp_path / "in", [rlds_steps([1, 0], [1, 0]) | {"note": np.array([n], object)} for n in notes])
    assert rows_of(folder)["note"].to_pylist()[::2] == notes
    assert '"note" is large only in later episodes' in notices_of(folder)


@pytest.mark.parametrize("to", ["rlds", "minari"])
def test_an_export_holds_it_as_episode_metadata(own, tmp_path, to):
    build(own / "rlds-d4rl-v2", tmp_path / "built")
    export(tmp_path / "built", tmp_path / "out", to)
    texts = rows_of(tmp_path / "out", columns={"keep": ["episode_large_metadata"]})["episode_large_metadata"]
    (text,) = texts.unique().to_pylist()
    assert_same(decode_info(text), {"policy": {"weight": weights()}})
