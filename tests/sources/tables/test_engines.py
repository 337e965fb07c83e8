"""Tables on every engine and on S3, and the sink of a real Spark stream."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake

from rlprep.storage import Folder
from tests.engines.conftest import spark  # noqa: F401
from tests.engines.helpers import build_on
from tests.logs import refused
from tests.sources.tables.helpers import (
    BANDIT,
    DAYS,
    decisions,
    delete_from_delta,
    delete_keys,
    delta_actions,
    iceberg,
    rewards_of,
    source_of,
)  # fmt: skip

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("engine", ["spark", "beam"])
def test_every_engine_reads_live_rows_in_splits(request, tmp_path, small_splits, engine):
    if engine == "spark":
        request.getfixturevalue("spark")
    delta = tmp_path / "lake" / "delta"
    write_deltalake(delta, decisions(range(600)), writer_properties=WriterProperties(max_row_group_size=90))
    delete_from_delta(delta, *delta_actions(delta, "add"), range(0, 600, 3))
    table = iceberg(tmp_path / "lake" / "iceberg", decisions([0]).schema, "ds")
    table.append(decisions(range(600, 900)))
    delete_keys(table, ["mdp_id"], [{"mdp_id": f"u{n}"} for n in range(600, 900, 3)], DAYS[0])
    built = build_on(engine, tmp_path / "out", tmp_path / "lake", columns=BANDIT)
    assert sorted(built.column("reward")) == [n for n in range(900) if n % 3]


@pytest.mark.parametrize("kind", ["parquet", "json"])
def test_the_sink_of_a_spark_stream(spark, tmp_path, build, kind):  # noqa: F811
    spark.conf.set("spark.sql.streaming.fileSink.log.compactInterval", "3")
    (tmp_path / "in").mkdir()
    for number in range(5):
        pq.write_table(decisions([number], f"day {number % 2}%"), tmp_path / "in" / f"{number}.parquet")
    schema, sink = "mdp_id string, action string, reward double, ds string", tmp_path / "the sink"
    stream = spark.readStream.schema(schema).option("maxFilesPerTrigger", 1).parquet(str(tmp_path / "in"))
    writer = stream.writeStream.format(kind).partitionBy("ds").option("checkpointLocation", str(tmp_path / "state"))
    writer.trigger(availableNow=True).start(str(sink)).awaitTermination()
    part = next(sink.glob("*/part-*"))
    shutil.copy(part, part.with_name(f"part-aborted.{kind}"))
    for name in "01":  # as Spark removes them in time
        (sink / "_spark_metadata" / name).unlink()
    want = sorted((row.reward, row.ds) for row in spark.read.format(kind).load(str(sink)).collect())
    assert len(want) == 5
    for path in (sink, sink / "*" / "part-*", shutil.copytree(sink, tmp_path / "copy")):
        built = build(path, columns=BANDIT | {"keep": "ds"})
        assert list(zip(built["reward"], built["ds"], strict=True)) == want
        assert "has not committed" in built.notices
    assert build(sink / "ds=day 1%25", columns=BANDIT)["reward"] == [1, 3]
    (sink / "_spark_metadata" / "3").unlink()
    with refused("lacks batch 3"):
        build(sink)


def test_tables_on_s3(s3, tmp_path, build):
    rows = pa.concat_tables([decisions([1, 2], DAYS[0]), decisions([3], "a b%")])
    options = {"allow_http": "true"}
    write_deltalake(f"{s3.uri}/lake/delta", rows, partition_by="ds", storage_options=options)
    DeltaTable(f"{s3.uri}/lake/delta", storage_options=options).delete("reward = 2")
    table = iceberg(tmp_path, rows.schema, "ds", location=f"{s3.uri}/lake/iceberg", **{"s3.endpoint": s3.endpoint})
    table.append(rows)
    table.delete("reward = 2")
    for kind in ("delta", "iceberg"):
        assert build(f"{s3.uri}/lake/{kind}", columns=BANDIT)["reward"] == [1, 3]
        assert rewards_of(f"{s3.uri}/lake/{kind}/ds={DAYS[0]}") == [1]
    assert rewards_of(f"{s3.uri}/lake") == [1, 1, 3, 3]


def test_a_deletion_vector_on_s3(s3, corpus):
    folder, copy = corpus / "tables" / "deletion_vector", Folder(f"{s3.uri}/a table")
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        copy.write(str(file.relative_to(folder)), file.read_bytes())
    (chunk,) = source_of(copy.location).input_splits[0].chunks(bool)
    assert chunk.rows["value"].to_pylist() == list(range(1, 9))
    s3.meddle = lambda request, _: request.path.endswith(".json") and s3.refusal(400, "ExpiredToken")
    with pytest.raises(OSError, match=r"ExpiredToken|400"):  # which is exit 3, not bad input
        source_of(copy.location)


def test_logs_on_s3_need_no_right_to_look_above_them(s3, build):
    s3.client.put_object(Bucket=s3.bucket, Key="team/logs/a.csv", Body=b"mdp_id,action,reward\nu,a,1\n")
    s3.meddle = lambda request, _: (
        request.path.count("/") + len(request.query_string) > 1
        and "team/logs" not in request.path + request.args.get("prefix", "")
        and s3.refusal(403, "AccessDenied")
    )
    assert build(f"{s3.uri}/team/logs", columns=BANDIT)["reward"] == [1]
