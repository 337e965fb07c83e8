"""`why`, `diff` and the exports on a dataset of days that has gained actions and features."""

import pytest

import rlprep
from rlprep.pipelines.exports import NARROW_TARGETS, TARGETS, export
from tests.explain.test_why_agrees import assert_agrees
from tests.incremental.project import Project, closing, ds, last, step
from tests.logs import refused

EXTEND = {"actions": {"on_new": "extend"}, "features": {"on_new": "extend"}}
NEW = {"action": "b", "state_features": {"x": 1, "w": 2, "colour": "red"}}


def grown(home, names=(None, None)):
    """Day 2 refuses the new action, and day 3 takes it in, along with an episode that day 2 has carried."""
    tables = {"tables": ["transitions", "episodes"], "keep_versions": 9}
    project = Project(home, checks={"enabled": False}, output=tables, actions={"names": names[0]})
    project.night(1, [step("A", 0, 1), closing("A", 1, 2) | {"terminated": True}, step("B", 0, 23)])
    project.night(2, [last("B", 1, 25), last("C", 0, 25, **NEW), step("D", 0, 47, **NEW)])
    later = EXTEND | {"actions": EXTEND["actions"] | {"names": names[1]}}
    project.night(3, [last("D", 1, 49), last("E", 0, 49, **NEW)], **later)
    project.night(4, [last("F", 0, 73, action="c"), last("A", 2, 73)], **later)
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return grown(tmp_path_factory.mktemp("grown"))


def test_why_repeats_each_day_with_the_actions_that_it_had(project, tmp_path):
    assert_agrees(project, "ABCDEF")
    assert [(row["reason"], row["key"]) for row in rlprep.why(project.dataset, "C").steps] == [
        ("unknown_action", "actions.on_new")
    ]
    assert_agrees(grown(tmp_path, (["a"], ["a", "b"])), "ABCDEF")


def test_a_launch_changes_no_earlier_row(project):
    found = rlprep.diff(f"{project.dataset}@2", project.dataset)
    assert (found.added, found.removed, found.changed, found.unchanged) == (4, 0, 0, 3)
    assert [found.names[kind]["added"] for kind in ("actions", "features")] == [["b", "c"], ["colour=red", "w"]]
    assert (found.spec, found.notices) == (["actions.on_new", "features.on_new"], [])


@pytest.mark.parametrize("to", [*TARGETS, *NARROW_TARGETS])
def test_every_export_holds_all_days_at_one_width(project, tmp_path, to):
    assert export(project.dataset, tmp_path / "out-v0", to).steps == {"train": 7}
    spec = {"input": {"path": tmp_path / "out-v0"}, "output": {"path": tmp_path / "back"}, "checks": {"enabled": False}}
    rlprep.build(spec, workers=1)
    ours, theirs = (rlprep.load(path).to_arrow().to_pylist() for path in (project.dataset, tmp_path / "back"))
    assert sorted((row["state_features"], row["action"]) for row in theirs) == sorted(
        (row["state_features"], row["action"]) for row in ours
    )


def test_an_export_of_some_days(project, tmp_path):
    assert export(project.dataset, tmp_path / "some", "imitation", days=f"{ds(2)}..{ds(3)}").steps == {"train": 5}
    empty = Project(tmp_path, checks={"enabled": False}, output={"tables": ["episodes"]})
    empty.night(1, [last("A", 0, 1)])
    empty.night(2)
    with refused("published no episode on those days"):
        export(empty.dataset, tmp_path / "none", "imitation", days=ds(2))
