"""Episodes that never end."""

import pytest

from rlprep import InputError
from tests.incremental.project import INSTANT, at, click, closing, counts, merged, step


@pytest.fixture
def users(new):
    spec = {"episodes": {"continuing": True, "idle_timeout": "3d"}, "returns": {"horizon": 3}}
    return lambda **changes: new(**merged(spec, changes))


def steps(*hours, first=0, name="U"):
    return [step(name, number, hour) for number, hour in enumerate(hours, first)]


def numbers(project, day=None):
    return sorted(number for _, number in project.transitions(day))


def test_with_no_flag_column_they_are_truncated(users):
    project = users()
    project.log(1, [{key: value for key, value in row.items() if key != "terminated"} for row in steps(1, 2, 3)])
    assert project.in_full().column("terminated") == {("U", 0): False, ("U", 1): False}


@pytest.mark.parametrize(("horizon", "n_step", "due"), [(1, 1, 4), (2, 1, 4), (3, 1, 3), (3, 4, 1), (6, 1, 0)])
def test_a_step_is_due_once_its_horizon_and_its_n_step_window_are_filled(users, horizon, n_step, due):
    project = users(returns={"horizon": horizon, "n_step": n_step})
    result = project.night(1, steps(1, 2, 3, 4, 5))
    assert (numbers(project), result.ledger["carried_out"]) == (list(range(due)), 5 - due)
    for row in project.transitions().values():
        assert (row["episode_value"], row["step"]) == (2 - 0.5 ** (horizon - 1), n_step)
        assert (row["episode_value_complete"], row["not_terminal"], row["truncated"]) == (True, True, False)


def test_the_filling_rows_must_be_older_than_grace_and_window_together(users):
    project = users(episodes={"grace": "1h"}, rewards={"window": "2h"})
    project.night(1, steps(1, 2, 21 - INSTANT, name="before") + steps(1, 2, 21, name="on"))
    assert project.published() == {"before": 1}


def test_a_horizon_in_time_is_filled_by_a_row_beyond_it(users):
    project = users(returns={"horizon": 2, "clock": "sequence_number", "tick": "10h", "gamma": 1})
    project.night(1, [step("U", 0, hour, sequence_number=at(hour)) for hour in (6, 20)])
    assert not project.published()  # a step at 25:00 is still inside the horizon
    project.night(2, [step("U", 0, hour, sequence_number=at(hour)) for hour in (25, 26)])
    assert list(project.column("episode_value").values()) == [3]


def test_the_carried_rows_stay_bounded_and_step_index_goes_on(users):
    project = users(episodes={"memory": "1d"}, rewards={"window": "20h"})
    for day in range(1, 9):
        hour = 24 * day - 14
        result = project.night(day, [step("U", 10 * day, hour, reward=0)], [click("U", hour + 1, day)])
        assert result.ledger["carried_out"] == result.reward_ledger["carried_out"] == min(day, 3)
    assert project.column("step_index") == {("U", 10 * day): day - 1 for day in range(1, 6)}
    assert project.column("episode_value")["U", 50] == 5 + 6 / 2 + 7 / 4


def test_a_slow_episode_outlasts_memory(users):
    project = users(episodes={"memory": "0s"})
    project.night(1, steps(1, 2, 3))
    project.night(2)
    result = project.night(3, [step("U", 0, 1), step("U", 3, 50)])
    assert (result.quarantine, project.column("step_index", 3)) == ({"late": 1}, {("U", 1): 1})


@pytest.mark.parametrize(("memory", "index"), [("2d", 2), ("1d", 0)])
def test_a_silent_id_is_flushed_and_starts_again_once_forgotten(users, memory, index):
    project = users(episodes={"idle_timeout": "6h", "memory": memory})
    assert counts(project.night(1, steps(1, 2)).ledger) == {"read": 2, "published": 1, "no_next_state": 1}
    assert project.column("episode_value_complete") == {("U", 0): False}
    project.night(2)
    project.night(3, steps(50, 51, first=2))
    assert project.column("step_index", 3) == {("U", 2): index}


def test_a_row_is_late_only_at_or_before_a_published_step(users):
    project = users()
    project.night(1, [step("U", number, number) for number in (0, 2, 4, 6)])
    assert numbers(project) == [0, 2]
    result = project.night(2, [step("U", 0, 0), step("U", 1, 1), step("U", 2, 2, reward=9), step("U", 3, 3)])
    assert (result.quarantine, result.ledger["duplicate"], numbers(project, 2)) == ({"late": 2}, 1, [3])


