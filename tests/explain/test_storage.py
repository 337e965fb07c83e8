import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from tests.publishing.conftest import _server, s3  # noqa: F401
from tests.support import step


@pytest.mark.engine
def test_why_and_diff_only_read_from_s3(s3, tmp_path):  # noqa: F811
    spec = {"input": {"path": f"{s3.uri}/logs"}, "output": {"path": f"{s3.uri}/data"}, "checks": {"enabled": False}}
    for reward in (1.0, 2.0):
        rows = [step("A", 0, reward=reward), step("A", 1, None, None), step("B", 0)]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "log.parquet")
        s3.client.upload_file(str(tmp_path / "log.parquet"), s3.bucket, "logs/log.parquet")
        rlprep.build(spec, workers=1)
    s3.requests.clear()

    found = rlprep.why(f"{s3.uri}/data", "A")
    assert [(row["file"], row["position"], row["outcome"]) for row in found.steps] == [
        (f"{s3.uri}/logs/log.parquet", 1, "published"),
        (f"{s3.uri}/logs/log.parquet", 2, "closing"),
    ]
    assert found.notices == []
    difference = rlprep.diff(f"{s3.uri}/data@1", f"{s3.uri}/data")
    assert (difference.changed, difference.unchanged) == (1, 1)
    assert difference.examples["changed"][0]["values"]["reward"] == {"before": 1, "after": 2}
    assert {request.method for request in s3.requests} <= {"GET", "HEAD"}
