"""A log with one record for each episode gives the dataset of the same log with one row for each step."""

import json
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rlprep.pipelines.sources.held import DictsSplit, TableSplit
from rlprep.pipelines.stages.read import unnest
from tests import support
from tests.logs import as_csv, as_lines, refused
from tests.sources.test_sources import as_parquet

LISTS = {"unnest": ["obs", "actions", "rewards"]}
ROLES = {"mdp_id": "id", "sequence_number": "_row", "state_features": "obs", "action": "actions", "reward": "rewards"}
STEPS = {"mdp_id": "id", "sequence_number": "t"}


def episode(name, steps=2, **more):
    lists = {"obs": [[float(t), 0.5] for t in range(steps + 1)], "actions": [t % 2 for t in range(steps)]}
    return {"id": name} | lists | {"rewards": [t + 1.0 for t in range(steps)]} | more


def nested(name, steps=2, **more):
    return {
        "id": name,
        "steps": [{"t": t, "x": t + 0.5, "action": "ab"[t % 2], "reward": t} for t in range(steps)],
    } | more


@pytest.fixture(params=["jsonl", "csv", "parquet", "dicts", "table", "pandas"])
def saved(request, write):
    def save(records):
        makers = {
            "jsonl": lambda: write("log.jsonl", as_lines(records)),
            "csv": lambda: write("log.csv", as_csv(records)),
            "parquet": lambda: write("log.parquet", as_parquet(pa.Table.from_pylist(records))),
            "dicts": lambda: records,
            "table": lambda: pa.Table.from_pylist(records),
            "pandas": lambda: pd.DataFrame(records),
        }
        return makers[request.param]()

    return save


def test_parallel_lists_with_a_final_observation(build, saved):
    records = [episode("007", terminated=True), episode("7", 1, terminated=False)]
    built = build(saved(records), input=LISTS, columns=ROLES, returns={"gamma": 0.5})
    assert (built["mdp_id"], built["sequence_number"]) == (["007", "007", "7"], [0, 1, 3])
    assert (built["action"], built["episode_value"]) == ([0, 1, 0], [2, 2, 1])
    assert built["next_state_features"] == [[1, 0.5], [2, 0.5], [1, 0.5]]
    assert (built["terminated"], built["truncated"]) == ([False, True, False], [False, False, True])
    assert (built.ledger["read"], built.ledger["closing"]) == (5, 2)


def test_no_record_goes_uncounted(build, saved):
    records = [
        episode("whole"),
        episode("empty", obs=[], actions=[], rewards=[]),
        episode("null", obs=None, actions=None, rewards=None),
        episode("two short", 3, rewards=[1.0]),
        episode("a step with no state", 3, obs=[[0.0, 0.0]] * 2),
        episode("no step", 0),
    ]
    built = build(saved(records), input=LISTS, columns=ROLES)
    first = min(position for _, position in built.faults)
    faults = sorted((position - first, reason) for reason, position in built.faults)
    assert faults == [(0, "missing_action"), (1, "missing_action"), *[(2, "unreadable")] * 4, *[(3, "unreadable")] * 3,
                      (4, "missing_action")]  # fmt: skip
    assert (built.ledger["read"], built.ledger["published"], built.ledger["quarantined"]) == (13, 2, 10)
    assert "uneven lists: 4 obs, 3 actions, 1 rewards" in [row["text"] for row in built.read("quarantine")]
    assert "some records have no entry" in built.notices


@pytest.mark.parametrize(
    ("roles", "features"),
    [
        ({"state_features": "*"}, ["level", "x"]),
        ({"state_features": "*", "action": "steps.action", "sequence_number": "steps.t"}, ["level", "x"]),
        ({"state_features": "steps.*"}, ["steps.x"]),
        ({"state_features": ["level", "steps.x"], "reward": "steps.reward", "keep": ["x"]}, ["level", "steps.x"]),
    ],
)
def test_a_field_has_two_names_and_a_glob_takes_it_once(build, saved, roles, features):
    built = build(saved([nested("A", level=3)]), input={"unnest": "steps"}, columns=STEPS | roles)
    assert (built.features, built["action"], built["reward"]) == (features, [0, 1], [0, 1])
    assert [row[-1] for row in built["state_features"]] == [0.5, 1.5]
    assert "action" not in built.notices


