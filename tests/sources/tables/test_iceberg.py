"""Iceberg tables give their live rows."""

import gzip
import random
import shutil
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.transforms import DayTransform
from pyiceberg.types import DoubleType, LongType

from tests.logs import refused
from tests.sources.tables.helpers import (
    DAYS,
    decisions,
    delete_by_vector,
    delete_keys,
    delete_positions,
    iceberg,
    in_order,
    rewards_of,
    rows_of,
    source_of,
)  # fmt: skip
from tests.sources.tables.test_delta import RICH

SCHEMA = decisions([0]).schema


def test_nested_types_and_partition_values(tmp_path):
    table = iceberg(tmp_path / "a table", RICH.schema, "city", "day", "flag", "cost")
    table.append(RICH)
    assert rows_of(tmp_path / "a table") == in_order(table.scan().to_arrow().to_pylist())
    assert [row["n"] for row in rows_of(next(tmp_path.rglob("city=a*")))] == [1]
    assert [row["n"] for row in rows_of(tmp_path / "a table" / "day=2026-03-02")] == [2]
    assert [row["n"] for row in rows_of(tmp_path / "a table" / "data" / "flag=true")] == [1]


def test_uuids_are_read_as_text(tmp_path):
    ids = [uuid.UUID(int=0xAB << 100), None, uuid.UUID(int=2**128 - 2)]
    rows = pa.table({"a": [0, 1, 2], "id": pa.array([each and each.bytes for each in ids], pa.uuid())})
    iceberg(tmp_path, rows.schema).append(rows)
    assert [row["id"] for row in rows_of(tmp_path)] == [each and str(each) for each in ids]


def test_schema_changes_and_snapshots(tmp_path):
    first = pa.table({"a": pa.array([1, 5], pa.int32()), "b": [2, 6], "c": [0.5, 1], "s": [{"x": 3, "y": 4}] * 2})
    table = iceberg(tmp_path, first.schema)
    table.append(first)
    old = table.current_snapshot().snapshot_id
    table.delete("a = 5")
    table.update_schema().rename_column("a", "z").rename_column("s.x", "w").delete_column("c").commit()
    table.update_schema().rename_column("b", "a").update_column("z", LongType()).add_column("c", DoubleType()).commit()
    table.update_schema().add_column("d", LongType(), default_value=7).add_column(("s", "x"), LongType()).commit()
    want = [{"z": 1, "a": 2, "s": {"w": 3, "y": 4, "x": None}, "c": None, "d": 7}]
    assert rows_of(tmp_path) == want == table.scan().to_arrow().to_pylist()
    assert rows_of(tmp_path, version=old) == first.to_pylist()
    with refused(f"has no snapshot 1.*\n.*{old}"):
        rows_of(tmp_path, version=1)


@pytest.mark.parametrize("delete", [delete_positions, delete_by_vector])
def test_position_deletes_across_splits(tmp_path, small_splits, delete):
    table = iceberg(tmp_path, SCHEMA, "ds")
    table.transaction().set_properties({"write.parquet.row-group-limit": "90"}).commit_transaction()
    table.append(decisions(range(600)))
    (task,) = table.scan().plan_files()
    table.append(decisions(range(600, 610)))
    gone = random.Random(0).sample(range(600), 60)
    delete(table, task.file, sorted(gone[:30]))
    delete(table, task.file, sorted(gone[30:]))
    assert len(source_of(tmp_path).input_splits) > 2
    assert rewards_of(tmp_path) == sorted(set(range(610)) - set(gone))
    assert rows_of(tmp_path) == in_order(table.scan().to_arrow().to_pylist())


def test_equality_deletes_reach_only_older_rows_of_their_partition(tmp_path):
    table = iceberg(tmp_path, SCHEMA, "ds")
    table.append(pa.concat_tables([decisions([1, 2, 3], day) for day in DAYS]))
    delete_keys(table, ["mdp_id"], [{"mdp_id": "u1"}, {"mdp_id": "u2"}], DAYS[0])
    table.append(decisions([2]))
    assert [rewards_of(tmp_path / f"ds={day}") for day in DAYS] == [[2, 3], [1, 2, 3]]
    table.update_spec().remove_field("ds").commit()
    delete_keys(table, ["mdp_id"], [{"mdp_id": "u3"}])
    table.update_schema().delete_column("mdp_id").commit()
    assert rewards_of(tmp_path) == [1, 2, 2]


