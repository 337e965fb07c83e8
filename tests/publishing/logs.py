"""Small datasets whose rewards say which build made them."""

import pyarrow.dataset as ds

import rlprep
from rlprep.pipelines.engines.local import LocalEngine
from rlprep.pipelines.publishing.mirror import mirror_differences
from rlprep.schemas.manifest import list_versions, manifest_path, read_manifest
from rlprep.storage import Folder

STEPS = 3


def rows(mark, episodes=8):
    return [
        {
            "mdp_id": f"e{episode}",
            "sequence_number": step,
            "state_features": {"x": 1.0 * step, f"mark{mark}": 1.0},
            "action": "ab"[(episode + step) % 2],
            "reward": 1.0 * mark,
        }
        for episode in range(episodes)
        for step in range(STEPS)
    ]


def spec(out, **keys):
    output = {"path": str(out), "shard_rows": 12, "keep_versions": 2, **keys.pop("output", {})}
    return {"output": output, "checks": {"enabled": False}, **keys}


def build(out, mark, engine="local", **keys):
    return rlprep.build(spec(out, **keys), rows(mark), engine)


def loaded(out, version=None):
    """The mark of the one whole build that the loader sees."""
    data = rlprep.load(out, version=version)
    table = data.to_arrow()
    (mark,) = set(table["reward"].to_pylist())
    assert keys(table) == sorted((row["mdp_id"], row["sequence_number"]) for row in rows(mark))
    assert data.transform([{f"mark{mark:.0f}": 7}]).tolist() == [[7, 0]]
    return mark


def keys(table):
    return sorted(zip(table["mdp_id"].to_pylist(), table["sequence_number"].to_pylist(), strict=True))


def assert_settled(out, mark):
    """The loader and the mirror hold this build, and there is no file that a kept version does not need."""
    folder = Folder(out)
    assert loaded(out) == mark
    mirrored = ds.dataset(folder.path("transitions"), filesystem=folder.filesystem).to_table()
    assert mirrored["reward"].to_pylist() == [mark] * len(rows(mark))
    assert mirror_differences(folder, read_manifest(folder)) == ([], {}, {})
    needed = {"README.md", "features.json", *(name for name in folder.files("transitions") if "/part-" in name)}
    for version in list_versions(folder):
        needed |= {manifest_path(version), *read_manifest(folder, version).paths()}
    assert set(folder.files()) - {"_versions/.lock"} == needed


class Interrupted(LocalEngine):
    """Does something else between a build's tasks and its commit."""

    def __init__(self, meanwhile):
        super().__init__(1)
        self._meanwhile = meanwhile

    def run(self, work, progress):
        outcome = super().run(work, progress)
        self._meanwhile()
        return outcome
