"""Delta tables give the rows that `deltalake` itself reads."""

import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake

from tests.logs import refused
from tests.sources.tables.helpers import (
    BANDIT,
    commit_to_delta,
    decisions,
    delete_from_delta,
    delta_actions,
    in_order,
    protocol,
    rewards_of,
    rows_of,
    source_of,
)  # fmt: skip

RICH = pa.table(
    {
        "n": [1, 2, 3],
        "user": [{"age": 3, "tags": ["x"]}, None, {"age": None, "tags": None}],
        "items": [[{"price": 1.5}, None], None, []],
        "scores": pa.array([{"a": {"v": 1}}, None, {}], pa.map_(pa.string(), pa.struct({"v": pa.int64()}))),
        "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "city": ["a b/%:é=", None, "007"],
        "day": [date(2026, 3, 1), date(2026, 3, 2), None],
        "at": pa.array([datetime(2026, 3, 1, 5, tzinfo=UTC)] * 3, pa.timestamp("us", "UTC")),
        "flag": [True, False, None],
        "cost": [Decimal("1.50"), None, Decimal("2.00")],
    }
)


def as_its_owner_reads(folder):
    return in_order(pa.table(DeltaTable(folder).scan()).to_pylist())


@pytest.mark.parametrize("name", ["rewritten", "deletion_vector", "partitioned"])
def test_tables_that_spark_wrote(corpus, name):
    want = json.loads((corpus / "tables" / "expected.json").read_text())[name]
    rows = rows_of(corpus / "tables" / name)
    assert sorted(tuple(row[column] for column in want) for row in rows) == list(zip(*want.values(), strict=True))


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_nested_types_and_partition_values(tmp_path, mapping):
    folder, mapped = tmp_path / "a table é", {"delta.columnMapping.mode": mapping}
    write_deltalake(folder, RICH, partition_by=["city", "day", "at", "flag", "cost"], configuration=mapped)
    assert rows_of(folder) == RICH.to_pylist()
    assert [row["n"] for row in rows_of(folder / "day=2026-03-02")] == [2]
    assert [row["n"] for row in rows_of(folder / "flag=true" / "city=a b%2F%25%3A%C3%A9%3D")] == [1]


def test_deletes_updates_added_columns_and_versions(tmp_path):
    write_deltalake(tmp_path, decisions(range(4)))
    DeltaTable(tmp_path).delete("reward = 1")
    DeltaTable(tmp_path).update({"reward": "20"}, predicate="reward = 2")
    DeltaTable(tmp_path).create_checkpoint()
    write_deltalake(tmp_path, decisions([9]).append_column("new", [[7]]), mode="append", schema_mode="merge")
    assert rows_of(tmp_path) == as_its_owner_reads(tmp_path)
    assert [rewards_of(tmp_path, version=v) for v in (0, 1, None)] == [[0, 1, 2, 3], [0, 2, 3], [0, 3, 9, 20]]
    with refused("at version 9.*\n.*input.version"):
        rows_of(tmp_path, version=9)
    DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with refused("does not exist, though the table.*\n.*vacuumed"):
        rows_of(tmp_path, version=0)


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_columns_that_swapped_names(tmp_path, mapping):
    rows = pa.table({"a": [1], "b": [2], "s": [{"a": 3, "b": 4}]})
    write_deltalake(tmp_path, rows, configuration={"delta.columnMapping.mode": mapping})
    (metadata,) = delta_actions(tmp_path, "metaData")
    schema = json.loads(metadata["schemaString"])
    for fields in (schema["fields"], schema["fields"][2]["type"]["fields"]):
        fields[0]["name"], fields[1]["name"] = "b", "a"
    commit_to_delta(tmp_path, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    assert rows_of(tmp_path) == [{"a": 2, "b": 1, "s": {"a": 4, "b": 3}}] == as_its_owner_reads(tmp_path)


def test_deletion_vectors_across_splits_and_chunks(tmp_path, small_splits, build):
    folder, gone = tmp_path / "log", sorted(random.Random(0).sample(range(500), 200))
    rows = decisions(range(600), "a b%")
    write_deltalake(folder, rows, partition_by="ds", writer_properties=WriterProperties(max_row_group_size=90))
    delete_from_delta(folder, *delta_actions(folder, "add"), gone)
    (tmp_path / "link").symlink_to(folder)
    assert len(source_of(folder).input_splits) > 3
    assert rows_of(folder) == rows_of(tmp_path / "link") == as_its_owner_reads(folder)
    built = build(folder, columns=BANDIT)
    assert (sorted(built["reward"]), built.ledger["read"]) == (sorted(set(range(600)) - set(gone)), 400)


def test_old_files_take_the_tables_types(tmp_path):
    times = pa.array([datetime(9999, 12, 31, tzinfo=UTC)], pa.timestamp("us", "UTC"))
    write_deltalake(tmp_path, pa.table({"n": [1], "at": times}))
    old = pa.table({"N": pa.array([1], pa.int8()), "at": times})
    pq.write_table(old, *tmp_path.glob("*.parquet"), use_deprecated_int96_timestamps=True, store_schema=False)
    (chunk,) = source_of(tmp_path).input_splits[0].chunks(bool)
    assert chunk.rows == pa.table({"n": [1], "at": times})


def test_a_shallow_clone_reads_the_files_of_its_origin(tmp_path):
    write_deltalake(tmp_path / "the origin", decisions([1]))
    write_deltalake(tmp_path / "clone", decisions([2]))
    (add,) = delta_actions(tmp_path / "the origin", "add")
    commit_to_delta(tmp_path / "clone", {"add": add | {"path": (tmp_path / "the origin" / add["path"]).as_uri()}})
    assert rewards_of(tmp_path / "clone") == rewards_of(tmp_path / "clone" / "*.parquet") == [1, 2]


def test_a_variant_column_is_left_out_by_name(tmp_path):
    write_deltalake(tmp_path, decisions([1]))
    (metadata,) = delta_actions(tmp_path, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"].append({"name": "payload", "type": "variant", "nullable": True, "metadata": {}})
    commit_to_delta(tmp_path, protocol("variantType"), {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    assert rows_of(tmp_path) == decisions([1]).to_pylist()
    assert source_of(tmp_path).notices[-1].endswith("payload")


@pytest.mark.parametrize("feature", ["fromTheFuture", "catalogManaged"])
def test_an_unknown_reader_feature_is_named(tmp_path, feature):
    write_deltalake(tmp_path, decisions([1]))
    commit_to_delta(tmp_path, protocol(feature))
    with refused(feature):
        rows_of(tmp_path)
