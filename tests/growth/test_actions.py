"""Actions that are launched after the first day."""

import pytest

import rlprep
from tests.growth.projects import CLOSED, assert_equals_a_full_build, by_id, ending, one, overnight
from tests.incremental.project import ds, step

MASK = "possible_actions_mask"


def test_new_actions_follow_the_known_ones_and_were_not_possible_before(new):
    project = new()
    project.night(1, [step("A", 0, 1, action="m"), one("A", 1, action="z") | {"sequence_number": 1}])
    result = project.night(2, [one("B", 2, action="c"), one("C", 2, action="b")])
    assert project.manifest.actions == ["m", "z", "b", "c"]
    assert by_id(project, "action") == {"A": 0, "B": 3, "C": 2}
    assert by_id(project, MASK) == {"A": [True, True, False, False], "B": [True] * 4, "C": [True] * 4}
    assert by_id(project, "possible_next_actions_mask")["A"] == [True, True, False, False]
    assert {"appended 2 new actions: 'b', 'c'", "rewrote 2 files of 1 other day at the new width"} <= set(
        result.notices
    )
    assert project.manifest.format_version == 2


def test_without_the_key_the_gate_names_the_action_and_the_key_and_then_the_key_can_be_set(new):
    project = new(**CLOSED, checks={"max_quarantined": 0.01})
    project.night(1, [one("A", 1)])
    with pytest.raises(rlprep.GateError, match=r"'jump'.*actions\.on_new: extend"):
        project.night(2, [one("B", 2, action="jump")])
    project.build(2, actions={"on_new": "extend"})
    assert by_id(project, "action") == {"A": 0, "B": 1}
    project.night(3, [one("C", 3, action="jump")])
    assert by_id(project, MASK) == {"A": [True, False], "B": [True, True], "C": [True, True]}


def test_integers_stay_their_own_ids(new):
    project = new()
    project.night(1, [one("A", 1, action=1)])
    project.night(2, [one("B", 2, action=10), one("C", 2, action=3)])
    assert project.manifest.actions == list(map(str, range(11)))
    assert by_id(project, "action") == {"A": 1, "B": 10, "C": 3}
    result = project.night(3, [one("D", 3, action=5000)])
    assert by_id(project, "action")["D"] == 11
    assert any(notice.endswith("are not: '5000' has 11") for notice in result.notices)


def test_integers_that_were_ranked_are_appended(new):
    project = new()
    project.night(1, [one("A", 1, action=2000)])
    project.night(2, [one("B", 2, action=10), one("C", 2, action=9)])
    assert project.manifest.actions == ["2000", "9", "10"]


def test_logged_masks_get_longer_even_within_a_day(new):
    project = new(actions={"masks": True})
    project.night(1, [one("A", 1, action=0, possible_actions=[1, 0])])
    project.night(
        2, [one("B", 2, action=1, possible_actions=[1, 1]), one("C", 2, action=2, possible_actions=[0, 1, 1])]
    )
    project.build(1)
    assert by_id(project, MASK) == {"A": [True, False, False], "B": [True, True, False], "C": [False, True, True]}
    assert_equals_a_full_build(project)


def test_actions_names_may_be_lengthened_without_the_key_but_not_reordered(new):
    project = new(actions={"names": ["b", "a"], "masks": True, "on_new": "quarantine"})
    project.night(1, [one("A", 1, possible_actions=[0, 1])])
    project.log(2, [one("B", 2, action="c", possible_actions=[0, 1, 1]), one("C", 2, possible_actions=[1, 1])])
    with pytest.raises(rlprep.InputError, match=r"actions\.names"):
        project.build(2, actions={"names": ["a", "b", "c"]})
    project.build(2, actions={"names": ["b", "a", "c"]})
    assert by_id(project, MASK) == {"A": [False, True, False], "B": [False, True, True], "C": [True, True, False]}
    with pytest.raises(rlprep.InputError, match="is a mask of 1"):
        project.night(3, [one("D", 3, action="b", possible_actions=[1])], actions={"names": ["b", "a", "c"]})


