"""Logs on which a value could come out wrong without a word. Each gives the right value, a notice or a refusal."""

import json
import random
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rlprep
from rlprep import InputError
from rlprep.jobs.summary import summary
from rlprep.transform.normalization import Feature, Normalizer, unclamped_range
from tests.support import build, step, write_lines

NOON = 1_772_366_400  # 2026-03-01T12:00:00Z
STATELESS = {"state_features": None}


def from_csv(folder, rows, **spec):
    pd.DataFrame(rows).to_csv(folder / "log.csv", index=False)
    return build(folder / "out", **spec | {"input": {"path": folder / "log.csv"} | spec.get("input", {})})


def from_lines(folder, rows, **spec):
    return build(folder / "out", input={"path": write_lines(folder / "log.jsonl", rows)}, **spec)


def notice(built, word):
    (found,) = [each for each in built.result.notices if word in each]
    return found


@pytest.mark.parametrize("others", [[], ["guest"], [1.5], [7]])
@pytest.mark.parametrize("base", [2**64, -(2**63) - 9, 10**40])
def test_ids_beyond_64_bits_stay_apart(tmp_path, base, others):
    ids = [base + 1, base + 2, *others]
    assert {*from_lines(tmp_path, [step(each, 0) for each in ids]).column("mdp_id")} == set(map(str, ids))


def test_a_long_id_inside_a_cell_of_json_stays_whole(tmp_path):
    rows = [step(None, 0, state='{"x": 1}', request=json.dumps({"id": 2**70 + k})) for k in (1, 2)]
    built = from_csv(tmp_path, rows, columns={"mdp_id": "request.id"})
    assert built.column("mdp_id") == [str(2**70 + 1), str(2**70 + 2)]


@pytest.mark.parametrize("ids", [["guest", 1e20], [np.float32(2**25)]])
def test_a_float_id_that_may_be_rounded_is_refused(tmp_path, ids):
    with pytest.raises(InputError, match="too large to be exact"):
        build(tmp_path, [step(each, 0) for each in ids])


def test_an_id_that_a_spreadsheet_rounded_is_refused_until_declared(tmp_path):
    rows = [step("1.23457E+18", k) for k in range(2)]
    with pytest.raises(InputError, match=r"line 2: .*rounded(?s:.*)columns\.types"):
        from_csv(tmp_path, rows)
    assert from_csv(tmp_path, rows, columns={"types": {"mdp_id": "string"}}).column("mdp_id") == ["1.23457E+18"] * 2


def test_an_integer_beyond_float64_is_a_bad_feature(tmp_path):
    built = from_lines(tmp_path, [step("a", 0, state={"x": 10**400}), step("b", 0)])
    assert built.result.quarantine == {"bad_feature": 1}


NANOSECONDS = {
    "arrow": pa.array([NOON * 10**9 + 100, NOON * 10**9 + 200], pa.timestamp("ns", "UTC")),
    "iso": pa.array(["2026-03-01T12:00:00.000000100Z", "2026-03-01T12:00:00.0000002Z"]),
    "words": pa.array(["1 Mar 2026 12:00:00.000000100", "1 Mar 2026 12:00:00.000000200"]),
    "decimals": pa.array([f"{NOON}.000000100", f"{NOON}.000000200"]),
    "count": pa.array([NOON * 10**9 + 100, NOON * 10**9 + 200]),
    "digits": pa.array([str(NOON * 10**9 + 100), str(NOON * 10**9 + 200)]),
}


@pytest.mark.parametrize("form", ["arrow", "iso", "words", "decimals"])
def test_steps_within_one_microsecond_are_refused_until_numbered_in_nanoseconds(tmp_path, form):
    log = pa.table({"mdp_id": ["e"] * 2, "t": NANOSECONDS[form], "action": ["a"] * 2, "reward": [1, 1]})
    columns = {"sequence_number": "t", **STATELESS}
    with pytest.raises(InputError, match=r"microsecond(?s:.*)t: int64"):
        build(tmp_path, log, columns=columns)
    built = build(tmp_path, log, columns=columns | {"types": {"t": "int64"}})
    assert built.column("sequence_number") == [NOON * 10**9 + 100, NOON * 10**9 + 200]
    assert build(tmp_path, log.take([0, 0]), columns=columns).result.ledger["duplicate"] == 1


