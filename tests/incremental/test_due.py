"""Which day publishes an episode, and what becomes of rows that come after it."""

import pytest

from tests.incremental.project import INSTANT, closing, counts, last, step


def test_an_episode_that_crosses_midnight_is_published_whole(new):
    project = new()
    first = project.night(1, [step("A", 0, 23, reward=1)])
    assert counts(first.ledger) == {"read": 1, "carried_out": 1}
    second = project.night(2, [last("A", 1, 25, reward=8)])
    assert counts(second.ledger) == {"read": 1, "carried_in": 1, "published": 2}
    assert project.column("episode_value", 2) == {("A", 0): 5, ("A", 1): 8}
    assert [path.name for path in project.dataset.glob("transitions/split=train/*")] == ["ds=2026-03-02"]


@pytest.mark.parametrize(
    "ending",
    [
        lambda name, hour: last(name, 1, hour),
        lambda name, hour: step(name, 1, hour, truncated=True),
        lambda name, hour: closing(name, 1, hour),
    ],
    ids=["terminated", "truncated", "closing row"],
)
@pytest.mark.parametrize("grace", [0, 2])
def test_an_ended_episode_is_due_once_its_grace_ends_before_midnight(new, ending, grace):
    project = new(episodes={"grace": f"{grace}h"})
    ends = {"before": 24 - grace - INSTANT, "on": 24 - grace}
    project.night(1, [row for name, hour in ends.items() for row in (step(name, 0, 1), ending(name, hour))])
    project.night(2)
    assert (set(project.published(1)), set(project.published(2))) == ({"before"}, {"on"})


def test_a_silent_episode_is_due_once_its_timeout_ends_before_midnight(new):
    project = new()
    ends = {"before": 18 - INSTANT, "on": 18}
    project.night(1, [row for name, hour in ends.items() for row in (step(name, 0, 1), step(name, 1, hour))])
    assert project.column("truncated") == {("before", 0): True}


def test_the_latest_timestamp_counts_and_not_the_last_rows(new):
    result = new(episodes={"grace": "2h"}).night(1, [step("A", 0, 23), last("A", 1, 3)])
    assert result.ledger["carried_out"] == 2


def test_the_timeout_applies_to_an_ended_episode_with_a_longer_grace(new):
    assert new(episodes={"grace": "3d"}).night(1, [last("A", 0, 1)]).ledger["published"] == 1


def test_midnight_is_in_utc(new):
    project = new()
    times = {"east": "2026-03-02T01:00:00+02:00", "west": "2026-03-01T23:00:00-02:00"}
    project.night(1, [last(name, 0, 0, timestamp=time) for name, time in times.items()])
    assert project.published() == {"east": 1}


def test_a_number_that_is_a_time_serves_as_the_timestamp(new):
    rows = [step("A", 0, 1), last("A", 1, 2), step("B", 0, 23)]
    result = new().night(1, [row | {"sequence_number": row.pop("timestamp")} for row in rows])
    assert counts(result.ledger) == {"read": 3, "published": 2, "carried_out": 1}


def test_a_step_without_a_timestamp_takes_its_episode(new):
    result = new().night(1, [step("A", 0, 1, timestamp=None), last("A", 1, 2), last("B", 0, 2)])
    assert result.quarantine == {"unreadable": 2}


def test_a_row_delayed_within_the_grace_takes_its_place(new):
    project = new(episodes={"grace": "2h"})
    project.night(1, [step("A", 0, 22), last("A", 2, 23)])
    project.night(2, [step("A", 1, 22.5)])
    assert project.column("next_state_features")["A", 0] == [1]


def test_a_repeat_counts_once_whether_its_episode_is_carried_or_published(new):
    project = new()
    project.night(1, [last("done", 0, 1), step("open", 0, 23)])
    result = project.night(2, [last("done", 0, 30), step("open", 0, 23), last("open", 1, 25)])
    assert counts(result.ledger) == {"read": 3, "carried_in": 1, "published": 2, "duplicate": 2}


def test_a_new_or_changed_row_of_a_published_episode_is_late_alone(new):
    project = new()
    project.night(1, [step("A", 0, 1), last("A", 2, 2)])
    result = project.night(2, [step("A", 0, 1), step("A", 1, 1), last("A", 2, 2, reward=5)])
    assert (result.quarantine, result.ledger["duplicate"]) == ({"late": 2}, 1)
    assert [(row["sequence_number"], row["position"]) for row in project.table("quarantine")] == [(1, 2), (2, 3)]
    assert counts(project.night(3, [step("A", 1, 1)]).ledger) == {"read": 1, "duplicate": 1}
    assert project.published() == {"A": 2}


