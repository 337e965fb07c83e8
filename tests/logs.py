"""One small log, and ways to write and to build it."""

import csv
import io
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep.errors import InputError
from rlprep.schemas.manifest import read_manifest
from rlprep.storage import Folder


def step(mdp_id="e", number=0, state=None, action="up", reward=1.0, **more):
    state = {"x": 0.5} if state is None else state
    keys = {"mdp_id": mdp_id, "sequence_number": number}
    return keys | {"state_features": state, "action": action, "reward": reward} | more


ROWS = [
    step("007", 0, {"x": 0.5, "y": 2.0}, "up", 1.5, possible_actions=["up", "down"], terminated=False),
    step("007", 1, {"x": 1.25}, "down", -2.25, possible_actions=["down"], terminated=True),
    step("7", 0, {"y": -3.0}, "down", 0.0, possible_actions=["up", "down"], terminated=False),
    step("7", 1, {"x": 4.0, "y": 0.0}, "up", 1234.5, possible_actions=["up", "down"], terminated=True),
]
FLAT = {"mdp_id": None, "state_features": ["x"]}


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n"} | dialect)
    writer.writeheader()
    for row in rows:
        writer.writerow({key: json.dumps(cell) if isinstance(cell, dict | list) else cell for key, cell in row.items()})
    return text.getvalue()


def refused(match):
    return pytest.raises(InputError, match=f"(?s){match}")


class Built:
    def __init__(self, source, folder, sections):
        is_path = isinstance(source, Path | str) or (
            isinstance(source, list) and source and isinstance(source[0], Path)
        )
        spec = {"output": {"path": folder}, "checks": {"max_quarantined": 1}}
        spec["input"] = {"path": source} if is_path else {}
        for name, keys in sections.items():
            spec[name] = spec.get(name, {}) | keys
        result = rlprep.build(spec, data=None if is_path else source, workers=1)
        self.folder, self.manifest = folder, read_manifest(Folder(folder))
        self.ledger, self.notices = result.ledger, "\n".join(result.notices)
        self.features, self.actions = self.manifest.features, self.manifest.actions

    def read(self, table):
        shards = self.manifest.shards_of(table)
        return [row for shard in shards for row in pq.ParquetFile(self.folder / shard.path).read().to_pylist()]

    @property
    def rows(self):
        return sorted(self.read("transitions"), key=lambda row: (row["mdp_id"], row["sequence_number"]))

    @property
    def faults(self):
        return [(row["reason"], row["position"]) for row in self.read("quarantine") if row["at_fault"]]

    def __getitem__(self, name):
        return [row[name] for row in self.rows]

    def type_of(self, name):
        return pq.read_schema(self.folder / self.manifest.shards_of("transitions")[0].path).field(name).type