@pytest.mark.parametrize("form", NANOSECONDS)
def test_the_latest_of_two_rows_wins_by_nanoseconds(tmp_path, form):
    log = {"mdp_id": ["e"] * 2, "sequence_number": [0, 0], "action": ["a"] * 2, "reward": [5, 3]}
    log = pa.table(log | {"timestamp": NANOSECONDS[form]})
    assert build(tmp_path, log, columns=STATELESS, episodes={"on_conflict": "latest"}).column("reward") == [3]


def test_rewards_nanoseconds_apart_both_count(tmp_path):
    paid = [{"mdp_id": "e", "timestamp": when, "reward": 2} for when in NANOSECONDS["iso"].to_pylist() * 2]
    rewards = {"path": write_lines(tmp_path / "paid.jsonl", paid)}
    built = from_lines(tmp_path, [step("e", 0, reward=0, timestamp=NOON)], rewards=rewards)
    assert (built.column("reward"), built.result.reward_ledger["duplicate"]) == ([4], 2)


@pytest.mark.parametrize("form", ["2026-10-25 {}", "25 Oct 2026 {}"])
def test_a_time_that_the_clocks_showed_twice_needs_a_choice(tmp_path, form):
    rows, zone = (
        [step("e", form.format(time), state="[1]") for time in ("01:50:00", "02:40:00")],
        {"timezone": "Europe/Berlin"},
    )
    with pytest.raises(InputError, match=r"line 3: .*twice(?s:.*)input\.ambiguous_times"):
        from_csv(tmp_path, rows, input=zone)
    for choice, minutes in (("earlier", 50), ("later", 110)):
        built = from_csv(tmp_path, rows, input=zone | {"ambiguous_times": choice})
        assert built.column("time_diff")[0] == minutes * 60 * 10**6


def test_a_time_that_the_clocks_skipped_is_unreadable(tmp_path):
    rows = [step("e", f"2026-03-29 {time}:00", state="[1]") for time in ("01:50", "02:10", "03:00", "03:10")]
    built = from_csv(tmp_path, rows, input={"timezone": "Europe/Berlin"})
    assert (built.result.quarantine, built.result.ledger["published"]) == ({"unreadable": 1}, 3)


def test_a_databases_null_is_null_in_every_role(tmp_path):
    rows = [
        step("e", 0, city="Oslo", note="\\N"),
        step("e", 1, "\\N", city="\\N", note="x"),
        step("\\N", 0, city="Oslo"),
    ]
    built = from_csv(tmp_path, rows, columns={"state_features": ["city"], "keep": ["note"]})
    assert (built.manifest.features, built.manifest.actions, built.column("note")) == (["city=Oslo"], ["a"], [None])
    assert (built.result.ledger["closing"], built.result.quarantine) == (1, {"unreadable": 1})


def test_words_that_may_mean_null_are_counted(tmp_path):
    rows = [step("NULL", k, city="None") for k in range(3)] + [step("e", 0, city="Oslo")]
    built = from_csv(tmp_path, rows, columns={"state_features": ["city"]})
    assert notice(built, "an id such as").startswith("3 rows")
    assert notice(built, "city=None").startswith("3 values")


def wide(number, **more):
    return step("e", number, **{f"obs_{k}": k for k in range(12)}, **more)


def test_digits_in_a_glob_and_in_a_nested_vector_count_as_numbers(tmp_path):
    built = build(
        tmp_path, [wide(0, act={"arm": list(range(12))})], columns={"state_features": "obs_*", "action": "act"}
    )
    assert built.column("state_features") == built.column("action") == [list(range(12))]


def test_a_maps_own_keys_sort_as_text(tmp_path):
    assert build(tmp_path, [step("e", 0, state={"f2": 1, "f10": 1})]).manifest.features == ["f10", "f2"]


