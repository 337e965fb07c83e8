import json

import pyarrow as pa
import pytest

from tests.logs import as_csv, as_lines, step

OPEN = {"open": True}
SEARCH, STOP = {"tool": "search", "args": {"q": 'é "x"', "n": 2**70}}, {"key": "stop", "value": 1}


@pytest.mark.parametrize("spell", [json.dumps, dict])
@pytest.mark.parametrize(("name", "encode"), [("log.jsonl", as_lines), ("log.csv", as_csv)])
def test_tool_calls_as_text_or_as_objects(build, write, spell, name, encode):
    reordered = dict(reversed(SEARCH.items()))
    rows = [
        step("e", 0, action=spell(SEARCH), possible_actions=[STOP, reordered]),
        step("e", 1, action=spell(STOP), possible_actions=[json.dumps(STOP, indent=1)]),
        step("e", 2, action="[1] is the answer,\nI think", possible_actions=[STOP]),
    ]
    built = build(write(name, encode(rows)), actions=OPEN)
    assert list(map(json.loads, built["action"][:2])) == [SEARCH, STOP]
    assert built["next_action"] == [built["action"][1], rows[2]["action"], None]
    assert built["action_index"] == [1, 0, -1]
    if spell is json.dumps:
        assert built["action"] == [row["action"] for row in rows]


def test_the_order_of_an_object_s_keys_makes_no_conflict(build):
    built = build([step(action={"a": 1, "b": [2]}), step(action={"b": [2], "a": 1})], actions=OPEN)
    assert (built["action"], built.ledger["duplicate"]) == (['{"a":1,"b":[2]}'], 1)


def test_structs_and_lists_of_them(build):
    calls = [{"tool": "ls"}, {"tool": "cat"}]
    table = pa.Table.from_pylist([step(action=calls[1], possible_actions=calls, many=calls)])
    built = build(table, actions=OPEN)
    assert (built["action"], built["action_index"]) == (['{"tool":"cat"}'], [1])
    assert json.loads(build(table, actions=OPEN, columns={"action": "many"})["action"][0]) == calls
    assert build(table, actions=OPEN | {"slate": True}, columns={"action": "many"})["action_index"] == [[0, 1]]
