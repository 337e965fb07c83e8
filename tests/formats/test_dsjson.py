"""Vowpal Wabbit's dsjson gives the decisions that VW itself parses."""

import json

import pytest

from tests import support
from tests.logs import as_lines, refused, step


def decision(event="e1", index=1, **more):
    candidates = [{"_tag": "tea", "i": {"hot": 1}}, {"_tag": "juice", "i": {"price": 2.5}}]
    context = {"User": {"age": 30, "tier": "gold", "_name": "x"}, "_multi": candidates}
    label = {"_label_cost": -2, "_label_probability": 0.25, "_labelIndex": index}
    return label | {"EventId": event, "a": [2, 1], "c": context, "p": [0.25, 0.75]} | more


def summary(row):
    state, action = ([value for value in row.get(name, []) if value] for name in ("state_features", "action"))
    own = (row["reward"], row["action_probability"], row["chosen_index"])
    return [*own, row["pdrop"], row["chosen_tag"], len(state), sum(state), len(action), sum(action)]


@pytest.mark.parametrize(
    "name",
    ["coffee", "coffee_default_namespace", "news", "no_shared_features", "pdrop", "simulated_shop", "zero_values"],
)
def test_the_corpus_agrees_with_vw(build, corpus, name):
    expected = json.loads((corpus / "dsjson" / name / "expected.json").read_text())
    built = build(corpus / "dsjson" / name / "data", checks={"max_quarantined": 0})
    keys = ("reward", "probability", "chosen_index", "pdrop", "chosen_tag", "shared_feature_count",
            "shared_feature_sum", "chosen_feature_count", "chosen_feature_sum")  # fmt: skip
    decisions = sorted(expected["decisions"], key=lambda each: (each["event_id"] or "", each["pdrop"] or 0))
    rows = built.rows if decisions[0]["event_id"] else sorted(built.rows, key=lambda row: row["pdrop"] or 0)
    for row, logged in zip(rows, decisions, strict=True):
        assert summary(row) == pytest.approx([logged[key] for key in keys], abs=1e-5)
        assert len(row["possible_actions"]) == logged["candidates"]
        assert row["action"] == row["possible_actions"][logged["chosen_index"]]
        assert logged["event_id"] in (None, row["mdp_id"])
    skipped = sum(each["why"] != "blank" for each in expected["skipped"])
    assert (built.ledger["read"], built.ledger["filtered"]) == (len(rows) + skipped, skipped)
    assert ("VW skips them" in built.notices) == bool(skipped)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("ccb_simple.json", "CCB"),
        ("slates_simple_unlabeled.dsjson", "slates"),
        ("cats_train.json", "a continuous action"),
    ],
)
def test_other_kinds_are_refused_by_name(build, corpus, name, kind):
    with refused(f"line 1 is dsjson for {kind}"):
        build(corpus / "dsjson" / "not_single_slot" / "data" / name)


def test_features_are_named_by_their_namespaces(build, write):
    record = decision()
    record["c"] |= {"Seen": [{"kind": "a"}, {"kind": "b"}], "v": [0, 0.5], "new": True, "old": False, "_text": "hi hi"}
    log = write("log.json", as_lines([record]))
    built = build(log)
    assert dict(zip(built.features, built["state_features"][0], strict=True)) == {
        "Seen.kind#2=b": 1, "Seen.kind=a": 1, "User.age": 30, "User.tier=gold": 1, "_text.hi": 2, "new": 1, "v.1": 0.5
    }  # fmt: skip
    assert (built["action"], built["possible_actions"], built["reward"]) == ([[0, 2.5]], [[[1, 0], [0, 2.5]]], [2])
    assert {"old", "v.0"} < set(build(log, features={"normalize": True}).features)


def test_a_feature_that_is_kept_leaves_the_features(build, write):
    built = build(write("log.json", as_lines([decision()])), columns={"keep": ["User.tier", "i.price", "EventId"]})
    assert (built.features, built["possible_actions"]) == (["User.age"], [[[1], [0]]])
    assert (built["User.tier"], built["i.price"], built["EventId"]) == (["gold"], [2.5], ["e1"])


def test_every_line_is_counted_whatever_else_the_spec_filters(build, write):
    reward = {"RewardValue": 1, "EnqueuedTimeUtc": "2026-03-01T00:00:00Z", "EventId": "x"}
    records = [reward, decision(), decision(), decision("e2", 2), decision("e3", _skipLearn=True), decision("e4", 0)]
    text = "[CHECKPOINT]\n" + as_lines([*records, decision("e5", _label_cost=None)]) + '{"_label_cost":\n'
    built = build(write("log.json", text), input={"where": {"chosen_tag": "juice"}})
    assert built.faults == [("unreadable", 5), ("bad_reward", 8), ("unreadable", 9)]
    assert [built.ledger[key] for key in ("read", "published", "duplicate", "filtered")] == [9, 1, 1, 4]


def test_a_spec_that_names_its_own_action_reads_the_keys_as_logged(build, write):
    roles = {"mdp_id": None, "state_features": "c.User.age", "action": "_labelIndex", "reward": "_label_cost"}
    assert build(write("log.dsjson", as_lines([decision()])), columns=roles)["reward"] == [-2]
    assert build(write("own.json", as_lines([step(c={"_multi": []}, _label_cost=3)])))["reward"] == [1]


def test_days(tmp_path, write):
    for day, events in (("01", "ab"), ("02", "bc")):
        records = [decision(event, Timestamp=f"2026-03-{day}T10:00:00.1234567Z") for event in events]
        write(f"logs/ds=2026-03-{day}/0.json", as_lines(records))
    (tmp_path / "logs" / "ds=2026-03-03").mkdir()
    keys = {"input": {"path": tmp_path / "logs", "format": "dsjson"}, "checks": {"allow_empty": True, "enabled": False}}
    built = support.build(tmp_path / "out", date="2026-03-01..2026-03-03", **keys)
    assert (built.column("mdp_id"), built.column("reward")) == (["a", "b", "c"], [2, 2, 2])
