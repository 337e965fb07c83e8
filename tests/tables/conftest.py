import pytest

from rlprep.pipelines.sources import parquet
from tests.input.conftest import build, write  # noqa: F401
from tests.publishing.conftest import _server, s3  # noqa: F401


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_BYTES", 1500)
    monkeypatch.setattr(parquet, "CHUNK_BYTES", 300)