def test_a_closing_row_is_no_published_step(users):
    project = users()
    project.night(1, [step("U", 0, 1), closing("U", 1, 2)])
    assert counts(project.night(2, [closing("U", 1, 2)]).ledger) == {"read": 1, "duplicate": 1}
    assert counts(project.night(3, [step("U", 1, 50)]).ledger) == {"read": 1, "carried_out": 1}


def test_quarantine_takes_only_rows_not_yet_published(users):
    project = users()
    project.night(1, steps(1, 2, 3, 4))
    bad_day = [step("U", 4, 25, reward=None), step("U", 6, 26)]
    assert project.night(2, bad_day).quarantine == {"bad_reward": 4}
    # Step 5 may not be linked to step 7, since step 6 is gone.
    result = project.night(3, [*bad_day, step("U", 5, 25), *steps(50, 51, 52, first=7)])
    assert (result.quarantine, result.ledger["duplicate"]) == ({"bad_reward": 1}, 2)
    assert numbers(project) == [0, 1, 7]


def test_a_time_cut_filters_only_the_steps_whose_horizon_crosses_it(users):
    project = users(splits={"time": {"test": at(24)}})
    project.night(1, steps(1, 2, 3, 4))
    assert project.night(2, steps(25, 26, 27, first=4)).ledger["filtered"] == 2
    splits = {("U", 0): "train", ("U", 1): "train", ("U", 4): "test"}
    assert project.column("split") == splits
    assert project.in_full().column("split") == splits | {("U", 5): "test"}


def test_a_reward_waits_for_the_delayed_step_of_a_returning_id(users):
    project = users(episodes={"idle_timeout": "6h", "grace": "2h"}, rewards={"window": "1h"})
    first = project.night(1, steps(1, 2), [click("U", 23.5, 10)])
    assert counts(first.reward_ledger) == {"read": 1, "carried_out": 1}
    project.night(2, steps(23, 25, first=2))
    assert project.column("reward", 2) == {("U", 2): 11}


def test_a_reward_for_a_published_step_is_late_and_goes_to_no_other(users):
    project = users(rewards={"window": "1h"})
    project.night(1, steps(1, 2, 3, 4))
    result = project.night(2, steps(25, 26, first=4), [click("U", 1.5), click("U", 25, sequence_number=1)])
    assert counts(result.reward_ledger) == {"read": 2, "late": 2}
    assert set(project.column("reward").values()) == {1}


def test_the_actions_of_a_step_that_a_cut_filters_have_ids(users):
    log = [step("U", number, number + 1, possible_actions=["a", "z"]) for number in range(7)]
    log[2] |= {"action": "promo", "possible_actions": ["a", "promo"]}
    project = users(returns={"horizon": 2}, splits={"time": {"test": at(4)}})
    project.log(1, log)
    full = project.in_full()
    before = full.transitions()["U", 1]
    assert (full.manifest.actions, full.manifest.latest.ledger["filtered"]) == (["a", "promo", "z"], 1)
    assert (before["next_action"], before["possible_next_actions_mask"]) == (1, [True, True, False])


HOUSEHOLDS = {"by": "home", "fractions": {"train": 0.5, "test": 0.5}}


def days_of_users(project, homes):
    """Twenty users, whose first step of each day names that day's home, if there is one."""
    for day, home in enumerate(homes):
        rows = [
            step(f"U{user}", 4 * day + k, 24 * day + k, home=f"{home}{user}" if home and not k else None)
            for user in range(20)
            for k in range(4)
        ]
        project.night(day + 1, rows)
    return {(name, split) for (name, _), split in project.column("split").items()}


@pytest.mark.parametrize("memory", ["0s", "7d"])
@pytest.mark.parametrize("homes", [("h", None, None), (None, "h", None), ("h", None, "h")])
def test_an_id_stays_in_its_split(users, homes, memory):
    placed = days_of_users(users(splits=HOUSEHOLDS, episodes={"memory": memory}), homes)
    assert (len(placed), {split for _, split in placed}) == (20, {"train", "test"})


def test_a_group_may_not_change_between_days(users):
    with pytest.raises(InputError, match='"home" varies inside the episode'):
        days_of_users(users(splits=HOUSEHOLDS), ["h", "other"])
