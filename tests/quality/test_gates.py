"""No log can break most invariants, so these tests plant the fault in a stage, as a bug would."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from rlprep.errors import GateError
from rlprep.pipelines.quality.expectations.validation import great_expectations
from rlprep.pipelines.quality.measuring.rows import RowChecks
from rlprep.pipelines.stages.assemble.logs.base import LogKind
from rlprep.pipelines.stages.write.dense import Densifier
from tests.quality.logs import changed, checked, healthy, measures_of, warned
from tests.support import build, step

LOG = healthy(20)


def with_cell(table, column, value, row=0):
    cells = table[column].to_pylist()
    cells[row] = value(cells[row]) if callable(value) else value
    field = table.schema.field(column)
    return table.set_column(table.schema.get_field_index(column), field, pa.array(cells, field.type))


def going_on(table):
    return table["not_terminal"].to_pylist().index(True)


def with_first_key_twice(table):
    twice = table.take([0, 0, *range(2, len(table))])
    return with_cell(twice, "length", table["length"][1].as_py(), 1) if "length" in table.column_names else twice


BUGS = [
    (
        "transitions",
        "not_finite",
        lambda table: with_cell(table, "next_state_features", lambda old: [np.nan, *old[1:]]),
    ),
    ("transitions", "not_finite", lambda table: with_cell(table, "episode_value", np.inf)),
    ("transitions", "action_outside_mask", lambda table: with_cell(table, "possible_actions_mask", [False] * 3)),
    ("transitions", "action_outside_mask", lambda table: with_cell(table, "action", 3)),
    ("transitions", "action_outside_mask", lambda table: with_cell(table, "action", -1)),
    (
        "transitions",
        "no_next_action",
        lambda table: with_cell(table, "possible_next_actions_mask", [False] * 3, going_on(table)),
    ),
    ("transitions", "repeated_key", with_first_key_twice),
    ("transitions", "schema", lambda table: table.drop_columns("step")),
    (
        "episodes",
        "not_finite",
        lambda table: with_cell(table, "state_features", lambda old: [*old[:-1], [np.inf] * 5], 3),
    ),
    ("episodes", "action_outside_mask", lambda table: with_cell(table, "action", lambda old: [*old[:-1], 7], 3)),
    ("episodes", "repeated_key", with_first_key_twice),
]


@pytest.mark.parametrize(("table", "check", "bug"), BUGS)
def test_a_broken_invariant_stops_the_build(tmp_path, monkeypatch, table, check, bug):
    plant(monkeypatch, table, bug)
    with pytest.raises(GateError, match=rf"1 quality gate failed.*\n{check}: .* fails for 1 (row|file)\.\n  \S"):
        checked(tmp_path, LOG, output={"tables": table})
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["report.html"]


def at_an_end(table):
    return table["terminated"].to_pylist().index(True)


def last(value):
    return lambda old: [*old[:-1], value]


OUT_OF_RANGE = [
    ("transitions", "discount", 1.5, going_on, "discount_range", "The highest discount is 1.5"),
    ("transitions", "discount", -0.5, going_on, "discount_range", "The lowest discount is -0.5"),
    ("transitions", "discount", 0.5, at_an_end, "discount_range", "The highest discount at a termination is 0.5"),
    ("transitions", "discount", -1, at_an_end, "discount_range", "The lowest discount at a termination is -1"),
    ("transitions", "action_probability", 0, going_on, "propensity_range", "The lowest action_probability is 0"),
    ("transitions", "action_probability", 2, going_on, "propensity_range", "The highest action_probability is 2"),
    ("transitions", "step", 0, going_on, "step_range", "The lowest step is 0"),
    ("transitions", "step", 2, at_an_end, "step_range", "The highest step is 2"),
    ("transitions", "step_index", -1, going_on, "step_range", "The lowest step_index is -1"),
    ("episodes", "length", 0, lambda _: 3, "step_range", "The lowest length is 0"),
    ("episodes", "action_probability", last(2), lambda _: 3, "propensity_range", "The highest action_probability is 2"),
]


def plant(monkeypatch, table, bug):
    sound = getattr(Densifier, table)
    monkeypatch.setattr(Densifier, table, lambda *args: bug(dense) if len(dense := sound(*args)) else dense)


@pytest.mark.parametrize(("table", "column", "value", "row_of", "check", "words"), OUT_OF_RANGE)
def test_a_value_out_of_range_stops_the_build(tmp_path, monkeypatch, table, column, value, row_of, check, words):
    spoiled = []

    def bug(dense):
        spoiled.append(dense["mdp_id"][row_of(dense)].as_py())
        return with_cell(dense, column, value, row_of(dense))

    plant(monkeypatch, table, bug)
    with pytest.raises(GateError) as failure:
        checked(tmp_path, LOG, output={"tables": table})
    assert re.search(rf"\n{check}: .*{words}\.\n  episode '{spoiled[0]}'", str(failure.value))


@pytest.mark.parametrize("table", ["transitions", "episodes"])
def test_a_lost_row_disagrees_with_the_ledger(tmp_path, monkeypatch, table):
    plant(monkeypatch, table, lambda dense: dense.take(list(range(1, len(dense)))))
    with pytest.raises(GateError, match=rf"\nledger: .* The number of steps in {table} is \d+, not {len(LOG)}\."):
        checked(tmp_path, LOG, output={"tables": table})


def test_large_values_pass_though_their_sum_is_infinite(tmp_path):
    rows = [step(name, 0, reward=3e38, state={"x": 3e38}) for name in "abc"]
    assert checked(tmp_path, rows).result.ledger["published"] == 3


def test_a_wrong_value_breaks_the_recurrence(tmp_path, monkeypatch):
    sound = LogKind.link

    def link(*args):
        linked = sound(*args)
        return replace(linked, value=linked.value + 0.001 * (np.arange(len(linked.value)) == 0))

    monkeypatch.setattr(LogKind, "link", link)
    with pytest.raises(GateError, match=r"discount_recurrence: .*\n  episode 'e', number 0: .* is 2.001, not 2\n"):
        checked(tmp_path, [step("e", 0), step("e", 1)], returns={"gamma": 1})


def test_rows_that_no_check_saw_stop_the_build(tmp_path, monkeypatch):
    monkeypatch.setattr(RowChecks, "add", lambda *_: None)
    with pytest.raises(GateError, match=rf"row_count: .*\n.*: 0 of {len(LOG)} rows"):
        checked(tmp_path, LOG)


@pytest.mark.parametrize("reward", [3e38, 1e200])
def test_values_too_large_for_float32_stop_the_build(tmp_path, reward):
    with pytest.raises(GateError, match=r"(?s)not_finite.*episode 'e', number 0: .*episode_value|bad_reward"):
        checked(tmp_path, [step("e", 0, reward=reward), step("e", 1, reward=reward)])


def test_a_sound_log_passes_every_gate(tmp_path):
    verdicts = measures_of(checked(tmp_path, LOG, output={"tables": ["transitions", "episodes"]})).verdicts
    assert {check for _, check, _ in BUGS} | {"discount_recurrence", "row_count"} <= {each.check for each in verdicts}
    assert not any(each.failure for each in verdicts)


def test_a_failed_gate_leaves_a_report_until_a_build_passes(tmp_path):
    with pytest.raises(GateError, match=r"(?s)max_quarantined.*bad_reward.*_failed/report.html"):
        checked(tmp_path, changed(LOG, reward=None))
    assert "Failed" in (tmp_path / "_failed" / "report.html").read_text()
    checked(tmp_path, LOG)
    assert not (tmp_path / "_failed").exists()


def test_disabled_checks_leave_no_report(tmp_path):
    with pytest.raises(GateError, match="max_quarantined"):
        build(tmp_path, changed(LOG, reward=None), checks={"max_quarantined": 0, "enabled": False})
    assert not warned(build(tmp_path, changed(LOG, reward=0.0), checks={"enabled": False}))
    assert not list(tmp_path.rglob("*.html"))


def test_our_context_is_private_and_sends_no_analytics():
    with great_expectations() as gx:
        projects = gx.data_context.project_manager
        theirs = gx.get_context(mode="ephemeral")
        with great_expectations():
            assert projects.get_current_project().config.analytics_enabled is False
        assert projects.get_current_project() is theirs


def test_disabled_checks_import_nothing_heavy(tmp_path):
    script = (
        "import json, sys, rlprep\n"
        "rlprep.build({'output': {'path': sys.argv[1]}, 'checks': {'enabled': False}}, json.load(sys.stdin))\n"
        "print(sorted({'great_expectations', 'jinja2'} & sys.modules.keys()))"
    )
    command = [sys.executable, "-c", script, tmp_path]
    assert subprocess.run(command, input=json.dumps(LOG), capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize("policy", ["random", "bts"])
def test_the_open_bandit_logs_pass(tmp_path, corpus, policy):
    columns = {"mdp_id": None, "action": "item_id", "reward": "click", "action_probability": "propensity_score"}
    logs = {"path": corpus / "obd" / policy / "men" / "men.csv"}
    built = checked(tmp_path, None, input=logs, columns=columns | {"state_features": "user*"})
    assert built.result.ledger["published"] == 10_000
    assert set(warned(built)) <= ({"low_ess"} if policy == "bts" else set())


@pytest.mark.parametrize("kind", ["discrete", "parametric", "continuous"])
def test_reagents_logs_pass(tmp_path, corpus, kind):
    built = checked(tmp_path, None, input={"path": corpus / "reagent" / kind / "pre_timeline.json.gz"})
    assert built.result.ledger["published"] > 0.99 * built.result.ledger["read"]
