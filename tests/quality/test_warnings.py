from typing import get_args

import numpy as np
import pytest

from rlprep.errors import GateError
from rlprep.jobs.demo.logs import write_logs
from rlprep.schemas.spec import WarningName
from tests.quality.logs import (
    ACTIONS,
    changed,
    checked,
    checked_day,
    healthy,
    measures_of,
    warned,
    with_feature,
    without,
)

LOG = healthy()
DAYS = [f"2026-03-{number:02d}" for number in range(1, 8)]


def bandit(count, click_rate, seed=0):
    rng = np.random.default_rng(seed)
    arms, clicks = rng.integers(2, size=count).tolist(), (rng.random(count) < click_rate).tolist()
    return [
        {"state_features": {"visit": float(at), "zero": 0.0}, "action": arm, "reward": float(click)}
        for at, (arm, click) in enumerate(zip(arms, clicks, strict=True))
    ]


def rarely_explored():
    rows = changed(LOG, action="left", action_probability=0.998)
    rows[0] |= {"action": "right", "action_probability": 0.001}
    rows[1] |= {"action": "wait", "action_probability": 0.001}
    return rows


SPOILED = {
    "constant_reward": (changed(LOG, reward=0.0), {}, "rewards are 0"),
    "no_terminals": (changed(LOG, terminated=False), {}, "300 were truncated"),
    "unused_action": (changed(without(LOG, "action_probability"), possible_actions=[*ACTIONS, "fly"]), {}, "'fly'"),
    "deterministic_policy": (changed(LOG, action_probability=1.0), {}, "propensity is 1"),
    "low_ess": (rarely_explored(), {}, "0.001"),
    "miscalibrated_propensity": (changed(LOG, action_probability=0.2), {}, "1.67 times"),
    "reward_leak": (with_feature(LOG, "paid", lambda row: row["reward"]), {}, "'paid'"),
    "empty_split": (LOG, {"splits": {"time": {"valid": "2027-01-01"}}}, "in valid"),
}


def test_every_warning_is_tested():
    assert {*SPOILED, "drift", "carry_growth"} == set(get_args(WarningName))


@pytest.mark.parametrize("check", SPOILED)
def test_a_spoiled_log_gets_its_warning_and_no_other(tmp_path, check):
    rows, spec, words = SPOILED[check]
    warnings = warned(checked(tmp_path, rows, **spec))
    assert list(warnings) == [check]
    assert words in warnings[check]


def test_healthy_logs_get_no_warning_in_one_version_after_another(tmp_path):
    for seed, episodes in enumerate((300, 8, 30, 300, 300)):
        built = checked(tmp_path, healthy(episodes, seed), checks={"promote": list(get_args(WarningName))})
        assert warned(built) == {}
    assert measures_of(built).baseline == "version 4"


def test_the_demo_gets_no_warning(tmp_path):
    write_logs(tmp_path / "logs", 600, 1)
    splits = {"fractions": {"train": 0.9, "valid": 0.1}}
    assert warned(checked(tmp_path / "out", None, input={"path": tmp_path / "logs"}, splits=splits)) == {}


SILENT = {
    "demonstrations": (changed(without(LOG, "reward"), action_probability=1.0), {"columns": {"reward": None}}),
    "continuing": (changed(LOG, terminated=False), {"episodes": {"continuing": True}, "returns": {"horizon": 2}}),
    "an action that was never possible": (LOG, {"actions": {"names": [*ACTIONS, "fly"]}}),
    "forced moves": (changed(LOG, possible_actions=lambda row: [row["action"]], action_probability=1.0), {}),
    "no list of possible actions": (without(LOG, "possible_actions"), {}),
    "epsilon-greedy": (healthy(policy=(0.9, 0.05, 0.05)), {}),
    "a leak that is left out": (SPOILED["reward_leak"][0], {"features": {"names": ["speed"]}}),
    "a feature that predicts the reward": (with_feature(LOG, "guess", lambda row: row["reward"] + 0.01), {}),
    "a split with no share": (LOG, {"splits": {"fractions": {"train": 1, "valid": 0}}}),
    "a rare click beside a feature that is 0": (bandit(2000, 0.01), {"columns": {"mdp_id": None}}),
}


@pytest.mark.parametrize("case", SILENT)
def test_what_only_resembles_a_fault_gets_no_warning(tmp_path, case):
    rows, spec = SILENT[case]
    assert warned(checked(tmp_path, rows, **spec)) == {}


def test_one_action_throughout_is_deterministic_without_propensities(tmp_path):
    rows = changed(without(LOG, "action_probability"), action="left")
    assert list(warned(checked(tmp_path, rows))) == ["unused_action", "deterministic_policy"]


