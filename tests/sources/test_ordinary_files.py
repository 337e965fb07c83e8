"""Files as people, spreadsheets and other libraries save them."""

import csv
import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from tests.logs import FLAT, ROWS, as_csv, as_lines, refused, step
from tests.sources.test_sources import TABLE

CSV, LINES = as_csv(ROWS), as_lines(ROWS)
HEADER, BODY = CSV.split("\n", 1)
COMMAS = [row | {"reward": str(row["reward"]).replace(".", ",")} for row in ROWS]
SAME = {
    "bom.csv": "\ufeff" + CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "no last newline.csv": CSV.rstrip(),
    "tabs.tsv": as_csv(ROWS, delimiter="\t"),
    "pipes.csv": as_csv(ROWS, delimiter="|"),
    "semicolons.csv": as_csv(COMMAS, delimiter=";"),
    "excel hint.csv": "sep=;\n" + as_csv(COMMAS, delimiter=";"),
    "thousands.csv": CSV.replace("1234.5", '"1,234.5"'),
    "german thousands.csv": as_csv(COMMAS, delimiter=";").replace("1234,5", "1.234,5"),
    "typography.csv": CSV.replace("1234.5", "1\u202f234.5").replace("-2.25", "\N{MINUS SIGN}2.25"),
    "quoted.csv": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "title.csv": "Export of 1 March, final\n\n" + CSV,
    "padded title.csv": "Export,,,,,,\n,,,,,,\n" + CSV,
    "blank rows.csv": CSV.replace("\n", "\n\n,,,,,,\n  \n"),
    "header case.csv": HEADER.upper().replace("_", " ").replace(",", " , ") + "\n" + BODY,
    "trailing separators.csv": CSV.replace("\n", ",\n"),
    "trailing separator in the header.csv": HEADER + ",\n" + BODY,
    "joined end to end.csv": as_csv(ROWS[:2]) + "\ufeff" + as_csv(ROWS[2:]),
    "flags as digits.csv": CSV.replace("True", "1").replace("False", "0.0"),
    "flags as words.csv": CSV.replace("True", "YES").replace("False", ""),
    "numbers as floats.csv": as_csv([row | {"sequence_number": f"{row['sequence_number']:e}"} for row in ROWS]),
    "pandas.csv": pd.DataFrame(ROWS).to_csv(),
    "pandas from Arrow.csv": TABLE.to_pandas().to_csv(),
    "bom.jsonl": "\ufeff" + LINES,
    "crlf and blank lines.jsonl": LINES.replace("\n", "\r\n\r\n"),
    "key case.jsonl": LINES.replace('"reward"', '"Reward"', 2),
    "quoted numbers.jsonl": as_lines({key: str(cell) for key, cell in row.items()} for row in ROWS),
    "json in a string.jsonl": as_lines(row | {"state_features": json.dumps(row["state_features"])} for row in ROWS),
    "nan.jsonl": LINES.replace('{"x": 1.25}', '{"x": 1.25, "y": NaN}'),
    "nan as Spark writes it.jsonl": LINES.replace('{"x": 1.25}', '{"x": 1.25, "y": "NaN"}'),
    "array.json": json.dumps(ROWS),
    "indented array.json": json.dumps(ROWS, indent=2),
    "indented objects.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_log_saved_another_way(build, write, clean, name):
    built = build(write(name, SAME[name]))
    assert (built.rows, built.ledger["read"]) == (clean, 4)


def test_another_encoding_is_read_once_named(build, write, clean):
    assert build(write("log.csv", CSV.encode("utf-16")), input={"encoding": "UTF16"}).rows == clean


def test_rows_above_the_header_are_mentioned(build, write):
    assert "the header is on line 3" in build(write("log.csv", SAME["title.csv"])).notices


def test_a_value_that_is_also_a_role_does_not_make_its_row_the_header(build, write):
    with refused("It has: kind, arm, click"):
        build(write("log.csv", "kind,arm,click\nview,1,0\nreward,2,1\nview,3,0\n"), columns=FLAT)


def test_stray_quotes_swallow_no_rows(build, write):
    built = build(
        write("log.csv", 'note,x,action,reward\n"a,1,0,1\nb,2,0,2\n"c" d,3,0,3\n5" nail,4,0,4\n'), columns=FLAT
    )
    assert (sorted(built["reward"]), built.faults) == ([2, 3, 4], [("unreadable", 2)])


def test_a_stray_word_among_numbers_is_refused_unless_declared(build, write):
    rows = [{"x": value, "action": 0, "reward": 0} for value in (0.5, 2, "#DIV/0!")]
    for path, line in ((write("log.csv", as_csv(rows)), 4), (write("log.jsonl", as_lines(rows)), 3)):
        with refused(f'line {line}: the feature "x" is .#DIV/0!'):
            build(path, columns=FLAT)
        assert build(path, columns=FLAT | {"types": {"x": "string"}}).features == ["x=#DIV/0!", "x=0.5", "x=2"]


@pytest.mark.parametrize("blank", ["", "\n"])
def test_a_leading_space_is_text_unless_the_header_has_them_too(build, write, blank):
    for separator, note in ((",", " hi"), (", ", "hi")):
        text = separator.join(["x", "action", "reward", "note"]) + f"\n{blank}1,0,1, hi\n"
        assert build(write("log.csv", text), columns=FLAT | {"keep": "note"})["note"] == [note]


def test_amounts_with_units_do_not_become_categories_unasked(build, write):
    path = write("log.csv", "x,action,reward\n$1.50,0,1\n$2,0,1\n")
    with refused("line 2.*a number with a unit"):
        build(path, columns=FLAT)
    assert build(path, columns=FLAT | {"types": {"x": "string"}}).features == ["x=$1.50", "x=$2"]


def test_ragged_rows_are_quarantined(build, write):
    built = build(write("log.csv", "x,action,reward\n1,0,1\n2,0\n3,0,1,5\n4,0,4\n"), columns=FLAT)
    assert (sorted(built["reward"]), built.faults) == ([1, 4], [("unreadable", 3), ("unreadable", 4)])


def test_a_comma_that_could_be_either_mark_needs_the_spec(build, write):
    path = write("log.csv", "x;action;reward\n1;0;1,234\n2;0;7\n")
    with refused("line 2.*input.decimal"):
        build(path, columns=FLAT)
    assert max(build(path, columns=FLAT, input={"decimal": "."})["reward"]) == 1234
    assert min(build(path, columns=FLAT, input={"decimal": ","})["reward"]) == np.float32(1.234)


def test_with_decimal_commas_a_point_marks_thousands(build, write):
    path = write("log.csv", "x;action;reward\n0,5;0;1.234\n2;0;7\n")
    assert sorted(build(path, columns=FLAT, input={"decimal": ","})["reward"]) == [7, 1234]
    with refused("line 2.*input.decimal"):
        build(path, columns=FLAT)


def test_an_id_is_spelled_alike_whatever_shares_its_file(build, write):
    files = [write("a.csv", as_csv([step("1.0", 0)])), write("b.csv", as_csv([step("1.0", 1), step("1.5")]))]
    assert build(files)["mdp_id"] == ["1", "1", "1.5"]


def test_integer_actions_that_pandas_wrote_as_floats_stay_discrete(build, write):
    frame = pd.DataFrame([step(action=2), step(number=1, action=None)])
    for source in (frame, frame.to_dict("records"), write("log.csv", frame.to_csv())):
        assert build(source)["action"] == [2]


def test_none_is_an_action_and_na_is_not(build, write):
    for word, actions in (("none", ["1", "none"]), ("NA", ["0", "1"])):
        assert build(write("log.csv", as_csv([step(action=1), step(number=1, action=word)]))).actions == actions


def test_lists_of_names_that_numpy_printed(build, write):
    frame = pd.DataFrame([step(possible_actions=np.array(["up", "down"]))])
    assert build(write("log.csv", frame.to_csv())).actions == ["down", "up"]


def test_vectors_that_numpy_printed(build, write):
    rows = [step(state=np.array([0.5, -1e-3, np.nan])), step(number=1, state=[np.float32(1), np.float64(2), 3])]
    built = build(write("log.csv", pd.DataFrame(rows).to_csv()))
    assert built["state_features"] == [[0.5, np.float32(-1e-3), 0], [1, 2, 3]]
    shortened = pd.DataFrame([step("a", state=np.zeros(2000)), step("b", state=np.zeros(2000)), rows[0]])
    assert [reason for reason, _ in build(write("log.csv", shortened.to_csv())).faults] == ["bad_feature"] * 2


def test_keys_that_differ_in_case_within_a_row_are_two_columns(build):
    rows = [{"r": 1, "R": 5, "action": 0, "x": 1}, {"R": 6, "action": 0, "x": 2}]
    assert sorted(build(rows, columns=FLAT | {"reward": {"r": 1}})["reward"]) == [0, 1]


NOON = int(datetime(2026, 3, 14, 12, tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    "spelled",
    [
        "2026-03-14T12:00:00Z", "2026-03-14 12:00", "2026-03-14T13:00:00+01:00", "2026-03-14 12:00:00.000 UTC",
        "2026-03-14T12:00:00.000000000", "14.03.2026 12:00", "3/14/2026 12:00 PM", "2026/03/14 12:00:00",
        "14 Mar 2026 07:00:00 -0500", "Sat Mar 14 2026 13:00:00 GMT+0100 (Central European Standard Time)",
    ],
)  # fmt: skip
def test_spellings_of_a_time(build, spelled):
    assert build([step(number=spelled)])["sequence_number"] == [NOON * 10**6]


def test_seconds_with_fractions_are_times(build, write):
    rows = [step(number=NOON + 0.25), step(number=NOON + 1.0)]
    for source in (rows, write("log.csv", as_csv(rows))):
        assert build(source)["sequence_number"] == [NOON * 10**6 + 250_000, (NOON + 1) * 10**6]


def test_dates_and_zones_that_need_the_spec(build):
    with refused("row 1.*input.day_first"):
        build([step(number="01/02/2026")])
    built = build([step(number="01/02/2026 01:00")], input={"day_first": True, "timezone": "Europe/Paris"})
    assert built["sequence_number"] == [datetime(2026, 2, 1, tzinfo=UTC).timestamp() * 10**6]
