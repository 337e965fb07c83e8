"""CSV files that have no header get their columns' names from `input.header`."""

import pytest

from rlprep.pipelines.sources import lines
from tests.logs import refused

NAMES = ["mdp_id", "sequence_number", "x", "action", "reward"]
TEXT = "A,0,0.5,up,1\nA,1,1.5,down,2\nB,0,2.5,up,3\n"
KEYS = {"input": {"header": NAMES}, "columns": {"state_features": ["x"]}}
FILES = {
    "bare": TEXT,
    "byte-order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "semicolons and decimal commas": TEXT.replace(",", ";").replace(".", ","),
    "tabs": TEXT.replace(",", "\t"),
    "spaces and quotes": TEXT.replace(",", ", ").replace("up", '"up"'),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "blank first line": "\n" + TEXT,
    "that very header": ",".join(NAMES) + "\n" + TEXT,
    "that header in capitals": ",".join(NAMES).upper() + "\n" + TEXT,
    "that header in another order": "".join(
        ",".join(line.split(",")[::-1]) + "\n" for line in [",".join(NAMES), *TEXT.split()]
    ),
    "a header in the middle": TEXT.replace("B,", ",".join(NAMES) + "\nB,"),
}


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_every_row_is_read(build, write, text):
    built = build(write("log.csv", text), **KEYS)
    assert (built["reward"], built["state_features"], built.ledger["read"]) == ([1, 2, 3], [[0.5], [1.5], [2.5]], 3)


def test_positions_count_from_the_first_line_across_tasks(build, write, monkeypatch):
    monkeypatch.setattr(lines, "SPLIT_BYTES", 100)
    rows = [f"e{number},0,0.5,up,{number}" for number in range(40)]
    rows[0], rows[30] = "e0,0,0.5", "e30,0,0.5,up,"
    built = build(write("log.csv", "\n".join(rows)), **KEYS)
    assert (built.faults, built.ledger["published"]) == ([("unreadable", 1), ("bad_reward", 31)], 38)


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        (TEXT, NAMES[:4], "input.header has 4 names, and the rows of .*log.csv have 5 cells"),
        (TEXT, [*NAMES, "y"], "input.header has 6 names, and the rows of .*log.csv have 5 cells"),
        ("id,t,speed,move,gain\n" + TEXT, NAMES, "has a header, 'id,t,speed,move,gain', which differs"),
        (TEXT, None, "has no header: its first row is 'A,0,0.5,up,1'.*5 columns in input.header"),
        ("A,up,1\nB,up,0\n", None, "has no header.*input.header"),
        ("A,0,up,1\nA,1,up,5\n", None, "no column.*input.header"),
        ("A,0,up,1\nA,1,up,0\n", None, "input.header if the first row is data"),
        ("0,0,0,1,1\n0,1,0,1,1\n", None, "has no header.*input.header"),
    ],
)
def test_names_that_do_not_fit_are_refused(build, write, text, names, message):
    with refused(message):
        build(write("log.csv", text), **KEYS | {"input": {"header": names}})


def test_the_header_that_pandas_gives_a_matrix_is_one(build, write):
    roles = {"mdp_id": None, "state_features": ["0"], "action": "1", "reward": "2"}
    assert build(write("log.csv", "0,1,2\n0.5,1,7\n0,1,2\n1,0,2\n"), columns=roles).ledger["published"] == 3
