"""Every reader of a dataset that has grown finds one width."""

import json

import duckdb
import numpy as np
import pyarrow.dataset as pds
import pytest

import rlprep
from rlprep.pipelines.exports import export
from tests.growth.projects import assert_equals_a_full_build, by_id, ending, growing, one, overnight
from tests.incremental.project import ds, step
from tests.support import build, cli

FEATURES, ACTIONS = ["device=web", "x", "age", "device=tv"], ["m", "b"]
STATES = {"A": [1, 2, 0, 0], "B": [1, 3, 0, 0], "C": [0, 4, 30, 1]}


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    project = growing(tmp_path_factory.mktemp("grown"), checks={"enabled": True})
    first = [step("A", 0, 1, action="m", state_features={"x": 2, "device": "web"}), ending("A", 1, action="m")]
    project.night(1, [*first, overnight("B", 1, {"x": 3, "device": "web"}, action="m")])
    project.night(2, [ending("B", 2, action="m"), one("C", 2, {"x": 4, "device": "tv", "age": 30}, "b")])
    return project


def first_states(ids, numbers, states):
    return {name: list(state) for name, number, state in zip(ids, numbers, states, strict=True) if number == 0}


def test_the_loader(grown):
    data = rlprep.load(grown.dataset)
    (batch,) = data.batches(8, shuffle=True)
    assert (data.features, data.actions, data.transform.names) == (FEATURES, ACTIONS, FEATURES)
    assert first_states(batch.mdp_id, batch.sequence_number, batch.state_features) == STATES
    assert batch.possible_actions_mask[batch.mdp_id == "A"].tolist() == [[True, False]] * 2
    assert sorted(episode.obs[0].tolist() for episode in data.episodes()) == sorted(STATES.values())
    assert next(iter(rlprep.load(grown.dataset, days=ds(1)).batches(8))).state_features.shape == (2, 4)


def test_the_version_before_is_as_it_was(grown):
    data = rlprep.load(grown.dataset, version=1)
    (batch,) = data.batches(8)
    assert (data.transform.names, data.actions, batch.possible_actions_mask.shape) == (FEATURES[:2], ["m"], (2, 1))
    assert first_states(batch.mdp_id, batch.sequence_number, batch.state_features) == {"A": [1, 2]}


def test_pyarrow_and_duckdb(grown):
    names = ["mdp_id", "sequence_number", "state_features"]
    table = pds.dataset(grown.dataset / "transitions", partitioning="hive").to_table(columns=names)
    rows = duckdb.execute(f"select {', '.join(names)} from read_parquet(?)", [f"{grown.dataset}/transitions/*/*/*"])
    assert first_states(*table.to_pydict().values()) == first_states(*zip(*rows.fetchall(), strict=True)) == STATES


def test_hugging_face_even_with_the_narrow_version_in_its_cache(new, tmp_path):
    import datasets

    project = new()
    for day, state in enumerate(({"x": 1}, {"y": 2}), 1):
        project.night(day, [one(f"E{day}", day, state)])
        rows = datasets.load_dataset(str(project.dataset), cache_dir=str(tmp_path / "cache"))["train"]
        assert sorted(rows["state_features"]) == [[[1]], [[0, 2], [1, 0]]][day - 1]


def test_inspect_and_the_drift_warning(grown):
    shown = json.loads(cli("inspect", grown.dataset, "--json").stdout)
    assert (shown["features"], shown["actions"]) == (FEATURES, ACTIONS)
    (drift,) = (each["message"] for each in shown["warnings"] if each["check"] == "drift")
    assert drift.startswith("new on this day: action 'b', state feature 'age', state feature 'device'='tv'.")


