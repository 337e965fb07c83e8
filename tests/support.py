"""Building small logs, and reading back what was published."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

import rlprep
from rlprep.schemas.manifest import read_manifest
from rlprep.storage import Folder


@dataclass
class Built:
    path: Path
    result: object

    def table(self, name="transitions", split="*"):
        """In stored order."""
        files = sorted(self.path.glob(f"{name}/split={split}/**/*.parquet"))
        return [row for file in files for row in pq.ParquetFile(file).read().to_pylist()]

    @property
    def rows(self):
        return {f"{row['mdp_id']}/{row['sequence_number']}": row for row in self.table()}

    @property
    def manifest(self):
        return read_manifest(Folder(self.path))

    @property
    def features(self):
        return json.loads((self.path / "features.json").read_text())

    def column(self, name):
        """In order of id and number."""
        return [row[name] for row in sorted(self.table(), key=lambda row: (row["mdp_id"], row["sequence_number"]))]


def build(path, data=None, workers=None, date=None, **spec):
    """With any share of rows allowed in quarantine, unless the spec says otherwise."""
    spec["checks"] = {"max_quarantined": 1} | spec.get("checks", {})
    spec["output"] = {"path": path} | spec.get("output", {})
    return Built(Path(path), rlprep.build(spec, data, workers=workers, date=date))


def step(mdp_id, number, action="a", reward=1.0, state=None, **more):
    state = {"x": float(number)} if state is None else state
    return {
        "mdp_id": mdp_id,
        "sequence_number": number,
        "state_features": state,
        "action": action,
        "reward": reward,
    } | more


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def cli(*arguments, cwd=None):
    command = [Path(sys.executable).with_name("rlprep"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)
