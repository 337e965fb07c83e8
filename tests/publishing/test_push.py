"""`rlprep push`, with Hugging Face's own client, against a stand-in for the Hub."""

import json
import os
import subprocess
import sys
import threading

import pytest
import yaml

import rlprep
from rlprep.storage import Folder
from tests.publishing.hub import TOKEN, Hub, Repo, refusal
from tests.publishing.logs import build, rows, spec
from tests.support import cli

pytestmark = pytest.mark.engine
REPO = "me/trips"
LOAD = """
import datasets, json, sys
tables = {table: datasets.load_dataset(sys.argv[1], table) for table in sys.argv[2:]}
print(json.dumps({table: {split: rows.to_list() for split, rows in each.items()} for table, each in tables.items()}))
"""


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The server, and an environment that leads only there. The client reads it on import, so it runs apart."""
    server = Hub()
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING")) or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in {
        "HF_ENDPOINT": server.endpoint,
        "HF_TOKEN": TOKEN,
        "HF_HOME": str(tmp_path / "hf"),
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    }.items():
        monkeypatch.setenv(name, value)
    threading.Thread(target=server.http.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.http.shutdown()


@pytest.fixture
def data(tmp_path):
    build(tmp_path / "data", 1)
    return tmp_path / "data"


def push(folder, *flags, repo=REPO, status=0):
    done = cli("push", folder, repo, *flags)
    said = done.stdout + done.stderr
    assert done.returncode == status, said
    assert "Traceback" not in said
    assert "hush" not in said
    return said


def downloaded(*tables):
    done = subprocess.run([sys.executable, "-c", LOAD, REPO, *tables], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def mirror(folder):
    files = Folder(folder).files()
    return {name for name in files if not name.startswith("_")} | {".gitattributes"}


def test_each_push_replaces_the_one_before_in_one_commit(hub, tmp_path):
    out, bad = tmp_path / "data", {**rows(1)[0], "mdp_id": "quarantined", "reward": None}
    more = {"output": {"tables": ["transitions", "episodes"]}, "splits": {"fractions": {"train": 0.6, "valid": 0.4}}}
    rlprep.build(spec(out, **more), [*rows(1, 60), bad])
    assert "Pushed version 1" in push(out)
    repo = hub.repos[REPO]
    assert (repo.private, len(repo.commits), set(repo.files)) == (True, 2, mirror(out))
    arrived = downloaded("transitions", "episodes")
    for split in ("train", "valid"):
        assert arrived["transitions"][split] == rlprep.load(out, split).to_arrow().to_pylist()
        for episode in arrived["episodes"][split]:
            del episode["for_rebuilds"]  # the loader leaves it out
        assert arrived["episodes"][split] == rlprep.load(out, split).episodes().dataset.to_list()

    theirs = {"paper.pdf": b"a", "transitions/NOTES.md": b"b", "_versions/notes.txt": b"c", ".gitignore": b"*.parquet"}
    repo.files.update(theirs)
    build(out, 2)
    assert "24 transitions" in push(out)
    assert (len(repo.commits), set(repo.files)) == (3, mirror(out) | set(theirs))
    assert repo.files["features.json"] == (out / "features.json").read_bytes()
    assert downloaded("transitions") == {"transitions": {"train": rlprep.load(out).to_arrow().to_pylist()}}

    assert "holds version 2 already" in push(out)
    assert len(repo.commits) == 3


def test_only_new_days_are_uploaded_from_any_storage(hub, out):
    for day, mark in ((1, 1), (2, 2), (1, 3)):
        rlprep.build(spec(out, columns={"mdp_id": None, "sequence_number": None}), rows(mark), date=f"2026-03-0{day}")
        hub.blobs.clear()
        hub.uploads = 0
        push(out)
        assert hub.uploads == len(Folder(out).files(f"transitions/split=train/ds=2026-03-0{day}"))
    assert [row["reward"] for row in downloaded("transitions")["transitions"]["train"]] == [3] * 24 + [2] * 24


def test_it_mends_a_repository_that_got_the_whole_folder_twice(hub, data):
    folder, uploaded = Folder(data), {}
    for mark in (2, 3):
        uploaded |= {name: folder.read(name) for name in folder.files()}
        build(data, mark)
    hub.repos[REPO] = Repo(True, uploaded)
    assert "stay in the repository's history" in push(data)
    assert set(hub.repos[REPO].files) == mirror(data)


def test_the_version_is_pushed_even_if_the_mirror_is_stale(hub, data):
    wanted = mirror(data)
    next(data.glob("transitions/*/*.parquet")).rename(data / "transitions/split=train/part-stale.parquet")
    push(data)
    assert set(hub.repos[REPO].files) == wanted


def test_nothing_becomes_public_unasked(hub, data):
    hub.repos[REPO] = Repo(False, {"README.md": b"---\nlicense: mit\n---\n"})
    assert "Pass --public" in push(data, status=2)
    assert (len(hub.repos[REPO].commits), hub.uploads) == (1, 0)
    assert "(public)" in push(data, "--public")
    push(data, "--public", repo="me/new")
    assert not hub.repos["me/new"].private
    hub.repos["me/new"].private = True
    assert "stays so" in push(data, "--public", repo="me/new")


@pytest.mark.parametrize("name", ["README.md", "features.json", "transitions/split=train/part-0.parquet"])
def test_a_foreign_file_is_replaced_only_on_request(hub, data, name):
    repo = hub.repos[REPO] = Repo(True, {name: b"theirs"})
    assert name in push(data, status=2)
    assert len(repo.commits) == 1
    push(data, "--overwrite")
    assert set(repo.files) == mirror(data)
    assert b"theirs" not in repo.files.values()


@pytest.mark.parametrize(("written", "tag"), [("Apache-2.0", "apache-2.0"), ("Ours, all rights kept", "other")])
def test_the_card_has_a_licence_that_the_hub_knows(hub, tmp_path, written, tag):
    build(tmp_path / "data", 1, about={"license": written})
    push(tmp_path / "data")
    _, header, body = hub.repos[REPO].files["README.md"].decode().split("---\n", 2)
    assert yaml.safe_load(header)["license"] == tag
    assert written in body
    assert f'load_dataset("{REPO}")' in body


def test_a_rival_push_is_not_mixed_with_this_one(hub, data):
    repo = hub.repos[REPO] = Repo(True)
    hub.meddle = lambda request: "/commit/" in request.path and repo.commits.append(repo.files | {"rival": b""})
    assert "changed during the upload" in push(data, status=3)
    assert set(repo.files) == {".gitattributes", "rival"}


@pytest.mark.parametrize(("part", "status"), [("/blobs/", 400), ("/commit/", 500)])
def test_a_failed_upload_leaves_the_version_before(hub, data, part, status):
    push(data)
    build(data, 2)
    hub.meddle = lambda request: part in request.path and refusal(status, "Broken")
    assert "Push again" in push(data, status=3)
    assert len(hub.repos[REPO].commits) == 2


def test_mistakes_are_named_with_their_remedy(hub, data, tmp_path, monkeypatch):
    assert "OWNER/NAME" in push(data, repo="trips", status=2)
    assert "token that may write" in push(data, repo="others/trips", status=2)
    assert "no rlprep dataset" in push(tmp_path / "absent", status=2)
    late = [{**row, "timestamp": "2026-03-01T23:59:00Z"} for row in rows(1)]
    rlprep.build(spec(tmp_path / "empty", episodes={"idle_timeout": "1h"}), late, date="2026-03-01")
    assert "has no rows" in push(tmp_path / "empty", status=2)
    shard = next(data.glob("_versions/*/transitions/*/*.parquet"))
    shard.write_bytes(shard.read_bytes()[::-1])
    assert f"{shard} is missing or damaged" in push(data, status=2)
    assert not hub.repos

    build(data, 2, about={"license": "ours-1.0"})
    assert "about.license" in push(data, status=2)
    monkeypatch.setenv("HF_TOKEN", "hf_wrong_hush")
    assert "401" in push(data, status=2)
    monkeypatch.delenv("HF_TOKEN")
    assert "found no token" in push(data, status=2)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE" in push(data, status=2)