def test_an_order_is_kept_by_later_days_and_a_rebuild_that_changes_it_says_so(tmp_path, monkeypatch):
    spec = {"columns": {"state_features": "obs_*", "mdp_id": None}, "checks": {"enabled": False}}
    spec["output"] = {"path": tmp_path}
    with monkeypatch.context() as first_release:
        first_release.setattr("rlprep.pipelines.stages.fit.ranked_by_digits", sorted)
        rlprep.build(spec, [wide(0)], date="2026-03-01")
    assert not any("order" in each for each in rlprep.build(spec, [wide(1)], date="2026-03-02").notices)
    assert rlprep.load(tmp_path).features[:3] == ["obs_0", "obs_1", "obs_10"]
    assert any("order of 10 features differs" in each for each in rlprep.build(spec, [wide(0)]).notices)


PRINTED = [
    "(1, 2.5)", "{1,2.5}", "array([1. , 2.5])", "array([1. , 2.5], dtype=float32)", "np.array([1, 2.5])",
    "tensor([1.0000, 2.5000], device='cuda:0', grad_fn=<AddBackward0>)", "Array([1. , 2.5], dtype=float32)",
    "tf.Tensor([1.  2.5], shape=(2,), dtype=float32)", "c(1, 2.5)", "WrappedArray(1.0, 2.5)", "(2,[0,1],[1.0,2.5])",
    "<tf.Tensor: shape=(2,), dtype=float32, numpy=array([1. , 2.5], dtype=float32)>", "{{1},{2.5}}",
    "(np.float32(1.0), np.float32(2.5))", "{'a': array([1.]), 'b': tensor(2.5)}", "array([[1. ],\n       [2.5]])",
]  # fmt: skip


@pytest.mark.parametrize("cell", PRINTED)
def test_a_printed_vector_is_a_vector(tmp_path, cell):
    built = from_csv(tmp_path, [step("e", 0, cell, state=cell)])
    assert built.column("state_features") == built.column("action") == [[1, 2.5]]


def test_printed_scalars_and_sql_arrays_of_names_are_read(tmp_path):
    first = step("e", 0, "up", "tensor(0.5000)", x="np.float32(2.0)", possible_actions='{up,"go left"}')
    rows = [first, step("e", 1, None, 0, x="tensor(3., device='cuda:0')", possible_actions="{}")]
    (row,) = from_csv(tmp_path, rows, columns={"state_features": ["x"]}).table()
    assert (row["state_features"], row["reward"], row["possible_actions_mask"]) == ([2], 0.5, [True, True])


def test_a_shortened_tensor_is_a_bad_feature(tmp_path):
    rows = [step("a", 0, state="tensor([1., 2., 3.])"), step("b", 0, state="tensor([1., 2.,  ..., 3.])")]
    assert from_csv(tmp_path, rows).result.quarantine == {"bad_feature": 1}


@pytest.mark.parametrize("cell", ["(none)", "{name}", "(5)", "(0, 5]", "c(ompany)"])
def test_brackets_alone_make_no_vector(tmp_path, cell):
    assert from_csv(tmp_path, [step("e", 0, x=cell)], columns={"state_features": "x"}).manifest.features == [
        f"x={cell}"
    ]


@pytest.mark.parametrize("features", ["cell", ["cell"]])
def test_a_tuple_stays_a_name_where_the_spec_says_so(tmp_path, features):
    columns = {"state_features": features, "types": {"cell": "string"}}
    built = from_csv(tmp_path, [step("e", 0, "(0, 1)", cell="(3, 4)")], columns=columns, actions={"kind": "discrete"})
    assert (built.manifest.features, built.manifest.actions) == (["cell=(3, 4)"], ["(0, 1)"])


def test_numbers_without_brackets_are_pointed_out(tmp_path):
    assert "x=1 2.5" in notice(
        from_csv(tmp_path, [step("e", 0, x="1 2.5")], columns={"state_features": "x"}), "brackets"
    )


@pytest.mark.parametrize("state", [{"a.b": 1, "a": {"b": 2}}, {"a.b": "x", "a": {"b": "y"}}, {"a.0": 1, "a": [2]}])
def test_two_values_for_one_name_are_refused(tmp_path, state):
    with pytest.raises(InputError, match=r"episode 'e', the feature \"a\.[b0]\" has two values"):
        build(tmp_path, [step("d", 0, state={"y": 1}), step("e", 0, state=state)])


