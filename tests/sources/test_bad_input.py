"""A log that does not fit gives a message with the cause, never a wrong number."""

import contextlib
import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from rlprep.errors import RlprepError
from rlprep.pipelines.actions import action_space
from rlprep.pipelines.decode.steps import StepDecoder
from rlprep.pipelines.planning import sample
from rlprep.pipelines.planning.infer import Inference
from rlprep.pipelines.sources import json_lines
from rlprep.pipelines.sources.memory import open_data
from rlprep.pipelines.stages.read.prepare import Preparation
from rlprep.schemas import limits
from rlprep.schemas.spec import Spec
from tests.logs import FLAT, ROWS, as_csv, as_lines, refused, step


@pytest.mark.parametrize(
    ("rows", "sections", "message"),
    [
        ([{"mdp_id": 1, "sequence_number": 0, "state_features": {}, "action": 1, "rewards": 1}], {}, "reward: rewards"),
        ([step(u={"age": 1})], {"columns": {"keep": "u.aeg"}}, "It has: u.age"),
        ([step(x_1=1)], {"columns": {"keep": "x_*"}}, "takes no glob"),
        ([step()], {"columns": {"keep": "reward"}}, "the dataset has a column of that name"),
        ([step()], {"columns": {"action": []}}, "empty list"),
        ([step()], {"input": {"where": {"kind": "a"}}}, "no such column"),
        ([step()], {"input": {"where": {"state_features": "a"}}}, "a single value"),
        ([step(reward="high")], {}, "holds 'high', where numbers belong"),
        ([step(reward=[1])], {}, "a single value"),
        ([step(discount="10%")], {}, "columns.discount"),
        ([step(number="first")], {}, "integers or times"),
        ([step(2.0**60)], {}, "too large to be exact"),
        ([step(terminated="maybe")], {}, "not a flag"),
        ([step(possible_actions="up")], {}, "where a list belongs"),
        ([step(action=0, possible_actions=[1, 1])], {}, "actions.masks: true"),
        ([step(state=[1, 2]), step(number=1, state=[1])], {}, "row 2.*vectors of 2"),
        ([step(state={"id": f"u{n}"}) for n in range(limits.MAX_CATEGORIES + 1)], {}, '"id".*probably an id'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(build, rows, sections, message):
    with refused(message):
        build(rows, **sections)


def test_a_file_that_lacks_a_column_is_named(build, write):
    lacking = [{key: value for key, value in row.items() if key != "reward"} for row in ROWS]
    with refused('b.csv, line 2: there is no column "reward"'):
        build([write("a.csv", as_csv(ROWS)), write("b.csv", as_csv(lacking))])


@pytest.mark.parametrize(
    ("late", "message"),
    [
        ({"terminated": True}, "columns.terminated"),
        ({"state_features": {"x": "high"}}, "columns.types"),
        ({"k": 0.5}, "columns.types"),
        ({"k": "007"}, "columns.types"),
        ({"action": 0.5}, "actions.kind"),
        ({"action": {"a": 1}}, "a single value"),
        ({"sequence_number": "2026-03-01"}, None),
    ],
)
def test_what_the_sample_missed_is_not_misread(build, write, monkeypatch, late, message):
    monkeypatch.setattr(sample, "_SAMPLE_BYTES", 1)
    monkeypatch.setattr(sample, "_FEWEST_SPLITS", 1)
    files = [
        write("a.jsonl", as_lines([step(action=1, k=1)])),
        write("b.jsonl", as_lines([step("f", action=1) | late])),
    ]
    with refused(f"b.jsonl, line 1.*{message}") if message else contextlib.nullcontext():
        assert build(files, columns={"keep": "k"}).faults == [("unreadable", 1)]


def nest(depth):
    return {"a": nest(depth - 1)} if depth else 1


def test_limits(build, write, monkeypatch):
    with refused("over 100,000 state features"):
        build([step(state=[0.0] * (limits.MAX_FEATURES + 1))])
    with refused("over 100,000 distinct actions"):
        build([step(action=0, possible_actions=list(range(limits.MAX_ACTIONS + 1)))])
    assert build([step(state=nest(limits.MAX_NESTING))]).ledger["published"] == 1
    for sections in ({"state_features": "deep"}, {"keep": "deep"}):
        with refused("nested more than 32 deep"):
            build([step(deep=nest(limits.MAX_NESTING + 2))], columns=sections)
    with refused("line 2 is longer than 64 MB"):
        build(write("long.csv", b"x,action,reward\n" + b"1" * (limits.MAX_LINE_BYTES + 1)), columns=FLAT)
    monkeypatch.setattr(json_lines, "MAX_JSON_ARRAY_BYTES", 100)
    with refused("one object on each line"):
        build(write("array.json", f"[{as_lines(ROWS)}]"))


def test_a_line_nested_past_any_parser_is_quarantined(build, write):
    built = build(write("log.jsonl", as_lines(ROWS) + '{"a":' * 100_000 + "\n"))
    assert built.faults == [("unreadable", 5)]


ODD = [
    None, True, 10**30, float("inf"), "", "\ud800", b"\xff", "[1", [], [None], [[1], 2], {}, {1: {"a": [None]}},
    {"\ud800": 1}, {1, 2}, 1j, Decimal("NaN"), datetime.datetime.max, datetime.timedelta(1), nest(900),
]  # fmt: skip
USUAL = step(
    possible_actions=["up"], terminated=True, action_probability=0.5, metrics={"a": 1}, info={}, k=1,
    timestamp="2026-03-01", next_state_features={"x": 1},
)  # fmt: skip


def decoded(data):
    """Only the part of a build that meets the values, which is the quick part."""
    spec = Spec(columns={"keep": ["k"]})
    found = sample.Sample(open_data(data, spec).input_splits, bool, Preparation())
    layout = Inference(spec, found, None).layout()
    actions = action_space(layout.action_kind)(spec.actions, layout, None)
    decoder = StepDecoder(spec, layout, actions, {"state": [], "action": []}, {"state": None, "action": None}, True)
    with found.parts[0].located():
        return decoder.decode(found.parts[0].columns)


@pytest.mark.parametrize("name", USUAL)
def test_no_value_in_any_role_is_a_crash(name):
    crashes = []
    for place, value in enumerate(ODD):
        rows = [USUAL | {name: value}]
        sources = [rows, [USUAL, *rows]]
        with contextlib.suppress(Exception):
            sources += [pa.Table.from_pylist(rows)] if value is not ODD[-1] else []
        for source in sources:
            try:
                assert len(decoded(source)) == len(source)
            except RlprepError:
                pass
            except Exception as error:
                crashes.append((place, type(source).__name__, ascii(error)[:90]))
    assert not crashes
