import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

from rlprep import FeatureTransform, InputError
from rlprep.pipelines.kernels.shape import best_power, departure_from_normal
from tests.support import build, step

ROWS = 3000
DECLARED = {
    "scaled": "CONTINUOUS_ACTION",
    "choice": "DISCRETE_ACTION",
    "raw": "DO_NOT_PREPROCESS",
    "logged": "CLIP_LOG",
}


def columns():
    rng = np.random.default_rng(0)
    return {
        "BINARY": rng.integers(2, size=ROWS),
        "PROBABILITY": rng.random(ROWS),
        "ENUM": rng.choice([2, 5, 40], ROWS),
        "CONTINUOUS": rng.normal(30, 0.01, ROWS),
        "BOXCOX": rng.gamma(2, 5, ROWS),
        "QUANTILE": rng.standard_cauchy(ROWS),
        "constant": np.full(ROWS, 3.5),
        "offset": rng.normal(1e9, 1e3, ROWS),
        "vast": rng.choice([-3e38, 3e38, 1.5], ROWS),
        "rare": np.arange(ROWS) // (ROWS - 1) * -2.5,
        "colour": rng.choice(["red", "blue"], ROWS),
        **{name: rng.uniform(-2, 50, ROWS) for name in DECLARED},
    }


@pytest.fixture(scope="module")
def normalized(tmp_path_factory):
    rng, values = np.random.default_rng(1), columns()
    states = [
        {name: own[at].item() for name, own in values.items() if at == ROWS - 1 or rng.random() < 0.9}
        for at in range(ROWS)
    ]
    log = [step(f"{at // 10:04d}", at % 10, state=state) for at, state in enumerate(states)]
    return build(tmp_path_factory.mktemp("out"), log, features={"normalize": True, "types": DECLARED}), states


def test_types_are_detected(normalized):
    types = {feature["name"]: feature["type"] for feature in normalized[0].features["state_features"]}
    assert {name: kind for name, kind in types.items() if name.isupper()} == {
        name: name for name in columns() if name.isupper()
    }
    assert (types["constant"], types["offset"]) == ("CONTINUOUS", "CONTINUOUS")
    assert DECLARED.items() <= types.items()


def test_output_is_finite_and_on_a_sensible_scale(normalized):
    built, _ = normalized
    matrix, present = (np.array(built.column(name)) for name in ("state_features", "state_features_presence"))
    own = {name: matrix[present[:, at], at] for at, name in enumerate(built.manifest.features)}
    assert np.isfinite(matrix).all() and not matrix[~present].any()
    for name in ("CONTINUOUS", "BOXCOX", "offset"):
        assert (own[name].mean(), own[name].std()) == pytest.approx((0, 1), abs=0.01)
    assert np.quantile(own["QUANTILE"], [0, 0.25, 0.5, 1]) == pytest.approx([0, 0.25, 0.5, 1], abs=0.01)
    assert (own["scaled"].min(), own["scaled"].max()) == pytest.approx((-1 + 1e-6, 1 - 1e-6), abs=2e-7)
    assert not own["constant"].any() and len(set(own["rare"])) == 2
    assert (own["ENUM=2"] + own["ENUM=5"] + own["ENUM=40"] == 1).all()


def test_serving_gives_the_shards_bits_from_any_container(normalized):
    built, states = normalized
    transform = FeatureTransform.load(built.path / "features.json")
    want, frame = np.array(built.column("state_features"), np.float32), pd.DataFrame(states)
    assert transform.names == built.manifest.features
    for rows in (states, frame, pa.Table.from_pandas(frame), frame[transform.inputs].to_numpy()):
        assert transform(rows).tobytes() == want.tobytes()
    assert np.concatenate([transform([state]) for state in states[:200]]).tobytes() == want[:200].tobytes()
    assert transform.presence(states).tolist() == built.column("state_features_presence")


def test_serving_a_vector_and_refusing_bad_values(tmp_path):
    matrix = np.random.default_rng(0).normal(5, 2, (40, 12))
    built = build(
        tmp_path, [step("A", t, state=row.tolist()) for t, row in enumerate(matrix)], features={"normalize": True}
    )
    transform = FeatureTransform.load(tmp_path)
    assert transform(matrix).tolist() == transform(matrix.tolist()).tolist() == built.column("state_features")
    assert transform([{}, {3: None, "other": 1}]).tolist() == [[0] * 12] * 2
    for rows, cause in (
        ([{"3": 1e39}], "infinite"),
        ([{"3": "high"}], "a number"),
        (matrix[:, :5], "12 inputs"),
        ({"3": 1}, "list"),
    ):
        with pytest.raises(InputError, match=cause):
            transform(rows)


def test_serving_imports_only_numpy(normalized):
    code = "import sys, rlprep; rlprep.FeatureTransform.load(sys.argv[1])([{'raw': 1}]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, normalized[0].path], text=True).split()
    assert "numpy" in loaded
    assert not {"pyarrow", "pydantic", "scipy", "pandas"} & set(loaded)


