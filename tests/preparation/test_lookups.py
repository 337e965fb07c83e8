import random

import numpy as np
import pyarrow as pa
import pytest

from rlprep.pipelines.engines import local
from rlprep.pipelines.stages.lookups import exchange, held, index, table
from tests.logs import refused
from tests.preparation.helpers import FORMATS, built, said, saved, small_chunks, steps
from tests.preparation.shop import expected_shop, shop, shop_spec, time_of


@pytest.fixture(params=["broadcast", "exchange"])
def form(request, monkeypatch):
    if request.param == "exchange":
        monkeypatch.setattr(held, "BROADCAST_BYTES", 0)
        monkeypatch.setattr(exchange, "_BUCKET_BYTES", 3000)
    return request.param


@pytest.mark.parametrize(
    ("seed", "suffix", "form"),
    [(0, "parquet", "exchange"), (1, "jsonl", "broadcast"), (2, "csv", "exchange")],
    indirect=["form"],
)
def test_it_equals_plain_sql_done_beforehand(tmp_path, monkeypatch, form, seed, suffix):
    small_chunks(monkeypatch)
    log, prices, brands = shop(random.Random(seed))
    for part in range(2):
        saved(tmp_path / "logs" / f"{part}.{FORMATS[seed - part]}", log[part::2])
    spec = shop_spec(tmp_path / "logs", suffix, prices, brands)  # the tables lie among the logs
    result = built(tmp_path, tmp_path / "logs", **spec)
    assert result.rows == expected_shop(tmp_path, log, prices, brands)
    assert result.result.ledger["read"] == len(log)


@pytest.mark.parametrize("form", ["exchange"], indirect=True)  # test_catalogue.py broadcasts by the day
def test_the_days_equal_one_full_build(tmp_path, form):
    log, prices, brands = shop(random.Random(3))
    spec = shop_spec(tmp_path, "csv", prices, brands)
    for day in (f"2026-03-0{day}" for day in (1, 2, 3)):
        saved(tmp_path / "logs" / f"ds={day}" / "log.csv", [row for row in log if row["timestamp"].startswith(day)])
    result = built(tmp_path, tmp_path / "logs", date="2026-03-01..2026-03-03", **spec)
    assert result.result.ledger["carried_in"]
    assert result.rows == expected_shop(tmp_path, log, prices, brands)


def looked_up(tmp_path, rows, table, suffix="jsonl", keep=("t.v",), key="k", as_of=None, **spec):
    lookup = {"path": saved(tmp_path / f"t.{suffix}", table), "key": key, "as_of": as_of}
    spec["columns"] = {"keep": list(keep)} | spec.get("columns", {})
    return built(tmp_path, steps(rows), lookups={"t": lookup}, **spec)


@pytest.mark.parametrize(
    ("suffix", "form"), [*((each, "broadcast") for each in FORMATS), ("csv", "exchange")], indirect=["form"]
)
def test_keys_match_across_formats_and_misses_are_counted(tmp_path, form, suffix):
    rows = [{"k": key} for key in (7, "7", 7.0, "007", 8, None)]
    result = looked_up(tmp_path, rows, [{"k": "7", "v": 1}, {"k": "007", "v": 2}, {"k": None, "v": 3}], suffix, ["t"])
    assert result.column("t") == [{"v": 1}] * 3 + [{"v": 2}, None, None]
    assert "lookups.t misses 2 of 6 rows" in said(result)


def test_a_key_of_several_columns(tmp_path, form):
    table = [{"a": "x|y", "b": "z", "v": 1}, {"a": "x", "b": "y|z", "v": 2}]
    assert looked_up(tmp_path, [{"a": "x", "b": "y|z"}, {"a": "x"}], table, key=["a", "b"]).column("t.v") == [2, None]


def test_keys_that_share_a_hash(monkeypatch):
    monkeypatch.setattr(index, "hash_values", lambda keys, _: np.zeros(len(keys), np.uint64))
    own = index.Index.of(pa.array(["a", "b", "c"]), np.zeros(3, np.int64))
    assert own.find(index.Asked.of(pa.array(["c", "d", "a", None]), None)).tolist() == [2, -1, 0, -1]


