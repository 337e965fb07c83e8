import hashlib
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from rlprep.pipelines.decode.sql import purity, session
from tests.logs import refused
from tests.preparation.helpers import FORMATS, built, said, saved, small_chunks, steps

in_each_format = pytest.mark.parametrize("suffix", FORMATS)


def derived(tmp_path, rows, derive, suffix="jsonl", types=None, **more):
    log = rows if isinstance(rows, pa.Table) else saved(tmp_path / f"log.{suffix}", steps(rows))
    columns = {"keep": list(derive), "types": types or {}}
    result = built(tmp_path, log, input={"derive": derive} | more, columns=columns)
    return {name: result.column(name) for name in derive}


def random_rows(rng, count):
    def maybe(value):
        return None if rng.random() < 0.15 else value

    return [
        {
            "mdp_id": f"e{at // 5}",
            "sequence_number": at % 5,
            "x": rng.random(),
            "action": rng.choice("abc"),
            "price": maybe(rng.randrange(1, 4000) / 8),
            "n": maybe(rng.randrange(-3, 9)),
            "bot": maybe(rng.random() < 0.1),
            "code": rng.choice(["007", "7", "12", "0"]) if at else "007",
            "word": maybe(rng.choice(["Red", "green", "it's", "a,b"])),
            "seen": f"2026-03-0{rng.randrange(1, 9)}T{rng.randrange(24):02}:30:00{rng.choice(['Z', '+05:00'])}",
            "tags": maybe(rng.sample(["p", "q", "r"], rng.randrange(1, 4))),
            "cart": {"total": rng.randrange(80) / 4, "items": [{"qty": rng.randrange(5)} for _ in range(2)]},
        }
        for at in range(count)
    ]


DERIVED = {
    "reward": "coalesce(price * n, 0) + cart.total",
    "a": "n // 2 + n % 3",
    "b": "case when n > 3 then 'high' when word is null then code else lower(word) || '-' || code end",
    "c": "hour(seen::timestamptz) + len(tags)",
    "d": "seen::timestamptz >= '2026-03-04 02:00' and not bot",
    "e": "list_sum([item.qty * n for item in cart.items if item.qty > 1])",
    "f": "cart.items[-1].qty + a",
    "g": "code = '007' or list_contains(tags, 'q') or tags[1] = 'r'",
    "h": "n * 0.25",
    "n": "greatest(n, 2) * 10",
    "i": "n + word.length()",
    "j": "code || ''",
}


@in_each_format
def test_it_equals_plain_sql_done_beforehand(tmp_path, monkeypatch, suffix):
    small_chunks(monkeypatch, 4000)
    rows = random_rows(random.Random(suffix), 40)
    condition, of_episode = "not coalesce(bot, false) and (price > 20 or n = 20)", "count(*) > 2 and sum(a) > last(a)"
    database = duckdb.connect()
    database.execute("set TimeZone = 'UTC'")
    table = pa.Table.from_pylist(rows)
    for name, text in DERIVED.items():
        column = database.from_arrow(table).project(text).to_arrow_table().column(0)
        column = column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column
        table = table.drop_columns([name] if name in table.column_names else []).append_column(name, column)
    database.register("t", table)
    in_order = of_episode.replace("last(a)", "last(a order by sequence_number)")
    passing = f"select mdp_id from k group by 1 having {in_order}"
    query = f"with k as (from t where {condition}) from k where mdp_id in ({passing})"
    beforehand, columns = database.sql(query).to_arrow_table(), {"keep": list(DERIVED)[1:]}

    expected = built(tmp_path / "sql", beforehand, columns=columns)
    log = saved(tmp_path / f"log.{suffix}", rows)
    spec = {"input": {"derive": DERIVED, "filter": condition}, "episodes": {"filter": of_episode}}
    found = built(tmp_path, log, columns=columns, **spec)
    assert found.table() == expected.table()
    assert 0 < found.result.ledger["filtered"] == len(rows) - len(beforehand)


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_cells_that_the_sample_did_not_foresee(tmp_path, monkeypatch, suffix):
    small_chunks(monkeypatch)
    rows = [{"n": 3, "user": 7, "note": None} for _ in range(150)] + [{"n": 2.5, "user": "007", "note": 4, "new": "hi"}]
    derive = {
        "twice": "n * 2",
        "half": "n // 2",
        "who": "user",
        "tag": "user || '!'",
        "more": "note + 1",
        "up": "upper(new)",
    }
    types = {"twice": "float64", "half": "float64", "who": "string", "more": "int64"}
    found = derived(tmp_path, rows, derive, suffix, types)
    assert [values[-2:] for values in found.values()] == [
        [6, 5],
        [1, 1.25],
        ["7", "007"],
        ["7!", "007!"],
        [None, 5],
        [None, "HI"],
    ]


