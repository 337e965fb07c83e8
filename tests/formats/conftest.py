import pytest

from tests.formats import peers
from tests.publishing.conftest import _server, s3  # noqa: F401


@pytest.fixture(scope="session")
def peer():
    def call(name, jobs):
        if not peers.is_installed(name):
            pytest.skip(f"{name} has no environment; run: bash .ci/install-formats.sh")
        return peers.call(name, jobs)

    return call


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a small input span several pieces and chunks."""
    for module in ("source", "d4rl"):
        monkeypatch.setattr(f"rlprep.pipelines.sources.episodic.{module}.CHUNK_BYTES", 1500)
    monkeypatch.setattr("rlprep.pipelines.sources.episodic.source.PIECE_BYTES", 2000)
