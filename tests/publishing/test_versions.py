"""Versions, races and clearing, on a disk and on S3."""

import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rlprep
from rlprep import GateError, InputError, RunError
from rlprep.pipelines.publishing.mirror import mirror_differences, refresh_mirror
from rlprep.schemas.manifest import list_versions, manifest_path, read_manifest
from rlprep.storage import Folder
from tests.publishing.logs import Interrupted, assert_settled, build, loaded, rows, spec


def before_first(monkeypatch, method, action):
    """Let something happen just before the next call of one of Folder's methods."""
    real = getattr(Folder, method)

    def late(*arguments):
        monkeypatch.setattr(Folder, method, real)
        action()
        return real(*arguments)

    monkeypatch.setattr(Folder, method, late)


def test_old_versions_are_cleared_and_kept_ones_load_by_number(out):
    for mark in (1, 2, 3, 4):
        assert build(out, mark, output={"keep_versions": 3}).version == mark
    assert [loaded(out, version) for version in (2, 3, 4)] == [2, 3, 4]
    with pytest.raises(InputError, match="It keeps: 2, 3, 4"):
        rlprep.load(out, version=1)
    assert_settled(out, 4)


def test_a_day_outlives_the_version_that_published_it(out):
    for day in (1, 2, 3, 4):
        rlprep.build(spec(out, columns={"mdp_id": None, "sequence_number": None}), rows(day), date=f"2026-03-0{day}")
    assert list_versions(Folder(out)) == [3, 4]
    assert rlprep.load(out).to_arrow()["reward"].to_pylist() == [day for day in (1, 2, 3, 4) for _ in rows(day)]


@pytest.mark.parametrize("rivals", [1, 3])
@pytest.mark.parametrize("moment", ["after its tasks", "just before its commit"])
def test_an_overtaken_build_publishes_nothing(out, monkeypatch, rivals, moment):
    """Three rivals free its number again."""

    def overtake():
        for mark in range(2, 2 + rivals):
            build(out, mark)

    build(out, 1)
    if moment == "just before its commit":
        before_first(monkeypatch, "create", overtake)
    with pytest.raises(RunError, match="another build published"):
        build(out, 9, Interrupted(overtake) if moment == "after its tasks" else "local")
    assert_settled(out, 1 + rivals)


def test_builds_that_commit_at_once_have_one_winner(out, monkeypatch):
    together, create = threading.Barrier(4, timeout=60), Folder.create
    monkeypatch.setattr(Folder, "create", lambda *arguments: (together.wait(), create(*arguments)))
    with ThreadPoolExecutor(4) as pool:
        builds = {mark: pool.submit(build, out, mark) for mark in (1, 2, 3, 4)}
    (winner,) = [mark for mark, each in builds.items() if not each.exception()]
    assert all("another build published" in str(builds[mark].exception()) for mark in builds.keys() - {winner})
    assert_settled(out, winner)


@pytest.mark.parametrize("rivals", [1, 3])
def test_a_slow_mirror_refresh_ends_on_the_newest_version(tmp_path, monkeypatch, caplog, rivals):
    build(tmp_path, 1)
    before_first(monkeypatch, "copy", lambda: [build(tmp_path, mark) for mark in range(3, 3 + rivals)])
    assert build(tmp_path, 2).version == 2
    assert_settled(tmp_path, 2 + rivals)
    assert not caplog.records


def test_clearing_spares_a_live_build(out, monkeypatch):
    """The second build starts once the first has committed, and has written its files when the first clears."""
    has_written, may_commit, second = threading.Event(), threading.Event(), []
    with ThreadPoolExecutor(1) as pool:

        def start_second():
            second.append(pool.submit(build, out, 2, Interrupted(lambda: (has_written.set(), may_commit.wait(60)))))
            has_written.wait(60)

        before_first(monkeypatch, "copy", start_second)
        build(out, 1)
        may_commit.set()
    assert second[0].result().version == 2
    assert_settled(out, 2)


