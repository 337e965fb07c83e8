"""Rewards that are logged apart from their steps."""

import pytest

from rlprep.errors import GateError, InputError
from tests.incremental.project import INSTANT, at, click, closing, counts, last, step

EPISODE = [step("A", 0, 1, 0), step("A", 1, 5, 0), last("A", 2, 9, 0)]


@pytest.fixture
def join(new):
    """A full build: the reward of each step, and the reward ledger."""

    def run(rewards, steps=EPISODE, spec=None, **options):
        project = new(rewards=options, **spec or {})
        project.log(1, steps, rewards)
        full = project.in_full()
        ledger = counts(full.manifest.latest.reward_ledger)
        assert ledger.pop("read", 0) == len(rewards)
        return [reward for _, reward in sorted(full.column("reward").items())], ledger

    return run


def test_a_row_belongs_to_the_latest_step_at_or_before_it(join):
    rewards = [click("A", 5 - INSTANT, 1), click("A", 5, 10), click("A", 900, 100)]
    assert join(rewards) == ([1, 10, 100], {"joined": 3})


def test_of_steps_at_one_instant_the_last_takes_it(join):
    assert join([click("A", 1)], [step("A", 0, 1, 0), last("A", 1, 1, 0)])[0] == [0, 1]


def test_a_number_wins_over_the_time(join):
    assert join([click("A", 10, 3, sequence_number=0), click("A", 10, 4)])[0] == [3, 0, 4]


def test_numbers_need_no_timestamps(join):
    rows = [{key: value for key, value in row.items() if key != "timestamp"} for row in EPISODE]
    assert join([{"mdp_id": "A", "sequence_number": 1, "reward": 2}], rows)[0] == [0, 2, 0]


@pytest.mark.parametrize("number", [None, 0])
@pytest.mark.parametrize(
    ("hour", "outcome"), [(1 - INSTANT, "unmatched"), (1, "joined"), (3, "joined"), (3 + INSTANT, "late")]
)
def test_the_window_includes_both_ends(join, number, hour, outcome):
    assert join([click("A", hour, sequence_number=number)], window="2h") == ([outcome == "joined", 0, 0], {outcome: 1})


def test_a_row_with_no_step_is_unmatched(join):
    rewards = [click("B", 6), click("A", 6, sequence_number=7), click("A", 6, sequence_number=1)]
    assert join(rewards, [step("A", 0, 1, 0), closing("A", 1, 5)]) == ([0], {"unmatched": 3})


def test_a_closing_row_takes_no_reward_and_no_default(join):
    assert join([click("A", 6, 2)], [step("A", 0, 1, 0), closing("A", 1, 5)], default=-1)[0] == [2]


def test_equal_rows_count_once(join):
    rewards = [click("A", 2), click("A", 2, device="phone"), click("A", 2, 2), click("A", 3)]
    assert join(rewards) == ([4, 0, 0], {"joined": 3, "duplicate": 1})


@pytest.mark.parametrize(("combine", "expected"), [("sum", -9), ("max", -2), ("first", -3), ("last", -4)])
def test_matches_are_combined_and_a_step_with_none_gets_the_default(join, combine, expected):
    rewards = [click("A", 4, -4), click("A", 2, -3), click("A", 3, -2)]
    assert join(rewards, combine=combine, default=7)[0] == [expected, 7, 7]


def test_the_main_logs_reward_is_added_and_may_be_null(join):
    steps = [step("A", 0, 1, 10), step("A", 1, 5, None), last("A", 2, 9, 20)]
    assert join([click("A", 2), click("A", 6)], steps, default=-1)[0] == [11, 1, 19]


def test_a_click_log_with_its_own_names_and_no_reward_column(join):
    steps = [{"mdp_id": name, "timestamp": at(1), "state_features": {"x": 1}, "action": "a"} for name in "AB"]
    clicks = [{"impression": "B", "clicked_at": at(2)}]
    columns = {"mdp_id": "impression", "timestamp": "clicked_at", "reward": 1}
    found = join(clicks, steps, {"columns": {"sequence_number": None}}, columns=columns, window="1h")
    assert found == ([0, 1], {"joined": 1})


def test_a_column_that_both_numbers_and_times_the_steps_gives_a_rewards_own_time(join):
    assert join([click("A", 6)], spec={"columns": {"sequence_number": "timestamp"}})[0] == [0, 1, 0]


def test_a_missing_column_is_named(join):
    with pytest.raises(InputError, match=r"rewards\.columns\.reward"):
        join([{"mdp_id": "A", "timestamp": at(2)}])


def test_an_empty_reward_log_gives_the_default(join):
    assert join([], default=2) == ([2, 2, 2], {})


def test_an_unusable_row_is_quarantined_alone(join):
    rewards = [click("A", 2), click("A", 3, None), click("A", 3, 1e39), click(None, 3), click("A", 3, timestamp=None)]
    assert join(rewards) == ([1, 0, 0], {"joined": 1, "quarantined": 4})


