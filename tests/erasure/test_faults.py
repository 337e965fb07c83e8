"""An erasure that is killed, that fails, or that runs beside a build."""

import itertools
import os
import random
import shutil
import signal
import sys

import pytest

import rlprep
from rlprep.pipelines.erasure import version
from rlprep.pipelines.publishing import commit
from rlprep.schemas.manifest import list_versions
from rlprep.storage import Folder
from rlprep.writers import Disk
from tests.erasure.traces import assert_whole, traces
from tests.publishing.faults import processes
from tests.publishing.logs import Interrupted
from tests.support import step

SECRET = "secret-id"
NAMES = [SECRET, *(f"e{at}" for at in range(7))]
_CHANGES = {"os.mkdir", "os.link", "os.rename", "os.remove", "os.rmdir"}


def build(out, engine="local", names=NAMES, **checks):
    rows = [step(name, number, state={"who": name}) for name in names for number in range(3)]
    rows.append(step(SECRET, None, state={}))
    checks = {"enabled": False, "max_quarantined": 1} | checks
    return rlprep.build({"output": {"path": str(out), "shard_rows": 8}, "checks": checks}, rows, engine)


def loaded(out):
    data = rlprep.load(out)
    ids = data.to_arrow()["mdp_id"].to_pylist()
    assert len(ids) == len(data) == 3 * len(set(ids))
    assert (f"who={SECRET}" in data.transform.names) == (SECRET in ids)
    return set(ids)


def assert_erased(out):
    assert traces(out, SECRET) == []
    assert loaded(out) == set(NAMES[1:])
    assert_whole(out)


def _forget_until(out, moment):
    numbers = itertools.count()

    def watch(event, _):
        if event in _CHANGES and next(numbers) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    from rlprep.pipelines.erasure.forget import forget

    sys.addaudithook(watch)
    forget(out, [SECRET])
    sys.exit(next(numbers))


def test_a_kill_leaves_one_whole_version_and_running_again_finishes(tmp_path):
    for _ in range(2):
        build(tmp_path / "built")

    def killed_at(moment):
        out = str(shutil.copytree(tmp_path / "built", tmp_path / str(moment)))
        process = processes.Process(target=_forget_until, args=(out, moment))
        process.start()
        process.join()
        return out, process.exitcode

    steps, seen = killed_at(-1)[1], set()
    pick, stride = random.Random(0), int(os.environ.get("RLPREP_KILL_STRIDE", steps // 5))
    for start in range(0, steps - stride, stride):
        out, status = killed_at(start + pick.randrange(stride))
        assert status == -signal.SIGKILL
        seen.add(frozenset(loaded(out)))
        rlprep.forget(out, [SECRET])
        assert_erased(out)
        assert list_versions(Folder(out)) == [3]
    assert seen == {frozenset(NAMES), frozenset(NAMES[1:])}


def _forget_in(environment, out):
    os.environ.clear()
    os.environ.update(environment)
    rlprep.forget(out, [SECRET])


@pytest.mark.engine
def test_the_same_on_s3(s3):
    def killed_at(moment):
        build(out := f"{s3.uri}/{moment}")
        process, numbers = processes.Process(target=_forget_in, args=(dict(os.environ), out)), itertools.count()

        def meddle(request, _):  # the store still acts on the request
            if request.method not in ("GET", "HEAD") and next(numbers) == moment:
                process.kill()

        s3.meddle = meddle
        process.start()
        process.join()
        s3.meddle = None
        return out, process.exitcode, next(numbers)

    out, status, steps = killed_at(-1)
    assert status == 0
    assert_erased(out)
    pick, stride, seen = random.Random(0), int(os.environ.get("RLPREP_KILL_STRIDE", steps // 4)), set()
    for start in range(0, steps - stride, stride):
        out, status, _ = killed_at(start + pick.randrange(stride))
        assert status == -signal.SIGKILL
        seen.add(frozenset(loaded(out)))
        rlprep.forget(out, [SECRET])
        assert_erased(out)
    assert seen == {frozenset(NAMES), frozenset(NAMES[1:])}


def test_a_build_that_began_before_publishes_nothing_and_leaves_nothing(out):
    build(out)
    notices = []

    def meanwhile():
        notices.extend(rlprep.forget(out, [SECRET]).notices)
        assert traces(out, SECRET) == []

    with pytest.raises(rlprep.RunError, match="or rlprep forget did"):
        build(out, Interrupted(meanwhile))
    assert_erased(out)
    assert ["may still be running" in each for each in notices] == [True]
    assert build(out).ledger["filtered"] == 4
    assert_erased(out)


def test_nor_does_it_leave_the_report_of_a_failed_gate(tmp_path):
    build(tmp_path)
    with pytest.raises(rlprep.RunError, match="or rlprep forget did"):
        build(tmp_path, Interrupted(lambda: rlprep.forget(tmp_path, [SECRET])), enabled=True, max_quarantined=0)
    assert_erased(tmp_path)


def test_it_starts_again_if_a_build_publishes_first(tmp_path, monkeypatch):
    build(tmp_path, names=NAMES[:4])
    draft, builds = version.Eraser.draft, [lambda: build(tmp_path)]

    def slowly(self, values):
        drafted = draft(self, values)
        while builds:
            builds.pop()()
        return drafted

    monkeypatch.setattr(version.Eraser, "draft", slowly)
    assert rlprep.forget(tmp_path, [SECRET]).version == 3
    assert_erased(tmp_path)


def test_what_a_killed_build_left_goes_too(tmp_path):
    build(tmp_path)
    for name in ("_staging/00000002-abc/spill", "_versions/00000002-abc/rows", "_staging/00000001-def/spill"):
        Folder(tmp_path).write(name, SECRET.encode())
    assert rlprep.forget(tmp_path, [SECRET]).notices == []
    assert_erased(tmp_path)


def test_files_that_cannot_be_deleted_are_an_error_and_no_warning(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError("read-only")

    build(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Disk, "delete_files", refuse)
        patch.setattr(commit.Publication, "_warn", lambda *_: None)
        with pytest.raises(rlprep.RunError, match="older files may still hold them"):
            rlprep.forget(tmp_path, [SECRET])
    again = rlprep.forget(tmp_path, [SECRET])
    assert (again.is_new, again.forgotten_before, again.dropped_versions) == (False, 1, [1])
    assert_erased(tmp_path)


def test_the_next_build_drops_the_versions_that_a_killed_erasure_left(tmp_path, monkeypatch):
    build(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("rlprep.pipelines.erasure.forget._clear", lambda *_: None)
        rlprep.forget(tmp_path, [SECRET])
    assert traces(tmp_path, SECRET)
    build(tmp_path)
    assert_erased(tmp_path)


def test_a_damaged_shard_is_not_given_a_new_checksum(tmp_path):
    build(tmp_path)
    (path,) = tmp_path.glob("_versions/*/quarantine/steps/*")
    path.write_bytes(path.read_bytes()[:-1])
    before = Folder(tmp_path).files()
    with pytest.raises(rlprep.InputError, match="is missing or damaged"):
        rlprep.forget(tmp_path, [SECRET])
    assert Folder(tmp_path).files() == before


def test_no_build_goes_on_without_the_hashes(tmp_path):
    build(tmp_path)
    rlprep.forget(tmp_path, [SECRET])
    next(tmp_path.glob("_versions/*/forgotten.json")).write_text("{}")
    with pytest.raises(rlprep.InputError, match="forgotten rows could come back"):
        build(tmp_path)
