"""Running a day again, and backfills."""

import pytest

from rlprep.errors import GateError, InputError
from tests.incremental.project import click, ds, last, step

CONTINUING = {"episodes": {"continuing": True}, "returns": {"horizon": 2}}


@pytest.fixture
def project(new):
    """Three days, each of which finishes the episode that the day before left open."""
    project = new(checks={"max_quarantined": 0})
    project.log(1, [last("A", 0, 1), step("B", 0, 23)])
    project.log(2, [last("B", 1, 25), step("C", 0, 47)])
    project.log(3, [last("C", 1, 49)])
    return project


def builds(project):
    return [run.build_id for run in project.manifest.runs]


def stale_notices(project):
    return [notice for run in project.manifest.runs for notice in run.notices if "Rebuild" in notice]


@pytest.mark.parametrize("day", [1, 2, 3])
def test_a_rerun_replaces_its_day_with_the_same_bytes(project, day):
    project.build(1, 3)
    before, ids = project.manifest, builds(project)
    assert project.build(day).ledger == before.runs[day - 1].ledger
    assert [shard.checksum for shard in project.manifest.shards] == [shard.checksum for shard in before.shards]
    assert [old != new for old, new in zip(ids, builds(project), strict=True)] == [each == day for each in (1, 2, 3)]
    assert len(list(project.dataset.glob("transitions/*/*/*.parquet"))) == 3
    assert not project.stale


def test_a_rerun_that_carries_the_same_leaves_later_days_alone(project):
    project.build(1, 3)
    result = project.night(1, [step("B", 0, 23), last("A", 0, 1, reward=7), last("new", 0, 1)])
    assert (project.stale, result.notices, project.column("reward")["A", 0]) == ([], [], 7)


@pytest.mark.parametrize("carried", [[], [step("B", 0, 23, reward=7)], [step("B", 0, 22)]])
def test_a_rerun_that_carries_something_else_names_the_days_to_rebuild(project, carried):
    project.build(1, 3)
    result = project.night(1, [last("A", 0, 1), *carried])
    assert project.stale == [ds(2), ds(3)]
    assert "--date 2026-03-02..2026-03-03" in result.notices[-1]
    project.build(2)  # it hands on what it did before
    assert (project.stale, stale_notices(project)) == ([], [])
    assert project.transitions() == project.in_full().transitions()


def test_a_new_day_repeats_that_days_are_stale(project):
    project.build(1, 2)
    project.night(1, [last("A", 0, 1)])
    assert "--date 2026-03-02..2026-03-03" in project.build(3).notices[-1]


def test_a_change_in_the_carried_rewards_makes_later_days_stale(new):
    project = new(rewards={"window": "2h"})
    project.night(1, [last("A", 0, 23)], [click("A", 23, 1)])
    project.night(2)
    project.night(1, [last("A", 0, 23)], [click("A", 23, 2)])
    assert project.stale == [ds(2)]


@pytest.mark.parametrize("changes", [{}, CONTINUING], ids=["episodes", "continuing"])
@pytest.mark.parametrize("is_added", [True, False], ids=["published twice", "published never"])
def test_a_rerun_that_adds_or_drops_what_a_later_day_met_makes_that_day_stale(new, changes, is_added):
    project, repeated = new(**changes), last("X", 0, 1)
    for _ in range(2):
        project.night(1, [last("A", 0, 1), *[repeated] * (not is_added)])
        project.log(2)
        project.log(3, [repeated])
        project.build(2, 3)
        project.night(1, [last("A", 0, 1), *[repeated] * is_added])
        assert project.stale == [ds(2), ds(3)]
        project.build(2)
        assert project.stale == [ds(3)]
        project.build(3)
        assert (project.stale, project.published()) == ([], {"A": 1, "X": 1})
    for day in (1, 2):
        project.build(day)
        assert not project.stale


def test_a_rerun_that_moves_a_later_step_index_makes_that_day_stale(new):
    project = new(**CONTINUING)
    project.night(1, [step("U", 1, 1), step("U", 2, 2)])
    project.night(2, [step("U", 3, 25), step("U", 4, 26)])
    project.night(1, [step("U", 0, 0), step("U", 1, 1), step("U", 2, 2)])
    assert project.stale == [ds(2)]
    project.build(2)
    assert project.column("step_index", 2) == {("U", 3): 3}


def test_an_id_that_came_back_after_it_was_forgotten_makes_no_day_stale(new):
    project = new(episodes={"memory": "1d"})
    for day in (1, 2, 3):
        project.night(day, [last("A", 0, 1)] if day != 2 else [])
    for day in (1, 2):
        project.build(day)
        assert not project.stale


def test_a_day_can_be_put_before_the_first(project):
    project.build(2, 3)
    project.build(1)
    assert project.stale == [ds(2), ds(3)]
    project.build(2, 3)
    assert project.published() == {"A": 1, "B": 2, "C": 2}


def test_the_first_day_refits_only_until_another_has_published(project):
    project.build(1)
    project.night(1, [last("A", 0, 1, state_features={"y": 1}), step("B", 0, 23)])
    project.build(2)
    project.night(1, [last("A", 0, 1, state_features={"z": 1}), step("B", 0, 23)])
    assert project.manifest.features == ["x", "y"]


def test_a_backfill_stops_at_a_failure_and_resumes_there(project):
    project.log(2, [last("B", 1, 25, reward=None)])
    with pytest.raises(GateError):
        project.build(1, 4)
    (first,) = builds(project)
    project.log(2, [last("B", 1, 25), step("C", 0, 47)])
    with pytest.raises(InputError, match="no input for 2026-03-04"):
        project.build(1, 4)
    assert builds(project)[0] == first
    assert project.published() == {"A": 1, "B": 2, "C": 2}


def test_a_backfill_rebuilds_from_the_first_day_whose_files_changed(project):
    project.build(1, 3)
    before = builds(project)
    assert (project.build(1, 3).day, builds(project)) == (ds(3), before)
    project.log(2, [last("B", 1, 25), step("C", 0, 47, reward=100)])
    project.build(1, 3)
    assert [old == new for old, new in zip(before, builds(project), strict=True)] == [True, False, False]
    assert (project.column("reward")["C", 0], project.stale, stale_notices(project)) == (100, [], [])


def test_an_old_day_can_be_rerun_after_its_version_is_pruned(project):
    project.build(1, 3)
    for day in range(4, 7):
        project.night(day)
    assert project.build(2).ledger["carried_in"] == 1
