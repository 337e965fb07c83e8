import json
from fractions import Fraction

import numpy as np
import pytest

from rlprep import FeatureTransform
from rlprep.pipelines.kernels.moments import exact_sums
from rlprep.pipelines.kernels.packed import entries_of
from rlprep.pipelines.planning import sizing
from rlprep.pipelines.stages import surveyed
from rlprep.pipelines.stages.assemble import survey
from tests import support
from tests.days_and_whole import assert_days_equal_the_whole
from tests.logs import refused
from tests.support import step

NAMES = ["constant", "flag", "offset", "skewed"]
METHODS = ["standard", "minmax", "quantile"]


def build(path, data, workers=1, **spec):
    return support.build(path, data, workers, checks={"enabled": False}, **spec)


def random_log(seed, episodes=60):
    """Each episode has four steps, and a closing row far outside their range. NaN is absent."""
    rng, rows = np.random.default_rng(seed), episodes * 5
    columns = [np.full(rows, 3.3), rng.integers(2, size=rows), rng.normal(1e6, 1, rows), rng.lognormal(0, 3, rows)]
    matrix = np.where(rng.random((rows, 4)) < 0.9, np.transpose(columns), np.nan).astype(np.float32)
    matrix[4::5] = -1e7
    states = [{name: x for name, x in zip(NAMES, row, strict=True) if x == x} for row in matrix.tolist()]
    log = [step(f"{at // 5:03d}", at % 5, "a" if at % 5 < 4 else None, state=own) for at, own in enumerate(states)]
    return log, matrix[np.arange(rows) % 5 < 4].astype(np.float64)


def statistics_of(train):
    found = [np.nanmean(train, 0), np.nanstd(train, 0), np.nanmin(train, 0), np.nanmax(train, 0)]
    found += [*np.nanpercentile(train, [1, 99], 0), np.isfinite(train).sum(0)]
    return dict(zip(("mean", "stddev", "min", "max", "p1", "p99", "count"), found, strict=True))


@pytest.mark.parametrize("method", ["reagent", *METHODS])
def test_methods_equal_the_same_work_done_in_numpy(tmp_path, method):
    log, steps = random_log(0)
    built = build(tmp_path, log, features={"method": method}, splits={"fractions": {"train": 0.5, "valid": 0.5}})
    in_train = np.isin(built.column("mdp_id"), [row["mdp_id"] for row in built.table(split="train")])
    want = statistics_of(steps[in_train])
    for at, feature in enumerate(built.features["state_features"]):
        assert feature["statistics"] == pytest.approx({key: own[at] for key, own in want.items()}, rel=1e-9)
    low, high = (want[key] for key in (("min", "max") if method == "minmax" else ("p1", "p99")))
    centre, scale = {"reagent": (0, 1), "standard": (want["mean"], want["stddev"])}.get(
        method, ((low + high) / 2, (high - low) / 2)
    )
    stored = np.array(built.column("state_features"), np.float32)
    np.testing.assert_allclose(stored, np.nan_to_num((steps - centre) / np.where(scale, scale, 1)), rtol=1e-6)
    assert built.features["format_version"] == (1 if method == "reagent" else 2)

    transform = FeatureTransform.load(tmp_path)
    assert transform([row["state_features"] for row in log if row["action"]]).tobytes() == stored.tobytes()
    assert transform([log[4]["state_features"]]).tolist() == [built.rows["000/3"]["next_state_features"]]
    assert built.rows["000/3"]["next_state_features"][0] < -9e6  # it is neither fitted on nor clamped
    error = np.nan_to_num(np.abs(transform.inverse(stored) - steps))
    assert (error <= 1e-6 * (np.abs(np.nan_to_num(steps)) + scale)).all()
    assert not any("clamped" in notice for notice in built.result.notices)


@pytest.mark.parametrize("method", ["reagent", *METHODS])
def test_the_fit_is_the_same_to_the_bit_for_any_tasks_and_order(tmp_path, monkeypatch, method):
    for module in (survey, surveyed):
        monkeypatch.setattr(module, "SAMPLED_STEPS", 50)
    log, steps = random_log(1)
    one = build(tmp_path / "one", log, features={"method": method})
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 9000)
    many = build(tmp_path / "many", log[::-1], 2, features={"method": method})
    assert (one.path / "features.json").read_bytes() == (many.path / "features.json").read_bytes()
    found, want = one.features["state_features"][3]["statistics"], statistics_of(steps)
    assert [found[key] for key in ("count", "min", "max")] == [want[key][3] for key in ("count", "min", "max")]
    assert found.get("estimated") == (["mean", "stddev", "p1", "p99"] if method == "reagent" else None)


def test_sums_are_exact_over_the_whole_range_of_float32():
    bits = np.random.default_rng(0).integers(2**32, size=3000, dtype=np.uint32)
    values = np.append(bits, np.array([0, 1, 2**31, 2**23], np.uint32)).view(np.float32)
    values = values[np.isfinite(values)]
    sums = exact_sums(entries_of(np.arange(len(values)) % 3, values))
    for key in range(3):
        units = [Fraction(value) * 2**149 for value in values[key::3].tolist()]
        assert sums[key] == (sum(units), sum(unit**2 for unit in units))


def test_the_days_equal_one_build(tmp_path):
    log, _ = random_log(2, 24)
    days = assert_days_equal_the_whole(tmp_path, log, features={"method": "standard"})
    first = json.loads(next(days.path.glob("_versions/00000001-*/features.json")).read_text())
    assert first == days.features
    on_day_one = [
        row for row in log if row["action"] and 16 + 3.5 * (int(row["mdp_id"]) % 12) + row["sequence_number"] < 24
    ]
    values = [row["state_features"]["skewed"] for row in on_day_one if "skewed" in row["state_features"]]
    assert first["state_features"][3]["mean"] == pytest.approx(np.mean(values), rel=1e-12)


@pytest.mark.parametrize(("normalize", "actions"), [(False, [[-1], [1]]), ("states", [[2], [6]])])
def test_actions_declared_types_and_strings(tmp_path, normalize, actions):
    log = [step("A", t, [2.0 + 4 * t], state={"k": t + 5, "s": "ab"[t], "x": t}) for t in range(2)]
    features = {"method": "minmax", "normalize": normalize, "types": {"k": "DO_NOT_PREPROCESS"}}
    built = build(tmp_path, log, features=features)
    assert (built.column("state_features"), built.column("action")) == ([[5, 1, 0, -1], [6, 0, 1, 1]], actions)
    transform = FeatureTransform.load(tmp_path)
    assert transform.inverse([built.column("state_features")]).tolist() == [[[5, 1, 0, 0], [6, 0, 1, 1]]]
    assert transform.action_features.inverse(actions).tolist() == [[2], [6]]
    assert built.features["action_features"][0]["statistics"]["mean"] == 4 and not built.result.notices
    with refused("4 columns"):
        transform.inverse([[1]])


def test_the_inverse_of_reagent_s_types(tmp_path):
    types = ["PROBABILITY", "CONTINUOUS", "BOXCOX", "QUANTILE", "CONTINUOUS_ACTION", "CLIP_LOG"]
    values = np.linspace(0.1, 0.9, 40) ** 2
    log = [step("A", t, state=dict.fromkeys(types, value)) for t, value in enumerate(values.tolist())]
    built = build(tmp_path, log, features={"normalize": True, "types": dict(zip(types, types, strict=True))})
    restored = FeatureTransform.load(tmp_path).inverse(built.column("state_features"))
    np.testing.assert_allclose(restored, values[:, None].repeat(6, 1), rtol=1e-3)