def test_as_of_is_strictly_before_and_its_time_is_no_feature(tmp_path, form):
    table = [{"k": 1, "from": "2026-03-01 01:00", "v": 1.5}, {"k": 1, "from": "2026-03-01 03:00", "v": 2.5}]
    rows = [{"k": 1, "timestamp": time_of(hours)} for hours in range(4)]
    spec = {"input": {"timezone": "Europe/Paris"}, "columns": {"state_features": "t.*"}}
    result = looked_up(tmp_path, rows, table, "csv", as_of="from", **spec)
    assert (result.column("t.v"), result.manifest.features) == ([None, 1.5, 1.5, 2.5], ["t.v"])


def test_as_of_goes_by_a_derived_timestamp(tmp_path, form):
    table = [{"k": 1, "at": time_of(hours), "v": hours} for hours in (0, 5)]
    derive = {"lag": "to_hours(2)", "timestamp": "timestamp - lag", "other": "t.v"}
    result = looked_up(
        tmp_path, [{"k": 1, "timestamp": time_of(6)}], table, as_of="at", keep=["t.at"], input={"derive": derive}
    )
    assert result.column("t.at") == [time_of(0)]


def test_types_are_those_of_the_whole_table(tmp_path, monkeypatch, form):
    small_chunks(monkeypatch)
    table = [{"k": key, "v": 1, "code": 7} for key in range(500)] + [{"k": 500, "v": 0.5, "code": "007"}]
    result = looked_up(tmp_path, [{"k": 0}, {"k": 500}], table, "csv", ["t"])
    assert result.column("t") == [{"v": 1, "code": "7"}, {"v": 0.5, "code": "007"}]


def test_two_different_rows_with_one_key(tmp_path, form):
    table = [{"k": 1, "v": 1, "w": "a"}, {"k": 2, "v": 1, "w": "a"}, {"k": 2, "v": 1, "w": "b"}]
    with refused("lookups.t has two different rows with the key '2'.*t.csv, line 3.*t.csv, line 4"):
        looked_up(tmp_path, [{"k": 1}], table, "csv")
    timed = [row | {"at": time_of(0)} for row in table]
    with refused("key '2' and one time"):
        looked_up(tmp_path, [{"k": 1, "timestamp": time_of(1)}], timed, as_of="at")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"key": {"k": "id"}}, 'lookups.t.key needs the column "id"'),
        ({"key": {"kk": "k"}}, 'lookups.t.key reads "kk"'),
        ({"key": {"d": "k"}, "input": {"derive": {"d": "k"}}}, "lookups come before input.derive"),
        ({"as_of": "v"}, 'lookups.t.as_of needs the column "timestamp"'),
        ({"keep": ["t.w"]}, 'no column "t.w". It has: t.v'),
        ({"input": {"filter": "t.w > 0"}}, 'input.filter .* no column "t.w"'),
        ({"actions": {"lookup": "u"}}, 'actions.lookup is "u"'),
        ({"actions": {"lookup": "t", "open": True}}, "actions.lookup turns actions into features"),
        ({"actions": {"lookup": "t"}, "key": {"x": "k"}}, "keyed by the action"),
    ],
)
def test_what_is_refused(tmp_path, spec, message):
    with refused(message):
        looked_up(tmp_path, [{"k": 1}], [{"k": 1, "v": 2}], **spec)


def test_actions_that_the_catalogue_lacks(tmp_path, form):
    episode = {"mdp_id": "e", "possible_actions": ["p", "gone"]}
    rows = [episode | {"sequence_number": at, "action": action} for at, action in enumerate(["p", "gone", None])]
    table = [{"id": "p", "price": 2.5, "colour": "red"}]
    result = looked_up(
        tmp_path, rows, table, key="id", keep=[], actions={"lookup": "t"}, columns={"state_features": "*"}
    )
    assert (result.manifest.features, result.manifest.actions) == (["x"], ["colour=red", "price"])
    assert result.column("action_id") == ["p", "gone"]
    assert result.column("action_presence") == [[True, True], [False, False]]
    assert result.column("possible_actions") == [[[1, 2.5], [0, 0]]] * 2
    assert "misses 1 of 2 actions and 3 of 6 candidates" in said(result)