@pytest.mark.parametrize(("normalize", "first_action"), [(True, -1), ("states", 10)])
def test_actions_and_candidates_share_their_normalization(tmp_path, normalize, first_action):
    options = [{"price": 10.0}, {"price": 30.0}]
    log = [step("A", t, options[t], possible_actions=options) for t in range(2)]
    built = build(tmp_path, log, features={"normalize": normalize, "types": {"action.price": "CONTINUOUS_ACTION"}})
    row = built.rows["A/0"]
    assert row["action"] == pytest.approx([first_action], abs=1e-5)
    assert row["possible_actions"] == row["possible_next_actions"] == [row["action"], row["next_action"]]
    assert FeatureTransform.load(tmp_path).action_features(options).tolist() == row["possible_actions"]


def test_names_fix_the_order_and_strings_expand_in_place(tmp_path):
    log = [step("A", t, state={"b": 1, "size": size, "id": f"row {t}"}) for t, size in enumerate(["S", "L"])]
    built = build(tmp_path, log, features={"names": ["size", "never", "b"]})
    assert built.manifest.features == ["size=L", "size=S", "never", "b"]
    assert built.column("state_features") == [[0, 1, 0, 1], [1, 0, 0, 1]]
    assert built.column("state_features_presence")[0] == [True, True, False, True]


def test_an_id_is_refused_as_a_feature(tmp_path):
    with pytest.raises(InputError, match='"user" has over 1,000 distinct values'):
        build(tmp_path, [step("A", t, state={"user": f"u{t}"}) for t in range(1001)])


def test_an_earlier_transform_is_reused(normalized, tmp_path):
    earlier, states = normalized
    log = [step("0000", t, state=state | {"new": 1}) for t, state in enumerate(states[:10])]
    built = build(tmp_path, log, features={"from": earlier.path})
    assert built.features == earlier.features
    assert built.column("state_features") == earlier.column("state_features")[:10]


def test_reagents_parameters_give_reagents_output(corpus, tmp_path):
    path = corpus / "reagent/normalization.json"
    recorded = json.loads(path.read_text())
    served = FeatureTransform.load(path)(recorded["inputs"])
    np.testing.assert_allclose(served, recorded["outputs"], atol=1e-5, rtol=0)
    built = build(
        tmp_path, [step("A", t, state=state) for t, state in enumerate(recorded["inputs"])], features={"from": path}
    )
    assert built.column("state_features") == served.tolist()


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", '{"1": {"feature_type": "CONTINUOUS", "mean": null, "stddev": 1}}', '{"format_version": 2}'],
)
def test_a_file_that_is_no_transform_is_named(tmp_path, text):
    (path := tmp_path / "bad.json").write_text(text)
    with pytest.raises(InputError, match=r"bad\.json"):
        FeatureTransform.load(path)


@pytest.mark.parametrize("size", [20, 5000])
@pytest.mark.parametrize("draw", ["lognormal", "exponential", "rayleigh", "uniform"])
def test_the_measures_of_shape_agree_with_scipy(size, draw):
    sample = getattr(np.random.default_rng(size), draw)(size=size)
    assert departure_from_normal(sample) == pytest.approx(stats.normaltest(sample).statistic)
    assert best_power(np.log(sample)) == pytest.approx(stats.boxcox(sample)[1], abs=2e-3)


@pytest.mark.parametrize(
    "kind", [pa.map_(pa.string(), pa.float64()), pa.list_(pa.struct({"key": pa.string(), "value": pa.float64()}))]
)
def test_serving_takes_the_table_that_was_built(tmp_path, kind):
    states = pa.array([[("a", 1), ("b", 2)], [("b", 3)], []], kind)
    table = pa.Table.from_pylist([step("A", t) for t in range(3)]).set_column(2, "state_features", states)
    want = build(tmp_path, table).column("state_features")
    transform, frame = FeatureTransform.load(tmp_path), table.to_pandas()
    assert want == [[1, 2], [0, 3], [0, 0]]
    for rows in (
        table,
        table.to_pylist(),
        table["state_features"],
        pa.table({"s": states}),
        frame,
        frame["state_features"],
    ):
        assert transform(rows).tolist() == want
    with pytest.raises(InputError, match="no column of this table"):
        transform(table.drop_columns("state_features"))


def test_serving_reads_columns_as_training_did(tmp_path):
    row = step("A", 0, Age=30, emb="[1, 2]")
    built = build(tmp_path, [row], columns={"state_features": ["age", "emb"]})
    assert FeatureTransform.load(tmp_path)([row]).tolist() == built.column("state_features") == [[30, 1, 2]]


def test_serving_takes_the_logged_vector_when_names_pick_from_it(tmp_path):
    built = build(tmp_path, [step("A", 0, state=[10, 20, 30])], features={"names": [1, 0]})
    assert (
        FeatureTransform.load(tmp_path)(np.array([[10, 20, 30]])).tolist()
        == built.column("state_features")
        == [[20, 10]]
    )


@pytest.mark.parametrize("state", [[1.0, 2.0], {"x": 1.0, "y": 2.0}])
def test_a_whole_logged_row_does_not_give_zeros(tmp_path, state):
    row = {"obs": state, "action": "a", "reward": 1}
    build(tmp_path, [row], columns={"mdp_id": None, "state_features": "obs"})
    transform = FeatureTransform.load(tmp_path)
    assert transform([state, {"other": {"z": 1}}]).tolist() == [[1, 2], [0, 0]]
    with pytest.raises(InputError, match='lie under "obs"'):
        transform([row])
