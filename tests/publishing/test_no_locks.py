"""A disk that cannot lock a file, and perhaps cannot link one either."""

import errno
import fcntl
import os

import pytest

import rlprep
from tests.publishing.logs import Interrupted, assert_settled, build, rows


@pytest.fixture(params=[(errno.ENOLCK, True), (errno.ENOSYS, False), (errno.EOPNOTSUPP, False)], autouse=True)
def no_locks(request, monkeypatch):
    number, has_links = request.param

    def refuse(*_, **__):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)


def test_builds_publish_and_an_erasure_too(tmp_path):
    for mark in (1, 2, 3):
        build(tmp_path, mark)
        assert_settled(tmp_path, mark)
    rlprep.forget(tmp_path, ["e1"])
    assert len(rlprep.load(tmp_path)) == len(rows(3)) - 3


def test_of_two_builds_that_race_one_publishes(tmp_path):
    with pytest.raises(rlprep.RunError, match="another build published"):
        build(tmp_path, 1, Interrupted(lambda: build(tmp_path, 2)))
    assert_settled(tmp_path, 2)


def test_a_build_that_fails_leaves_a_running_one_alone(tmp_path):
    def fail():
        with pytest.raises(rlprep.GateError):
            rlprep.build({"output": {"path": tmp_path}, "checks": {"enabled": False}}, [rows(1)[0] | {"reward": None}])

    build(tmp_path, 1, Interrupted(fail))
    assert_settled(tmp_path, 1)