def test_a_table_for_each_day(tmp_path):
    spec = {
        "lookups": {"t": {"path": tmp_path / "t/ds={ds}", "key": "k"}},
        "columns": {"keep": ["t"], "sequence_number": None},
    }
    for day in (1, 2):
        saved(tmp_path / f"logs/ds=2026-03-0{day}/log.csv", steps([{"k": 1, "mdp_id": day}]))
        saved(tmp_path / f"t/ds=2026-03-0{day}/t.csv", [{"k": 1, "v": day}])

    def backfill():
        result = built(tmp_path, tmp_path / "logs", date="2026-03-01..2026-03-02", **spec)
        return result.result.version, result.column("t")

    assert backfill() == backfill() == (2, [{"v": 1}, {"v": 2}])
    saved(tmp_path / "t/ds=2026-03-02/t.csv", [{"k": 1, "v": 30}])
    assert backfill() == (3, [{"v": 1}, {"v": 30}])


def test_a_table_that_changes_during_the_build(tmp_path, monkeypatch):
    run = local.LocalEngine.run
    monkeypatch.setattr(
        local.LocalEngine, "run", lambda *given: saved(tmp_path / "t.jsonl", [{"k": 10}]) and run(*given)
    )
    with refused("t.jsonl changed during the build"):
        looked_up(tmp_path, [{"k": 1}], [{"k": 1, "v": 2}])


def test_a_large_table_is_read_twice_however_many_chunks_the_log_has(tmp_path, monkeypatch):
    small_chunks(monkeypatch)
    monkeypatch.setattr(held, "BROADCAST_BYTES", 0)
    chunks, reads = table.LookupTable.chunks, []
    monkeypatch.setattr(table.LookupTable, "chunks", lambda *given: reads.append(1) or chunks(*given))
    for part in range(3):
        saved(tmp_path / f"logs/{part}.parquet", steps([{"k": key} for key in range(240)])[part::3])
    lookup = {"path": saved(tmp_path / "t.csv", [{"k": key, "v": key} for key in range(400)]), "key": "k"}
    result = built(tmp_path, tmp_path / "logs", lookups={"t": lookup}, columns={"reward": "t.v"})
    assert (result.column("reward"), len(reads)) == (list(range(240)), 2)


@pytest.mark.parametrize("derive", [{}, {"reward": "t.v"}])
def test_a_catalogue_with_the_name_of_the_actions_column(tmp_path, derive):
    spec = {"actions": {"lookup": "t"}, "columns": {"action": "t"}, "input": {"derive": derive}}
    result = looked_up(tmp_path, [{"t": 7}], [{"t": 7, "v": 2.5}], key="t", keep=[], **spec)
    assert [result.column(name) for name in ("action", "action_id", "reward")] == [[[2.5]], [7], [2.5 if derive else 1]]


@pytest.mark.parametrize(
    "use", [{"columns": {"state_features": "t.*"}}, {"actions": {"lookup": "t"}, "key": {"action": "k"}}]
)
def test_a_table_s_features_are_read_as_a_log_s_are(tmp_path, use):
    def features(prices, types=None):
        table = [{"k": key, "v": price, "tags": "[p, q]"} for key, price in zip("abc", prices, strict=True)]
        spec = use | {"columns": use.get("columns", {}) | {"types": types or {}}}
        found = looked_up(tmp_path, [{"k": "a"}], table, "csv", [], **spec).manifest
        return [name.removeprefix("t.") for name in (found.actions if "actions" in use else found.features)]

    assert features([1.5, "N/A", 3]) == ["tags=p", "tags=q", "v"]
    assert features([1.5, "tbd", 3], {"t.v": "string"})[2:] == ["v=1.5"]
    for prices, line in (([1.5, "tbd", 3], 3), (["$1", "$2", "$3"], 2)):
        with refused(f't.csv, line {line}: the feature "v" is .*columns.types: {{t.v: string}}'):
            features(prices)