def test_an_outer_column_hides_a_field_and_its_reward_is_pointed_out(build, saved):
    log, roles = saved([nested("A", reward=9)]), STEPS | {"state_features": ["x"]}
    built = build(log, input={"unnest": "steps"}, columns=roles)
    assert built["reward"] == [9, 9]
    assert "logged once for each record" in built.notices
    assert build(log, input={"unnest": "steps"}, columns=roles | {"reward": "steps.reward"})["reward"] == [0, 1]


def test_a_dotted_path(build, saved):
    records = [{"run": nested("A", level=3)}, {"run": nested("B", 1, level=4)}]
    roles = {"mdp_id": "run.id", "sequence_number": "run.steps.t", "state_features": ["run.level", "x"]}
    built = build(saved(records), input={"unnest": "run.steps"}, columns=roles)
    assert (built["mdp_id"], built["state_features"]) == (["A", "A", "B"], [[3, 0.5], [3, 1.5], [4, 0.5]])


def test_lists_within_lists(build, saved):
    records = [{"user": 1, "visits": [nested("A"), nested("B", 3)]}]
    built = build(saved(records), input={"unnest": ["visits", "visits.steps"]}, columns=STEPS | {"state_features": "x"})
    assert (built["mdp_id"], built["reward"]) == (["A", "A", "B", "B", "B"], [0, 1, 0, 1, 2])


def test_a_flag_of_a_tick_ends_each_agent_in_it(build):
    agents = [{"id": name, "x": 1, "action": "a", "reward": 1} for name in "AB"]
    records = [{"t": t, "terminated": t == 1, "agents": agents} for t in range(2)]
    built = build(records, input={"unnest": "agents"}, columns=STEPS | {"state_features": "x"})
    assert built["terminated"] == [False, True, False, True]


def test_the_last_row_of_a_record_is_marked(build, saved):
    roles = STEPS | {"state_features": "x", "keep": ["_last"]}
    built = build(saved([nested("A"), nested("B", 1)]), input={"unnest": "steps"}, columns=roles)
    assert built["_last"] == [False, True, True]


def test_other_events_are_filtered_and_a_value_that_is_no_list_is_unreadable(build, write):
    lines = as_lines([nested("A", kind="run"), {"kind": "ping"}, {"kind": "run", "steps": 5}]) + "{\n"
    keys = {"unnest": "steps", "where": {"kind": "run"}}
    built = build(write("log.jsonl", lines), input=keys, columns=STEPS | {"state_features": "x"})
    assert (built.ledger["filtered"], built.faults) == (1, [("unreadable", 3), ("unreadable", 4)])


def test_arrays_in_memory_are_lists_and_the_callers_records_stay_as_they_were(build):
    record = {name: np.array(value) if isinstance(value, list) else value for name, value in episode("A").items()}
    assert build([record], input=LISTS, columns=ROLES)["reward"] == [1, 2]
    assert record["rewards"].tolist() == [1, 2]


def test_errors_name_the_key_or_the_records_line(build, saved, write):
    with refused(r'input.unnest.*"ob"|"ob".*input.unnest'):
        build(saved([episode("A")]), input={"unnest": ["ob", "actions", "rewards"]}, columns=ROLES)
    with refused(r"bad.jsonl, line 2.*not a flag"):
        records = [episode("A", terminated=True), episode("B", terminated="maybe")]
        build(write("bad.jsonl", as_lines(records)), input=LISTS, columns=ROLES)


