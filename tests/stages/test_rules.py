"""Small logs whose answers were worked out on paper."""

import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlprep import GateError, InputError
from tests.support import build, step, write_lines


def test_the_published_types(tmp_path):
    build(tmp_path, [step("A", 0, possible_actions=["a", "b"])])
    schema = pq.read_schema(next(tmp_path.glob("transitions/*/*.parquet")))
    floats, flags = pa.list_(pa.float32(), 1), pa.list_(pa.bool_(), 1)
    assert dict(zip(schema.names, schema.types, strict=True)) == {
        "mdp_id": pa.string(),
        **dict.fromkeys(["sequence_number", "step_index", "action", "next_action", "step", "time_diff"], pa.int64()),
        **dict.fromkeys(["state_features", "next_state_features"], floats),
        **dict.fromkeys(["state_features_presence", "next_state_features_presence"], flags),
        **dict.fromkeys(["possible_actions_mask", "possible_next_actions_mask"], pa.list_(pa.bool_(), 2)),
        **dict.fromkeys(["action_probability", "reward", "discount", "episode_value"], pa.float32()),
        **dict.fromkeys(["episode_value_complete", "terminated", "truncated", "not_terminal"], pa.bool_()),
    }


@pytest.mark.parametrize(("flag", "published"), [({}, 2), ({"truncated": False}, 1), ({"terminated": None}, 1)])
def test_an_unflagged_episode_is_truncated_only_if_the_log_has_flags(tmp_path, flag, published):
    built = build(tmp_path, [step("A", 0, **flag), step("A", 1, **flag)])
    assert built.result.ledger["published"] == published
    assert built.manifest.latest.endings["unflagged"] == 1


def test_a_repeat_may_differ_in_its_timestamp_its_key_order_and_unmapped_columns(tmp_path):
    one = step("A", 0, state={"x": 1, "y": 0.0}, timestamp=1, host="p", metrics={"m": 1, "n": 2})
    other = step("A", 0, state={"y": -0.0, "x": 1.0, "z": None}, timestamp=2, host="q", metrics={"n": 2, "m": 1})
    assert build(tmp_path, [one, other]).result.ledger["duplicate"] == 1


@pytest.mark.parametrize(
    "change",
    [{"state_features": {"x": 0.0, "y": 0}}, {"action": "b"}, {"info": {"k": 2}}, {"note": "b"}, {"terminated": True}],
)
def test_a_repeat_that_differs_in_a_mapped_column_is_a_conflict(tmp_path, change):
    row = step("A", 0, info={"k": 1}, note="a", terminated=False)
    built = build(tmp_path, [row, row | change, step("B", 0, terminated=True)], columns={"keep": ["note"]})
    assert built.result.quarantine == {"conflict": 2}


def test_latest_keeps_the_last_version_and_cannot_break_a_tie(tmp_path):
    log = [step("A", 0, reward=reward, timestamp=at) for reward, at in ((1, 10), (2, 20), (1, 30))]
    log += [step("B", 0, reward=reward, timestamp=10) for reward in (1, 2)]
    built = build(tmp_path, log, episodes={"on_conflict": "latest"})
    assert (built.column("reward"), built.result.ledger["duplicate"]) == ([1], 2)
    assert built.result.quarantine == {"conflict": 2}


