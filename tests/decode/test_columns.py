"""Logs as products write them, and columns that are carried."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep.infos import decode_info
from rlprep.pipelines.sources import held
from tests.logs import FLAT, as_csv, as_lines, refused, step
from tests.support import build, cli

EVENTS = [
    {
        "type": kind,
        "request": {"id": request, "user": {"age": age, "plan": plan}},
        "shown": {"item": item, "p": 0.25},
        "outcome": {"click": click, "spend": spend},
    }
    for kind, request, age, plan, item, click, spend in [
        ("decision", "a|b", 30, "free", "c", True, None),
        ("decision", "a", 41, "pro", "b|c", False, 20.0),
        ("heartbeat", "z", 1, "other", None, None, None),
    ]
]
NESTED = {
    "mdp_id": ["request.id", "shown.item"], "sequence_number": None, "state_features": "request.user.*",
    "action": "shown.item", "action_probability": "shown.p", "reward": {"outcome.click": 1, "outcome.spend": 0.1},
    "keep": ["request.user.age"],
}  # fmt: skip


@pytest.fixture(params=["dicts", "table", "jsonl", "csv"])
def saved(request, write):
    return {
        "dicts": list,
        "table": pa.Table.from_pylist,
        "jsonl": lambda rows: write("log.jsonl", as_lines(rows)),
        "csv": lambda rows: write("log.csv", as_csv(rows)),
    }[request.param]


def test_nested_events_need_no_flattening(build, saved):
    built = build(saved(EVENTS), columns=NESTED, input={"where": {"type": ["decision"]}})
    assert built.features == ["request.user.age", "request.user.plan=free", "request.user.plan=pro"]
    assert built["mdp_id"] == ["a\\|b|c", "a|b\\|c"]
    assert built["state_features"] == [[30, 1, 0], [41, 0, 1]]
    assert (built["reward"], built["action_probability"], built["request.user.age"]) == ([1, 2], [0.25] * 2, [30, 41])
    assert built.ledger["filtered"] == 1


def test_a_glob_leaves_the_other_roles_alone(build, saved):
    rows = [{"b": 1, "a": 2, "action": 0, "out": {"click": 1}}]
    assert build(saved(rows), columns=FLAT | {"state_features": "*", "reward": "out.click"}).features == ["a", "b"]


def test_a_list_keeps_its_order_and_an_exact_name_wins(build, saved):
    rows = [{"u.age": 1, "u": {"age": 2}, "b": 3, "which?": "up", "reward": 0}]
    built = build(saved(rows), columns=FLAT | {"state_features": ["u.age", "b"], "action": "which?"})
    assert (built.features, built["state_features"], built.actions) == (["u.age", "b"], [[1, 3]], ["up"])


def test_flat_next_states_pair_up(build, saved):
    rows = [{"s0": 1, "s1": 2, "next_s0": 3, "next_s1": 4, "action": 0, "reward": 0}]
    for state, following in (("s*", "next_s*"), (["s0", "s1"], ["next_s0", "next_s1"])):
        columns = {"state_features": state, "next_state_features": following}
        assert build(saved(rows), columns=columns, episodes={"joined": True})["next_state_features"] == [[3, 4]]


@pytest.mark.parametrize("wanted", [1, 1.0, "1"])
def test_where_compares_values_not_spellings(build, saved, wanted):
    rows = [step("a", arm=1.0, live=True), step("b", arm=2.0, live=True), step("c", arm=1.0, live=False)]
    assert build(saved(rows), input={"where": {"arm": wanted, "live": True}})["mdp_id"] == ["a"]


def test_kept_values_from_text_get_their_types(build, saved):
    values = {"n": [1, None], "f": [0.5, 2.0], "b": [True, False], "code": ["007", "12"], "v": [[1, 2], []]}
    rows = [step(number=at, **{name: cells[at] for name, cells in values.items()}) for at in (0, 1)]
    built = build(saved(rows), columns={"keep": list(values)})
    assert json.dumps({name: built[name] for name in values}) == json.dumps(values)


def test_metrics_and_info(build, saved):
    built = build(saved([step(metrics={"ctr": 0.5}, info={"why": ["a"], "n": 2})]))
    assert built["metrics"] == [[{"key": "ctr", "value": 0.5}]]
    assert decode_info(built["info"][0]) == {"why": ["a"], "n": 2}


IMAGE = pa.list_(pa.list_(pa.uint8(), 2), 1)
KEPT = {
    "vector": pa.array([[1, 2], None, [3, None]], pa.list_(pa.float32(), 2)),
    "image": pa.array([None, [[1, 2]], [[3, 4]]], IMAGE),
    "boxed": pa.array([{"v": None}, None, {"v": [[1, 2]]}], pa.struct([("v", IMAGE)])),
    "whole": pa.array([[[1, None]], [[3, 4]], [[5, 6]]], IMAGE),
    "bytes": pa.array([b"\xff", b"", None]),
    "text": pa.array([" a ", "", None]),
    "half": pa.array([np.float16(0.5), None, np.float16(1)], pa.float16()),
    "big": pa.array([2**64 - 1, 0, None], pa.uint64()),
    "money": pa.array([Decimal("1.10"), None, Decimal("2.00")]),
    "day": pa.array([datetime.date(2026, 3, 1), None, None]),
    "at": pa.array([1000, None, 3000], pa.timestamp("ns", "Europe/Paris")),
    "nothing": pa.nulls(3, pa.int16()),
}


# pyarrow before 26 cannot read a null fixed-size list from Parquet.
PLAIN = pa.list_(pa.list_(pa.uint8()))
UNSIZED = {"vector": pa.list_(pa.float32()), "image": PLAIN, "boxed": pa.struct([("v", PLAIN)])}


def test_a_tensor_that_is_null_only_on_closing_rows_keeps_its_size(build):
    rows = [step(k=np.ones((1, 2), np.uint8)), step(number=1, action=None, k=None)]
    assert build(rows, columns={"keep": "k"}).type_of("k") == IMAGE
    assert build(rows, columns={"observations": "k"}).type_of("k") == PLAIN


def test_a_null_tensor_that_the_sample_missed_is_refused(build, monkeypatch):
    monkeypatch.setattr(held, "CHUNK_BYTES", 1)
    table = pa.Table.from_pylist([step(number=at) for at in range(3)]).append_column("k", KEPT["vector"])
    with refused("row 2.*k: list"):
        build(table, columns={"keep": "k"})
    assert build(table, columns={"keep": "k", "types": {"k": "list"}})["k"] == KEPT["vector"].to_pylist()


def test_carried_columns_read_back_with_their_types_and_nulls(build):
    table = pa.Table.from_pylist([step(number=at) for at in range(3)])
    table = pa.table(dict(zip(table.column_names, table.columns, strict=True)) | KEPT)
    output = {"tables": ["transitions", "episodes"]}
    for role in ("keep", "observations"):
        built = build(table, columns={role: list(KEPT)}, output=output)
        loaded = rlprep.load(built.folder).to_arrow().sort_by("sequence_number")
        mirrored = pq.read_table(built.folder / "transitions").sort_by("sequence_number")
        for name, logged in KEPT.items():
            stored = logged.cast(UNSIZED.get(name, logged.type))
            assert loaded[name].combine_chunks() == mirrored[name].combine_chunks() == stored
            assert built.read("episodes")[0][name] == logged.to_pylist()


def test_views_are_carried_as_plain_text(build):
    views = {"words": pa.array([["a"]], pa.list_(pa.string_view())), "raw": pa.array([b"a"], pa.binary_view())}
    built = build(pa.table({key: [value] for key, value in step().items()} | views), columns={"keep": list(views)})
    assert (built["words"], built["raw"]) == ([["a"]], [b"a"])


def test_a_kept_map_is_a_list_of_pairs(build):
    table = pa.Table.from_pylist([step()]).append_column("m", pa.array([[(1, "a")]], pa.map_(pa.int8(), pa.string())))
    assert build(table, columns={"keep": "m"})["m"] == [[{"key": 1, "value": "a"}]]


def test_tensors_and_narrow_types_from_python(build):
    frame = pd.DataFrame([step(number=at, pixels=np.full((2, 3), at, np.uint8)) for at in range(2)])
    built = build(frame.assign(w=np.float32(0.1)), columns={"observations": "pixels", "keep": "w"})
    assert built.type_of("pixels") == pa.list_(pa.list_(pa.uint8(), 3), 2)
    assert (built["next_pixels"][0], built.type_of("w")) == ([[1] * 3] * 2, pa.float32())


def test_structs_with_different_keys_in_different_files(build, write):
    files = [write("a.jsonl", as_lines([step("a", k={"x": 1})])), write("b.jsonl", as_lines([step("b", k={"y": "z"})]))]
    assert build(files, columns={"keep": "k"})["k"] == [{"x": 1, "y": None}, {"x": None, "y": "z"}]


def test_mixed_values_need_a_declared_type(build):
    rows = [step("a", k=1), step("b", k={"x": 2})]
    with refused("columns.types"):
        build(rows, columns={"keep": "k"})
    assert list(map(json.loads, build(rows, columns={"keep": "k", "types": {"k": "json"}})["k"])) == [1, {"x": 2}]


def test_expect_names_the_row(build, saved):
    rows = [step("a", v=[[1, 2]]), step("b", v=[[1, 2], [3, 4]])]
    assert build(saved(rows), expect={"v": {"shape": [None, 2], "dtype": "int64"}}).ledger["published"] == 2
    for expected, message in (
        ({"shape": [1, 2]}, r"(row 2|line [23]): \"v\" has 2 along axis 0"),
        ({"shape": [None]}, "more axes"),
        ({"dtype": "float32"}, "has dtype int64"),
    ):
        with refused(message):
            build(saved(rows), expect={"v": expected})


def test_a_discount_that_the_spec_does_not_name_is_pointed_out(tmp_path):
    log = [{"mdp_id": "A", "sequence_number": n, "Discount": 0.25, "x": 1, "action": "a", "reward": 1} for n in (0, 1)]

    def run(**columns):
        return build(tmp_path, log, columns=columns, returns={"gamma": 0.5})

    unnamed = run(state_features=["x"])
    assert (unnamed.column("discount"), len(unnamed.result.notices)) == ([0.125, 0], 1)
    assert "multiplies gamma" in unnamed.result.notices[0]
    assert run(state_features=["x"], discount="discount").result.notices == []
    with pytest.raises(rlprep.InputError, match=r"columns\.discount: null"):
        run(state_features=["x", "Discount"])
    assert run(state_features=["x", "Discount"], discount=None).column("discount") == [0.5, 0]


def test_a_file_without_a_term_of_the_reward_is_pointed_out(tmp_path):
    (tmp_path / "1.csv").write_text("x,action,click,spend\n1,a,1,100\n")
    (tmp_path / "2.csv").write_text("x,action,click\n2,a,1\n")
    columns = {"mdp_id": None, "state_features": ["x"], "reward": {"click": 1, "spend": 0.5}}
    built = build(tmp_path / "out", input={"path": tmp_path / "*.csv"}, columns=columns)
    assert sorted(built.column("reward")) == [1, 51]
    assert built.result.notices == ['some files have no column "spend", so that term of their rewards is 0']


@pytest.mark.parametrize("types", [{}, {"price": "float64"}])
@pytest.mark.parametrize(("price", "expected"), [("1.234", 1234), ("1,234", 1.234)])
def test_the_decimal_mark_reaches_kept_columns(tmp_path, types, price, expected):
    (tmp_path / "log.csv").write_text(f"price;action;reward\n{price};a;1\n")
    columns = {"mdp_id": None, "state_features": None, "keep": ["price"], "types": types}
    built = build(tmp_path / "out", input={"path": tmp_path / "log.csv", "decimal": ","}, columns=columns)
    assert built.column("price") == [expected]


def test_a_point_may_mark_thousands_if_another_column_has_decimal_commas(tmp_path):
    (tmp_path / "log.csv").write_text("price;action;reward\n980;a;2,5\n1.234;a;1\n")
    columns = {"mdp_id": None, "state_features": ["price"]}
    with pytest.raises(rlprep.InputError, match=r'line 3: "price" is .*1\.234.*\n.*input\.decimal'):
        build(tmp_path / "out", input={"path": tmp_path / "log.csv"}, columns=columns)
    built = build(tmp_path / "out", input={"path": tmp_path / "log.csv", "decimal": ","}, columns=columns)
    assert sorted(built.column("state_features")) == [[980], [1234]]


@pytest.mark.parametrize("spelling", ["{day}.03.2026", "{day}.3.26", "2026.03.{day}", "3/{day}/2026", "{day} Mar 2026"])
def test_a_date_alone_numbers_the_steps(tmp_path, spelling):
    lines = [f"A;{spelling.format(day=day)};1;a;1" for day in (15, 14)]
    (tmp_path / "log.csv").write_text("\n".join(["mdp_id;sequence_number;x;action;reward", *lines]))
    built = build(tmp_path / "out", input={"path": tmp_path / "log.csv"}, columns={"state_features": ["x"]})
    first = datetime.datetime(2026, 3, 14, tzinfo=datetime.UTC).timestamp()
    assert built.column("sequence_number") == [first * 10**6, (first + 86_400) * 10**6]
    assert "2026-03-14 00:00:00" in cli("inspect", built.path, "--episode", "A").stdout


def test_dates_written_as_integers_are_days_apart(tmp_path):
    log = [step("A", 20260228), step("A", 20260301)]
    built = build(tmp_path / "days", log, returns={"gamma": 0.5, "clock": "sequence_number", "tick": "1d"})
    assert built.column("episode_value") == [1.5, 1]
    assert "returns.tick: 1d" in " ".join(
        build(tmp_path / "n", log, returns={"clock": "sequence_number"}).result.notices
    )


def test_the_command_line_takes_nanoseconds_in_an_info(tmp_path):
    info = pa.StructArray.from_arrays([pa.array([1_772_323_200_000_000_001], pa.timestamp("ns"))], ["at"])
    pq.write_table(pa.Table.from_pylist([step()]).append_column("info", info), tmp_path / "log.parquet")
    done = cli("build", "--input", "log.parquet", "--output", "out", "--set", "checks.enabled=false", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    stored = pq.read_table(tmp_path / "out/transitions")["info"][0].as_py()
    assert decode_info(stored, trust=True)["at"].value == 1_772_323_200_000_000_001


def test_a_kept_column_may_not_differ_from_a_published_one_by_case_alone(tmp_path):
    with refused('"Step", and the dataset has a column of that name'):
        build(tmp_path, [step(Step=1)], columns={"keep": ["Step"]})


def test_a_time_limit_that_does_nothing_is_pointed_out(tmp_path):
    assert "time_limit has no effect" in " ".join(build(tmp_path, [step()], episodes={"time_limit": 5}).result.notices)
