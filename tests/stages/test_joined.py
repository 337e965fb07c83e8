import bz2
import json

import pytest

from rlprep import InputError
from tests.support import build, step

JOINED = {"episodes": {"joined": True}, "returns": {"gamma": 0.5}}


def transition(mdp_id, number, **more):
    return step(mdp_id, number, next_state_features={"x": number + 0.5}, next_action="a") | more


def test_only_a_flag_or_an_empty_list_terminates(tmp_path):
    log = [
        transition("A", 0, possible_next_actions=["a"]),
        transition("B", 0, possible_next_actions=[]),
        transition("C", 0, terminated=True),
        transition("D", 0, next_action=None),
    ]
    built = build(tmp_path, log, **JOINED)
    assert built.column("terminated") == [False, True, True, False]
    assert built.column("next_action") == [0, -1, -1, -1]
    assert built.column("possible_next_actions_mask") == [[True], [False], [False], [True]]
    assert built.column("next_state_features") == [[0.5]] * 4


def test_values_follow_a_chain_and_stop_at_a_missing_row(tmp_path):
    built = build(tmp_path, [transition("A", t, time_diff=1, terminated=t == 4) for t in (0, 1, 3, 4)], **JOINED)
    assert built.column("episode_value") == [1.5, 1, 1.5, 1]
    assert built.column("episode_value_complete") == [False, False, True, True]
    assert any("time_diff skips" in notice for notice in built.result.notices)


def test_a_timeline_wins_and_without_ids_there_is_no_other_value(tmp_path):
    log = [transition("A", 0, reward_timeline={"0": 1, "2": 8, "5": 64}), transition("A", 1)]
    log = [{key: value for key, value in row.items() if key not in ("mdp_id", "sequence_number")} for row in log]
    rows = build(tmp_path, log, episodes={"joined": True}, returns={"gamma": 0.5, "horizon": 5}).table()
    assert {row["state_features"][0]: row["episode_value"] for row in rows} == {0: 3, 1: None}


def test_n_step_is_refused(tmp_path):
    with pytest.raises(InputError, match="n_step"):
        build(tmp_path, [transition("A", 0)], episodes={"joined": True}, returns={"n_step": 2})


def logged(path):
    lines = bz2.decompress(path.read_bytes()) if path.suffix == ".bz2" else path.read_bytes()
    return {f"{row['mdp_id']}/{row['sequence_number']}": row for row in map(json.loads, lines.splitlines())}


def test_reagents_masks(tmp_path, corpus):
    path = corpus / "reagent/timelined_discrete/cartpole_eval.json.bz2"
    spec = {"input": {"path": path}, "episodes": {"joined": True}, "columns": {"action_probability": "propensity"}}
    with pytest.raises(InputError, match=r"actions\.masks"):
        build(tmp_path, **spec)
    rows, log = build(tmp_path, actions={"masks": True}, **spec).rows, logged(path)
    assert rows.keys() == log.keys()
    for key, want in log.items():
        row, goes_on = rows[key], any(want["possible_next_actions"])
        left = sum(other["mdp_id"] == want["mdp_id"] for other in log.values()) - want["sequence_number"]
        assert (row["action"], row["next_action"]) == (want["action"], want["next_action"] if goes_on else -1)
        assert (row["possible_next_actions_mask"], row["not_terminal"]) == (want["possible_next_actions"], goes_on)
        assert row["action_probability"] == pytest.approx(want["propensity"])
        assert row["episode_value"] == pytest.approx((1 - 0.99**left) / 0.01)


def test_reagents_continuous_actions(tmp_path, corpus):
    path = corpus / "reagent/timelined_continuous/pendulum_eval.json.bz2"
    rows, log = build(tmp_path, input={"path": path}, episodes={"joined": True}).rows, logged(path)
    assert rows.keys() == log.keys()
    value = {}
    for key, want in sorted(log.items(), key=lambda item: -item[1]["sequence_number"]):
        value[want["mdp_id"]] = want["reward"] + 0.99 * value.get(want["mdp_id"], 0)
        got = [rows[key]["episode_value"], *rows[key]["action"], *rows[key]["next_action"]]
        assert got == pytest.approx(
            [value[want["mdp_id"]], want["action"]["3"], want.get("next_action", {}).get("3", 0)]
        )


def test_reagents_timelines(tmp_path, corpus):
    path = corpus / "reagent/with_reward_timeline/cartpole_training_data.json"
    rows, log = build(tmp_path, input={"path": path}, episodes={"joined": True}).rows, logged(path)
    assert rows.keys() == log.keys()
    for key, want in log.items():
        value = sum(reward * 0.99 ** int(ahead) for ahead, reward in want["reward_timeline"].items())
        assert rows[key]["episode_value"] == pytest.approx(value)
        assert {pair["key"]: pair["value"] for pair in rows[key]["reward_timeline"]} == want["reward_timeline"]
        assert rows[key]["possible_next_actions"] == [[each["4"], each["5"]] for each in want["possible_next_actions"]]


@pytest.mark.parametrize("last", [{"next_action": "END", "terminated": True}, {"next_action": -1}])
@pytest.mark.parametrize("actions", [{}, {"names": [0, 1]}])
def test_a_placeholder_is_no_action(tmp_path, last, actions):
    log = [transition("A", 0, action=0, next_action=1), transition("A", 1, action=1, **last)]
    built = build(tmp_path, log, actions=actions, **JOINED)
    assert (built.manifest.actions, built.column("action"), built.column("next_action")) == (
        ["0", "1"],
        [0, 1],
        [1, -1],
    )


def test_a_timeline_goes_by_the_clock_and_an_empty_one_is_none(tmp_path):
    log = [transition("A", 0, reward_timeline={"0": 0, "10": 8}), transition("B", 0, reward=3, reward_timeline={})]
    built = build(
        tmp_path, log, episodes={"joined": True}, returns={"gamma": 0.5, "clock": "sequence_number", "tick": 10}
    )
    assert built.column("episode_value") == [4, 3]


def test_an_id_without_a_number_is_refused(tmp_path):
    with pytest.raises(InputError, match="no sequence_number"):
        build(
            tmp_path, [{key: value for key, value in transition("A", 0).items() if key != "sequence_number"}], **JOINED
        )


@pytest.mark.parametrize("role", [{}, {"reward_timeline": "reward_timeline"}])
def test_keeping_the_timeline_does_not_change_the_value(tmp_path, role):
    log = [transition("A", 0, reward_timeline={"0": 1, "1": 8})]
    assert build(tmp_path, log, columns={"keep": ["reward_timeline"], **role}, **JOINED).column("episode_value") == [5]


def test_the_unit_of_a_gap_in_time_is_stated(tmp_path):
    log = [transition("A", 0, sequence_number="2026-03-01T00:00:00Z", time_diff=3600)]
    assert "time_diff are read as microseconds" in " ".join(build(tmp_path, log, **JOINED).result.notices)