@pytest.mark.parametrize("seed", range(3))
def test_random_records_in_small_parts_equal_the_flat_log(build, write, monkeypatch, seed):
    rng = random.Random(seed)
    records = [episode(f"e{number}", rng.randint(1, 30), truncated=rng.random() < 0.5) for number in range(20)]
    flat = [
        {
            "id": each["id"],
            "obs": obs,
            "actions": action,
            "rewards": reward,
            "truncated": action is None and each["truncated"],
        }
        for each in records
        for obs, action, reward in zip(each["obs"], [*each["actions"], None], [*each["rewards"], None], strict=True)
    ]
    texts = [as_lines([each]) for each in records]
    texts.insert(7, "broken\n")
    expected = build(flat, columns=ROLES).rows
    monkeypatch.setattr(unnest, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(unnest, "MOST_ROWS", 11)
    assert build(pa.Table.from_pylist(records), input=LISTS, columns=ROLES).rows == expected
    shifted = [row | {"sequence_number": row["sequence_number"] + (int(row["mdp_id"][1:]) >= 7)} for row in expected]
    assert build(write("log.jsonl", "".join(texts)), input=LISTS, columns=ROLES).rows == shifted


def test_a_large_value_that_repeats_is_cut_into_chunks():
    records = [{"prompt": "x" * 100_000, "steps": list(range(1000))}]
    for input_split in (TableSplit.of(pa.Table.from_pylist(records)), DictsSplit("data", 1, records, 0)):
        parts = [(len(chunk.rows), chunk.share) for chunk in unnest.Unnesting(("steps",)).chunks(input_split, bool)]
        counts, shares = zip(*parts, strict=True)
        assert (sum(counts), max(counts) < 130, shares[0] < 0.13, shares[-1]) == (1000, True, True, 1)


def test_images_keep_their_type(build):
    images = np.arange(5 * 4, dtype=np.uint8).reshape(5, 2, 2)
    kind = pa.list_(pa.list_(pa.list_(pa.uint8(), 2), 2))
    table = pa.Table.from_pylist([episode("A"), episode("B", 1)])
    table = table.set_column(1, "obs", pa.array([images[:3].tolist(), images[3:].tolist()], kind))
    built = build(table, input=LISTS, columns=ROLES | {"state_features": None, "observations": ["obs"]})
    assert (built["next_obs"], built.type_of("obs")) == (images[[1, 2, 4]].tolist(), kind.value_type)


def test_numbers_in_a_cell_of_json_do_not_follow_the_files_decimal_mark(build, write):
    text = as_csv([{"id": "A", "level": "2,5", "steps": json.dumps([{"t": 0, "action": "a", "reward": 1.234}])}])
    keys = {"unnest": "steps", "decimal": ","}
    built = build(write("log.csv", text), input=keys, columns=STEPS | {"state_features": ["level"]})
    assert (built["state_features"], built["reward"]) == ([[2.5]], [pytest.approx(1.234)])


def test_a_word_among_numbers_in_csv_is_an_error_as_it_is_without_lists(build, write):
    log = write("log.csv", as_csv([nested("A", level=1), nested("B", level=2), nested("C", level="#DIV/0!")]))
    with refused('line 4: the feature "level" is'):
        build(log, input={"unnest": "steps"}, columns=STEPS | {"state_features": ["level"]})


def test_expressions_see_both_names_and_can_pay_a_records_reward_once(build, saved):
    derive = {"paid": "case when _last then score + steps.x - x else 0 end", "ended": "won and _last"}
    keys = {"unnest": "steps", "derive": derive, "filter": "won"}
    roles = STEPS | {"state_features": ["x"], "reward": "paid", "terminated": "ended"}
    built = build(
        saved([nested("A", 3, score=5, won=True), nested("B", score=1, won=False)]), input=keys, columns=roles
    )
    assert (built["reward"], built["terminated"], built.ledger["filtered"]) == ([0, 0, 5], [False, False, True], 2)


def test_records_are_carried_from_day_to_day(tmp_path, write):
    for day, times in (("01", [0, 1]), ("02", [2])):
        own = [{"t": t, "x": t, "action": "a", "reward": 1, "timestamp": f"2026-03-{day}T12:0{t}:00"} for t in times]
        write(f"logs/ds=2026-03-{day}/0.json", as_lines([{"id": "A", "terminated": day == "02", "steps": own}]))
    keys = {"input": {"path": tmp_path / "logs", "unnest": "steps"}, "columns": STEPS | {"state_features": ["x"]}}
    keys |= {"episodes": {"idle_timeout": "2d"}, "returns": {"gamma": 1}, "checks": {"enabled": False}}
    assert support.build(tmp_path / "out", date="2026-03-01..2026-03-02", **keys).column("episode_value") == [3, 2, 1]