def test_the_quarantine_names_file_line_and_culprit(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", [step("A", 0), step("B", 0), step("B", 1, reward=None), step(None, 0)])
    log.write_text(log.read_text() + "\n{broken\n")
    built = build(tmp_path / "out", input={"path": log})
    (shard,) = built.manifest.shards_of("quarantine")
    rows = pq.read_table(built.path / shard.path).to_pylist()
    assert [(row["reason"], row["position"], row["at_fault"]) for row in rows] == [
        ("bad_reward", 2, False), ("bad_reward", 3, True), ("unreadable", 4, True), ("unreadable", 6, True),
    ]  # fmt: skip
    assert {(row["file"], row["unit"]) for row in rows} == {(str(log), "line")}


def test_a_failed_gate_leaves_the_dataset_and_shows_a_culprit(tmp_path):
    before = build(tmp_path, [step("A", 0)])
    with pytest.raises(GateError, match=r"(?s)1 of 2 rows.*bad_reward: the data, row 2"):
        build(tmp_path, [step("A", 0), step("B", 0, reward=math.nan)], checks={"max_quarantined": 0.49})
    assert before.manifest.version == 1
    assert (
        build(tmp_path, [step("A", 0), step("B", 0, reward=None)], checks={"max_quarantined": 0.5}).result.version == 2
    )


def test_a_build_that_would_publish_nothing_fails(tmp_path):
    with pytest.raises(GateError, match="1 no_next_state"):
        build(tmp_path, [step("A", 0, truncated=True)])


def test_the_ledger_is_the_same_for_either_table(tmp_path):
    log = [step("A", 0, truncated=False), step("A", 1), step("A", 1), step("B", 0), step("B", 1, None, None)]
    ledgers = [
        build(tmp_path / name, log, output={"tables": [name]}).result.ledger for name in ("transitions", "episodes")
    ]
    assert ledgers[0] == ledgers[1]
    assert [ledgers[0][key] for key in ("published", "no_next_state", "closing", "duplicate")] == [2, 1, 1, 1]


def test_max_steps_filters_whole_episodes_and_their_features(tmp_path):
    log = [step("A", 0), step("A", 1), step("A", 2, None, None), *(step("B", t, "z", state={"y": 1}) for t in range(3))]
    built = build(tmp_path, log, episodes={"max_steps": 2})
    assert (built.result.ledger["filtered"], built.manifest.features, built.manifest.actions) == (3, ["x"], ["a"])


def test_a_time_is_discounted_by_ticks(tmp_path):
    times = ["2026-03-01T00:00:00Z", "2026-03-01T00:30:00Z", "2026-03-01T02:30:00Z"]
    log = [step("A", at, state={"x": 1}, reward=8) for at in times]
    built = build(tmp_path, log, returns={"gamma": 0.25, "clock": "sequence_number", "tick": "1h"})
    assert built.column("discount") == [0.5, 0.0625, 0]
    assert built.column("episode_value") == [12.25, 8.5, 8]
    assert built.column("time_diff") == [1_800_000_000, 7_200_000_000, 1]
    with pytest.raises(InputError, match=r"returns\.tick"):
        build(tmp_path, log, returns={"clock": "sequence_number"})


@pytest.mark.parametrize(
    ("logged", "names"),
    [
        ([2, 0], ["0", "1", "2"]),
        (["10", "9", "2000"], ["9", "10", "2000"]),
        ([-1, 1], ["-1", "1"]),
        (["b", "10", "9"], ["10", "9", "b"]),
        (["01", "2"], ["01", "2"]),
    ],
)
def test_action_ids(tmp_path, logged, names):
    built = build(tmp_path, [step("A", t, action) for t, action in enumerate(logged)])
    assert built.manifest.actions == names
    assert [names[action] for action in built.column("action")] == list(map(str, logged))


def test_open_actions_stay_as_logged(tmp_path):
    log = [
        step("A", 0, "go north", possible_actions=["wait", "go north"]),
        step("A", 1, "xyzzy", possible_actions=["wait"]),
    ]
    built = build(tmp_path, log, actions={"open": True})
    assert built.column("action_index") == [1, -1]
    assert built.column("next_action") == ["xyzzy", None]
    assert built.column("possible_next_actions") == [["wait"], []]
    assert "possible_actions_mask" not in built.table()[0]


def test_only_feature_actions_without_candidates_may_log_a_density(tmp_path):
    log = [
        step("A", 0, 0.5, action_probability=3.0),
        step("B", 0, 0.5, action_probability=3.0, possible_actions=[0.5, 1.5]),
    ]
    built = build(tmp_path, log)
    assert (built.column("action"), built.result.quarantine) == ([[0.5]], {"bad_probability": 1})


def test_demonstrations_have_no_reward_or_value(tmp_path):
    built = build(
        tmp_path, [step("A", 0, reward=None)], columns={"reward": None}, output={"tables": ["transitions", "episodes"]}
    )
    assert not {"reward", "episode_value", "total_reward"} & {*built.table()[0], *built.table("episodes")[0]}


def test_bandit_rows_without_ids_are_never_duplicates(tmp_path):
    log = [{"state_features": {"x": x}, "action": "a", "reward": 1} for x in (1, 1, 1, 2)]
    built, grown = (
        build(tmp_path / str(len(rows)), rows, columns={"mdp_id": None}) for rows in (log, [*log, log[0]][::-1])
    )
    assert [len(mdp_id) for mdp_id in set(built.column("mdp_id"))] == [32] * 4
    assert set(built.column("mdp_id")) < set(grown.column("mdp_id"))
    assert {
        (row["sequence_number"], row["terminated"], row["discount"], row["episode_value"]) for row in built.table()
    } == {(0, True, 0, 1)}


def test_bandit_rows_with_ids_count_once(tmp_path):
    log = [
        {"mdp_id": name, "state_features": {"x": 1}, "action": action, "reward": 1}
        for name, action in ("ra", "ra", "sa", "sb", ("t", None))
    ]
    built = build(tmp_path, log, columns={"sequence_number": None})
    assert (built.column("mdp_id"), built.result.ledger["duplicate"]) == (["r"], 1)
    assert built.result.quarantine == {"conflict": 2, "missing_action": 1}


def test_observations_follow_the_steps(tmp_path):
    log = [
        step("A", 0, frame="f0"),
        step("A", 1, frame="f1"),
        step("A", 2, None, None, frame="f2"),
        step("B", 0, frame="g0"),
    ]
    built = build(tmp_path, log, columns={"observations": ["frame"]}, output={"tables": ["transitions", "episodes"]})
    assert built.column("next_frame") == ["f1", "f2", "g0"]
    assert {row["mdp_id"]: row["frame"] for row in built.table("episodes")} == {"A": ["f0", "f1", "f2"], "B": ["g0"]}


def test_a_column_that_no_role_reads_is_named(tmp_path):
    pq.write_table(pa.Table.from_pylist([step("A", 0, done=True)]), tmp_path / "log.parquet")
    assert build(tmp_path / "out", input={"path": tmp_path}).result.notices == ["columns that are not used: done"]


def test_a_role_that_names_no_column_is_refused(tmp_path):
    with pytest.raises(InputError, match='no column "prob"'):
        build(tmp_path, [step("A", 0, 0.5)], columns={"action_probability": "prob"})


@pytest.mark.parametrize(
    ("actions", "spec", "stored"),
    [((0.5, 0.25), {}, [[0.5], [0.25]]), ((1, 0), {"names": ["l", "r"]}, [1, 0]), ((7, 9), {"open": True}, [7, 9])],
)
def test_an_empty_string_closes_an_episode_of_numeric_actions(tmp_path, actions, spec, stored):
    log = [step("A", t, action) for t, action in enumerate((*actions, ""))]
    assert build(tmp_path, log, actions=spec).column("action") == stored


def test_a_vector_of_nans_is_no_action(tmp_path):
    log = [
        step("A", 0, [1.0, 2.0]),
        step("A", 1, [math.nan] * 2),
        step("B", 0, [math.nan] * 2),
        step("B", 1, [1.0, 2.0]),
    ]
    built = build(tmp_path, log)
    assert (built.result.ledger["closing"], built.result.quarantine) == (1, {"missing_action": 2})


def test_an_empty_closing_state_yields_to_a_logged_one_and_is_otherwise_noted(tmp_path):
    log = [step("A", 0, truncated=True, next_state_features={"x": 5}), step("B", 0, truncated=True)]
    built = build(tmp_path, log + [step(name, 1, None, None, state={}) for name in "AB"])
    assert built.column("next_state_features") == [[5], [0]]
    assert built.result.notices[0].startswith("1 truncated episode ends in a state with no feature")


def test_rewards_that_are_mixed_from_different_terms_conflict(tmp_path):
    log = [step("A", 0, c=1, b=0), step("A", 0, c=0, b=1), step("B", 0, c=1, b=1), step("B", 0, c=1.0, b=1)]
    built = build(tmp_path, log, columns={"reward": {"c": 1, "b": 1}})
    assert (built.result.quarantine, built.result.ledger["duplicate"]) == ({"conflict": 2}, 1)


def test_a_gap_beyond_int64_is_refused(tmp_path):
    with pytest.raises(InputError, match="further apart"):
        build(tmp_path, [step("B", -(2**62) - 5), step("B", 2**62)])


def test_a_feature_that_is_a_number_and_a_word_is_refused_whichever_is_commoner(tmp_path):
    with pytest.raises(InputError, match=r"columns\.types"):
        build(tmp_path, [step("A", t, state={"x": value}) for t, value in enumerate([0.5, "hi", "hi"])])


def test_a_matrix_keeps_its_order(tmp_path):
    built = build(tmp_path, [step("A", 0, state=[[row, -row] for row in range(11)])])
    assert built.column("state_features") == [[value for row in range(11) for value in (row, -row)]]


@pytest.mark.parametrize("order", [1, -1])
def test_a_retry_is_a_duplicate_even_if_its_timestamp_is_kept(tmp_path, order):
    log = [step("A", 0, timestamp=f"2026-03-01T00:00:0{second}Z") for second in (0, 5)]
    built = build(tmp_path, log[::order], columns={"keep": ["timestamp"]})
    assert (built.column("timestamp"), built.result.ledger["duplicate"]) == (["2026-03-01T00:00:00Z"], 1)


def test_episodes_with_both_flags_are_pointed_out_and_the_remedy_works(tmp_path):
    log = [step(name, 0, terminated=True, truncated=name == "A", next_state_features={"x": 1}) for name in "AB"]
    built = build(tmp_path, log)
    assert built.column("terminated") == [True, True]
    assert "1 episode has both end flags" in " ".join(built.result.notices)
    fixed = build(tmp_path, log, columns={"terminated": None}, episodes={"unflagged": "terminated"})
    assert fixed.column("terminated") == [False, True]
