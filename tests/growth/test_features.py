"""Features, values and ids that appear after the first day."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from tests.growth.projects import CLOSED, EXTEND, assert_equals_a_full_build, by_id, ending, one, overnight, transform
from tests.incremental.project import at, ds


def fitted(project):
    return json.loads((project.dataset / "features.json").read_text())["state_features"]


def test_new_features_and_values_follow_the_known_columns(new):
    project = new()
    states = [
        {"x": 2, "device": "web", "tags": ["m"]},
        {"x": 3, "device": "tv", "tags": ["m", "b"], "age": 30, "city": "Oslo"},
        {"device": "app", "city": "Bern", "a": 1},
    ]
    for day, state in enumerate(states, 1):
        project.night(day, [one(f"E{day}", day, state)])
    names = ["device=web", "tags=m", "x", "age", "city=Oslo", "device=tv", "tags=b", "a", "city=Bern", "device=app"]
    assert project.manifest.features == transform(project).names == names
    rows, presence = (list(by_id(project, name).values()) for name in ("state_features", "state_features_presence"))
    assert rows == [[1, 1, 2, 0, 0, 0, 0, 0, 0, 0], [0, 1, 3, 30, 1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0, 1, 1, 1]]
    assert presence[0] == [1, 1, 1, 0, 0, 1, 1, 0, 0, 1]
    assert (transform(project)(states).tolist(), transform(project).presence(states).tolist()) == (rows, presence)
    assert_equals_a_full_build(project)


@pytest.mark.parametrize("method", ["reagent", "standard", "minmax", "quantile"])
def test_nothing_known_is_refitted_and_a_newcomer_is_fitted_as_on_a_first_day(new, tmp_path, method):
    project, pick = new(features={"normalize": True, "method": method}), np.random.default_rng(0)
    first = [{"x": pick.normal(), "level": 5 + at % 3} for at in range(40)]
    second = [{"x": pick.normal(9), "level": 2 + at % 8, "y": pick.normal(50, 3)} for at in range(40)]
    project.night(1, [one(f"A{at}", 1, state) for at, state in enumerate(first)])
    before, known = transform(project), fitted(project)
    project.night(2, rows := [one(f"B{at}", 2, state) for at, state in enumerate(second)])
    after = transform(project)
    assert after(second)[:, : len(before.names)].tolist() == before(second).tolist()
    assert fitted(project)[1] == known[1]
    added = [f"level={level}" for level in (2, 3, 4, 8, 9)] if method == "reagent" else []
    assert after.names == [*before.names, *added, "y"]
    assert after.inverse(after(second))[:, -1] == pytest.approx([state["y"] for state in second], abs=1e-3)

    rlprep.build({"output": {"path": tmp_path / "alone"}} | {k: project.spec[k] for k in ("features", "checks")}, rows)
    assert after(second)[:, -1].tolist() == rlprep.FeatureTransform.load(tmp_path / "alone")(second)[:, -1].tolist()
    assert_equals_a_full_build(project)


def test_only_train_adds_features_and_any_split_adds_actions(new):
    project = new(splits={"time": {"test": at(24)}})
    project.night(1, [one("A", 1, {"kind": "p"})])
    result = project.night(2, [one("B", 2, {"kind": "q", "y": 1}, action="b")])
    assert (project.manifest.features, project.manifest.actions) == (["kind=p"], ["a", "b"])
    assert any("left out (not in train)" in notice for notice in result.notices)


def test_new_ids_get_the_next_numbers_and_no_file_is_rewritten(new):
    project = new(features={"ids": {"items": {"length": 2, "min_count": 2}}})
    project.night(1, [one("A", 1, items=["m", "m"])])
    before = project.manifest.shards_of("transitions")
    project.night(2, [one("B", 2, items=["z", "b"]), one("C", 2, items=["b", "z"]), one("D", 2, items=["once", "m"])])
    assert by_id(project, "items_ids") == {"A": [2, 2], "B": [4, 3], "C": [3, 4], "D": [1, 2]}
    assert transform(project).ids([{"items": ["z", "m"]}])["items"].tolist() == [[4, 2]]
    assert project.manifest.shards_of("transitions")[:1] == before
    assert_equals_a_full_build(project)


@pytest.mark.parametrize("columns", ["f_*", "struct", "list"])
def test_parquet_logs_gain_columns(new, columns):
    project = new(columns={"state_features": {"f_*": "f_*", "struct": "state_features", "list": ["f_x"]}[columns]})
    for day, state in enumerate(({"f_x": 1.5}, {"f_x": 2.5, "f_b": "tv", "f_a": 7}), 1):
        project.log(day)
        table = pa.Table.from_pylist([one(f"E{day}", day, state) | state])
        pq.write_table(table, project.home / f"steps/ds={ds(day)}/log.parquet")
        project.build(day, **{"columns": {"state_features": sorted(state)}} if columns == "list" else {})
    assert project.manifest.features == ["f_x", "f_a", "f_b=tv"]
    assert by_id(project, "state_features") == {"E1": [1.5, 0, 0], "E2": [2.5, 7, 1]}


def test_a_longer_vector_is_refused_since_its_places_have_no_names(new):
    project = new()
    project.night(1, [one("A", 1, [1, 2])])
    with pytest.raises(rlprep.InputError, match=r'"state_features" is \[5, 6, 7\].*vectors of 2'):
        project.night(2, [one("B", 2, [5, 6, 7])])


def test_features_names_admits_only_its_own_and_may_be_lengthened(new):
    project = new(features={"names": ["x"]})
    project.night(1, [one("A", 1)])
    project.night(2, [one("B", 2, {"x": 1, "y": 2}), overnight("C", 2, {"x": 1, "device": "tv"})])
    assert project.manifest.features == ["x"]
    project.night(3, [ending("C", 3, {"device": "tv", "y": 4})], features={"names": ["x", "y", "device"]})
    assert by_id(project, "state_features") == {"A": [1.5, 0, 0], "B": [1, 0, 0], "C": [1, 0, 1]}


def test_rows_carried_from_before_the_key_was_set_keep_their_values_and_their_repeats_count_once(new):
    project = new(**CLOSED)
    project.night(1, [one("A", 1)])
    carried = [overnight("B", 2, {"device": "tv", "y": 500}), overnight("C", 2, {"device": "fax", "rare": "p"})]
    result = project.night(2, [*carried, published := one("D", 2, {"device": "tv"})])
    assert any("set features.on_new: extend" in notice for notice in result.notices)
    rows = [carried[0], published, ending("B", 3, {"device": "web", "y": 1}), ending("C", 3)]
    result = project.night(3, rows, **EXTEND)
    assert (result.ledger["duplicate"], result.ledger["quarantined"]) == (2, 0)
    assert project.manifest.features == ["x", "device=tv", "device=web", "y"]
    states = by_id(project, "state_features")
    assert (states["B"], states["C"], states["D"]) == ([0, 1, 0, 500], [0] * 4, [0] * 4)
    assert any("their values are not known: 'device', 'rare'" in notice for notice in result.notices)

    project.build(2, 3, **EXTEND)
    project.spec["features"] = EXTEND["features"]
    assert_equals_a_full_build(project)


def test_a_hash_that_is_carried_is_no_number_once_a_backfill_has_added_its_feature(new):
    project = new(**CLOSED)
    project.night(1, [one("A", 1)])
    project.night(2, [one("B", 2, {"device": "tv"})])
    project.night(3, [overnight("C", 3, {"device": "tv"})])
    project.build(2, **EXTEND)
    project.night(4, [ending("C", 4)])
    assert by_id(project, "state_features") == {"A": [1.5, 0], "B": [0, 1], "C": [0, 1]}


def test_a_string_feature_that_the_sample_misses_is_appended(new):
    project = new()
    project.night(1, [one("A", 1)])
    rows = [one(f"B{at}", 2) for at in range(30_000)]
    rows[17_001] = one("late", 2, {"x": 1, "device": "tv", "tags": ["p"], "y": 2}, action="b")
    project.night(2, rows, output={"tables": ["transitions", "episodes"]})
    assert project.manifest.features == ["x", "device=tv", "tags=p", "y"]


def test_a_first_day_with_no_feature(new):
    project = new()
    project.night(1, [one("A", 1, {})])
    project.night(2, [one("B", 2, {"y": 2})])
    assert by_id(project, "state_features") == {"A": [0], "B": [2]}
    assert_equals_a_full_build(project)


def test_a_full_build_extends_the_transform_that_it_is_given(new):
    project = new(features={"method": "standard"})
    project.night(1, [one("A", 1, {"x": 1}, "m"), one("B", 1, {"x": 3}, "m")])
    project.log(2, [one("C", 2, {"x": 9, "a": 10}), one("D", 2, {"a": 20})])
    project.spec["features"] = {"from": project.dataset, "on_new": "extend"}
    whole = project.in_full()
    assert (whole.manifest.actions, by_id(whole, "state_features")["C"]) == (["m", "a"], [7, -1])


def test_a_feature_with_too_many_values_is_refused_and_nothing_changes(new):
    project = new()
    project.night(1, [one(f"A{at}", 1, {"who": f"a{at}"}) for at in range(600)])
    before = project.files()
    with pytest.raises(rlprep.InputError, match=r'"who" would grow to over.*\n.*features\.ids'):
        project.night(2, [one(f"B{at}", 2, {"who": f"b{at}"}) for at in range(600)])
    assert project.files() == before
