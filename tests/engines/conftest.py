import pytest
from pyspark.sql import SparkSession

from rlprep.jobs.demo.logs import write_logs
from rlprep.pipelines.engines.spark_session import local_context
from rlprep.pipelines.planning import sizing


@pytest.fixture(scope="module")
def spark():
    """A session of the caller's. It ends with the module, so that other tests can start their own."""
    with local_context(2, attempts=2):
        session = SparkSession.builder.getOrCreate()
        yield session
        session.stop()


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    """About 4,000 rows over two days: out of order, partly repeated, and partly wrong."""
    folder = tmp_path_factory.mktemp("logs")
    write_logs(folder, episodes=400, days=2)
    with min(folder.rglob("*.jsonl")).open("a") as file:
        file.write("{cut off\n")
    return folder


@pytest.fixture
def small_buckets(monkeypatch):
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 150_000)