def test_equality_deletes_on_several_keys_with_nulls(tmp_path, small_splits):
    rng = random.Random(0)

    def keys():
        return {"a": rng.choice([None, 1, 2, 3]), "b": rng.choice([None, "x", "y"]), "s": {"k": rng.randrange(3)}}

    rows, deleted = [keys() | {"reward": n} for n in range(300)], [keys() for _ in range(14)]
    table = iceberg(tmp_path, pa.Table.from_pylist(rows).schema)
    table.append(pa.Table.from_pylist(rows))
    for part in (deleted[:7], deleted[7:]):
        delete_keys(table, ["a", "b", "s.k"], part)
    want = [row["reward"] for row in rows if {name: row[name] for name in "abs"} not in deleted]
    assert 100 < len(want) < 250
    chunks = (
        chunk for input_split in source_of(tmp_path).input_splits for chunk in input_split.chunks("reward".__eq__)
    )
    assert [reward for chunk in chunks for reward in chunk.rows["reward"].to_pylist()] == want


def test_files_taken_over_from_elsewhere_are_read_by_their_mapped_names(tmp_path):
    pq.write_table(decisions([1]), tmp_path / "old.parquet")
    table = iceberg(tmp_path / "log", SCHEMA, "ds")
    table.add_files([str(tmp_path / "old.parquet")])
    table.update_schema().rename_column("action", "arm").commit()
    pq.write_table(decisions([1]).drop_columns("ds"), tmp_path / "old.parquet")  # as a Hive table's files are
    assert rows_of(tmp_path / "log") == [{"mdp_id": "u1", "arm": "b", "reward": 1, "ds": DAYS[0]}]
    table.transaction().remove_properties("schema.name-mapping.default").commit_transaction()
    with refused("no field ids"):
        rows_of(tmp_path / "log")


def test_a_hidden_partition_and_files_from_before_it(tmp_path):
    rows = pa.table({"reward": [1, 2], "at": [datetime(2026, 3, day, 23, tzinfo=UTC) for day in (1, 2)]})
    table = iceberg(tmp_path, rows.schema)
    table.append(rows)
    table.update_spec().add_field("at", DayTransform()).commit()
    with refused('is not partitioned by "at_day"'):
        rows_of(tmp_path / "at_day=2026-03-02")
    table.overwrite(rows)
    assert rewards_of(tmp_path / "at_day=2026-03-02") == [2]


def test_which_metadata_file_is_read(tmp_path):
    table, hint = iceberg(tmp_path, SCHEMA), tmp_path / "metadata" / "version-hint.text"
    table.append(decisions([1]))
    older = Path(table.metadata_location)
    table.append(decisions([2]))
    newer = Path(table.metadata_location)
    assert (rewards_of(tmp_path), rewards_of(older)) == ([1, 2], [1])
    assert (
        f"no version hint, so it is read at its highest-numbered metadata file, {newer.name}"
        in (source_of(tmp_path).notices[0])
    )
    for text in ("1\n", older.name, older.name.partition(".")[0]):
        hint.write_text(text)
        assert rewards_of(tmp_path) == [1]
        assert "there are later metadata files" in source_of(tmp_path).notices[0]
    hint.write_text("7")
    with refused("no such metadata file"):
        rows_of(tmp_path)
    hint.unlink()
    shutil.copy(older, newer.with_name("00002-lost-the-race.metadata.json"))
    with refused("several metadata files of one number"):
        rows_of(tmp_path)
    shutil.copy(older, newer.with_name("v9.metadata.json"))
    newer.with_name("v10.gz.metadata.json").write_bytes(gzip.compress(newer.read_bytes()))
    assert rewards_of(tmp_path) == [1, 2]
    newer.with_name("v11.metadata.json").write_text("{")
    with refused("cannot read the Iceberg table"):
        rows_of(tmp_path)


def test_a_moved_table_is_read_where_it_is(tmp_path):
    table = iceberg(tmp_path / "old", SCHEMA)
    table.append(decisions([1, 2]))
    delete_positions(table, table.scan().plan_files()[0].file, [0])
    (tmp_path / "old").rename(tmp_path / "new")
    assert rewards_of(tmp_path / "new") == [2]
