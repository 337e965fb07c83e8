import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep.arrays import take
from rlprep.pipelines.sources import parquet
from rlprep.pipelines.why import replay
from tests import support
from tests.incremental import project as days
from tests.incremental.project import Project, click, counts, ds, last
from tests.logs import as_csv, refused
from tests.support import step, write_lines

NO_CHECKS = {"enabled": False}


def build(folder, rows, **spec):
    spec["input"] = {"path": write_lines(folder / "logs" / "log.jsonl", rows)} | spec.get("input", {})
    return support.build(folder / "dataset", checks=NO_CHECKS, workers=1, **spec).path


def told(rows, *fields):
    return [tuple(row[name] for name in fields or ("position", "outcome", "key")) for row in rows]


def test_each_row_has_its_line_outcome_and_key(tmp_path):
    rows = [
        step("B", 0, kind="k", terminated=True),
        step("A", 1, kind="k"),
        step("A", 0, kind="k"),
        step("A", 0, kind="k"),
        step("A", 2, kind="x"),
        step("A", 3, reward=-1, kind="k"),
        step("A", 0, kind="k") | {"sequence_number": "one"},
    ]
    found = rlprep.why(build(tmp_path, rows, input={"where": {"kind": "k"}, "filter": "reward > 0"}), "A")
    assert told(found.steps) == [
        (3, "published", None),
        (4, "duplicate", None),
        (2, "no_next_state", "episodes.unflagged"),
        (5, "filtered", "input.where"),
        (6, "filtered", "input.filter"),
        (7, "quarantined", "columns.sequence_number"),
    ]
    assert set(told(found.steps, "file", "unit")) == {(str(tmp_path / "logs/log.jsonl"), "line")}
    assert (found.reason, found.rewards, found.rows["closing"], found.rows["filtered"]) == ("unreadable", None, 0, 2)


def test_a_quarantined_episode_shows_the_row_at_fault(tmp_path):
    found = rlprep.why(build(tmp_path, [step(7, 0), step(7, 1, reward=None), step(8, 0)]), 7)
    assert (counts(found.rows), found.reason) == ({"quarantined": 2}, "bad_reward")
    assert told(found.steps, "at_fault", "key") == [(False, "columns.reward"), (True, "columns.reward")]


@pytest.mark.parametrize(
    ("spec", "key"),
    [
        ({"episodes": {"max_steps": 1}}, "episodes.max_steps"),
        ({"episodes": {"filter": "count(*) < 2"}}, "episodes.filter"),
        ({"splits": {"time": {"test": days.at(2)}}}, "splits.time"),
        ({"rewards": {"required": True}}, "rewards.required"),
    ],
)
def test_the_key_that_filters_an_episode(tmp_path, spec, key):
    project = Project(tmp_path, checks=NO_CHECKS, **spec)
    project.night(1, [days.step("A", 0, 1), last("A", 1, 3), last("B", 0, 1)], [click("B", 1)], **window(spec))
    assert told(rlprep.why(project.dataset, "A").steps) == [(1, "filtered", key), (2, "filtered", key)]


def window(spec):
    return {"rewards": {"window": "1h"}} if "rewards" in spec else {}


def test_a_row_is_followed_across_days(tmp_path):
    project = Project(tmp_path, checks=NO_CHECKS, rewards={"window": "2h"}, episodes={"grace": "3h"})
    project.night(1, [days.step("A", 0, 20), last("B", 0, 21.5), last("C", 0, 1)], [click("A", 21), click("A", 23)])
    assert told(rlprep.why(project.dataset, "A").steps) == [(1, "carried_out", "episodes.idle_timeout")]
    assert told(rlprep.why(project.dataset, "B").steps) == [(2, "carried_out", "episodes.grace")]
    project.night(2, [last("A", 1, 25)], [click("A", 2)])
    project.night(3, [days.step("A", 2, 49), last("A", 1, 25)])

    found = rlprep.why(project.dataset, "A")
    assert told(found.steps, "read_on", "day", "outcome", "key") == [
        (ds(1), ds(2), "published", None),
        (ds(2), ds(2), "published", None),
        (ds(3), ds(3), "duplicate", "episodes.memory"),
        (ds(3), ds(3), "quarantined", "episodes.idle_timeout"),
    ]
    assert found.steps[0]["file"].endswith(f"ds={ds(1)}/log.jsonl")
    assert told(found.reward_rows, "sequence_number", "outcome") == [(0, "joined"), (0, "late"), (None, "unmatched")]
    assert counts(found.days[1]["ledger"]) == {"read": 1, "carried_in": 1, "published": 2}
    assert counts(rlprep.why(project.dataset, "A", date=ds(2)).rows) == {"published": 2}