@in_each_format
def test_text_is_read_as_the_expression_uses_it(tmp_path, suffix):
    rows = [
        {"zip": 12345, "hh": "08", "price": "9.5", "day": "2026-03-01"},
        {"zip": 987, "hh": "10", "price": "10", "day": "2026-03-02"},
    ]
    derive = {
        "a": "zip like '1%' and zip > 1000", "b": "hh + 1", "c": "price * 2", "d": "day", "e": "dayofweek(day)",
        "f": "substr(day, 6)", "g": "price > hh", "h": "zip[1] || 'x'", "i": "(zip > 1000)::int * 2",
        "j": "zip = 'none'",
    }  # fmt: skip
    assert list(derived(tmp_path, rows, derive, suffix).values()) == [
        [True, False], [9, 11], [19, 20], ["2026-03-01", "2026-03-02"], [0, 1],
        ["03-01", "03-02"], [True, False], ["1x", "9x"], [2, 0], [False, False],
    ]  # fmt: skip


@pytest.mark.parametrize("spelling", ["2026-07-13 01:30:00", "13/07/2026 01:30", datetime(2026, 7, 13, 1, 30)])
def test_times_are_instants_in_utc(tmp_path, spelling):
    table = pa.Table.from_pylist(steps([{"t": spelling}]))
    derive = {
        "h": "hour(t)",
        "early": "t < '2026-07-13'",
        "local": "hour(t at time zone 'Europe/Paris')",
        "u": "t::timestamp",
        "gap": "t - timestamptz '2026-07-12 23:00'",
    }
    assert list(derived(tmp_path, table, derive, timezone="Europe/Paris").values()) == [
        [23], [True], [1], [datetime(2026, 7, 12, 23, 30, tzinfo=UTC)], [timedelta(minutes=30).seconds],
    ]  # fmt: skip


def test_decimal_commas_and_null_words(tmp_path):
    (log := tmp_path / "log.csv").write_text(
        "mdp_id;sequence_number;x;action;price\na;0;1;u;2,5\nb;0;1;u;NA\nc;0;1;u;1.234,5\n"
    )
    spec = {
        "input": {"derive": {"reward": "coalesce(price * 2, -1)"}},
        "episodes": {"filter": "coalesce(sum(price), 3) > 2.4"},
    }
    assert built(tmp_path, log, **spec).column("reward") == [5, -1, 2469]


def test_maps_decimals_and_huge_integers(tmp_path):
    table = pa.Table.from_pylist(steps([{"k": "b"}, {"k": "a"}]))
    table = table.append_column("m", pa.array([[(7, 1.5)], None], pa.map_(pa.int64(), pa.float64())))
    table = table.append_column("s", pa.array([[("a", 1), ("b", 2)], []], pa.map_(pa.string(), pa.int8())))
    table = table.append_column("cost", pa.array([Decimal("0.10"), Decimal("0.20")]))
    derive = {
        "a": "m[7]", "b": "s.b * 100", "c": "s[k]", "d": "cost * 3", "e": "d = 0.3", "f": "list_sum([1, 2])",
        "g": "[cost, 0.5]", "h": "list_transform([1], v -> v + cardinality(s))",
    }  # fmt: skip
    assert list(derived(tmp_path, table, derive).values()) == [
        [1.5, None], [200, None], [2, None], [0.3, 0.6], [True, False], [3, 3], [[0.1, 0.5], [0.2, 0.5]], [[3], [1]],
    ]  # fmt: skip


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_objects_with_keys_that_vary(tmp_path, suffix):
    rows = [{"m": {"a": 1}, "k": "a", "odd": [1, 2]}, {"m": {"b": 2.5, "c": 1}, "k": "b", "odd": [3]}]
    derive = {
        "a": "m['a']",
        "b": "m[k]",
        "c": "cardinality(m)",
        "d": "(m->>'b')::double",
        "e": "coalesce(m.z, 0)",
        "f": "odd[2]",
    }
    assert list(derived(tmp_path, rows, derive, suffix).values()) == [
        [1, None],
        [1, 2.5],
        [1, 2],
        [None, 2.5],
        [0, 0],
        [2, None],
    ]


