"""Searches every file of a dataset, both as bytes and decoded."""

import html
import json

import pyarrow as pa
import pyarrow.parquet as pq

from rlprep.pipelines.incremental.days import stale_days
from rlprep.pipelines.publishing.mirror import mirror_differences
from rlprep.schemas.manifest import read_manifest
from rlprep.storage import Folder


def decoded(name, data):
    if ".parquet" in name or ".arrow" in name:
        try:
            read = pq.ParquetFile(pa.py_buffer(data)).read if ".parquet" in name else pa.ipc.open_stream(data).read_all
            table = read()
        except (pa.ArrowInvalid, OSError):
            assert name.endswith(".draft"), name
            return ""
        return json.dumps([table.to_pydict(), str(table.schema.metadata)], default=str, ensure_ascii=False)
    if name.endswith(".json"):
        return json.dumps(json.loads(data), ensure_ascii=False)
    return html.unescape(data.decode(errors="replace")).replace("\\", "")


def traces(path, *values):
    """The files that hold one of the values, in their name or their content."""
    folder, found = Folder(path), []
    for name in folder.files():
        data = folder.read(name)
        text = name + decoded(name, data)
        if any(value in text or value.encode() in data for value in values):
            found.append(name)
    return found


def kinds(names):
    """Where these files lie, such as carry/steps or report.html."""
    parts = (name.split("/") for name in names)
    return {"/".join(each[2:4]) if len(each) > 4 else each[0] if "=" in "".join(each) else each[-1] for each in parts}


def assert_whole(path):
    """The counts agree with the files, as `rlprep check` demands, and the mirror is fresh."""
    folder = Folder(path)
    manifest = read_manifest(folder)
    assert mirror_differences(folder, manifest) == ([], {}, {})
    assert not stale_days(manifest)
    assert all(folder.info(name).is_file for name in manifest.paths())
    for run in manifest.runs:
        rows = {}
        for shard in (each for each in manifest.shards if each.day == run.day):
            key = shard.table if shard.table != "quarantine" else shard.split
            if shard.table == "episodes":
                rows[key] = rows.get(key, 0) + sum(pq.read_table(folder.open(shard.path))["length"].to_pylist())
            else:
                rows[key] = rows.get(key, 0) + shard.rows
        for ledger in filter(None, (run.ledger, run.reward_ledger, *run.reward_ledgers)):
            assert sum(ledger.values()) == 2 * (ledger["read"] + ledger["carried_in"])
            assert min(ledger.values()) >= 0
        assert rows.get("steps", 0) == run.ledger["quarantined"] == sum(run.quarantine.values())
        assert sum(run.transitions.values()) == run.ledger["published"]
        if "transitions" in manifest.schemas:
            assert rows.get("transitions", 0) == run.ledger["published"]
        if "episodes" in manifest.schemas:
            assert rows.get("episodes", 0) == run.ledger["published"] + run.ledger["no_next_state"]