@pytest.mark.engine
def test_the_other_commands(grown, tmp_path):
    assert "device=web:1 x:2" in cli("inspect", grown.dataset, "--episode", "A").stdout
    for words in (["check"], ["check", "--date", ds(1)], ["report", "--output", tmp_path / "report.html"]):
        done = cli(words[0], grown.dataset, *words[1:])
        assert done.returncode == 0, done.stdout + done.stderr
    assert "new on this day" in (tmp_path / "report.html").read_text()


def test_diff_finds_no_change_in_the_rows_that_were_widened(grown):
    difference = rlprep.diff(f"{grown.dataset}@1", grown.dataset)
    assert (difference.added, difference.removed, difference.changed) == (3, 0, 0)


def test_why_repeats_each_day_as_it_was(new):
    project = new()
    project.night(1, [one("A", 1)])
    closed = {"actions": {"on_new": "quarantine"}, "features": {"on_new": "ignore"}}
    project.night(2, [one("B", 2, action="b"), overnight("C", 2, {"device": "tv"})], **closed)
    project.night(3, [ending("C", 3, {"device": "web"}, action="b")])
    told = {name: rlprep.why(project.dataset, name) for name in "ABC"}
    assert [each.notices for each in told.values()] == [[], [], []]
    assert (told["A"].rows["published"], told["B"].reason, told["C"].rows["published"]) == (1, "unknown_action", 2)


@pytest.mark.parametrize("name", ["imitation", "rlds", "minari"])
def test_an_export_read_back(grown, tmp_path, name):
    export(str(grown.dataset), str(tmp_path / "exported-v0"), name)
    back = build(tmp_path / "back", input={"path": tmp_path / "exported-v0"}, checks={"enabled": False})
    assert sorted(row["state_features"] for row in back.table() if not row["step_index"]) == sorted(STATES.values())


def test_a_build_that_reads_the_dataset(grown, tmp_path):
    rebuilt = build(tmp_path / "again", input={"path": grown.dataset}, checks={"enabled": False})
    assert rebuilt.manifest.actions == ACTIONS
    for name, state in STATES.items():
        again = dict(zip(rebuilt.manifest.features, rebuilt.rows[f"{name}/0"]["state_features"], strict=True))
        assert again == dict(zip(FEATURES, state, strict=True))


def test_tensors_and_kept_columns_come_through_the_rewrite(new):
    project = new(columns={"observations": ["grid"], "keep": ["note", "extra"]}, features={"normalize": True})
    for day in (1, 2):
        more = {"grid": (np.arange(6).reshape(2, 3) + day).tolist(), "note": f"n{day}", "extra": {"k": [day]}}
        rows = [step(f"E{day}", 0, 24 * day - 23, **more), ending(f"E{day}", day, {f"y{day}": 2.5}, **more)]
        project.night(day, rows)
    assert by_id(project, "note") == {"E1": "n1", "E2": "n2"}
    assert next(iter(rlprep.load(project.dataset).batches(4)))["grid"].shape == (4, 2, 3)
    assert_equals_a_full_build(project)


def test_a_table_that_is_added_on_the_night_of_a_change(new):
    project = new()
    project.night(1, [one("A", 1)], output={"tables": ["transitions"]})
    project.night(2, [one("B", 2, {"y": 1})])
    project.build(1)
    assert_equals_a_full_build(project)


@pytest.mark.parametrize("images", ["pixels", "encoded"])
def test_images_come_through_the_rewrite(new, images):
    project = new(columns={"observations": ["camera"]}, output={"images": images})
    for day in (1, 2):
        rows = [step(f"E{day}", 0, 24 * day - 23), ending(f"E{day}", day, {f"y{day}": 2.5})]
        rows = [row | {"camera": np.full((16, 16, 3), 10 * day + at, np.uint8)} for at, row in enumerate(rows)]
        rlprep.build(project.spec | {"input": {}}, rows, date=ds(day))
    batch = next(iter(rlprep.load(project.dataset).batches(4)))
    assert (batch.state_features.shape, sorted(batch["camera"][:, 0, 0, 0])) == ((4, 3), [10, 11, 20, 21])