FAILING = ["amount * 2", "amount::int * 2", "if(kind = 'buy', amount::int * 2, error('no'))"]


TAKING = [
    {"filter": "kind = 'buy'"},
    {"where": {"kind": "buy"}},
    {"filter": "reward > 0 and amount > 0 and kind = 'buy'"},
]
KEEPING = [{}, {"where": {"reward": [8, 10]}}, {"filter": "reward > 0"}]


@pytest.mark.parametrize(
    ("suffix", "failing", "taking", "keeping"), list(zip(FORMATS, FAILING[::-1], TAKING, KEEPING, strict=True))
)
def test_only_a_row_that_is_kept_can_fail(tmp_path, monkeypatch, suffix, failing, taking, keeping):
    small_chunks(monkeypatch)
    rows = steps(
        [{"kind": "buy", "amount": "4"}] * 60 + [{"kind": "view", "amount": "lots"}, {"kind": "buy", "amount": "5"}]
    )
    log, derive = saved(tmp_path / f"log.{suffix}", rows), {"reward": failing}
    assert built(tmp_path, log, input={"derive": derive} | taking).column("reward") == [8] * 60 + [10]
    place = {"parquet": "row 61", "jsonl": "line 61", "csv": "line 62"}[suffix]
    with refused(f"log.{suffix}, {place}: input.derive.reward is `.*amount.*`, which fails on this row: .*(lots|no)"):
        built(tmp_path, log, input={"derive": derive} | keeping)


IMPURE = [
    "(select max(x) from read_csv('log.csv'))", "x in (select 1)", "exists(from 'log.csv')", "read_text('log.csv')",
    "lag(x) over ()", "sum(x)", "wavg(x, x)", "unnest([1, 2])", "generate_subscripts([1], 1)", "random()", "uuid()",
    "main.now()", "current_date", "LocalTimestamp", "today()", "ago(interval 1 day)", "age(timestamp '2020-01-01')",
    "pg_postmaster_start_time()", "[random() for v in [1]]", "x.setseed()", "current_setting('threads')",
    "columns('x')", "#1", "$1", "1; select 2", "1, 2", "x from t", "x reward", "1 union select 2", "1 +", "",
    "no_such_function(x)", "year(x)", "(" * 3000 + "1" + ")" * 3000 + "+", "+".join("x" * 2000),
]  # fmt: skip


@pytest.mark.parametrize("text", IMPURE, ids=lambda text: text[:30])
def test_what_is_refused_names_its_key(tmp_path, text):
    with refused(r"input\.derive\.y is `"):
        built(tmp_path, steps([{}]), input={"derive": {"y": text}})


def test_each_key_is_named(tmp_path):
    rewards = {"path": saved(tmp_path / "paid.csv", [{"mdp_id": "e0000", "sequence_number": 0, "reward": 1}])}
    for key, spec in {
        "input.filter": {"input": {"filter": "random() < 1"}},
        "episodes.filter": {"episodes": {"filter": "count(*) > random()"}},
        "rewards.filter": {"rewards": rewards | {"filter": "now() is null"}},
        "rewards.derive.y": {"rewards": rewards | {"derive": {"y": "rewrad"}}},
    }.items():
        with refused(f"{key} is `"):
            built(tmp_path, steps([{}]), **spec)