def test_each_day_is_explained_by_its_own_spec_and_actions(tmp_path):
    project = Project(tmp_path, checks=NO_CHECKS)
    project.night(1, [last("A", 0, 1), last("B", 0, 1, action="b", possible_actions=["a"]), last("C", 0, 1, 2)])
    project.night(2, [last("C", 1, 25, 2), last("D", 0, 25, action="b")], input={"where": {"reward": [1]}})
    project.night(3, [last("C", 2, 49, 2)])
    assert told(rlprep.why(project.dataset, "C").steps, "outcome") == [("published",), ("filtered",), ("quarantined",)]
    assert [rlprep.why(project.dataset, name).reason for name in "BD"] == ["action_not_possible", "unknown_action"]


def test_a_day_that_waits_for_train_rows(tmp_path):
    project = Project(tmp_path, checks=NO_CHECKS, splits={"time": {"test": days.at(0)}})
    project.night(1, [last("A", 0, 1)])
    assert told(rlprep.why(project.dataset, "A").steps) == [(1, "carried_out", "splits")]


def test_a_stream_or_one_of_its_parts(tmp_path):
    rows = [step("s", number, terminated=number in (1, 4), kind="x" if number == 3 else "k") for number in range(5)]
    dataset = build(tmp_path, rows, episodes={"cut": {"flags": True}}, input={"where": {"kind": "k"}})
    assert told(rlprep.why(dataset, "s").steps, "mdp_id") == [("s#0",)] * 2 + [("s#2",)] * 3
    assert counts(rlprep.why(dataset, "s#2").rows) == {"published": 2, "filtered": 1}
    with refused("no row with the id 's#1'.*#NUMBER"):
        rlprep.why(dataset, "s#1")


def test_rewards_by_key_in_several_logs(tmp_path):
    clicks = write_lines(tmp_path / "clicks.jsonl", [{"request": key, "reward": 2} for key in ("r9", "r1", "r0")])
    paid = [{"mdp_id": name, "sequence_number": 0, "reward": reward} for name, reward in (("A", None), ("B", 1))]
    sales = write_lines(tmp_path / "sales.jsonl", paid)
    sections = [{"path": clicks, "key": "request"}, {"path": sales}]
    rows = [step("B", 0, request="r0"), step("A", 0, request="r1")]
    found = rlprep.why(build(tmp_path, rows, rewards=sections), "A")
    assert told(found.reward_rows, "log", "position", "outcome", "key") == [
        ("rewards.0", 2, "joined", None),
        ("rewards.1", 1, "quarantined", "rewards.1.columns.reward"),
    ]


@pytest.mark.parametrize("cut", [False, True])
def test_rewards_whose_key_leads_them_to_no_step(tmp_path, cut):
    paid = [("r0", 2, True), ("r0", 5, False), ("r0", None, True), ("r1", 1, True), ("r2", 1, False), ("r9", 1, True)]
    path = write_lines(
        tmp_path / "r.jsonl", [dict(zip(("request", "reward", "paid"), row, strict=True)) for row in paid]
    )
    rows = [step("A", 0, request="r0"), step("A", 1, "x", request="r1"), step("B", 0, request="r2")]
    spec = {"rewards": {"path": path, "key": "request", "filter": "paid"}, "episodes": {"cut": {"flags": cut}}}
    rows = [row | {"terminated": False} for row in rows]
    checks = NO_CHECKS | {"max_unmatched": 1, "allow_empty": True}
    log = {
        "path": write_lines(tmp_path / "log.jsonl", [*rows, step("C", 0, terminated=True)]),
        "where": {"action": "a"},
    }
    found = rlprep.why(support.build(tmp_path / "dataset", input=log, checks=checks, **spec).path, "A")
    assert told(found.reward_rows, "position", "sequence_number", "outcome", "key") == [
        (1, 0, "joined", None),
        (2, 0, "filtered", "rewards.filter"),
        (3, 0, "quarantined", "rewards.columns.reward"),
        (4, 1, "unmatched", "rewards.key"),
    ]


@pytest.mark.parametrize("ids", ["mdp_id", None])
def test_a_reward_by_key_on_the_day_before_or_after_its_step(tmp_path, ids):
    project = Project(tmp_path, checks=NO_CHECKS, columns={"mdp_id": ids}, rewards={"key": "request", "window": "2h"})
    early, late = ({"request": "r1", "timestamp": days.at(hour), "reward": 1} for hour in (23.5, 49))
    project.night(1, [last("B", 0, 1, request="r0")], [early])
    project.night(2, [last("A", 0, 23, request="r1")])
    project.night(3, [], [late])
    found = rlprep.why(project.dataset, project.table("transitions", 2)[0]["mdp_id"])
    assert told(found.reward_rows, "read_on", "day", "outcome") == [(ds(1), ds(2), "joined"), (ds(3), ds(3), "late")]
    assert [day["reward_ledger"] for day in found.days] == [run.reward_ledger for run in project.manifest.runs]


