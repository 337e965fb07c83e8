"""Google Cloud Storage, where a folder is only a part of its objects' names."""

import gzip
import json
import os
import pickle
import random

import pytest
from pyarrow import fs

import rlprep
from rlprep import InputError, RunError
from rlprep.pipelines.sources.files import find_files
from rlprep.schemas.manifest import list_versions
from rlprep.storage import Folder, resolve
from tests.publishing.logs import assert_settled, build, keys, loaded, rows, spec
from tests.support import cli

pytestmark = pytest.mark.engine


def json_lines(log):
    return "".join(f"{json.dumps(row)}\n" for row in log).encode()


@pytest.mark.parametrize("seed", range(4))
def test_a_bucket_is_listed_as_a_disk_is_whichever_folders_have_markers(gcs, tmp_path, seed):
    rng, disk, bucket = random.Random(seed), Folder(tmp_path / "root"), Folder(f"{gcs.uri}/root")
    folders = {tuple(rng.choices(["a", "ab", "ds=1", "é +%41", "_x"], k=rng.randrange(4))) for _ in range(12)}
    for parts in sorted(folders):
        for name in ("/".join([*parts, file]) for file in rng.sample(["1.csv", "2.csv", "3.json"], 2)):
            disk.write(name, name.encode())
            gcs.put(f"root/{name}", name.encode())
        if rng.random() < 0.4:
            gcs.put("/".join(["root", *parts]) + rng.choice(["/", ""]), b"")
    gcs.put("rooted/1.csv", b"another folder")

    for name in {"/".join(parts[:depth]) for parts in folders for depth in range(4)} | {"absent"}:
        assert (bucket.entries(name), bucket.files(name)) == (disk.entries(name), disk.files(name))
        assert bucket.info(name).type == disk.info(name).type
    for glob in ("", "**", "**/*.csv", "*", "*/*", "**/ds=*/*", "**/a/[12].*"):
        found = [[file.path.removeprefix(str(each)) for file in files_or_none(each, glob)] for each in (bucket, disk)]
        assert found[0] == found[1]


def files_or_none(folder, glob):
    try:
        return find_files(folder.locate(glob))
    except InputError:
        return []


@pytest.mark.parametrize("path", ["logs", "logs/", "logs/*", "logs/**/*.jsonl"])
def test_every_row_is_read(gcs, tmp_path, path):
    gcs.put("logs/marked/", b"")
    for place, name in enumerate(["marked/a.jsonl", "bare/a.jsonl", "bare/deeper/a.jsonl", "top.jsonl"]):
        gcs.put(f"logs/{name}", json_lines(rows(1)[place::4]))
    rlprep.build(spec(tmp_path / "data", input={"path": f"{gcs.uri}/{path}"}))
    assert loaded(tmp_path / "data") == 1


@pytest.mark.parametrize("path", ["logs/*/ds={ds}", "logs/*/ds={ds}/*/*.jsonl"])
def test_a_day_is_read_from_every_region(gcs, path):
    for day in (1, 2):
        for place, region in enumerate(["eu", "us", "asia"]):
            gcs.put(f"logs/{region}/ds=2026-03-0{day}/hour=0/log.jsonl", json_lines(rows(day)[place::3]))
    bandit = {"mdp_id": None, "sequence_number": None}
    rlprep.build(
        spec(f"{gcs.uri}/data", input={"path": f"{gcs.uri}/{path}"}, columns=bandit), date="2026-03-01..2026-03-02"
    )
    assert rlprep.load(f"{gcs.uri}/data").to_arrow()["reward"].to_pylist() == [1] * 24 + [2] * 24


def test_episodes_are_carried_between_day_folders(gcs):
    for day in (1, 2):
        log = [{**row, "timestamp": f"2026-03-0{day}T23:30:00Z"} for row in rows(1) if row["sequence_number"] == day]
        gcs.put(f"logs/ds=2026-03-0{day}/hour=23/log.jsonl", json_lines(log))
    days = spec(f"{gcs.uri}/data", input={"path": f"{gcs.uri}/logs"}, episodes={"idle_timeout": "1h"})
    assert rlprep.build(days, date="2026-03-01..2026-03-02").ledger["carried_in"] == 8
    with pytest.raises(InputError, match="no input for 2026-03-03"):
        rlprep.build(days, date="2026-03-03")