def test_every_function_without_an_argument_that_varies_is_refused():
    names = {name for name, kind, _, count, _ in session.functions() if kind == "scalar" and not count}
    allowed = {name for name in names if not purity.impurity(session.parsed(f'"{name}"()'), False)}
    assert {
        name for name in allowed if any(word in name for word in ("current", "now", "rand", "uuid", "time"))
    } == set()


def test_duckdb_is_locked_and_has_no_files(tmp_path):
    table, path = pa.table({"a": [1]}), saved(tmp_path / "own.csv", [{"a": 1}])
    with pytest.raises(session.SqlError, match="disabled"):
        session.selected(table, f"(select a from read_csv('{path}'))")
    with pytest.raises(duckdb.Error, match="locked"):
        session._ask("set TimeZone = 'Asia/Tokyo'")


def test_a_column_may_be_named_like_the_clock(tmp_path):
    assert derived(tmp_path, [{"current_time": 4}], {"y": "current_time + 1"}) == {"y": [5]}


@in_each_format
def test_a_misspelled_column_is_refused(tmp_path, suffix):
    for spec in ({"input": {"filter": "coalesce(pirce, 1) > 0"}}, {"episodes": {"filter": "count(pirce) = 0"}}):
        with refused(r'\.filter .*"pirce"'):
            built(tmp_path, saved(tmp_path / f"log.{suffix}", steps([{"price": 1}])), **spec)
    with refused('"b" is derived after it'):
        derived(tmp_path, [{}], {"a": "b", "b": "1"}, suffix)


@in_each_format
def test_an_expression_names_a_folder_above_the_root(tmp_path, suffix):
    log = saved(tmp_path / "shard=12" / "site=fr" / f"log.{suffix}", steps([{}]))
    result = built(
        tmp_path,
        log,
        input={"derive": {"reward": "shard + 1"}, "filter": "'site' <> _file"},
        columns={"state_features": "*"},
    )
    assert result.column("reward") == [13]
    assert [name.partition("=")[0] for name in result.manifest.features] == ["shard", "x"]


def test_a_reward_log_is_derived_and_filtered(tmp_path):
    orders = [{"mdp_id": "e0000", "sequence_number": 0, "price": price, "qty": 2} for price in (1.5, 4, -9)]
    rewards = {
        "path": saved(tmp_path / "orders.csv", orders),
        "derive": {"reward": "price * qty"},
        "filter": "price > 0",
    }
    assert built(tmp_path, steps([{"reward": None}]), rewards=rewards).column("reward") == [11]


def test_a_build_without_expressions_does_not_import_duckdb(tmp_path):
    spec = {
        "input": {"path": str(saved(tmp_path / "log.csv", steps([{"k": 1}])))},
        "output": {"path": str(tmp_path / "out")},
    }
    spec |= {"columns": {"state_features": ["x"]}, "checks": {"enabled": False}}
    spec |= {"lookups": {"t": {"path": str(saved(tmp_path / "t.csv", [{"k": 1, "v": 2}])), "key": "k"}}}
    code = f"import rlprep, sys; rlprep.build({spec}); assert 'duckdb' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@in_each_format
def test_derived_text_stays_text(tmp_path, suffix):
    log = saved(tmp_path / f"log.{suffix}", steps([{"n": 1}, {"n": 2}]))
    derive = {"tier": "n::varchar", "blank": "''", "action": "(n / 2)::varchar"}
    result = built(
        tmp_path, log, input={"derive": derive}, columns={"state_features": ["tier"], "keep": ["tier", "blank"]}
    )
    assert (result.manifest.features, result.manifest.actions) == (["tier=1", "tier=2"], ["0.5", "1.0"])
    assert (result.column("tier"), result.column("blank")) == (["1", "2"], ["", ""])


def test_a_filter_that_takes_a_middle_row_is_noticed(tmp_path):
    rows = steps([{"visit": "v", "sequence_number": number} for number in range(3)])
    result = built(tmp_path, rows, input={"derive": {"mdp_id": "upper(visit)"}, "filter": "sequence_number <> 1"})
    assert "from the middle of 1 episode" in said(result)


