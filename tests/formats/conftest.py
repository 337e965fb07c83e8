import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.formats import peers, samples, writers
from tests.formats.fixtures.episodes import episodes
from tests.publishing.conftest import _server, s3  # noqa: F401


@pytest.fixture(scope="session")
def peer():
    def call(name, jobs):
        if not peers.is_installed(name):
            pytest.skip(f"{name} has no environment; run: bash .ci/install-formats.sh")
        return peers.call(name, jobs)

    return call


@pytest.fixture
def small_splits(monkeypatch):
    """Makes a small input span several input splits and chunks."""
    for module in ("sources.episodic.source", "formats.flat_arrays"):
        monkeypatch.setattr(f"rlprep.pipelines.{module}.CHUNK_BYTES", 1500)
    monkeypatch.setattr("rlprep.pipelines.sources.episodic.source.SPLIT_BYTES", 2000)


@pytest.fixture(scope="session")
def own(tmp_path_factory):
    """A folder with the committed fixtures, and a small input in each format that they lack."""
    folder = shutil.copytree(Path(__file__).with_name("fixtures"), tmp_path_factory.mktemp("own") / "sets")
    for name in ("imitation-npz", "imitation-parquet", "d4rl"):
        (folder / name).mkdir()
    writers.write_npz(folder / "imitation-npz" / "demos.npz", episodes())
    table = pa.ipc.open_stream(next((folder / "imitation").glob("*.arrow"))).read_all()
    pq.write_table(table, folder / "imitation-parquet" / "demos.parquet")
    writers.write_hdf5(folder / "d4rl" / "flat.hdf5", samples.d4rl_arrays(episodes()))
    writers.write_games(folder / "textworld")
    return folder