def test_a_failing_build_spares_a_live_one(out):
    def fail():
        with pytest.raises(GateError):
            rlprep.build(spec(out), [*rows(5), {**rows(5)[0], "reward": 6.0}])

    build(out, 1, Interrupted(fail))
    assert_settled(out, 1)


def test_a_failed_first_build_leaves_nothing(tmp_path, out):
    with pytest.raises(GateError):
        rlprep.build(spec(f"{out}/deeper"), [*rows(1), {**rows(1)[0], "reward": 2.0}])
    assert Folder(out).entries() == []
    assert list(tmp_path.iterdir()) == []


def test_files_that_went_missing_are_not_published(out):
    """As when a cluster's workers each write to a disk of their own."""
    folder = Folder(out)
    build(out, 1)
    with pytest.raises(RunError, match="every machine of the build shares"):
        build(out, 2, Interrupted(lambda: folder.delete(max(folder.files("_versions")))))
    assert_settled(out, 1)


def test_a_folder_of_other_files_is_left_alone(out):
    Folder(out).write("transitions/mine.txt", b"mine")
    with pytest.raises(InputError, match="not an rlprep dataset: transitions"):
        build(out, 1)
    assert Folder(out).files() == {"transitions/mine.txt": 4}


def test_a_harmed_mirror_is_found_and_repaired(out):
    folder = Folder(out)
    build(out, 1)
    gone, cut = folder.files("transitions")
    extra = "transitions/split=old/part-1.parquet"
    folder.delete(gone)
    for name in (cut, extra, "features.json"):
        folder.write(name, b"?")
    stale, missing, small = mirror_differences(folder, read_manifest(folder))
    assert (set(stale), set(missing), set(small)) == ({cut, extra}, {gone, cut}, {"features.json"})
    refresh_mirror(folder)
    assert_settled(out, 1)
    assert folder.entries("transitions") == ["split=train"]


def test_a_damaged_manifest_stops_clearing_only_while_it_is_kept(tmp_path):
    for mark in (1, 2):
        build(tmp_path, mark, output={"keep_versions": 3})
    (tmp_path / manifest_path(1)).write_text("{")
    build(tmp_path, 3, output={"keep_versions": 3})
    assert any(tmp_path.glob("_versions/00000001-*/features.json"))
    build(tmp_path, 4, output={"keep_versions": 3})
    assert_settled(tmp_path, 4)


def test_a_copied_dataset_can_be_built_on(tmp_path):
    build(tmp_path / "one", 1)
    build(shutil.copytree(tmp_path / "one", tmp_path / "two"), 2)
    assert_settled(tmp_path / "one", 1)
    assert_settled(tmp_path / "two", 2)


def test_the_mirror_is_hard_links_or_else_copies(tmp_path, monkeypatch):
    def links():
        return {file.stat().st_nlink for file in tmp_path.glob("transitions/*/*")}

    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    build(tmp_path, 1)
    assert links() == {2}
    monkeypatch.setattr(os, "link", refuse)
    before_first(monkeypatch, "create", lambda: build(tmp_path, 2))
    with pytest.raises(RunError, match="another build published"):
        build(tmp_path, 3)
    assert links() == {1}
    assert_settled(tmp_path, 2)


def test_all_that_a_manifest_names_is_on_the_disk_before_it(tmp_path, monkeypatch):
    synced, fsync, at_commit = set(), os.fsync, set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: (fsync(descriptor), synced.add(os.fstat(descriptor).st_ino)))
    before_first(monkeypatch, "create", lambda: at_commit.update(synced))
    build(tmp_path, 1)
    names = {each for path in read_manifest(Folder(tmp_path)).paths() for each in (path, *Path(path).parents)}
    assert {(tmp_path / name).stat().st_ino for name in names} <= at_commit
    assert (tmp_path / manifest_path(1)).stat().st_ino in synced


def test_a_foreign_folder_named_as_that_of_a_failed_build_is_not_cleared(out):
    Folder(out).write("_failed/job-7.log", b"theirs")
    with pytest.raises(InputError, match=r"not an rlprep dataset: _failed/job-7\.log"):
        build(out, 1)
    assert list(Folder(out).files()) == ["_failed/job-7.log"]