@in_each_format
def test_idioms_that_treat_any_value_as_text(tmp_path, suffix):
    rows = [{"n": 3, "p": 2.5, "t": "2026-03-01T10:00:00Z", "bot": True, "l": ["a"], "doc": '{"k": 7}'}]
    derive = {
        "a": "p <> '' and t <> '' and bot = 'true'", "b": "json_object('n', n)", "c": "l || l", "d": "bot || '!'",
        "e": "doc->>'k'", "f": "md5_number(n::varchar) % 10 < 10", "g": "struct_pack(n, p)", "h": "l",
    }  # fmt: skip
    assert [each for (each,) in derived(tmp_path, rows, derive, suffix).values()] == [
        True, '{"n":3}', ["a", "a"], "true!", "7", True, {"n": 3, "p": 2.5}, ["a"],
    ]  # fmt: skip


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("before", [0, 100])
def test_lists_and_objects_of_mixed_types(tmp_path, monkeypatch, suffix, before):
    small_chunks(monkeypatch)
    rows = [{"l": [2], "o": {"a": 1}}] * (before + 1) + [{"l": [1, "a"], "o": {"a": "x"}}, {"l": [2, 3, 4], "o": None}]
    found = derived(tmp_path, rows, {"n": "len(l)", "has": "o is not null"}, suffix)
    assert [values[-3:] for values in found.values()] == [[1, 2, 3], [True, True, False]]
    with refused("l is '.1, 2', and elsewhere it is an object or a list"):
        derived(tmp_path, [*rows, {"l": "[1, 2", "o": None}], {"n": "len(l)"}, suffix)


def test_casts_that_duckdb_alone_would_get_wrong(tmp_path):
    rows = [{"t": "2026-03-01T10:30:00+01:00"} | {f"f{at}": "1.5" for at in range(8)}]
    derive = {
        "a": "t::time < time '10:00'",
        "b": "md5_number('5')",
        "c": "1 + coalesce(f0, f1, f2, f3, f4, f5, f6, f7)",
    }
    digest = int.from_bytes(hashlib.md5(b"5").digest(), "little")
    assert derived(tmp_path, rows, derive) == {"a": [True], "b": [str(digest)], "c": [2.5]}


@pytest.mark.parametrize(
    ("clear", "unclear", "text", "value", "remedy"),
    [
        (["2026-02-13", "2026-02-14"], "01/02/2026", "month(t)", 2, "day_first"),
        (["01/02/2026", "13/02/2026"], "02/13/2026", "month(t)", 2, "day_first"),
        (["2026-10-24 12:00", "2026-10-26 11:00"], "2026-10-25 02:30", "hour(t)", 10, "ambiguous_times"),
        (["2", "2"], "1,234", "t * 2", 4, "decimal"),
    ],
)
def test_an_unclear_cell_stops_the_build_only_in_a_row_that_is_kept(tmp_path, clear, unclear, text, value, remedy):
    rows = [{"t": unclear, "bot": True}, *({"t": each, "bot": False} for each in clear)]
    derive, zone = {"y": text, "z": "y + 1"}, "Europe/Paris" if "hour" in text else "UTC"
    test = {"where": {"bot": False}} if "month" in text else {"filter": f"{text} > 0 and z > 0 and not bot"}
    assert derived(tmp_path, rows, derive, "csv", timezone=zone, **test) == {"y": [value] * 2, "z": [value + 1] * 2}
    with refused(f"log.csv, line 2: .*input.{remedy}"):
        derived(tmp_path, rows, derive, "csv", timezone=zone, where={"mdp_id": ["e0000", "e0002"]})


@pytest.mark.parametrize(
    "cells", [("[ab, cd]", "[ef]", "[]"), ("{ab,cd}", "{ef}", "{}"), ("['ab' 'cd']", "['ef']", "[]")]
)
def test_lists_as_other_tools_write_them_in_csv(tmp_path, cells):
    derive = {"n": "len(l)", "first": "l[1]", "has": "contains(l, 'a')", "loud": "[upper(each) for each in l]"}
    assert list(derived(tmp_path, [{"l": cell} for cell in cells], derive, "csv").values()) == [
        [2, 1, 0], ["ab", "ef", None], [False] * 3, [["AB", "CD"], ["EF"], []],
    ]  # fmt: skip
