"""Named formats and unnested records give one dataset on every engine."""

import pytest

from tests.engines.helpers import build_on, contents

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("engine", ["spark", "beam"])
def test_named_formats(spark, tmp_path, corpus, engine):
    names = ["dsjson/simulated_shop", "rllib/json_pendulum_lz4", "rllib/parquet_cartpole_lz4"]
    for name in [*names, "rllib/parquet_cartpole_episodes"][:: 1 if engine == "beam" else 2]:
        there, local = (build_on(each, tmp_path / name / each, corpus / name / "data") for each in (engine, "local"))
        assert contents(there) == contents(local)


def test_a_frame_of_episodes(spark, tmp_path):
    records = [(f"e{number}", [0.5, 1.5, number + 0.0], ["a", "b"], [1.0, 2.0]) for number in range(6)]
    frame = spark.createDataFrame(records, "id string, obs array<double>, action array<string>, reward array<double>")
    roles = {"mdp_id": "id", "sequence_number": "t", "state_features": ["obs"]}
    frame = frame.selectExpr("*", "array(0, 1, 2) as t")
    built = build_on("spark", tmp_path, data=frame, input={"unnest": ["t", "obs", "action", "reward"]}, columns=roles)
    assert (built.column("reward"), built.column("next_state_features")[-1]) == ([1, 2] * 6, [5])
    assert built.result.ledger["closing"] == 6
