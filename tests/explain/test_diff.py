import datetime
import json
import math
import random

import numpy as np
import pyarrow as pa
import pytest

import rlprep
from rlprep.pipelines.diff import fingerprints, versions
from tests import support
from tests.incremental.project import Project, last
from tests.logs import refused
from tests.support import cli, step

NO_CHECKS = {"enabled": False}


def build(path, rows, **spec):
    return support.build(path, rows, workers=1, checks=NO_CHECKS, **spec).path


def counts(found):
    return found.added, found.removed, found.changed, found.unchanged


def compared(folder, before, after, **spec):
    return rlprep.diff(build(folder / "a", before, **spec), build(folder / "b", after, **spec))


def random_log(pick):
    def state():
        return {name: pick.choice([0.0, 1.0, 2.5]) for name in pick.sample("uvwxyz", 2)}

    return [
        step(f"e{name}", number, pick.choice("abc"), pick.randrange(3), state(), possible_actions=list("abc"))
        for name in range(40)
        for number in range(pick.randint(1, 5))
    ]


def by_name(built):
    """The published rows, with names in place of places."""
    features, actions = built.manifest.features, built.manifest.actions

    def named(column, value):
        if isinstance(value, list):
            return {
                name: each for name, each in zip(features if "state" in column else actions, value, strict=True) if each
            }
        return [*actions, None][value] if column.endswith("action") else value

    return {key: {name: named(name, value) for name, value in row.items()} for key, row in built.rows.items()}


