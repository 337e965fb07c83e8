import json

import pytest

from rlprep.errors import GateError, InputError
from rlprep.pipelines.quality.expectations.validation import great_expectations
from tests.quality.logs import changed, checked, healthy, measures_of, warned, with_feature

LOG = changed(healthy(20), reward=lambda row: float(row["sequence_number"]), country="fr")
BETWEEN = "expect_column_values_to_be_between"


def build_with(tmp_path, kind, arguments, rows=LOG, severity="critical", **spec):
    entry = {"type": kind, "kwargs": arguments, "severity": severity}
    (tmp_path / "suite.json").write_text(json.dumps({"name": "mine", "expectations": [entry]}))
    spec = {"output": {"shard_rows": 45}, "columns": {"keep": "country"}} | spec
    return checked(tmp_path / "out", rows, checks={"suite": tmp_path / "suite.json"}, **spec)


def test_a_suite_as_great_expectations_saves_it(tmp_path):
    with great_expectations() as gx:
        from great_expectations.expectations.row_conditions import Column

        expectations = [
            gx.expectations.ExpectColumnValuesToBeBetween(
                column="reward", max_value=0, row_condition=Column("step_index") == 0
            ),
            gx.expectations.ExpectColumnValuesToNotBeNull(column="action_probability"),
            gx.expectations.ExpectColumnPairValuesToBeEqual(column_A="step", column_B="time_diff"),
            gx.expectations.ExpectColumnValuesToBeOfType(column="reward", type_="float32"),
            gx.expectations.ExpectColumnToExist(column="state_features"),
        ]
        (tmp_path / "suite.json").write_text(json.dumps(gx.ExpectationSuite("mine", expectations).to_json_dict()))
    checks = {"suite": tmp_path / "suite.json"}
    verdicts = measures_of(checked(tmp_path / "out", LOG, checks=checks)).verdicts
    assert [each.failure for each in verdicts if each.check == "suite"] == [None] * 5
    with pytest.raises(GateError, match=rf"1 quality gate.*\nsuite: {BETWEEN}\(reward\) fails for 20 of 20 rows"):
        checked(tmp_path / "out", changed(LOG, reward=1.0), checks=checks)


def test_one_row_in_one_shard_fails_the_build(tmp_path):
    rows = [*LOG[:-1], LOG[-1] | {"country": "xx"}]
    row = f"episode '{rows[-1]['mdp_id']}', number {rows[-1]['sequence_number']}: country is 'xx'"
    with pytest.raises(GateError, match=rf"fails for 1 of {len(LOG)} rows.\n  {row}\n"):
        build_with(tmp_path, "expect_column_values_to_be_in_set", {"column": "country", "value_set": ["fr"]}, rows)


def test_mostly_is_judged_on_the_whole_dataset(tmp_path):
    share = 1 - 20 / len(LOG)
    built = build_with(tmp_path, BETWEEN, {"column": "reward", "min_value": 1, "mostly": share - 1e-6})
    assert len(built.manifest.shards) > 1
    with pytest.raises(GateError):
        build_with(tmp_path, BETWEEN, {"column": "reward", "min_value": 1, "mostly": share + 1e-6})


def test_a_feature_is_a_column_that_is_null_where_absent(tmp_path):
    build_with(tmp_path, BETWEEN, {"column": "state_features.alarm", "min_value": 1})
    with pytest.raises(GateError, match=r"state_features\.load is -2"):
        rows = with_feature(LOG, "load", lambda _: -2.0)
        build_with(tmp_path, BETWEEN, {"column": "state_features.load", "min_value": 0}, rows)


def test_a_lesser_severity_is_a_warning(tmp_path):
    built = build_with(tmp_path, BETWEEN, {"column": "reward", "min_value": 1}, severity="warning")
    assert "fails for 20 of" in warned(built)["suite"]


def test_the_episodes_table_is_judged_if_it_is_the_only_one(tmp_path):
    with pytest.raises(GateError, match="20 of 20 rows"):
        build_with(tmp_path, BETWEEN, {"column": "length", "min_value": 100}, output={"tables": "episodes"})


def test_an_absent_column_fails_the_expectation_that_it_exists(tmp_path):
    with pytest.raises(GateError, match=r"expect_column_to_exist\(city\)"):
        build_with(tmp_path, "expect_column_to_exist", {"column": "city"})


@pytest.mark.parametrize(
    ("kind", "arguments", "words"),
    [
        ("expect_column_mean_to_be_between", {"column": "reward", "min_value": 0}, "shard by shard"),
        ("expect_column_values_to_be_unique", {"column": "mdp_id"}, "shard by shard"),
        ("expect_column_values_to_be_increasing", {"column": "reward"}, "shard by shard"),
        ("expect_table_row_count_to_equal", {"value": 3}, "shard by shard"),
        ("expect_the_unexpected", {}, "cannot load"),
        (BETWEEN, {"colum": "reward"}, "cannot load"),
        (BETWEEN, {"column": "reward", "min_value": {"$PARAMETER": "low"}}, "PARAMETER"),
        (BETWEEN, {"column": "country", "min_value": 0}, "cannot be run"),
    ],
)
def test_what_cannot_be_judged_is_refused_by_name(tmp_path, kind, arguments, words):
    with pytest.raises(InputError, match=words) as refusal:
        build_with(tmp_path, kind, arguments)
    assert kind in str(refusal.value)


def test_a_misspelt_column_is_named(tmp_path):
    with pytest.raises(InputError, match='"rewrad", which the table lacks'):
        build_with(tmp_path, BETWEEN, {"column": "rewrad", "min_value": 0})


@pytest.mark.parametrize("text", [None, "", "[]", '{"expectations": [3]}'])
def test_a_file_that_is_no_suite(tmp_path, text):
    if text is not None:
        (tmp_path / "suite.json").write_text(text)
    with pytest.raises(InputError, match=r"suite\.json"):
        checked(tmp_path / "out", LOG, checks={"suite": tmp_path / "suite.json"})


@pytest.mark.engine
def test_the_suite_runs_in_worker_processes(tmp_path):
    with pytest.raises(GateError, match=f"fails for 20 of {len(LOG)} rows"):
        build_with(tmp_path, BETWEEN, {"column": "reward", "min_value": 1}, workers=2)


def test_a_logged_number_meets_a_bound_that_float32_cannot_hold(tmp_path):
    build_with(tmp_path, BETWEEN, {"column": "reward", "min_value": 0.1, "max_value": 0.1}, changed(LOG, reward=0.1))
    in_set = "expect_column_values_to_be_in_set", {"column": "reward", "value_set": [0.1]}
    build_with(tmp_path, *in_set, changed(LOG, reward=0.1))
    with pytest.raises(GateError):
        build_with(tmp_path, *in_set, changed(LOG, reward=0.1000001))


def test_integers_with_a_null_among_them_are_still_integers(tmp_path):
    rows, kind = changed(LOG, country=lambda row: row["sequence_number"] or None), "expect_column_values_to_be_of_type"
    build_with(tmp_path, kind, {"column": "country", "type_": "int64"}, rows)
    with pytest.raises(GateError):
        build_with(tmp_path, kind, {"column": "country", "type_": "float64"}, rows)