@pytest.mark.parametrize("name", ["transitions/theirs/part-0.parquet", "photos/a.png", "_versions/1/x", "_failed/a/b"])
def test_a_foreign_file_in_a_bare_folder_stops_the_build(gcs, name):
    gcs.put(f"data/{name}", b"theirs")
    with pytest.raises(InputError, match="not an rlprep dataset"):
        build(f"{gcs.uri}/data", 1)
    assert gcs.names() == [f"data/{name}"]


@pytest.mark.parametrize("path", ["", "/a b+c%41#é"])
def test_old_versions_and_dead_attempts_are_cleared(gcs, path):
    out = gcs.uri + path
    for name in ("_versions/00000001-dead/transitions/train/part-000000.parquet", "_staging/00000001-dead/started"):
        gcs.put(f"{path}/{name}"[1:], b"left")
    for mark in (1, 2, 3):
        build(out, mark)
    assert_settled(out, 3)
    assert (list_versions(Folder(out)), loaded(out, 2)) == ([2, 3], 2)
    assert gcs.names() == [f"{path}/{name}"[1:] for name in Folder(out).files()]


def test_a_file_that_is_gone_already_does_not_spare_the_others(gcs):
    names = [f"{number:03d}" for number in range(100)]
    for name in names[1:]:
        gcs.put(name, b"stale")
    Folder(gcs.uri).delete_files(names)
    assert gcs.names() == []


def test_a_large_file_goes_in_parts_and_only_one_writer_creates_a_file(gcs):
    folder, data = Folder(gcs.uri), os.urandom(11 << 20)
    folder.write("large", data)
    assert folder.read("large") == data
    folder.create("manifest", b"first")
    with pytest.raises(FileExistsError):
        folder.create("manifest", b"second")
    assert folder.read("manifest") == b"first"


def test_an_object_that_the_store_would_unpack_is_refused(gcs, tmp_path):
    gcs.put("log.jsonl", gzip.compress(json_lines(rows(1))), contentEncoding="gzip")
    with pytest.raises(InputError, match=r"log\.jsonl is stored with Content-Encoding: gzip"):
        rlprep.build(spec(tmp_path / "data", input={"path": f"{gcs.uri}/log.jsonl"}))


@pytest.mark.parametrize("path", ["logs", "logs/*", "logs//b.jsonl"])
def test_a_name_that_pyarrow_cannot_open_is_not_passed_over(gcs, tmp_path, path):
    for name in ("logs/a.jsonl", "logs//b.jsonl"):
        gcs.put(name, json_lines(rows(1)))
    with pytest.raises(InputError, match=r"logs//b\.jsonl\S* has two slashes"):
        rlprep.build(spec(tmp_path / "data", input={"path": f"{gcs.uri}/{path}"}))


def test_a_listing_that_fails_is_no_empty_folder(gcs):
    gcs.put("data/theirs/file", b"theirs")
    gcs.refuse_reads("prefix=")
    with pytest.raises(RunError, match="PERMISSION_DENIED"):
        build(f"{gcs.uri}/data", 1)
    assert gcs.names() == ["data/theirs/file"]


def test_a_download_that_fails_is_no_damaged_shard(gcs):
    build(gcs.uri, 1)
    data = rlprep.load(gcs.uri)
    gcs.refuse_reads("alt=media")
    with pytest.raises(RunError, match="refused or failed to send it"):
        data.to_arrow()


def test_the_file_system_is_the_same_after_pickling(gcs):
    gcs.put("a/b/c", b"c")
    filesystem, path = pickle.loads(pickle.dumps(resolve(f"{gcs.uri}/a")))
    assert [entry.base_name for entry in filesystem.get_file_info(fs.FileSelector(path))] == ["b"]


def test_the_commands_with_worker_processes(gcs, tmp_path):
    log, out = rows(1, 60), f"{gcs.uri}/data"
    for place in range(3):
        gcs.put(f"logs/{place}/log.jsonl", json_lines(log[place::3]))
    flags = ["--workers=2", "--set=checks.enabled=false", "--set=output.tables=[transitions,episodes]"]
    for arguments in (
        ["build", "--input", f"{gcs.uri}/logs/*/*.jsonl", "--output", out, *flags],
        ["inspect", out, "--episode", "e7"],
        ["check", out],
    ):
        done = cli(*arguments)
        assert done.returncode == 0, done.stderr
    assert keys(rlprep.load(out).to_arrow()) == sorted((row["mdp_id"], row["sequence_number"]) for row in log)
    assert sum(len(batch) for batch in rlprep.load(out).batches(7)) == len(log)
    gcs.put("export/theirs/file", b"theirs")
    assert cli("export", out, f"{gcs.uri}/export", "--to", "imitation").returncode == 2
