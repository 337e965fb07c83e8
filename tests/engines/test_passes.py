"""Builds that need passes, or that cut streams, give one dataset on every engine."""

import pytest

import rlprep
from rlprep.pipelines.planning.specs import load_spec
from rlprep.pipelines.sources import lines
from tests.engines.helpers import build_on, contents
from tests.support import Built

pytestmark = pytest.mark.engine
BY_ROW = {
    "columns": {"mdp_id": "_file", "sequence_number": "_row", "state_features": ["x"], "terminated": "done"},
    "episodes": {"cut": {"flags": True}, "autoreset": True},
    "checks": {"enabled": False},
}


@pytest.mark.parametrize("engine", ["spark", "beam"])
def test_the_shop(spark, shop, tmp_path, small_buckets, engine):
    def on(name):
        spec = load_spec(shop / "spec.yaml", [("output.path", tmp_path / name), ("checks.enabled", False)])
        built = Built(tmp_path / name, rlprep.build(spec, engine=name))
        return contents(built), built.manifest.latest.reward_ledgers

    assert on(engine) == on("local")


@pytest.mark.parametrize("engine", ["spark", "beam"])
def test_a_stream_in_a_file_that_tasks_share(spark, tmp_path, monkeypatch, engine):
    log = tmp_path / "log.csv"
    log.write_text("x,action,reward,done\n" + "".join(f"{n},a,1,{n % 9 == 7}\n" for n in range(900)))
    whole = build_on("local", tmp_path / "whole", log, **BY_ROW)
    monkeypatch.setattr(lines, "SPLIT_BYTES", 5000)
    assert contents(build_on(engine, tmp_path / engine, log, **BY_ROW)) == contents(whole)


def test_a_frame_is_numbered_through_its_partitions(spark, tmp_path):
    frame = spark.range(0, 90, numPartitions=3).selectExpr(
        "id as x", "'a' as action", "1 as reward", "id % 9 = 7 as done"
    )
    built = build_on("spark", tmp_path, data=frame, **BY_ROW)
    found = {(row["mdp_id"], row["sequence_number"], *row["state_features"]) for row in built.table()}
    assert found == {(f"data#{n - n % 9}", n, n) for n in range(90) if n % 9 != 8}