def test_a_repeated_key_in_an_arrow_map_is_refused_unless_its_values_agree(tmp_path):
    def log(second):
        state = pa.array([[("x", 1.0), ("x", second)]], pa.map_(pa.string(), pa.float64()))
        return pa.Table.from_pylist([step("e", 0)]).set_column(2, "state_features", state)

    assert build(tmp_path, log(1.0)).column("state_features") == [[1]]
    with pytest.raises(InputError, match="two values"):
        build(tmp_path, log(2.0))


def test_two_columns_of_one_name_are_refused(tmp_path):
    with pytest.raises(InputError, match='"w=x"'):
        build(tmp_path, [step("e", 0, state={"w": "x", "w=x": 5})])


def test_values_that_float32_cannot_tell_apart_are_counted(tmp_path):
    rows = [step("e", k, state={"at": 2**30 + k, "round": 2**30, "price": 0.1}) for k in range(50)]
    assert "tell 49 values of at from" in notice(build(tmp_path, rows), "float32")


@pytest.mark.parametrize("twin", ["malmö", "Malmö ", "Malmo\u0308", "Mal\u200bmö"])
def test_look_alike_categories_and_actions_are_named(tmp_path, twin):
    built = build(
        tmp_path, [step("e", k, name, state={"city": name}) for k, name in enumerate(["Malmö", twin, "Malmo"])]
    )
    assert all("with 2 values" in notice(built, f"{what} that differ") for what in ("state features", "actions"))


def test_clamped_values_are_counted_once_whichever_tables_are_written(tmp_path):
    rows = [step("e", k, state={"x": 1e6 if k == 7 else k % 20 + 0.5, "p": k % 50 / 50}) for k in range(300)]
    features = {"normalize": True, "types": {"x": "CONTINUOUS"}}
    for tables in (["transitions"], ["episodes", "transitions"]):
        built = build(tmp_path, rows, features=features, output={"tables": tables})
        assert "clamped 7 values of p, x" in notice(built, "clamped")


def test_the_unclamped_range_ends_where_the_output_stops_moving():
    rng = random.Random(0)
    for _ in range(50):
        shape = {"mean": rng.uniform(-1, 1), "stddev": rng.uniform(0.01, 0.05), "boxcox_shift": rng.uniform(0, 2)}
        feature = Feature("x", rng.choice(["BOXCOX", "CONTINUOUS"]), boxcox_lambda=rng.uniform(-0.5, 0.5), **shape)
        low, high = unclamped_range(feature)
        values = np.float32([low - 0.01, low + 0.01, high - 0.01, high + 0.01])
        is_clamped = np.abs(Normalizer([feature])(np.zeros(4, np.intp), values)) == np.float32(11.513)
        assert is_clamped.tolist() == [True, False, False, True]


def test_a_value_that_an_enum_lacks_is_counted(tmp_path):
    build(tmp_path / "a", [step("e", k, state={"x": k % 3}) for k in range(9)], features={"normalize": True})
    built = build(tmp_path / "b", [step("e", k, state={"x": k}) for k in range(5)], features={"from": tmp_path / "a"})
    assert "2 values of x" in notice(built, "clamped")


def test_the_summary_calls_normalized_only_what_is(tmp_path):
    def features_line(folder, state, **features):
        built = build(tmp_path / folder, [step("e", 0, state=state)], features=features)
        return next(line for line in summary(built.manifest, built.manifest.latest, str(built.path)).split("\n")[2:])

    assert "normalized" not in features_line("raw", {"x": 2.5})
    assert "normalized" not in features_line("copy", {"x": 2.5}, **{"from": tmp_path / "raw"})
    assert "1, normalized" in features_line("all", {"x": 2.5}, normalize=True)
    assert "2, 1 of them normalized" in features_line("some", {"x": 2.5, "w": "a"}, normalize=True)


def test_steps_with_the_default_reward_are_counted(tmp_path):
    rewards = {"path": write_lines(tmp_path / "paid.jsonl", [step("e", 1)]), "default": -1}
    built = from_lines(tmp_path, [step("e", k) for k in range(3)], rewards=rewards)
    assert notice(built, "rewards.default").startswith("2 of 3 steps")