@pytest.mark.parametrize("first", [[last("A", 1, 1, reward=None)], [step("A", 0, 1), last("A", 1, 1)]])
def test_quarantined_and_filtered_episodes_are_remembered(new, first):
    project = new(episodes={"max_steps": 1})
    project.night(1, first)
    result = project.night(2, [*first, last("A", 2, 25)])
    assert (result.quarantine, result.ledger["duplicate"]) == ({"late": 1}, len(first))


def test_an_open_episode_with_a_bad_row_is_quarantined_whole_with_each_rows_own_file(new):
    project = new()
    assert project.night(1, [last("B", 0, 1), step("A", 0, 23, reward=None)]).quarantine == {}
    assert project.night(2, [last("A", 1, 25)]).quarantine == {"bad_reward": 2}
    found = [(row["file"].split("/")[-2], row["position"], row["at_fault"]) for row in project.table("quarantine")]
    assert found == [("ds=2026-03-01", 2, True), ("ds=2026-03-02", 1, False)]


def test_a_conflict_with_a_carried_row_is_found(new):
    project = new()
    project.night(1, [step("A", 0, 23)])
    assert project.night(2, [step("A", 0, 23, reward=2), last("A", 1, 25)]).quarantine == {"conflict": 3}


def test_under_latest_a_superseded_row_is_a_duplicate_unless_it_would_now_win(new):
    project = new(episodes={"on_conflict": "latest"})
    project.night(1, [last("A", 0, 1, reward=1), last("A", 0, 2, reward=2)])
    assert project.night(2, [last("A", 0, 1, reward=1)]).ledger["duplicate"] == 1
    assert project.night(3, [last("A", 0, 50, reward=1)]).quarantine == {"late": 1}


@pytest.mark.parametrize(("memory", "days"), [("0s", 0), ("1h", 1), ("2d", 2)])
def test_memory_lasts_whole_days_after_the_day_that_published(new, memory, days):
    project = new(episodes={"memory": memory})
    project.night(1, [last("A", 0, 1)])
    for day in range(2, days + 2):  # late rows do not prolong it
        assert project.night(day, [last("A", day, 1)]).quarantine == {"late": 1}
    assert project.night(days + 2, [last("A", 9, 1)]).ledger["published"] == 1


def test_the_longest_durations_work(new):
    forever = "999999999w"
    project = new(episodes={"memory": forever, "grace": forever, "idle_timeout": forever}, rewards={"window": forever})
    project.night(1, [last("A", 0, 1)])
    assert project.night(2).ledger["carried_out"] == 1


def test_a_bandit_log_needs_no_timestamp_or_timeout(new):
    project = new(columns={"sequence_number": None}, episodes={"idle_timeout": None})
    row = {"mdp_id": "A", "state_features": {"x": 1}, "action": "a", "reward": 1}
    assert project.night(1, [row]).ledger["published"] == 1
    result = project.night(2, [row, row | {"reward": 2}, row | {"mdp_id": "B"}])
    assert counts(result.ledger) == {"read": 3, "published": 1, "duplicate": 1, "quarantined": 1}


def test_without_ids_the_day_enters_the_digest_and_nothing_is_remembered(new):
    project = new(columns={"mdp_id": None}, episodes={"idle_timeout": None})
    for day in (1, 2):
        assert counts(project.night(day, [last("A", 0, 1)] * 2).ledger) == {"read": 2, "published": 2}
    assert len(project.published()) == 4
    assert not project.manifest.shards_of("memory")
    before = project.transitions()
    project.build(1)
    assert project.transitions() == before


def test_carried_rows_keep_every_kind_of_column(new):
    def row(number, hour, **more):
        options = [{"speed": number + 1.0}, {f"turn{number}": 2.0}]
        carried = {"image": [[number, 1], [2, 3]], "note": f"n{number}", "info": {"k": [number]}, "metrics": {"m": 1}}
        return step("A", number, hour, action=options[0], possible_actions=options, **carried) | more

    project = new(columns={"observations": ["image"], "keep": ["note"]})
    project.night(1, [row(0, 22), row(1, 23)])
    result = project.night(2, [row(1, 23), row(2, 25, terminated=True)])
    assert (result.ledger["published"], result.ledger["duplicate"]) == (3, 1)
    assert project.transitions() == project.in_full().transitions()


def test_a_joined_log_chains_across_days(new):
    project = new(episodes={"joined": True})
    project.night(1, [step("A", 0, 23, next_state_features={"x": 1})])
    project.night(2, [last("A", 1, 25, reward=4, next_state_features={"x": 2})])
    assert project.column("episode_value") == {("A", 0): 3, ("A", 1): 4}
