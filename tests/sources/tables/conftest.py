import pytest

from rlprep.pipelines.sources import parquet
from tests.publishing.conftest import _server, s3  # noqa: F401


@pytest.fixture
def small_splits(monkeypatch):
    monkeypatch.setattr(parquet, "SPLIT_BYTES", 1500)
    monkeypatch.setattr(parquet, "CHUNK_BYTES", 300)
