"""The night of a change: what it touches, and how it goes with kills, engines, stores and erasures."""

import itertools
import os
import shutil
import signal
import sys

import pyarrow.dataset as pds
import pytest

import rlprep
from rlprep.pipelines.engines import open_engine
from rlprep.pipelines.incremental.growth import rewrite
from tests.erasure.traces import assert_whole, traces
from tests.growth.projects import by_id, ending, growing, one, overnight, transform
from tests.incremental.project import ds
from tests.publishing.conftest import _server, s3
from tests.publishing.faults import processes

__all__ = ["_server", "s3"]
_CHANGES = {"os.mkdir", "os.link", "os.rename", "os.remove", "os.rmdir"}
SECRET = "secret-user"


def before_a_change(home):
    project = growing(home, features={"normalize": True})
    for day in (1, 2):
        project.night(
            day, [one(f"E{day}", day, {"x": day + 0.5, "device": "web"}), overnight(f"C{day}", day, {"x": 2})]
        )
    project.log(3, [ending("C2", 3), one("E3", 3, {"device": "tv", "y": 4.5}, "b")])
    return project


def test_an_ordinary_night_reads_and_writes_no_other_day(new):
    project = new()
    project.night(1, [one("A", 1)])
    project.night(2, [one("B", 2, {"y": 1}, "b")])
    before = project.manifest.shards_of("transitions")
    for shard in before:
        (project.dataset / shard.path).write_bytes(b"?" * shard.bytes)
    project.night(3, [one("C", 3, {"y": 2}, "b")])
    assert project.manifest.shards_of("transitions")[:2] == before


def test_a_damaged_shard_is_not_given_a_new_checksum(tmp_path):
    project = before_a_change(tmp_path)
    (project.dataset / project.manifest.shards_of("transitions")[0].path).write_bytes(b"?")
    with pytest.raises(rlprep.InputError, match=f"missing or damaged.\nWrite it again with --date {ds(1)}"):
        project.build(3)
    project.build(1)
    project.build(3)
    assert_whole(project.dataset)


def _build_until(project, moment):
    numbers = itertools.count()

    def watch(event, _):
        if event in _CHANGES and next(numbers) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    project.build(3)
    sys.exit(min(next(numbers), 255))


def test_a_kill_leaves_one_width_and_running_again_finishes(tmp_path):
    before_a_change(tmp_path / "before")

    def killed_at(moment):
        project = growing(shutil.copytree(tmp_path / "before", tmp_path / str(moment)), features={"normalize": True})
        process = processes.Process(target=_build_until, args=(project, moment))
        process.start()
        process.join()
        return project, process.exitcode

    (whole, steps), seen = killed_at(-1), set()
    for moment in range(3, steps, int(os.environ.get("RLPREP_KILL_STRIDE", steps // 5))):
        project, status = killed_at(moment)
        assert status == -signal.SIGKILL
        data = rlprep.load(project.dataset)
        seen.add((len(data), *{batch.state_features.shape[1] for batch in data.batches(1)}, len(data.transform.names)))
        files = pds.dataset(project.dataset / "transitions").get_fragments()
        assert len({each.physical_schema.field("state_features").type for each in files}) <= 1
        project.build(3)
        assert project.table("transitions") == whole.table("transitions")
        assert_whole(project.dataset)
    assert seen == {(2, 2, 2), (5, 4, 4)}


@pytest.mark.engine
@pytest.mark.parametrize("name", ["spark", "beam"])
def test_every_engine_gives_the_same(tmp_path, monkeypatch, name):
    monkeypatch.setattr(rewrite, "_TASK_BYTES", 1)
    local, other = before_a_change(tmp_path / "local"), before_a_change(tmp_path / name)
    local.build(3)
    engine = open_engine(name, None)
    try:
        other.build(3, engine=engine)
    finally:
        engine.close()
    for table in ("transitions", "episodes"):
        assert other.table(table) == local.table(table)
    assert (other.dataset / "features.json").read_bytes() == (local.dataset / "features.json").read_bytes()
    assert_whole(other.dataset)


@pytest.mark.engine
def test_on_s3(new, s3):
    project = new(output={"path": s3.uri})
    project.night(1, [one("A", 1)])
    project.night(2, [one("B", 2, {"y": 2}, "b")])
    assert rlprep.load(s3.uri).to_arrow()["state_features"].to_pylist() == [[1.5, 0], [0, 2]]
    assert_whole(s3.uri)


@pytest.mark.parametrize("was_known", [False, True])
def test_a_forgotten_value_does_not_come_back_as_a_newcomer(new, was_known):
    def about(name, day, who):
        return one(name, day, {"friend": who, "likes": [who], who: 1}, action=who, seen=[who])

    project = new(features={"ids": {"seen": {}}}, checks={"enabled": True})
    project.night(1, [about("A", 1, "other"), about(SECRET, 1, "other")])
    project.night(2, [about("B", 2, SECRET if was_known else "other")])
    rlprep.forget(project.dataset, [SECRET])
    names, sizes = project.manifest.features, transform(project).id_sizes
    result = project.night(3, [about("C", 3, SECRET), about(SECRET, 3, "only-theirs")])
    assert (project.manifest.features, transform(project).id_sizes, result.ledger["filtered"]) == (names, sizes, 1)
    assert (set(by_id(project, "state_features")["C"]), by_id(project, "seen_ids")["C"]) == ({0}, [1])
    assert [name[:10] for name in project.manifest.actions] == ["other", "forgotten-"]  # a step needs an action

    project.night(4, [about("D", 4, "newcomer")])
    project.build(1, 4)
    assert project.manifest.features == [*names, "friend=newcomer", "likes=newcomer", "newcomer"]
    assert traces(project.dataset, SECRET) == []
    assert_whole(project.dataset)


def test_nor_does_a_short_one_stay_among_the_newcomers_of_its_day(new):
    project = new(columns={"keep": ["user"]}, checks={"enabled": True})
    for day, user in enumerate(("ann", "Ø"), 1):
        project.night(day, [one(f"E{day}", day, {"user": user}, user=user), one(f"F{day}", day, user="ann")])
    assert "'user'='Ø'" in str(project.manifest.latest.warnings)
    rlprep.forget(project.dataset, ["Ø"], "user")
    run = project.manifest.latest
    assert "Ø" not in str(run) + "".join((project.dataset / path).read_text() for path in run.files.values())
