from collections import Counter
from functools import reduce

import numpy as np
import pytest

from rlprep.pipelines.planning import sizing
from rlprep.pipelines.quality.audit import audit
from rlprep.pipelines.quality.measuring.samples import Spread
from rlprep.pipelines.stages import samples
from rlprep.storage import Folder
from tests.quality.logs import ACTIONS, changed, checked, checked_day, healthy, measures_of, page_of, without
from tests.support import step

LOG = healthy(30)


def test_the_measures_of_a_log_counted_by_hand(tmp_path):
    rows = [
        step("a", 0, "up", 1.0, {"x": 1.0, "y": 5.0}, possible_actions=["up", "down"]),
        step("a", 1, "down", 2.0, {"x": 2.0}, possible_actions=["down"]),
        step("a", 1, "down", 2.0, {"x": 2.0}, possible_actions=["down"]),
        step("a", 2, None, 4.0, {"x": 3.0}, possible_actions=["up"]),
        step("b", 0, "up", -1.0, {"x": 9.0}),
        step("bad", 0, "up", None, {"x": 99.0}, possible_actions=["up"]),
    ]
    found = measures_of(checked(tmp_path, rows, returns={"gamma": 0.5}, checks={"max_quarantined": 1}))
    assert (found.steps, found.episodes) == (3, 2)
    points = {name: each.sample.points for name, each in found.quantities.items()}
    assert points == {"length": [1, 2], "reward": [-1, 1, 6], "return": [-1, 7], "value": [-1, 4]}
    assert found.actions == {"down": (1, 3), "up": (2, 2)}
    features = [(each.name, each.presence, each.raw.points) for each in found.features]
    assert features == [("x", 1, [1, 2, 9]), ("y", 0.25, [5])]
    assert [(row["reason"], row["mdp_id"]) for row in found.quarantined] == [("bad_reward", "bad")]


@pytest.mark.parametrize("lowest", [0, 2**63])
@pytest.mark.parametrize("count", [3999, 4500, 4501, 100_000])
def test_a_sample_holds_the_smallest_hashes_however_they_are_spread(lowest, count):
    hashes = np.random.default_rng(0).integers(lowest, 2**64, count, np.uint64)
    values = np.arange(count, dtype=float)
    assert Spread.of(values, hashes).values.tolist() == np.argsort(hashes)[:4000].tolist()


def test_masks_count_only_what_they_allow(tmp_path):
    rows = changed(LOG, possible_actions=lambda row: [int(each in ("left", row["action"])) for each in ACTIONS])
    taken = Counter(row["action"] for row in rows)
    found = measures_of(checked(tmp_path, rows, actions={"names": ACTIONS, "masks": True})).actions
    assert found == {name: (taken[name], len(rows) if name == "left" else taken[name]) for name in ACTIONS}


def test_normalized_histograms_show_what_was_published(tmp_path):
    built = checked(tmp_path, LOG, features={"normalize": True, "names": ["speed", "load"]})
    published = np.array(built.column("state_features"))
    ranges = [(each.normalized.low, each.normalized.high) for each in measures_of(built).features]
    assert ranges == list(zip(published.min(axis=0), published.max(axis=0), strict=True))


def test_the_measures_do_not_depend_on_how_the_work_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "_ENTRIES", 5000)
    monkeypatch.setattr("rlprep.pipelines.quality.measuring.samples._DRAWS", 50)
    rows = healthy(100)
    whole = measures_of(checked(tmp_path / "whole", rows))
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 20_000)
    assert measures_of(checked(tmp_path / "cut", rows[::-1], output={"shard_rows": 100})) == whole
    assert 50 < whole.sampled < whole.steps


def test_a_spread_merges_in_any_order():
    rng = np.random.default_rng(0)
    values, hashes = rng.normal(size=20_000), rng.integers(2**63, size=20_000).astype(np.uint64)
    parts = [Spread.of(values[part], hashes[part]) for part in np.split(rng.permutation(20_000), [0, 10, 9000])]
    merged, whole = reduce(Spread.merged, parts), Spread.of(values, hashes)
    assert (merged.count, merged.low, merged.high) == (20_000, values.min(), values.max())
    assert merged.values.tolist() == whole.values.tolist() == values[np.argsort(hashes)][:4000].tolist()