def test_an_action_that_is_only_offered_or_only_carried_is_launched(new):
    project = new()
    project.night(1, [one("A", 1, possible_actions=["a"])])
    project.night(2, [one("B", 2, possible_actions=["a", "offered"]), overnight("C", 2, {"x": 1}, action="carried")])
    assert project.manifest.actions == ["a", "carried", "offered"]
    project.night(3, [ending("C", 3)])
    assert by_id(project, "action")["C"] == 1
    assert_equals_a_full_build(project)


def test_a_day_that_runs_again_keeps_its_masks_with_or_without_the_key(new):
    project = new()
    for day, action in enumerate("abc", 1):
        project.night(day, [one(action, day, action=action)])
    before = project.table("transitions"), project.table("episodes")
    for day, changes in ((1, {}), (2, CLOSED), (3, {}), (1, CLOSED)):
        project.build(day, **changes)
        assert (project.table("transitions"), project.table("episodes"), project.stale) == (*before, [])


def test_a_backfill_moves_a_launch_to_the_first_day_that_has_the_action(new):
    project = new(**CLOSED)
    for day, action in enumerate("abab", 1):
        project.night(day, [one(f"E{day}", day, action=action), one(f"F{day}", day)])
    project.build(4, actions={"on_new": "extend"})
    assert [by_id(project, MASK)[f"F{day}"][1] for day in (1, 2, 3, 4)] == [False, False, False, True]
    project.build(1, 4, actions={"on_new": "extend"})
    assert [by_id(project, MASK)[f"F{day}"][1] for day in (1, 2, 3, 4)] == [False, True, True, True]
    assert by_id(project, "action")["E2"] == 1

    result = project.night(2, [one("G", 2, action="c")], actions={"on_new": "extend"})
    assert any(notice.endswith(f"rebuild with --date {ds(3)}..{ds(4)}") for notice in result.notices)


def test_slates_gain_items(new):
    project = new(actions={"slate": True})
    project.night(1, [one("A", 1, action=["z", "m"], possible_actions=["m", "z"])])
    project.night(2, [one("B", 2, action=["b", "z"], possible_actions=["z", "b", "a"])])
    assert project.manifest.actions == ["m", "z", "a", "b"]
    assert by_id(project, "action") == {"A": [1, 0], "B": [3, 1]}
    assert_equals_a_full_build(project)


@pytest.mark.parametrize("normalize", [False, True])
def test_feature_actions_and_their_candidates_gain_features(new, normalize):
    project = new(features={"normalize": normalize})
    old, later = [{"price": 2.5, "kind": "shoe"}, {"price": 7.5}], [{"price": 1.5, "kind": "hat", "age": 3.5}]
    project.night(1, [one("A", 1, action=old[0], possible_actions=old)])
    project.night(2, [one("B", 2, action=later[0], possible_actions=old + later)])
    assert project.manifest.actions == ["kind=shoe", "price", "age", "kind=hat"]
    assert by_id(project, "possible_actions_presence")["A"] == [[True, True, False, True], [False, True, False, False]]
    assert_equals_a_full_build(project)


def test_open_actions_need_no_key_and_accept_it(new):
    project = new(actions={"open": True})
    project.night(1, [one("A", 1, action="go north")])
    project.night(2, [one("B", 2, {"x": 1, "y": 2}, action="take lamp")])
    assert by_id(project, "action") == {"A": "go north", "B": "take lamp"}
    assert_equals_a_full_build(project)


def test_a_joined_log_launches_its_next_actions(new):
    project = new(episodes={"joined": True}, output={"tables": ["transitions"]})
    for day, following in ((1, "a"), (2, "b")):
        more = {"next_state_features": {"x": 2, following: 1}, "next_action": following, "terminated": False}
        project.night(day, [one(f"E{day}", day) | more])
    assert (by_id(project, "next_action"), project.manifest.features) == ({"E1": 0, "E2": 1}, ["a", "x", "b"])
    assert by_id(project, "possible_next_actions_mask") == {"E1": [True, False], "E2": [True, True]}
