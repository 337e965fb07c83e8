"""A real S3 server, and the ways in which requests to one fail."""

import json
import multiprocessing
import os
import re
import subprocess
import sys
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep import InputError, RunError, writers
from rlprep.pipelines.sources.files import find_files
from rlprep.storage import Folder
from tests.publishing.logs import assert_settled, build, loaded, rows, spec

pytestmark = pytest.mark.engine
QUICK = ["--set", "checks.enabled=false"]


def is_commit(request):
    return request.method == "PUT" and request.headers.get("If-None-Match") == "*"


def is_copy(request):
    return "X-Amz-Copy-Source" in request.headers


def json_lines(log):
    return "".join(f"{json.dumps(row)}\n" for row in log).encode()


def test_the_command_line_from_s3_to_s3_gives_what_a_disk_does_and_tells_no_secret(s3, tmp_path):
    log = [*rows(1, 400), {**rows(1)[0], "reward": None}]
    sink, root = pa.BufferOutputStream(), f"{s3.uri}/a b+c%41#é"
    pq.write_table(pa.Table.from_pylist(log[:600]), sink)
    files = {"one.parquet": sink.getvalue().to_pybytes()}
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(log[600:]), sink)
    files["two.parquet"] = sink.getvalue().to_pybytes()
    for name, data in files.items():
        s3.client.put_object(Bucket=s3.bucket, Key=f"a b+c%41#é/logs/{name}", Body=data)
        Folder(tmp_path / "logs").write(name, data)

    said = ""
    for arguments in (
        ["build", "--input", f"{root}/logs/???.parquet", "--output", f"{root}/data", "--workers=2", *QUICK],
        ["inspect", f"{root}/data", "--json"],
    ):
        done = subprocess.run(["rlprep", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        said += done.stdout + done.stderr
    rlprep.build(spec(tmp_path / "data", input={"path": tmp_path / "logs"}))
    assert rlprep.load(f"{root}/data").to_arrow() == rlprep.load(tmp_path / "data").to_arrow()

    folder = Folder(f"{root}/data")
    (quarantine,) = [name for name in folder.files() if "/quarantine/" in name]
    quarantined = pq.read_table(folder.open(quarantine)).to_pylist()
    assert f"{root}/logs/two.parquet" in str(quarantined)
    assert "hush" not in said + str(quarantined)
    assert not [name for name in folder.files() if b"hush" in folder.read(name)]


def test_the_manuals_commands_and_their_report_tell_no_secret(s3, tmp_path):
    (script,) = re.findall(r"(?s)```bash\n(.*?)```", (Path(__file__).parents[2] / "docs/storage.md").read_text())
    command = ["bash", "-ec", script.replace("my-bucket", s3.bucket)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    folder = Folder(s3.uri)
    assert any(name.endswith(".html") for name in folder.files())
    assert not [name for name in folder.files() if b"hush" in folder.read(name)]
    assert "hush" not in done.stdout + done.stderr


def test_days_on_s3(s3):
    for day in (1, 2):
        log = [{**row, "timestamp": f"2026-03-0{day}T23:30:00Z"} for row in rows(1) if row["sequence_number"] == day]
        Folder(s3.uri).write(f"logs/ds=2026-03-0{day}/log.jsonl", json_lines(log))
    keys = spec(f"{s3.uri}/data", input={"path": f"{s3.uri}/logs"}, episodes={"idle_timeout": "1h"})
    assert rlprep.build(keys, date="2026-03-01..2026-03-02").ledger["carried_in"] == 8
    with pytest.raises(InputError, match="no input for 2026-03-03"):
        rlprep.build(keys, date="2026-03-03")


def test_a_dataset_at_the_root_of_a_bucket(s3):
    for mark in (1, 2, 3):
        build(s3.uri, mark)
    assert_settled(s3.uri, 3)


def test_the_mirror_is_copied_by_the_server_and_no_folder_markers_are_left(s3):
    for mark in (1, 2, 3):
        build(f"{s3.uri}/data", mark)
    puts = [request for request in s3.requests if request.method == "PUT" and "/data/transitions/" in request.path]
    assert len(puts) == 6
    assert all(map(is_copy, puts))
    stored = [each["Key"] for each in s3.client.list_objects_v2(Bucket=s3.bucket)["Contents"]]
    assert stored == list(Folder(s3.uri).files())


def test_an_object_over_the_copy_limit_goes_in_parts(s3, monkeypatch):
    folder, data = Folder(s3.uri), os.urandom(11 << 20)
    folder.write("large", data)
    monkeypatch.setattr(writers, "_MOST_COPY_BYTES", len(data) - 1)
    s3.meddle = lambda request, _: is_copy(request) and s3.refusal(400, "InvalidRequest")
    folder.copy("large", "copy", len(data))
    assert folder.read("copy") == data


def test_a_failed_upload_leaves_the_old_object(s3):
    folder = Folder(s3.uri)
    folder.write("file", b"old")
    s3.meddle = lambda request, _: request.args.get("partNumber") == "2" and s3.refusal(403, "AccessDenied")
    with pytest.raises(OSError, match="AccessDenied"):
        folder.write("file", bytes(11 << 20))
    assert folder.read("file") == b"old"


def test_listings_go_on_past_the_first_page(s3):
    from moto.s3.models import s3_backends

    names = [f"logs/{number:04d}.jsonl" for number in range(1100)]
    for name in names:
        s3_backends["123456789012"]["aws"].put_object(s3.bucket, name, b"{}")
    folder = Folder(s3.uri)
    assert [file.path for file in find_files(f"{s3.uri}/logs/*.jsonl")] == list(map(folder.locate, names))
    assert list(folder.files()) == names
    assert any("continuation-token" in request.args for request in s3.requests)
    folder.delete("logs")
    assert folder.files() == {}


def test_a_busy_server_is_asked_again(s3):
    Folder(s3.uri).write("logs/log.jsonl", json_lines(rows(1)))
    refused = set()

    def slow_down(request, _):
        kind = (request.method, is_copy(request), is_commit(request), *request.args, request.path.rpartition(".")[2])
        if kind not in refused:
            refused.add(kind)
            return s3.refusal(503, "SlowDown")
        return None

    s3.meddle = slow_down
    rlprep.build(spec(f"{s3.uri}/data", input={"path": f"{s3.uri}/logs"}))
    assert_settled(f"{s3.uri}/data", 1)
    assert {"GET", "HEAD", "PUT", "POST"} <= {kind[0] for kind in refused}


def test_a_commit_whose_answer_was_lost_is_known_as_this_builds_own(s3):
    answers = []

    def lose_the_first_answer(request, forward):
        if not is_commit(request):
            return None
        answer = forward()
        answers.append(answer.status_code)
        return s3.refusal(500, "InternalError") if len(answers) == 1 else answer

    s3.meddle = lose_the_first_answer
    assert build(s3.uri, 1).version == 1
    assert answers == [200, 412]
    assert_settled(s3.uri, 1)


def test_a_conflict_with_a_request_that_failed_is_no_lost_race(s3):
    tries = count()
    conflict = s3.refusal(409, "ConditionalRequestConflict")
    s3.meddle = lambda request, _: is_commit(request) and next(tries) == 0 and conflict
    build(s3.uri, 1)
    assert_settled(s3.uri, 1)


@pytest.mark.parametrize("arrived", [True, False])
def test_an_outage_at_the_commit_claims_nothing_and_breaks_nothing(s3, arrived):
    def go_down(request, forward):
        if is_commit(request):
            if arrived:
                forward()
            s3.meddle = lambda *_: s3.refusal(403, "AccessDenied")
            return s3.meddle()
        return None

    build(s3.uri, 1)
    s3.meddle = go_down
    with pytest.raises(RunError, match="with or without that version"):
        build(s3.uri, 2)
    s3.meddle = None
    assert loaded(s3.uri) == (2 if arrived else 1)
    build(s3.uri, 3)
    assert_settled(s3.uri, 3)


def test_a_failed_mirror_is_a_warning_since_the_version_is_published(s3, caplog):
    s3.meddle = lambda request, _: is_copy(request) and s3.refusal(403, "AccessDenied")
    assert build(s3.uri, 1).version == loaded(s3.uri) == 1
    assert "version 1 is published, but the copies for other tools may be stale" in caplog.text


@pytest.mark.parametrize("methods", [{"PUT"}, {"GET", "HEAD"}])
def test_a_refusal_is_named_without_the_secrets_that_s3_repeats_in_it(s3, methods):
    echo = "<AWSAccessKeyId>hush-key</AWSAccessKeyId><Token-0>hush-token</Token-0>"
    s3.meddle = lambda request, _: request.method in methods and s3.refusal(403, "InvalidAccessKeyId", echo)
    with pytest.raises(RunError, match=f"{s3.bucket}.*(InvalidAccessKeyId|INVALID_ACCESS_KEY_ID)") as raised:
        build(f"{s3.uri}/data", 1)
    assert "hush" not in f"{raised.value} {raised.value.__cause__}"


@pytest.mark.parametrize("name", ["log.jsonl.gz", "log.parquet", "log.npz"])
def test_a_store_that_fails_is_not_taken_for_a_damaged_log(s3, name):
    s3.client.put_object(Bucket=s3.bucket, Key=name, Body=bytes(100))
    s3.meddle = lambda request, _: "Range" in request.headers and s3.refusal(403, "AccessDenied")
    with pytest.raises(RunError, match="the storage failed"):
        rlprep.build(spec(f"{s3.uri}/data", input={"path": f"{s3.uri}/{name}"}))


def test_a_store_that_fails_is_not_taken_for_a_damaged_shard(s3):
    build(s3.uri, 1)
    data = rlprep.load(s3.uri)
    s3.meddle = lambda request, _: request.path.endswith(".parquet") and s3.refusal(403, "AccessDenied")
    with pytest.raises(RunError, match="Fix the storage"):
        next(iter(data.batches(1)))


def test_a_missing_bucket_is_named(s3):
    with pytest.raises(RunError, match=f"{s3.bucket}x.*NoSuchBucket"):
        build(f"{s3.uri}x/data", 1)


def test_credentials_may_come_from_a_profile(s3, monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name)
    (tmp_path / "aws-credentials").write_text("[mine]\naws_access_key_id = mine\naws_secret_access_key = hush\n")
    (tmp_path / "log.jsonl").write_bytes(json_lines(rows(1)))
    s3.requests.clear()
    command = ["rlprep", "build", "--input", tmp_path / "log.jsonl", "--output", s3.uri, *QUICK]
    subprocess.run(command, env=os.environ | {"AWS_PROFILE": "mine"}, check=True)
    assert all("Credential=mine/" in request.headers["Authorization"] for request in s3.requests)


def test_only_writing_needs_the_extra(s3, monkeypatch):
    s3.client.put_object(Bucket=s3.bucket, Key="file", Body=b"text")
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    assert Folder(s3.uri).read("file") == b"text"
    with pytest.raises(InputError, match='the "s3" extra'):
        build(f"{s3.uri}/data", 1)


def _read_in_forks(uri):
    data = rlprep.load(uri)
    assert loaded(uri) == 1

    def read():
        assert sum(len(batch.reward) for batch in data.batches(5)) == len(rows(1))

    workers = [multiprocessing.get_context("fork").Process(target=read, daemon=True) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0, 0]


def test_the_loader_reads_in_forked_workers(s3):
    build(s3.uri, 1)
    reader = multiprocessing.get_context("spawn").Process(target=_read_in_forks, args=(s3.uri,))
    reader.start()
    reader.join()
    assert reader.exitcode == 0