JOINED = changed(LOG, next_state_features={"speed": 1.0})
VECTORS = changed(LOG, action=lambda row: {row["action"]: 1.0}, possible_actions=[{each: 1.0} for each in ACTIONS])
ODD = {
    "one row": ([step("e", 0)], {}),
    "one row, normalized": ([step("e", 0)], {"features": {"normalize": True}}),
    "no reward": (without(LOG, "reward"), {"columns": {"reward": None}}),
    "no state": (without(LOG, "state_features"), {"columns": {"state_features": None}}),
    "a feature that is never present": (LOG, {"features": {"names": ["speed", "absent"], "normalize": True}}),
    "open actions": (LOG, {"actions": {"open": True}}),
    "open actions with no list": (without(LOG, "possible_actions"), {"actions": {"open": True}}),
    "candidates": (VECTORS, {"features": {"normalize": True}}),
    "a density": (changed(without(LOG, "possible_actions"), action=0.5, action_probability=2.0), {}),
    "no propensity in any row": (changed(LOG, action_probability=None), {}),
    "a vanishing propensity": (changed(LOG, action_probability=1e-44), {}),
    "extreme features": ([step("e", 0, state={"x": -3e38}), step("e", 1, state={"x": 3e38})], {}),
    "tiny rewards": ([step("e", 0, reward=5e-324), step("e", 1, reward=0.0)], {}),
    "rewards that cancel": ([step("e", at, reward=reward) for at, reward in enumerate([1e-3, 1e15, -1e15, 1e-3])], {}),
    "a long episode": ([step("e", at, reward=float(at == 2999)) for at in range(3000)], {"returns": {"gamma": 0.5}}),
    "NaN in a kept column": (changed(LOG, note=float("nan")), {"columns": {"keep": "note"}}),
    "episodes only": (LOG, {"output": {"tables": "episodes"}, "features": {"normalize": True}}),
    "episodes and no transition": ([step("e", 0, truncated=True)], {"output": {"tables": "episodes"}}),
    "joined": (JOINED, {"episodes": {"joined": True}, "output": {"tables": ["transitions", "episodes"]}}),
    "joined with gaps": (
        changed(JOINED, time_diff=2),
        {"episodes": {"joined": True}, "output": {"tables": "episodes"}},
    ),
    "joined with no id": (without(JOINED, "mdp_id", "sequence_number"), {"episodes": {"joined": True}}),
    "a bandit with equal rows": (LOG + LOG, {"columns": {"mdp_id": None}}),
    "n steps": (LOG, {"returns": {"n_step": 3}}),
    "a clock": (changed(LOG, discount=0.5), {"returns": {"clock": "sequence_number"}}),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", ODD)
def test_an_odd_dataset_is_measured_compared_reported_and_checked(tmp_path, case):
    rows, spec = ODD[case]
    checked(tmp_path, rows, **spec)
    built = checked(tmp_path, rows, **spec)
    assert {shift.distance for shift in measures_of(built).drift} == {0}
    assert "<h1>Passed" in page_of(built).read_text()
    assert not any(each.failure for each in audit(Folder(tmp_path), built.manifest, built.manifest.runs))


def test_days_that_publish_nothing(tmp_path):
    spec = {"checks": {"allow_empty": True}, "episodes": {"idle_timeout": "1d"}}
    carried = checked_day(tmp_path, changed(LOG, terminated=False), "2026-03-01", **spec)
    assert (measures_of(carried).steps, carried.result.warnings) == (0, [])
    assert measures_of(checked_day(tmp_path, [], "2026-03-02", **spec)).steps == len(LOG)
    assert measures_of(checked_day(tmp_path, [], "2026-03-03", **spec)).drift == []