def test_rewards_follow_their_episode_into_the_quarantine(join):
    steps = [*EPISODE, last("B", 0, 1, action_probability=2)]
    assert join([click("A", 2), click("B", 2)], steps) == ([1, 0, 0], {"joined": 1, "quarantined": 1})


@pytest.mark.parametrize("lost", [click("B", 2), click("A", 3, None)], ids=["unmatched", "unusable"])
def test_a_join_that_mostly_fails_stops_the_build(join, lost):
    checks = {"checks": {"max_unmatched": 0.5}}
    join([click("A", 2), lost], spec=checks)
    with pytest.raises(GateError, match=r"checks\.max_unmatched"):
        join([click("A", 2), click("C", 2), lost], spec=checks)


def test_rows_that_still_wait_do_not_hide_a_failing_join(new):
    project = new(rewards={"window": "1d"}, checks={"max_unmatched": 0.5})
    project.night(1, [last("A", 0, 1)], [click("a", 2)])
    with pytest.raises(GateError, match="unmatched"):
        project.night(2, [last("B", 0, 25)], [click("b", 26)])


def test_a_reward_from_the_next_day_reaches_every_earlier_value(new):
    project = new(rewards={"window": "16h"})
    assert project.night(1, EPISODE, [click("A", 2, 1)]).reward_ledger["carried_out"] == 1
    result = project.night(2, [], [click("A", 2, 1), click("A", 25, 8)])
    assert counts(result.reward_ledger) == {"read": 2, "carried_in": 1, "joined": 2, "duplicate": 1}
    assert project.column("episode_value") == {("A", 0): 3, ("A", 1): 4, ("A", 2): 8}


@pytest.mark.parametrize("columns", [{}, {"sequence_number": None}], ids=["episodes", "bandit"])
def test_an_episode_is_due_once_its_window_ends_before_midnight(new, columns):
    project = new(rewards={"window": "8h"}, columns=columns)
    project.night(1, [last("before", 0, 16 - INSTANT, 0), last("on", 0, 16, 0)])
    project.night(2, [], [click("on", 24)])
    assert (project.column("reward", 1), project.column("reward", 2)) == ({("before", 0): 0}, {("on", 0): 1})


def test_a_reward_of_a_published_episode_is_a_duplicate_or_late(new):
    project = new(rewards={"window": "1h"})
    project.night(1, EPISODE, [click("A", 2)])
    result = project.night(2, [], [click("A", 2), click("A", 1.5)])
    assert counts(result.reward_ledger) == {"read": 2, "duplicate": 1, "late": 1}
    assert counts(project.night(3, [], [click("A", 1.5)]).reward_ledger) == {"read": 1, "duplicate": 1}


@pytest.mark.parametrize(("grace", "window"), [("3h", "1h"), ("1h", "3h")])
def test_a_reward_with_no_step_waits_for_the_longer_of_grace_and_window(new, grace, window):
    project = new(rewards={"window": window}, episodes={"grace": grace})
    first = project.night(1, [], [click("before", 21 - INSTANT), click("on", 21), click("never", 21)])
    assert counts(first.reward_ledger) == {"read": 3, "unmatched": 1, "carried_out": 2}
    second = project.night(2, [last("on", 0, 21, 0)])
    assert counts(second.reward_ledger) == {"carried_in": 2, "joined": 1, "unmatched": 1}


def test_an_unmatched_reward_counts_if_it_is_sent_again_with_its_step(new):
    project, rewards = new(rewards={"window": "1h"}), [click("A", 2), click("B", 2)]
    project.night(1, [], rewards)
    assert counts(project.night(2, EPISODE, rewards).reward_ledger) == {"read": 2, "joined": 1, "duplicate": 1}


def test_a_file_of_rewards_that_is_not_read_is_named(new):
    project = new(rewards={"window": "1h"})
    project.log(1, EPISODE, [click("A", 1)])
    (project.home / "rewards/ds=2026-03-01/log.jsonl.1").write_text("{}")
    assert any("not read" in notice and "log.jsonl.1" in notice for notice in project.build(1).notices)


@pytest.mark.parametrize(("window", "contested"), [("1h", 0), ("5h", 1), (None, 2)])
def test_rewards_that_an_earlier_step_could_claim_are_counted(new, window, contested):
    project = new(rewards={"window": window})
    project.log(1, EPISODE, [click("A", 2), click("A", 6), click("A", 12), click("A", 6, sequence_number=1)])
    notices = [each.split()[0] for each in project.in_full().manifest.latest.notices if "latest step" in each]
    assert notices == [str(contested)] * bool(contested)


def test_rewards_that_are_mostly_late_point_to_the_window(new):
    project = new(rewards={"window": "1s"})
    project.log(1, EPISODE, [click("A", 2)])
    assert "more rewards are late than joined" in " ".join(project.in_full().manifest.latest.notices)


def test_a_filter_that_drops_every_step_is_blamed_beside_the_ids(new):
    project = new(input={"where": {"action": ["typo"]}})
    project.log(1, EPISODE, [click("A", 2)])
    with pytest.raises(GateError, match=r"Check input\.where"):
        project.in_full()
