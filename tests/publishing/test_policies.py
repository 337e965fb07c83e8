"""Buckets with real policies, on MinIO: keys that reach one prefix alone, and a public bucket with no keys."""

import json
import os
import socket
import subprocess
import time
import uuid

import pytest

import rlprep
from rlprep.jobs.demo.logs import write_logs
from rlprep.storage import Folder
from tests.formats.peers import PEERS
from tests.publishing.logs import assert_settled, loaded, rows, spec

pytestmark = pytest.mark.engine
DAYS = "2026-03-01..2026-03-02"
ROOT = {"aws_access_key_id": "the-owner", "aws_secret_access_key": "the-secret"}


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    if not (program := PEERS / "minio/bin/minio").exists():
        pytest.skip("MinIO is not installed: run .ci/install-minio.sh")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    home = tmp_path_factory.mktemp("minio")
    settings = {"MINIO_ROOT_USER": "the-owner", "MINIO_ROOT_PASSWORD": "the-secret", "HOME": str(home)}
    offline = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", home / "data"]
    with subprocess.Popen(command, env=settings | offline, stdout=subprocess.DEVNULL) as server:
        for _ in range(600):
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
        server.kill()


class Bucket:
    def __init__(self, endpoint, monkeypatch):
        import boto3

        self._monkeypatch, self.name = monkeypatch, f"b{uuid.uuid4().hex}"
        self.s3, self._sts = (boto3.client(each, "us-east-1", endpoint_url=endpoint, **ROOT) for each in ("s3", "sts"))
        self.s3.create_bucket(Bucket=self.name)
        self.uri, self._arn = f"s3://{self.name}", f"arn:aws:s3:::{self.name}"

    def put_log(self, key, mark):
        self.s3.put_object(Bucket=self.name, Key=key, Body="\n".join(map(json.dumps, rows(mark))).encode())

    def upload(self, folder, prefix):
        for file in (file for file in folder.rglob("*") if file.is_file()):
            self.s3.upload_file(file, self.name, f"{prefix}/{file.relative_to(folder)}")

    def use_keys_for(self, *prefixes):
        """Take on the policy that docs/storage.md shows."""
        below = [f"{prefix}/*" for prefix in prefixes]
        objects = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
        statements = [
            {"Action": objects, "Resource": [f"{self._arn}/{each}" for each in below]},
            {"Action": "s3:ListBucket", "Resource": self._arn, "Condition": {"StringLike": {"s3:prefix": below}}},
        ]
        policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow"} | each for each in statements]}
        role = {"RoleArn": "arn:aws:iam::123456789012:role/builder", "RoleSessionName": "builder"}
        keys = self._sts.assume_role(Policy=json.dumps(policy), **role)["Credentials"]
        self._monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
        self._monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
        self._monkeypatch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])

    def publish(self):
        anyone = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
        policy = {"Version": "2012-10-17", "Statement": [anyone | {"Resource": [self._arn, f"{self._arn}/*"]}]}
        self.s3.put_bucket_policy(Bucket=self.name, Policy=json.dumps(policy))


@pytest.fixture
def bucket(endpoint, monkeypatch, tmp_path):
    """A new bucket, and an environment that leads only there and has no keys."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_METADATA_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
        monkeypatch.setenv(name, endpoint)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    return Bucket(endpoint, monkeypatch)


@pytest.mark.parametrize("prefixes", [["team"], ["team/logs", "team/data"]], ids=["above", "exact"])
def test_keys_for_one_prefix_are_enough(bucket, prefixes, tmp_path):
    bucket.use_keys_for(*prefixes)
    out, logs = f"{bucket.uri}/team/data", f"{bucket.uri}/team/logs"
    for mark, path in enumerate([logs, f"{logs}/*.jsonl", f"{logs}/a.jsonl"], 1):
        bucket.put_log("team/logs/a.jsonl", mark)
        rlprep.build(spec(out, input={"path": path}))
        assert_settled(out, mark)
    assert rlprep.FeatureTransform.load(out)([{"x": 2}]).tolist() == [[0, 2]]
    rlprep.forget(out, ["e1"])
    assert len(rlprep.load(out)) == len(rows(1)) - 3


def test_a_prefix_that_the_keys_do_not_reach_is_named(bucket, tmp_path):
    bucket.use_keys_for("team")
    bucket.put_log("others/logs/a.jsonl", 1)
    with pytest.raises(rlprep.RunError, match=r"(?s)others/logs.*ACCESS_DENIED"):
        rlprep.build(spec(tmp_path / "data", input={"path": f"{bucket.uri}/others/logs"}))
    with pytest.raises(rlprep.RunError, match=r"(?s)others/data.*ACCESS_DENIED"):
        rlprep.build(spec(f"{bucket.uri}/others/data"), rows(1))


def test_a_public_bucket_is_read_with_no_keys(bucket, tmp_path):
    bucket.put_log("logs/a.jsonl", 1)
    bucket.publish()
    rlprep.build(spec(tmp_path / "data", input={"path": f"{bucket.uri}/logs"}))
    bucket.upload(tmp_path / "data", "data")
    assert loaded(f"{bucket.uri}/data") == 1
    with pytest.raises(rlprep.RunError, match="found no AWS credentials"):
        rlprep.build(spec(f"{bucket.uri}/data"), rows(2))


def test_a_public_delta_table_is_read_with_no_keys(bucket, tmp_path):
    import pyarrow as pa
    from deltalake import write_deltalake

    write_deltalake(tmp_path / "table", pa.Table.from_pylist(rows(1)))
    bucket.upload(tmp_path / "table", "table")
    bucket.publish()
    rlprep.build(spec(tmp_path / "data", input={"path": f"{bucket.uri}/table"}))
    assert loaded(tmp_path / "data") == 1


def test_a_private_bucket_with_no_keys_names_the_cause(bucket, tmp_path):
    bucket.put_log("logs/a.jsonl", 1)
    with pytest.raises(rlprep.RunError, match="Either no AWS keys are set"):
        rlprep.build(spec(tmp_path / "data", input={"path": f"{bucket.uri}/logs"}))


@pytest.mark.parametrize("engine", ["spark", "beam"])
def test_an_engine_builds_days_from_s3_to_s3(bucket, engine, tmp_path):
    bucket.use_keys_for("team")
    write_logs(tmp_path / "logs", episodes=400, days=2)
    bucket.upload(tmp_path / "logs", "team/logs")
    keys = {"episodes": {"idle_timeout": "2h"}, "checks": {"enabled": False, "max_quarantined": 1}}
    local, remote = (
        rlprep.build(
            spec(f"{root}/data", input={"path": f"{root}/logs"}, output={"shard_rows": 1500}, **keys),
            None,
            each,
            date=DAYS,
        )
        for root, each in ((tmp_path, "local"), (f"{bucket.uri}/team", engine))
    )
    assert remote.ledger == local.ledger and local.ledger["carried_in"]
    assert rlprep.load(remote.path).to_arrow() == rlprep.load(local.path).to_arrow()
    assert not Folder(remote.path).files("_staging")
