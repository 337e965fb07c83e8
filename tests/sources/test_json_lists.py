"""JSON files that hold lists in place of objects."""

import json

import pytest

from rlprep.errors import InputError
from tests.logs import ROWS, as_lines

LAYOUTS = {
    "compact": json.dumps,
    "indented": lambda value: json.dumps(value, indent=2),
    "unindented": lambda value: json.dumps(value, indent=0),
    "lines": lambda value: "".join(f"{json.dumps(each)}\n" for each in value),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("value", "key"),
    [
        ([ROWS, ROWS], "input.unnest"),
        ([[], ROWS], "input.unnest"),
        ([[0.5, 1], [-2, 0]], "input.header"),
        ([["a", 1]], "input.header"),
    ],
)
def test_lists_of_lists_are_refused_with_the_remedy(build, write, layout, value, key):
    with pytest.raises(InputError, match=rf"(?s)log\.json .*lists.*{key}"):
        build(write("log.json", LAYOUTS[layout](value)))


def test_the_remedy_works(build, write):
    path = write("log.json", json.dumps([{"steps": ROWS}]))
    assert build(path, input={"unnest": ["steps"]}).ledger == build(ROWS).ledger


@pytest.mark.parametrize("stray", ["[1, 2]", '[[1, 2]], "reward": 1}', "[2026-01-01] started"])
def test_a_stray_first_line_is_quarantined(build, write, stray):
    built = build(write("log.jsonl", f"{stray}\n{as_lines(ROWS)}"), checks={"max_quarantined": 1})
    assert (built.ledger["read"], built.ledger["quarantined"]) == (len(ROWS) + 1, 1)