@pytest.mark.parametrize("seed", range(6))
def test_it_equals_a_comparison_row_by_row(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(fingerprints, "_BUCKET_BYTES", 8000 if seed % 2 else 10**8)
    pick = random.Random(seed)
    before = random_log(pick)
    edits = [{"reward": 7}, {"state_features": {"a": 1.0}}, {"action": "A", "possible_actions": ["A"]}, {"mdp_id": "n"}]
    after = [row | (pick.choice(edits) if pick.random() < 0.1 else {}) for row in before if pick.random() < 0.95]
    old = support.build(tmp_path / "a", before, checks=NO_CHECKS, output={"shard_rows": 50})
    splits = {"fractions": {"train": 0.9, "valid": 0.1}}
    new = support.build(tmp_path / "b", after, checks=NO_CHECKS, output={"shard_rows": 9}, seed=1, splits=splits)
    found, old, new = rlprep.diff(old.path, new.path), by_name(old), by_name(new)

    changed = sorted(key for key in old.keys() & new.keys() if old[key] != new[key])
    assert counts(found)[:3] == (len(new.keys() - old), len(old.keys() - new), len(changed))
    assert found.unchanged + found.changed + found.added == len(new)
    columns = {name: sum(old[key][name] != new[key][name] for key in changed) for name in old[changed[0]]}
    assert found.columns == {name: count for name, count in columns.items() if count}
    assert [f"{row['mdp_id']}/{row['sequence_number']}" for row in found.examples["changed"]] == changed[:3]
    assert found.spec == ["output.shard_rows", "seed", "splits.fractions"]


def test_order_and_splits_change_no_row(tmp_path):
    rows = random_log(random.Random(0))
    other = {"features": {"names": list("zyxwvut")}, "actions": {"names": list("cdba")}, "seed": 3}
    new = build(tmp_path / "b", rows, splits={"fractions": {"train": 0.5, "valid": 0.5}}, **other)
    found = rlprep.diff(build(tmp_path / "a", rows), new)
    assert counts(found) == (0, 0, 0, len(rows))
    assert found.moved == {"split": len(rlprep.load(new, "valid")), "day": 0}
    assert found.names["actions"] == {"added": ["d"], "removed": [], "reordered": True}


def test_a_new_category_changes_only_its_rows(tmp_path):
    before = [step(name, 0, state={"colour": "red"}) for name in "AB"]
    found = compared(tmp_path, before, [before[0], step("B", 0, state={"colour": "blue"})])
    assert (counts(found), found.columns) == ((0, 0, 1, 1), {"state_features": 1})
    assert found.examples["changed"][0]["values"] == {
        "state_features.colour=red": {"before": 1, "after": 0},
        "state_features.colour=blue": {"before": None, "after": 1},
    }


def test_equal_bytes_under_other_names_differ(tmp_path):
    found = compared(tmp_path, [step("A", 0, "up", state={"x": 1})], [step("A", 0, "down", state={"y": 1})])
    assert found.columns.keys() == {"state_features", "state_features_presence", "action", "possible_actions_mask"}


def test_feature_actions_and_candidates_go_by_name(tmp_path):
    def log(last):
        options = [{"p": 1.0}, {"q": 2.0}]
        return [step("A", 0, options[0], possible_actions=options), step("B", 0, last, possible_actions=[last])]

    found = compared(tmp_path, log({"p": 1.0}), log({"a": 1.0}))
    assert counts(found) == (0, 0, 1, 1)
    assert found.examples["changed"][0]["values"]["possible_actions[0].a"] == {"before": None, "after": 1}


def test_slates_go_by_name(tmp_path):
    def log(last):
        return [
            step("A", 0, ["p", "q"], possible_actions=["p", "q"]),
            step("B", 0, last, possible_actions=["p", *last]),
        ]

    found = compared(tmp_path, log(["q"]), log(["a"]), actions={"slate": True})
    assert found.columns == {"action": 1, "possible_actions_mask": 1}


@pytest.mark.parametrize("table", ["transitions", "episodes"])
def test_images_nested_values_and_nan(tmp_path, table):
    def log(pixel, tag):
        images = np.zeros((3, 4, 4), np.uint8)
        images[1, 2, 3] = pixel
        rows = pa.Table.from_pylist([step(name, 0) for name in "ABC"])
        further = {
            "image": pa.FixedSizeListArray.from_arrays(pa.FixedSizeListArray.from_arrays(images.ravel(), 4), 4),
            "about": pa.array([{"score": math.nan, "tags": [each]} for each in ("a", "b", tag)]),
            "at": pa.array([datetime.datetime(2026, 1, 1)] * 3, pa.timestamp("ns")),
            "weight": pa.array([math.nan, None, math.nan if pixel else 1]),
        }
        return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | further)

    columns = {"observations": ["image"], "keep": ["about", "at", "weight"]}
    found = compared(tmp_path, log(0, "c"), log(9, "d"), columns=columns, output={"tables": [table]})
    assert counts(found) == (0, 0, 2, 1)
    image, nested = (row["values"] for row in found.examples["changed"])
    assert image["image[2][3]"] == {"before": 0, "after": 9}
    assert nested == {"about.tags[0]": {"before": "c", "after": "d"}, "weight": {"before": 1, "after": "nan"}}


def test_a_column_that_one_side_lacks_is_null_there(tmp_path):
    rows = [step("A", 0, note="x"), step("B", 0, note=None)]
    found = rlprep.diff(build(tmp_path / "a", rows), build(tmp_path / "b", rows, columns={"keep": ["note"]}))
    assert (found.columns, found.names["columns"]["added"], found.spec) == ({"note": 1}, ["note"], ["columns.keep"])


@pytest.mark.parametrize("tables", [("episodes", "episodes"), ("transitions", "episodes"), ("episodes", "transitions")])
def test_episodes_tables_count_transitions_too(tmp_path, tables):
    before = [step(name, number, terminated=name == "A" and number == 2) for name in "ABC" for number in range(3)]
    after = [before[0] | {"reward": 5}, *before[1:6], step("D", 0, terminated=False), step("D", 1, None, None)]
    paths = [
        build(tmp_path / name, rows, output={"tables": [table]})
        for name, rows, table in zip("ab", (before, after), tables, strict=True)
    ]
    found, has_totals = rlprep.diff(*paths), len(set(tables)) == 1
    assert counts(found) == (1, 2, 1 + has_totals, 4 - has_totals)
    assert found.columns == {"reward": 1} | ({"total_reward": 1} if has_totals else {})
    assert counts(rlprep.diff(paths[1], paths[1])) == (0, 0, 0, 6)