@pytest.mark.parametrize("columns", [(), ("possible_actions",)])
def test_weights_are_those_of_the_textbook(tmp_path, columns):
    weights = np.array([1 / (3 * row["action_probability"]) for row in LOG])
    found = measures_of(checked(tmp_path, without(LOG, *columns))).weights
    assert (found.count, found.certain) == (len(LOG), 0)
    assert (found.mean, found.effective) == pytest.approx((weights.mean(), weights.sum() ** 2 / (weights**2).sum()))


def test_propensities_that_are_too_large_are_miscalibrated(tmp_path):
    assert "too large" in warned(checked(tmp_path, changed(LOG, action_probability=0.9)))["miscalibrated_propensity"]


def test_a_sparse_leak_of_a_click_too_rare_for_the_sample(tmp_path):
    rows = with_feature(bandit(25_000, 0.0005), "clicked", lambda row: row["reward"] or None)
    rows = with_feature(rows, "some", lambda row: row["reward"] * (row["state_features"]["visit"] > 5000) or None)
    assert measures_of(checked(tmp_path, rows, columns={"mdp_id": None})).leaks == ["clicked"]


NEXT = healthy(seed=1)
DRIFTED = {
    "feature speed (distribution": with_feature(NEXT, "speed", lambda row: row["state_features"]["speed"] + 2),
    "feature load (presence": with_feature(NEXT, "load", lambda row: None),
    "feature road (shares": with_feature(NEXT, "road", lambda row: "wet"),
    "actions (shares": healthy(policy=(0.1, 0.2, 0.7)),
    "rewards (distribution": changed(NEXT, reward=lambda row: row["reward"] + 2),
    "episode lengths (distribution": healthy(steps=(6, 9)),
}


@pytest.mark.parametrize("moved", DRIFTED)
def test_drift_names_what_moved_since_the_version_before(tmp_path, moved):
    checked(tmp_path, LOG)
    built = checked(tmp_path, DRIFTED[moved])
    assert moved in warned(built)["drift"]
    assert sum(shift.distance > shift.limit for shift in measures_of(built).drift) == 1


def test_drift_sees_rare_clicks_vanish(tmp_path):
    checked(tmp_path, bandit(3000, 0.05), columns={"mdp_id": None})
    assert "rewards (mean" in warned(checked(tmp_path, bandit(3000, 0.003), columns={"mdp_id": None}))["drift"]


def test_a_day_drifts_only_if_it_is_unlike_each_day_before(tmp_path):
    drifted = []
    for seed, (day, offset) in enumerate(zip(DAYS, (0, 0, 3, 0), strict=False)):
        rows = changed(healthy(seed=seed, day=day), reward=lambda row, offset=offset: row["reward"] + offset)
        drifted.append(list(warned(checked_day(tmp_path, rows, day))))
    assert drifted == [[], [], ["drift"], []]


def test_a_split_whose_time_has_not_come_is_not_empty(tmp_path):
    assert warned(checked_day(tmp_path, LOG, DAYS[0], splits={"time": {"valid": DAYS[3]}})) == {}


def users_on(day):
    rows = [row for row in healthy(40, DAYS.index(day), day=day) if not row["sequence_number"]]
    return changed(rows, mdp_id=lambda row: row["mdp_id"][11:], sequence_number=DAYS.index(day), terminated=False)


def test_users_who_never_leave_make_the_carried_rows_grow(tmp_path):
    builds = [checked_day(tmp_path, users_on(day), day, episodes={"idle_timeout": "1d"}) for day in DAYS[:3]]
    assert [list(warned(built)) for built in builds] == [[], [], ["carry_growth"]]
    assert "from 40 to 80 to 120" in warned(builds[-1])["carry_growth"]
    assert "episodes.continuing" in warned(builds[-1])["carry_growth"]


def test_continuing_users_do_not(tmp_path):
    spec = {"episodes": {"idle_timeout": "1d", "continuing": True}, "returns": {"horizon": 5}}
    assert not any("carry_growth" in warned(checked_day(tmp_path, users_on(day), day, **spec)) for day in DAYS[:4])


def test_episodes_that_wait_out_a_long_timeout_do_not(tmp_path):
    for day in DAYS[:5]:
        rows = changed(healthy(20, day=day), terminated=False)
        assert "carry_growth" not in warned(checked_day(tmp_path, rows, day, episodes={"idle_timeout": "3d"}))


def test_a_promoted_warning_fails_the_build(tmp_path):
    before = checked(tmp_path, LOG).manifest
    with pytest.raises(GateError, match=r"(?s)constant_reward: all .* checks\.promote") as failure:
        checked(tmp_path, changed(LOG, reward=0.0), checks={"promote": "constant_reward"})
    assert "drift" not in str(failure.value)
    assert checked(tmp_path, LOG).manifest.version == before.version + 1
