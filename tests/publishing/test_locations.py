"""Locations that are refused, before any connection is made."""

from pathlib import Path

import pytest

import rlprep
from rlprep import InputError
from rlprep.storage import absolute
from tests.publishing.logs import rows, spec

WITH_SECRETS = [
    "s3://key:hush@bucket/data",
    "s3://key:hush/hush@bucket/data",
    "s3://hush@bucket",
    "s3://bucket/data?X-Amz-Signature=hush",
    "s3://bucket?endpoint_override=hush",
    "gs://anonymous:hush@bucket/data",
    "hdfs://me:hush@127.0.0.1:8020/data",
    "s3a://key:hush@bucket/data",
    "https://me:hush@127.0.0.1/data",
]


@pytest.fixture(autouse=True)
def no_connection(monkeypatch):
    monkeypatch.setattr("rlprep.storage._filesystem", lambda *_: pytest.fail("it tried to connect"))


@pytest.mark.parametrize("uri", WITH_SECRETS)
def test_a_location_with_a_secret_is_refused_and_not_repeated(tmp_path, uri):
    for use in (
        lambda: rlprep.load(uri),
        lambda: rlprep.build(uri),
        lambda: rlprep.FeatureTransform.load(uri),
        lambda: rlprep.build(spec(uri), rows(1)),
        lambda: rlprep.build(spec(tmp_path, input={"path": [uri]})),
        lambda: rlprep.build(spec(tmp_path, rewards={"path": uri}), rows(1)),
        lambda: rlprep.build(spec(tmp_path, features={"from": uri}), rows(1)),
        lambda: rlprep.build(spec(tmp_path, checks={"suite": uri}), rows(1)),
    ):
        with pytest.raises(
            InputError, match=r"\n(Set those in the environment|Use a local path|Download it)"
        ) as raised:
            use()
        assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    "uri", ["s3://my.bucket/ds={ds}/part-?.csv", "gs://a_b/me@home", "hdfs://name-node:8020/x", "hdfs:///x"]
)
def test_plain_locations_are_kept_as_written(uri):
    assert absolute(uri) == uri


@pytest.mark.parametrize(
    ("location", "remedy"),
    [
        ("dbfs:/mnt/data", "/Volumes/"),
        ("dbfs:///mnt/data", "/Volumes/"),
        ("s3a://bucket/data", "write s3://"),
        ("abfss:/data", "Use a local path, s3://"),
        ("S3://bucket/data", "Use a local path, s3://"),
        (Path("s3://bucket/data"), "Path drops the second slash"),
    ],
)
def test_an_unknown_scheme_makes_no_local_folder(location, remedy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in (
        lambda: rlprep.build(spec(location), rows(1)),
        lambda: rlprep.build(spec("data", input={"path": location})),
        lambda: rlprep.load(location),
    ):
        with pytest.raises(InputError, match=remedy):
            use()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("file:/a/b", "/a/b"),
        ("file:///a/b", "/a/b"),
        ("file://localhost/a/b", "/a/b"),
        ("hdfs:/a/b", "hdfs:///a/b"),
        ("/a/at:/b", "/a/at:/b"),
    ],
)
def test_other_spellings_of_a_location(written, meant):
    assert absolute(written) == meant
