import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest

import rlprep
from tests.support import build, step

CODECS = {"zstd": "ZSTD", "lz4": "LZ4_RAW", "snappy": "SNAPPY", "none": "UNCOMPRESSED"}
ROWS = [step(f"e{each // 5}", each % 5, "ab"[each % 2], state={"x": each, f"y{each % 7}": 0.5}) for each in range(300)]
PIXELS = np.random.default_rng(0).integers(256, size=(300, 4, 5, 3), dtype=np.uint8)
ROWS = [row | {"frame": frame} for row, frame in zip(ROWS, PIXELS, strict=True)]


@pytest.fixture(scope="module")
def datasets_by_codec(tmp_path_factory):
    def built(name):
        output = {"compression": name, "tables": ["transitions", "episodes"]}
        return build(tmp_path_factory.mktemp(name), ROWS, output=output, columns={"observations": ["frame"]})

    return {name: built(name) for name in CODECS}


def states(rows):
    return sorted((row["mdp_id"], row["sequence_number"], list(row["state_features"]), row["frame"]) for row in rows)


@pytest.mark.parametrize("name", CODECS)
def test_duckdb_and_the_loader_read_each_codec(datasets_by_codec, name):
    built, expected = datasets_by_codec[name], datasets_by_codec["zstd"].table()
    (path,) = (built.path / "transitions").rglob("*.parquet")
    assert duckdb.sql(f"select distinct compression from parquet_metadata('{path}')").fetchall() == [(CODECS[name],)]
    assert pq.ParquetFile(path).read().to_pylist() == expected
    assert states(duckdb.read_parquet(str(path)).to_arrow_table().to_pylist()) == states(expected)
    (batch,) = rlprep.load(built.path).batches(300, shuffle=False)
    assert batch.state_features.tolist() == [row["state_features"] for row in expected]
    assert (batch.frame == PIXELS[batch.state_features[:, 0].astype(int)]).all() and batch.frame.dtype == np.uint8


@pytest.mark.engine
def test_spark_and_hugging_face_read_each_codec(datasets_by_codec, tmp_path):
    import datasets
    from pyspark.sql import SparkSession

    from rlprep.pipelines.engines.spark_session import local_context

    expected = states(datasets_by_codec["zstd"].table())
    with local_context(1):
        spark = SparkSession.builder.getOrCreate()
        for built in datasets_by_codec.values():
            assert states(spark.read.parquet(str(built.path / "transitions")).collect()) == expected
            frames = spark.read.parquet(str(built.path / "episodes")).collect()
            assert sorted(row["frame"] for row in frames) == sorted(PIXELS.reshape(60, 5, 4, 5, 3).tolist())
            assert states(datasets.load_dataset(str(built.path), cache_dir=str(tmp_path))["train"]) == expected
        spark.stop()