def test_the_days_that_two_versions_share_are_not_read(tmp_path, monkeypatch):
    project, days, read = Project(tmp_path, checks=NO_CHECKS), set(), versions.Version.read
    project.night(1, [last("A", 0, 1), last("B", 0, 1)])
    project.night(2, [last("C", 0, 25)])
    monkeypatch.setattr(versions.Version, "read", lambda *given: days.add(given[1].day) or read(*given))
    assert counts(rlprep.diff(f"{project.dataset}@1", project.dataset)) == (1, 0, 0, 2)
    assert days == {"2026-03-02"}


def test_one_id_and_number_on_several_days(tmp_path):
    def nightly(name, rewards):
        project = Project(tmp_path / name, checks=NO_CHECKS, episodes={"memory": "0s"})
        for day, reward in enumerate(rewards, 1):
            project.night(day, [last("A", 0, day * 24 - 12, reward)] * bool(reward) + [last(f"B{day}", 0, 0)])
        return project.dataset

    found = rlprep.diff(nightly("a", [1, 2, 3]), nightly("b", [None, 1, 4]))
    assert (counts(found), found.moved["day"]) == ((0, 1, 1, 4), 1)
    assert found.examples["changed"][0]["values"]["reward"] == {"before": 3, "after": 4}


def test_a_transform_that_was_fitted_again_is_named(tmp_path):
    rows = [step(name, 0, state={"x": name * 1.5, "y": name % 2 * 1.5}) for name in range(6)]
    found = compared(tmp_path, rows[:4], rows, features={"method": "minmax"})
    assert (counts(found), found.spec) == ((2, 0, 3, 1), [])
    assert "scale 1 feature differently, which changes each row that has one: x." in found.notices[0]
    again = build(tmp_path / "c", rows, features={"method": "minmax", "from": tmp_path / "a"})
    found = rlprep.diff(tmp_path / "a", again)
    assert (counts(found), found.notices) == ((2, 0, 0, 4), [])


def test_a_bandit_log_with_and_without_ids(tmp_path):
    before = [step("A", 0), step("B", 0), step("C", 0, reward=2)]
    after = [before[0], before[1], step("C", 0, reward=3)]
    found = compared(tmp_path / "ids", before, after, columns={"sequence_number": None})
    assert (counts(found), found.notices) == ((0, 0, 1, 2), [])
    found = compared(tmp_path / "digests", before, after, columns={"mdp_id": None})
    assert (counts(found), "counts as removed and added" in found.notices[0]) == ((1, 1, 0, 2), True)


def test_a_folder_may_have_an_at_sign_in_its_name(tmp_path):
    for name in ("data", "data@1", "me@home"):
        build(tmp_path / name, [step(name, 0)])
    build(tmp_path / "data@1", [step("data@1", 0), step("new", 0)])
    assert counts(rlprep.diff(tmp_path / "data@1@1", tmp_path / "data@1")) == (1, 0, 0, 1)
    assert rlprep.diff(tmp_path / "me@home", f"{tmp_path}/data/@1").examples["added"][0]["mdp_id"] == "data"
    with refused("has no version 7. It keeps: 1"):
        rlprep.diff(tmp_path / "data@7", tmp_path / "data")
    with refused("nowhere@x holds no rlprep dataset"):
        rlprep.diff(tmp_path / "data", tmp_path / "nowhere@x")


def test_the_command(tmp_path):
    for gamma in (0.5, 0.25):
        build(tmp_path, [step("A", 0), step("A", 1)], returns={"gamma": gamma})
    facts = json.loads(cli("diff", f"{tmp_path}@1", tmp_path, "--json").stdout)
    assert [facts[key] for key in ("added", "removed", "changed", "spec")] == [0, 0, 1, ["returns.gamma"]]
    assert facts["columns"] == {"discount": 1, "episode_value": 1}
