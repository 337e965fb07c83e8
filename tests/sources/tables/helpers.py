"""Tables made by their own writers, and reading one back through rlprep."""

import json
import struct
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyroaring import BitMap

from rlprep.pipelines.sources.logs import Logs
from rlprep.schemas.spec import Spec

DAYS = ["2026-03-01", "2026-03-02"]
BANDIT = {"sequence_number": None, "state_features": None}


def decisions(numbers, day=DAYS[0]):
    """A bandit log in which each row's reward is its number."""
    rows = [{"mdp_id": f"u{n}", "action": "ab"[n % 2], "reward": float(n), "ds": day} for n in numbers]
    return pa.Table.from_pylist(rows)


def source_of(path, **keys):
    spec = Spec(input={"path": path, **keys})
    return Logs.find(spec).open_steps(spec)


def rows_of(path, **keys):
    chunks = (
        chunk for input_split in source_of(path, **keys).input_splits for chunk in input_split.chunks(lambda _: True)
    )
    return in_order(row for chunk in chunks for row in chunk.rows.to_pylist())


def in_order(rows):
    return sorted(rows, key=repr)


def rewards_of(path, **keys):
    return sorted(row["reward"] for row in rows_of(path, **keys))


def iceberg(folder, schema, *partition_by, location=None, **properties):
    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=str(folder), **properties)
    catalog.create_namespace("db")
    table = catalog.create_table("db.log", schema, location=location or str(folder))
    for name in partition_by:
        with table.update_spec() as update:
            update.add_identity(name)
    return table


def commit_to_delta(folder, *actions):
    """For what only Spark's Delta writer does, as Delta's protocol words it."""
    version = len(list((folder / "_delta_log").glob("*.json")))
    (folder / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def delta_actions(folder, kind):
    lines = (line for log in sorted((folder / "_delta_log").glob("*.json")) for line in log.read_text().splitlines())
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def protocol(*features):
    listed = {"readerFeatures": features, "writerFeatures": features}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **listed}}


def deletion_vector(positions):
    """The framed bitmap that Delta and Iceberg share."""
    body = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(positions).serialize()
    return struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))


def delete_from_delta(folder, add, positions):
    vector, path = deletion_vector(positions), folder / f"deletion_vector_{uuid.uuid4()}.bin"
    path.write_bytes(b"\1" + vector)
    where = {"storageType": "p", "pathOrInlineDv": path.as_uri(), "offset": 1, "sizeInBytes": len(vector) - 8}
    commit_to_delta(
        folder,
        protocol("deletionVectors"),
        {"remove": {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}},
        {"add": add | {"deletionVector": where | {"cardinality": len(positions)}}},
    )


def _commit_deletes(table, path, content, partition, file_format=FileFormat.PARQUET, **more):
    """pyiceberg rewrites files to delete rows, so files of deletes are made here and committed through it."""
    file = DataFile.from_args(
        content=content, file_path=str(path), file_format=file_format, partition=partition, record_count=1,
        file_size_in_bytes=path.stat().st_size, **more,
    )  # fmt: skip
    file.spec_id = table.spec().spec_id
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def delete_positions(table, file, positions):
    path = Path(table.location(), f"{uuid.uuid4()}-deletes.parquet")
    pq.write_table(pa.table({"file_path": [file.file_path] * len(positions), "pos": positions}), path, row_group_size=5)
    _commit_deletes(table, path, DataFileContent.POSITION_DELETES, file.partition)


def delete_by_vector(table, file, positions):
    path, vector = Path(table.location(), f"{uuid.uuid4()}.puffin"), deletion_vector(positions)
    blob = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1, "offset": 4}
    blob |= {"length": len(vector), "properties": {"referenced-data-file": file.file_path}}
    footer = json.dumps({"blobs": [blob]}).encode()
    path.write_bytes(b"PFA1" + vector + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1")
    _commit_deletes(table, path, DataFileContent.POSITION_DELETES, file.partition, FileFormat.PUFFIN)


def delete_keys(table, names, rows, *partition):
    path, schema = Path(table.location(), f"{uuid.uuid4()}-keys.parquet"), table.schema().select(*names)
    pq.write_table(pa.Table.from_pylist(rows, schema_to_pyarrow(schema)), path)
    ids = [schema.find_field(name).field_id for name in names]
    _commit_deletes(table, path, DataFileContent.EQUALITY_DELETES, Record(*partition), equality_ids=ids)
