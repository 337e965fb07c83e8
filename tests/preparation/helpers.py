"""Writes rows in each format, and builds them without the slow checks."""

import pyarrow as pa
import pyarrow.parquet as pq

from rlprep.pipelines.sources import lines, parquet
from tests import support
from tests.logs import as_csv, as_lines

FORMATS = ("parquet", "jsonl", "csv")


def saved(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    names = dict.fromkeys(name for row in rows for name in row)
    full = [names | row for row in rows]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(full), path, row_group_size=16)
    else:
        path.write_text(as_csv(full) if path.suffix == ".csv" else as_lines(rows))
    return path


def steps(rows):
    """Make each row an episode of one step, in the order of their ids."""
    return [
        {"mdp_id": f"e{at:04}", "sequence_number": 0, "x": 1.5, "action": "a", "reward": 1.0} | row
        for at, row in enumerate(rows)
    ]


def built(folder, log, workers=1, date=None, **spec):
    spec["checks"] = {"enabled": False} | spec.get("checks", {})
    spec["columns"] = {"state_features": ["x"]} | spec.get("columns", {})
    is_data = isinstance(log, list | pa.Table)
    spec["input"] = ({} if is_data else {"path": log}) | spec.get("input", {})
    return support.build(folder / "out", log if is_data else None, workers, date, **spec)


def small_chunks(monkeypatch, size=2000):
    """Make the sample see only a file's first rows."""
    monkeypatch.setattr(lines, "_BLOCK_BYTES", size)
    monkeypatch.setattr(parquet, "CHUNK_BYTES", size // 2)


def said(result):
    return "\n".join(result.result.notices)
