"""Other tools read the mirror."""

import datasets
import duckdb
import pyarrow.parquet as pq
import pytest
import yaml

import rlprep
from tests.publishing.logs import build, keys, rows, spec

BOTH = {"tables": ["transitions", "episodes"]}
BANDIT = {"mdp_id": None, "sequence_number": None}


@pytest.fixture
def hugging_face(tmp_path):
    return lambda *names: datasets.load_dataset(str(tmp_path / "data"), *names, cache_dir=str(tmp_path / "cache"))


def test_each_table_and_split_has_the_loaders_rows_in_order(tmp_path, hugging_face):
    splits = {"fractions": {"train": 0.5, "valid": 0.25, "held_out": 0.25, "empty": 0}}
    rlprep.build(spec(tmp_path / "data", output=BOTH, splits=splits), rows(1, 30))
    transitions, episodes = hugging_face(), hugging_face("episodes")
    assert set(transitions) == set(episodes) == {"train", "valid", "held_out"}
    for split in transitions:
        data = rlprep.load(tmp_path / "data", split)
        assert transitions[split].to_list() == data.to_arrow().to_pylist()
        assert list(episodes[split]["reward"]) == [list(episode.rews) for episode in data.episodes()]
        assert set(episodes[split]["mdp_id"]) == set(transitions[split]["mdp_id"])


def test_a_rebuild_is_not_hidden_by_the_cache(tmp_path, hugging_face):
    for mark in (1, 2):
        build(tmp_path / "data", mark)
        assert list(hugging_face()["train"]["reward"]) == [mark] * len(rows(mark))


def test_days_with_every_tool(tmp_path, hugging_face):
    out = tmp_path / "data"
    for day, mark in ((1, 1), (2, 2), (1, 3)):
        rlprep.build(spec(out, columns=BANDIT), rows(mark), date=f"2026-03-0{day}")
    expected, count = rlprep.load(out).to_arrow(), len(rows(1))
    assert expected["reward"].to_pylist() == [3] * count + [2] * count
    assert hugging_face()["train"].to_list() == expected.to_pylist()

    table = pq.read_table(out / "transitions")
    assert table.select(expected.column_names).to_pylist() == expected.to_pylist()
    assert table["ds"].to_pylist() == ["2026-03-01"] * count + ["2026-03-02"] * count

    query = "select split, ds::text, sum(reward) from read_parquet(?, hive_partitioning = true) group by all order by 2"
    found = duckdb.execute(query, [f"{out}/transitions/**/*.parquet"]).fetchall()
    assert found == [("train", "2026-03-01", 3 * count), ("train", "2026-03-02", 2 * count)]


def test_a_table_or_split_that_is_no_longer_built_leaves_the_mirror(tmp_path):
    build(tmp_path, 1, output=BOTH, splits={"fractions": {"train": 0.5, "valid": 0.5}})
    build(tmp_path, 2)
    assert not (tmp_path / "episodes").exists()
    assert keys(pq.read_table(tmp_path / "transitions")) == keys(rlprep.load(tmp_path).to_arrow())


def test_a_dataset_with_no_rows_yet_does_not_pass_off_other_files_as_rows(tmp_path, hugging_face):
    log = [{**row, "timestamp": "2026-03-01T23:59:00Z"} for row in rows(1)]
    rlprep.build(spec(tmp_path / "data", episodes={"idle_timeout": "1h"}), log, date="2026-03-01")
    with pytest.raises((FileNotFoundError, ValueError), match=r"(?i)no data|data files|unable to find"):
        hugging_face()


def test_the_users_text_stays_text(tmp_path, hugging_face):
    name, about = "a|b\n# <b>", {"description": "---\n<script>x</script>", "license": "x\n---\nconfigs: []"}
    rlprep.build(spec(tmp_path / "data", about=about, columns={"keep": [name]}), [{**r, name: 1} for r in rows(1)])
    _, header, body = f"\n{(tmp_path / 'data/README.md').read_text()}".split("\n---\n", 2)
    assert yaml.safe_load(header)["license"] == about["license"]
    assert r"\<script\>" in body
    assert "\n| a\\|b \\# \\<b\\> | int64 |\n" in body
    assert len(hugging_face()["train"]) == len(rows(1))