@pytest.mark.parametrize("where", [{"kind": {"not": "bot"}}, {"not": {"kind": "bot"}}, {"kind": [["a", "b"]]}])
def test_where_takes_values_alone(tmp_path, where):
    with pytest.raises(InputError, match=r"input\.where.*no operators"):
        build(tmp_path, [step("e", 0, kind="a")], input={"where": where})


@pytest.mark.parametrize("seed", range(3))
def test_episodes_with_a_gap_are_counted_in_one_build_and_across_days(tmp_path, seed, monkeypatch):
    monkeypatch.setattr("rlprep.pipelines.planning.sizing._BUCKET_BYTES", 4000)
    rng = random.Random(seed)
    kinds = {f"e{k}": "".join(rng.choices("vvp", k=rng.randint(1, 6))) for k in range(40)}
    rows = [
        step(name, k, kind=kind, timestamp=NOON + k * 18_000) for name in kinds for k, kind in enumerate(kinds[name])
    ]
    rows += [step(name, 0, kind="p", timestamp=NOON) for name in kinds]  # beside a step, not between two
    expected = sum("p" in own.strip("p") for own in kinds.values())
    spec = {"input": {"where": {"kind": "v"}}, "episodes": {"idle_timeout": "1d"}}

    def gaps(result):
        return sum(int(each.split("middle of ")[1].split()[0]) for each in result.notices if "middle of" in each)

    assert gaps(build(tmp_path / "full", rows, **spec).result) == expected
    spec |= {"output": {"path": tmp_path / "days"}, "checks": {"enabled": False, "allow_empty": True}}
    days = [[row for row in rows if (row["timestamp"] - NOON + 43_200) // 86_400 == k] for k in range(4)]
    assert sum(gaps(rlprep.build(spec, own, date=date(2026, 3, k))) for k, own in enumerate(days, 1)) == expected


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"columns": {"terminated": None, "action_probability": "p"}, "splits": {"fractions": {"train": 0.5, "b": 0.5}}},
        {"rewards": {"path": "paid.jsonl"}},
        {"rewards": {"path": "paid.jsonl", "columns": {"sequence_number": None}}},
        {"input": {"where": {"day": [date(2026, 3, 1)]}}, "episodes": {"joined": False}},
    ],
)
def test_the_stored_spec_rebuilds_its_dataset(tmp_path, monkeypatch, spec):
    monkeypatch.chdir(tmp_path)
    rows = [step(f"e{k // 3}", k % 3, timestamp=NOON + k, p=0.5, day="2026-03-01") for k in range(30)]
    write_lines(tmp_path / "paid.jsonl", [step("e0", 0, timestamp=NOON + 2)])
    first = build(
        tmp_path / "out",
        **spec | {"input": {"path": write_lines(tmp_path / "log.jsonl", rows)} | spec.get("input", {})},
    )
    table, stored = first.table(), first.manifest.spec
    assert rlprep.build(stored).ledger == first.result.ledger
    assert (first.table(), first.manifest.spec, first.manifest.version) == (table, stored, 2)


def test_a_backfill_notices_a_key_that_became_an_explicit_null(tmp_path):
    for day in ("2026-03-01", "2026-03-02"):
        steps = [step(day, k, reward=0, timestamp=f"{day}T0{k}:00:00Z") for k in range(2)]
        write_lines(tmp_path / f"log/ds={day}/a.jsonl", steps)
        write_lines(tmp_path / f"paid/ds={day}/a.jsonl", [step(day, 0, reward=7, timestamp=f"{day}T01:30:00Z")])
    spec = {"input": {"path": tmp_path / "log"}, "output": {"path": tmp_path / "out"}, "checks": {"enabled": False}}
    spec["episodes"] = {"idle_timeout": "1h"}
    for columns, paid in (({}, 0), ({"sequence_number": None}, 1)):
        rewards = {"path": tmp_path / "paid", "window": "3h", "columns": columns}
        rlprep.build(spec | {"rewards": rewards}, date="2026-03-01..2026-03-02")
        rows = rlprep.load(tmp_path / "out").to_arrow().to_pylist()
        assert [row["sequence_number"] for row in rows if row["reward"]] == [paid, paid]
