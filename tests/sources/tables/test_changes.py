"""A build publishes what each file held at one moment, or fails."""

import os

import h5py
import numpy as np
import pytest

import rlprep
from rlprep.pipelines.engines.local import LocalEngine
from rlprep.pipelines.sources import lines
from tests.logs import as_lines, refused, step


def log(reward):
    return as_lines(step(f"e{number:03}", reward=reward, terminated=True) for number in range(90)).encode()


def build_while(change, path, out, **spec):
    """Makes the change after planning, when the input splits are cut and the sample is read."""

    class Meddled(LocalEngine):
        def run(self, work, progress):
            change()
            return super().run(work, progress)

    spec |= {"input": {"path": path}, "output": {"path": out}, "checks": {"enabled": False}}
    return rlprep.build(spec, engine=Meddled(1))


def replace_keeping_the_time(path):
    before, new = path.stat(), path.with_name("new")
    new.write_bytes(log(2.0))
    os.utime(new, ns=(before.st_atime_ns, before.st_mtime_ns))
    new.replace(path)


CHANGES = {
    "replaced": replace_keeping_the_time,
    "appended": lambda path: path.write_bytes(log(1.0) + log(2.0)),
    "cut": lambda path: os.truncate(path, 2000),
    "garbled": lambda path: path.write_bytes(b"\0" * 99),
    "removed": lambda path: path.unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_fails_the_build(write, tmp_path, monkeypatch, change):
    monkeypatch.setattr(lines, "SPLIT_BYTES", 1500)
    path = write("log.jsonl", log(1.0))
    with refused("log.jsonl changed during the build"):
        build_while(lambda: CHANGES[change](path), path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_reward_logs_and_episode_files_are_watched_too(write, tmp_path):
    paid = write("paid.csv", "mdp_id,sequence_number,reward\ne000,0,1\n")
    with refused("paid.csv changed"):
        build_while(lambda: paid.write_text(""), write("log.jsonl", log(1.0)), tmp_path / "out", rewards={"path": paid})

    def dump(value):
        with h5py.File(tmp_path / "log.hdf5", "w") as file:
            file["observations"], file["actions"] = np.full((4, 2), value), np.zeros((4, 1))
            file["rewards"], file["terminals"] = np.ones(4), np.array([0, 1, 0, 1], bool)
            file["timeouts"] = np.zeros(4, bool)

    dump(1.0)
    with refused("log.hdf5 changed"):
        build_while(lambda: dump(2.0), tmp_path / "log.hdf5", tmp_path / "out")


def test_files_that_are_not_read_may_change(write, tmp_path):
    write("logs/a.jsonl", log(1.0))
    write("logs/server.log", "up")
    result = build_while(
        lambda: (write("logs/server.log", "down"), write("logs/b.jsonl", log(2.0))), tmp_path / "logs", tmp_path / "out"
    )
    assert result.ledger["published"] == 90


@pytest.mark.engine
def test_an_object_replaced_within_the_second(s3, tmp_path):
    def put(reward):
        s3.client.put_object(Bucket=s3.bucket, Key="log.jsonl", Body=log(reward))

    put(1.0)
    with refused("log.jsonl changed during the build"):
        build_while(lambda: put(2.0), f"{s3.uri}/log.jsonl", tmp_path / "out")
