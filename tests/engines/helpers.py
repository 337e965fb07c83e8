from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

import rlprep
from rlprep.pipelines.sources.base import InputSplit
from tests.support import Built

SPEC = {
    "features": {"normalize": True},
    "splits": {"fractions": {"train": 0.8, "valid": 0.2}},
    "returns": {"gamma": 0.9, "n_step": 3},
    "output": {"tables": ["transitions", "episodes"], "shard_rows": 1500},
}


def build_on(engine, path, logs=None, data=None, date=None, **spec):
    spec["checks"] = {"max_quarantined": 1} | spec.get("checks", {})
    spec["output"] = {"path": path} | spec.get("output", {})
    spec["input"] = ({"path": logs} if logs else {}) | spec.get("input", {})
    return Built(Path(path), rlprep.build(spec, data, engine, date=date))


def contents(built):
    """All that must not depend on the engine. As text, so that NaN equals NaN."""
    run = built.manifest.latest
    tables = {name: list(map(repr, built.table(name))) for name in ("transitions", "episodes")}
    assert tables["transitions"]
    features = (built.path / "features.json").read_text()
    return tables | {"ledger": run.ledger, "quarantine": run.quarantine, "features": features}


def quarantined(built):
    files = [built.path / shard.path for shard in built.manifest.shards if shard.table == "quarantine"]
    rows = [row for file in files for row in pq.ParquetFile(file).read().to_pylist()]
    assert rows
    return sorted(rows, key=repr)


@dataclass(frozen=True)
class Broken(InputSplit):
    def chunks(self, wanted):
        raise ZeroDivisionError("nothing to divide by")
