"""A build is killed, stopped or out of space. The loader sees one whole version, and the next build succeeds."""

import contextlib
import itertools
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time

import psutil
import pytest

import rlprep
from rlprep import GateError
from rlprep.schemas.manifest import list_versions
from rlprep.storage import Folder
from tests.publishing import faults
from tests.publishing.logs import assert_settled, build, loaded, rows, spec

pytestmark = pytest.mark.engine


def finish(process):
    process.join(120)
    process.kill()
    return process.exitcode


def moments(operations, commit, count, seed):
    """The commit, the two operations after it, the mirror's first copy and card, and others by the seed."""
    chosen = {commit, commit + 1, commit + 2}
    for pattern in ("/transitions/split=train/part-", "README.md"):
        chosen.add(max(at for at, each in enumerate(operations) if pattern in each))
    others = sorted(set(range(len(operations))) - chosen)
    return sorted({*chosen, *random.Random(seed).sample(others, count - len(chosen))})


@pytest.mark.parametrize(("fault", "count"), [("SIGKILL", 20), ("SIGINT", 8), ("SIGTERM", 8), ("ENOSPC", 12)])
def test_a_fault_at_seeded_moments_on_a_disk(tmp_path, fault, count):
    before, log = tmp_path / "before", tmp_path / "log"
    for mark in (1, 2):  # so that the next also clears a version
        build(before, mark)
    assert finish(faults.start(shutil.copytree(before, tmp_path / "rehearsal"), 3, log)) == 0
    operations = log.read_text().splitlines()
    commit = operations.index("> os.link /_versions/00000003.json")

    for moment in moments(operations, commit, count, fault):
        out = shutil.copytree(before, tmp_path / str(moment))
        status = finish(faults.start(out, 3, log, fault, moment))
        said, mark = re.sub(r"(?m)^> .*\n", "", log.read_text()), loaded(out)
        assert mark == (3 if moment > commit else 2), operations[moment]
        assert [loaded(out, version) for version in list_versions(Folder(out))] == list_versions(Folder(out))
        assert "Traceback" not in said
        if fault == "SIGKILL":
            assert status == -signal.SIGKILL
        elif fault == "ENOSPC":
            assert (status, "as it was" in said) == ((0, False) if mark == 3 else (3, True))
            assert mark == 3 or "No space left" in said
        else:
            assert status == 3
            assert f"stopped by {fault}" in said
        build(out, 4)
        assert_settled(out, 4)


def test_sigkill_at_seeded_moments_on_s3(s3, tmp_path):
    """The build dies once the server has carried out its nth change, and before it hears so."""

    def attempt(mark, moment):
        changes, numbers, running = [], itertools.count(), []

        def kill(request, forward):
            if request.method in ("GET", "HEAD"):
                return None
            answer = forward()
            changes.append(request.path)
            if next(numbers) == moment:
                running[0].kill()
            return answer

        s3.meddle = kill
        running.append(faults.start(s3.uri, mark, tmp_path / "log"))
        status, s3.meddle = finish(running[0]), None
        return status, changes

    for mark in (1, 2):
        build(s3.uri, mark)
    status, changes = attempt(3, None)
    assert status == 0
    commit = changes.index(f"/{s3.bucket}/_versions/00000003.json")
    for turn, moment in enumerate(moments(changes, commit, 7, 0)):
        old = 3 + 2 * turn
        assert attempt(old + 1, moment)[0] == -signal.SIGKILL
        assert loaded(s3.uri) == (old + 1 if moment >= commit else old)
        build(s3.uri, old + 2)
        assert_settled(s3.uri, old + 2)


def test_even_a_build_that_fails_clears_what_a_killed_one_left(tmp_path):
    out = tmp_path / "data"
    build(out, 1)
    assert finish(faults.start(out, 2, tmp_path / "log", "SIGKILL", 14)) == -signal.SIGKILL
    assert Folder(out).files("_staging") and list(out.glob("_versions/00000002-*/**/*.*"))
    with pytest.raises(GateError):
        rlprep.build(spec(out), [*rows(1), {**rows(1)[0], "reward": 2.0}])
    assert_settled(out, 1)


def write_log(path, mark, episodes):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows(mark, episodes)))
    return path


def test_a_disk_that_is_really_full(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=256k none "$1"
        rlprep build --input "$2" --output "$1/data" --set checks.enabled=false
        rlprep build --input "$3" --output "$1/data" --set checks.enabled=false
        echo $?
        cp -r "$1/data" "$4"
    """
    logs = [write_log(tmp_path / "small.jsonl", 1, 8), write_log(tmp_path / "large.jsonl", 2, 30_000)]
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", disk, *logs, tmp_path / "after"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "3\n", done.stderr
    assert re.search(r"No space left on device.*\n *The dataset is as it was", done.stderr)
    assert_settled(tmp_path / "after", 1)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_with_their_driver(tmp_path, number):
    out, log = tmp_path / "data", write_log(tmp_path / "log.jsonl", 2, 20_000)
    build(out, 1)
    command = ["rlprep", "build", "--input", log, "--output", out, "--workers=2", "--set=output.shard_rows=10"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as driver:
        while driver.poll() is None and not any(out.glob("_versions/00000002-*")):
            time.sleep(0.02)
        workers = driver.children(recursive=True)
        try:
            # A terminal sends Ctrl-C to every process.
            (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)
            said = driver.communicate(timeout=60)[1]  # ends when the last process that shares stderr has
        finally:
            for process in [*workers, driver]:  # a driver that hangs must fail the test, and not hang it too
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
    assert len(workers) >= 2
    assert loaded(out) == 1
    if number == signal.SIGINT:
        assert (driver.returncode, "stopped by SIGINT" in said, "Traceback" in said) == (3, True, False)
        assert_settled(out, 1)
