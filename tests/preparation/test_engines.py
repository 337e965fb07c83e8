import random

import pyarrow as pa
import pytest

import rlprep
from rlprep.pipelines.sources import frame
from rlprep.pipelines.stages.lookups import exchange, held
from tests.engines.conftest import spark  # noqa: F401
from tests.preparation.helpers import saved, steps
from tests.preparation.shop import expected_shop, shop, shop_spec
from tests.support import Built

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("engine", ["local", "spark", "beam"])
def test_every_engine(tmp_path, monkeypatch, request, engine):
    if engine == "spark":
        request.getfixturevalue("spark")
    monkeypatch.setattr(held, "BROADCAST_BYTES", 500)  # only the brands are broadcast
    monkeypatch.setattr(exchange, "_BUCKET_BYTES", 8000)
    log, prices, brands = shop(random.Random(4))
    spec, name = shop_spec(tmp_path, "csv", prices, brands), "bot"
    spec["input"] |= {"transform": lambda rows: rows.append_column("robot", rows[name]), "filter": "not robot"}
    spec["input"]["path"] = [saved(tmp_path / f"{part}.jsonl", log[part::2]) for part in range(2)]
    result = rlprep.build(
        spec | {"output": {"path": tmp_path / "out"}, "checks": {"enabled": False}}, engine=engine, workers=2
    )
    assert Built(tmp_path / "out", result).rows == expected_shop(tmp_path, log, prices, brands)


def test_a_spark_frame_whose_first_rows_are_all_filtered(tmp_path, monkeypatch, spark):  # noqa: F811
    monkeypatch.setattr(held, "BROADCAST_BYTES", 0)
    monkeypatch.setattr(frame, "_SAMPLE_ROWS", 20)
    rows = spark.createDataFrame(pa.Table.from_pylist(steps([{"k": key} for key in range(60)]))).coalesce(2)
    spec = {
        "input": {"filter": "t.v >= 60"},
        "lookups": {
            "t": {"path": saved(tmp_path / "t.csv", [{"k": key, "v": key * 2} for key in range(70)]), "key": "k"}
        },
        "columns": {"state_features": ["x"], "reward": "t.v"},
    }
    result = rlprep.build(spec | {"output": {"path": tmp_path / "out"}, "checks": {"enabled": False}}, rows)
    assert Built(tmp_path / "out", result).column("reward") == list(range(60, 120, 2))
