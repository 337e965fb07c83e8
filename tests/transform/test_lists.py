import json
import random

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rlprep import FeatureTransform
from rlprep.transform.normalization import Feature
from rlprep.transform.stored import Fit
from tests import support
from tests.days_and_whole import assert_days_equal_the_whole, by_key
from tests.logs import as_csv, refused
from tests.support import step, write_lines

TAGS = ["news", "new york", "sport", "é"]
FLAT = {"state_features": ["tags", "x"]}


def build(path, data=None, **spec):
    return support.build(path, data, 1, checks={"enabled": False}, **spec)


def random_states(seed, count=72):
    rng = random.Random(seed)
    tags = (None if rng.random() < 0.2 else rng.choices(TAGS, k=rng.randint(0, 3)) for _ in range(count))
    return [{"tags": own, "x": rng.randint(0, 9) / 2} for own in tags]


def log_of(states):
    return by_key([step(f"e{at // 4}", at % 4, state=state) for at, state in enumerate(states)])


def test_lists_equal_the_same_work_done_in_sql_and_in_serving(tmp_path):
    rows = log_of(random_states(0))
    log = pa.Table.from_pylist(rows)
    flags = ", ".join(f"list_contains(state_features.tags, '{tag}')::FLOAT AS \"tags={tag}\"" for tag in sorted(TAGS))
    flat = pa.table(duckdb.sql(f"SELECT * EXCLUDE state_features, {flags}, state_features.x FROM log"))
    want = build(tmp_path / "sql", flat, columns={"state_features": flat.column_names[4:]})
    for name, data in (("dicts", rows), ("arrow", log)):
        built = build(tmp_path / name, data)
        assert (built.manifest.features, built.rows) == (want.manifest.features, want.rows)
    transform, states = FeatureTransform.load(built.path), [row["state_features"] for row in rows]
    as_text = [state | {"tags": (state["tags"] is not None and json.dumps(state["tags"])) or None} for state in states]
    for given in (states, as_text, pa.Table.from_pylist(states), pa.Table.from_pylist(states).to_pandas()):
        assert transform(given).tolist() == built.column("state_features")
        assert transform.presence(given).tolist() == built.column("state_features_presence")
    assert transform([{"tags": ["unseen", "sport"]}, {"tags": "news"}]).tolist() == [[0, 0, 1, 0, 0], [0, 1, 0, 0, 0]]
    assert built.features["format_version"] == 2 and not built.result.notices


def test_every_tool_s_way_to_write_lists_gives_the_same_dataset(tmp_path):
    rows = [row | row.pop("state_features") for row in log_of(random_states(1, 24))]
    rows = [{key: value for key, value in row.items() if key != "state_features"} for row in rows]
    (tmp_path / "json.csv").write_text(as_csv(rows))
    pd.DataFrame(rows).to_csv(tmp_path / "python.csv", index=False)
    pa.Table.from_pylist(rows).to_pandas().to_csv(tmp_path / "numpy.csv", index=False)
    duckdb.from_arrow(pa.Table.from_pylist(rows)).write_csv(str(tmp_path / "duckdb.csv"))
    clean = build(tmp_path / "clean", rows, columns=FLAT)
    assert clean.manifest.features == [*(f"tags={tag}" for tag in sorted(TAGS)), "x"]
    for file in list(tmp_path.glob("*.csv")):
        assert build(tmp_path / file.stem, input={"path": file}, columns=FLAT).rows == clean.rows, file


def test_the_days_equal_one_build(tmp_path):
    assert_days_equal_the_whole(tmp_path, log_of(random_states(2, 96)), features={"normalize": True})


def test_a_list_that_is_left_out_is_still_known_again_on_a_later_day(tmp_path):
    row = step("A", 0, state={"x": 1, "tags": ["a", "b"]}, terminated=True, timestamp="2026-03-01T10:00:00Z")
    for day in ("2026-03-01", "2026-03-02"):
        write_lines(tmp_path / "log" / f"ds={day}" / "log.jsonl", [row])
    spec = {"input": {"path": tmp_path / "log"}, "episodes": {"idle_timeout": "1h"}, "features": {"names": ["x"]}}
    assert build(tmp_path / "out", date="2026-03-01..2026-03-02", **spec).result.ledger["duplicate"] == 1


def test_the_state_may_be_one_list(tmp_path):
    built = build(tmp_path, [step("A", 0, state=["b", "a"]), step("A", 1, state=["b"]), step("A", 2, state=[])])
    assert built.manifest.features == ["state_features=a", "state_features=b"]
    served = FeatureTransform.load(tmp_path)([["b", "a"], ["b"], []])
    assert served.tolist() == built.column("state_features") == [[1, 1], [0, 1], [0, 0]]


def test_integers_are_categories_where_the_spec_says_so(tmp_path):
    log = [step("A", 0, state={"tags": [10, 9]}), step("A", 1, state={"tags": [9]})]
    assert build(tmp_path / "vector", log).manifest.features == ["tags.0", "tags.1"]
    built = build(tmp_path / "set", log, columns={"types": {"tags": "string"}})
    assert built.manifest.features == ["tags=9", "tags=10"]
    assert FeatureTransform.load(built.path)([{"tags": np.array([10])}]).tolist() == [[0, 1]]


def test_a_transform_that_has_a_feature_for_each_place_keeps_them(tmp_path):
    features = [Feature("tags.0", categories=["a", "b"]), Feature("tags.1", categories=["a"])]
    (file := tmp_path / "features.json").write_bytes(Fit(features).to_json())
    built = build(tmp_path / "out", [step("A", 0, state={"tags": ["b", "a"]})], features={"from": file})
    assert built.column("state_features") == FeatureTransform.load(file)([{"tags": ["b", "a"]}]).tolist() == [[0, 1, 1]]
    assert built.features["format_version"] == 1


@pytest.mark.parametrize("types", [{}, {"tags": "list"}])
def test_empty_lists_of_a_feature_that_the_sample_missed(tmp_path, monkeypatch, types):
    monkeypatch.setattr("rlprep.pipelines.planning.sample._DECODED_BYTES", 1)
    path = write_lines(tmp_path / "log.jsonl", log_of([{"x": 1}, {"tags": []}, {"tags": ["a"]}]))
    if not types:
        with refused("columns.types: {tags: list}"):
            build(tmp_path / "out", input={"path": path})
        return
    built = build(tmp_path / "out", input={"path": path}, columns={"types": types})
    assert built.column("state_features_presence") == [[False, True], [True, False], [True, False]]