def test_of_equal_copies_the_one_that_was_carried_counts(tmp_path, monkeypatch):
    project = Project(tmp_path, checks=NO_CHECKS, rewards={"window": "2h"})
    project.night(1, [days.step("A", 0, 23)] * 2, [click("A", 23)] * 2)
    project.night(2, [last("A", 1, 25)])
    before, read = rlprep.why(project.dataset, "A"), replay._read

    def backwards(*given):
        parts, stats = read(*given)
        return [take(block, np.arange(len(block))[::-1]) for block in parts], stats

    monkeypatch.setattr(replay, "_read", backwards)
    assert rlprep.why(project.dataset, "A") == before
    assert told(before.reward_rows, "position", "outcome") == [(1, "joined"), (2, "duplicate")]


def test_a_reward_that_came_before_any_step(tmp_path):
    project = Project(tmp_path, checks=NO_CHECKS, rewards={"window": "2h"})
    project.night(1, [], [click("A", 23.5)])
    assert counts(rlprep.why(project.dataset, "A").rewards) == {"carried_out": 1}


def test_only_the_days_that_hold_the_id_are_planned(tmp_path, monkeypatch):
    project, planned, plan = Project(tmp_path, checks=NO_CHECKS, rewards={"window": "1h"}), [], replay.plan_build
    for day, (name, paid) in enumerate(["AB", "BB", "CA", "DD"], 1):
        project.log(day)
        for log, row in (("steps", last(name, 0, day * 24 - 9)), ("rewards", click(paid, day * 24 - 9))):
            pq.write_table(pa.Table.from_pylist([row]), tmp_path / f"{log}/ds={ds(day)}/log.parquet")
    project.build(1, 4)
    monkeypatch.setattr(replay, "plan_build", lambda *given: planned.append(given[0].day.day) or plan(*given))
    found = rlprep.why(project.dataset, "A")
    assert (counts(found.rows), counts(found.rewards), planned) == ({"published": 1}, {"late": 1}, [1, 3])
    with refused(f"no row with the id 'A' was read into .* for {ds(4)}"):
        rlprep.why(project.dataset, "A", date=ds(4))


def test_an_id_that_is_a_digest(tmp_path):
    rows = [step("", 0), step("", 0), step("", 0, reward=None), step("", 1)]
    built = support.Built(build(tmp_path, rows, columns={"mdp_id": None}), None)
    found = [rlprep.why(built.path, row["mdp_id"]).steps for row in built.table()]
    assert sorted(place for rows in found for place in told(rows)) == [(line, "published", None) for line in (1, 2, 4)]
    with refused("an id is the digest"):
        rlprep.why(built.path, "A")


def test_an_id_that_is_derived_or_spans_columns_in_csv(tmp_path):
    rows = [step("A", 0, user="u"), step("A", 1, user="u"), step("A", 0, user="v")]
    (tmp_path / "log.csv").write_text(as_csv(rows))
    spec = {"input": {"path": tmp_path / "log.csv", "derive": {"who": "upper(user)"}}, "checks": NO_CHECKS}
    dataset = support.build(tmp_path / "dataset", columns={"mdp_id": ["who", "mdp_id"]}, **spec).path
    assert told(rlprep.why(dataset, "U|A").steps, "position") == [(2,), (3,)]


def test_only_the_row_groups_that_tell_are_decoded_in_full(tmp_path, monkeypatch):
    rows = [step(name, number, terminated=False) for number in range(6) for name in "AB"] + [step("A", 6, None, None)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "log.parquet", row_group_size=1)
    dataset = support.build(tmp_path / "dataset", input={"path": tmp_path / "log.parquet"}, checks=NO_CHECKS).path
    read, whole = parquet.ParquetSplit.read, []

    def noted(input_split, file, columns):
        whole.extend((input_split.groups or ()) if "state_features" in columns else ())
        return read(input_split, file, columns)

    monkeypatch.setattr(parquet.ParquetSplit, "read", noted)
    assert counts(rlprep.why(dataset, "A").rows) == {"published": 6, "closing": 1}
    assert whole == [12]


@pytest.mark.engine
def test_the_command(tmp_path):
    dataset = build(tmp_path, [step(-1, 0), step(-1, 1, reward=None), step(2, 0)])
    facts = json.loads(support.cli("why", dataset, "--json", "--", -1).stdout)
    assert (counts(facts["rows"]), facts["reason"]) == ({"quarantined": 2}, "bad_reward")
    assert support.cli("why", dataset, 3).returncode == 2


def test_a_line_that_cannot_be_parsed_is_pointed_out(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", [step("A", 0)])
    log.write_text(log.read_text() + '{"mdp_id": "lost", "sequence_\n')
    dataset = support.build(tmp_path / "dataset", input={"path": log}, checks=NO_CHECKS).path
    with refused("no row with the id 'lost'.*line 2 is quarantined as unreadable"):
        rlprep.why(dataset, "lost")
