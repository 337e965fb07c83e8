"""`why` finds the logs as a build read them, or says why it cannot."""

import json
import os
import shutil
import sys
from dataclasses import replace

import pyarrow as pa
import pytest

import rlprep
from tests import support
from tests.explain.test_why import NO_CHECKS, build, told
from tests.incremental import project as days
from tests.incremental.project import Project, counts, ds, last
from tests.logs import refused
from tests.support import step, write_lines

ROWS = [step("A", 0), step("A", 1, None, None), step("B", 0, reward=None)]


def assert_only_the_dataset_tells(dataset, notice):
    found = rlprep.why(dataset, "A")
    assert (counts(found.rows), found.complete) == ({"published": 1}, False)
    assert notice in found.notices[0]
    assert told(rlprep.why(dataset, "B").steps, "reason") == [("bad_reward",)]
    with refused("holds no row with the id 'Z', which was filtered or never logged"):
        rlprep.why(dataset, "Z")


def test_rows_that_were_given_in_memory(tmp_path):
    log = write_lines(tmp_path / "other.jsonl", ROWS)
    dataset = support.build(tmp_path / "dataset", ROWS, input={"path": log}, checks=NO_CHECKS).path
    assert_only_the_dataset_tells(dataset, "given in memory")


def test_a_log_that_has_moved(tmp_path):
    dataset = build(tmp_path, ROWS)
    shutil.move(tmp_path / "logs", tmp_path / "archive")
    assert_only_the_dataset_tells(dataset, "has moved or is gone")
    found = rlprep.why(dataset, "A", spec={"input": {"path": tmp_path / "archive/log.jsonl"}})
    assert (found.complete, found.notices, found.rows["closing"]) == (True, [], 1)


def test_a_log_that_has_changed(tmp_path):
    dataset, log = build(tmp_path, ROWS), tmp_path / "logs/log.jsonl"
    os.utime(log, (0, 0))
    found = rlprep.why(dataset, "A")
    assert (found.complete, found.rows["closing"], "may have changed" in found.notices[0]) == (True, 1, True)
    log.write_text(log.read_text().replace('"A"', '"C"'))
    assert "no longer give what the dataset holds" in rlprep.why(dataset, "A").notices[0]
    write_lines(log, ROWS + ROWS)
    assert_only_the_dataset_tells(dataset, "has changed since the build")


def test_a_file_that_came_after_the_build_is_named_and_not_read(tmp_path):
    dataset = build(tmp_path, ROWS, input={"path": tmp_path / "logs"})
    late = write_lines(tmp_path / "logs/a.jsonl", [step("A", 2), step("N", 0)])
    for delay in (0.01, 3600):
        os.utime(late, (0, (tmp_path / "logs/log.jsonl").stat().st_mtime + delay))
        found = rlprep.why(dataset, "A")
        assert (counts(found.rows), found.complete) == ({"published": 1, "closing": 1}, True)
    with refused("no row with the id 'N' was read.*1 file came too late.*a.jsonl"):
        rlprep.why(dataset, "N")


def test_a_delta_table_is_read_at_the_version_that_was_built(tmp_path):
    from deltalake import DeltaTable, write_deltalake

    write_deltalake(tmp_path / "table", pa.Table.from_pylist(ROWS))
    dataset = support.build(tmp_path / "dataset", input={"path": tmp_path / "table"}, checks=NO_CHECKS).path
    DeltaTable(tmp_path / "table").delete("mdp_id = 'A'")
    found = rlprep.why(dataset, "A")
    assert (counts(found.rows), found.notices) == ({"published": 1, "closing": 1}, [])


@pytest.mark.engine
def test_an_iceberg_table_is_read_at_the_snapshot_that_was_built(tmp_path):
    from tests.sources.tables.helpers import iceberg

    rows = pa.Table.from_pylist(ROWS)
    table = iceberg(tmp_path / "table", rows.schema)
    table.append(rows)
    dataset = support.build(tmp_path / "dataset", input={"path": tmp_path / "table"}, checks=NO_CHECKS).path
    table.append(rows)
    found = rlprep.why(dataset, "A")
    assert (counts(found.rows), found.notices) == ({"published": 1, "closing": 1}, [])


def test_a_lookup_table_that_has_changed_or_is_gone(tmp_path):
    table = write_lines(tmp_path / "prices.jsonl", [{"mdp_id": name, "price": 1} for name in "AB"])
    dataset = build(
        tmp_path, ROWS, lookups={"item": {"path": table, "key": "mdp_id"}}, input={"filter": "item.price < 5"}
    )
    write_lines(table, [{"mdp_id": "A", "price": 9}])
    assert "or a lookup table has changed" in rlprep.why(dataset, "A").notices[0]
    table.unlink()
    assert_only_the_dataset_tells(dataset, "prices.jsonl does not exist")


def test_days_whose_logs_have_expired_share_one_notice(tmp_path):
    project = Project(tmp_path, checks=NO_CHECKS)
    for day in (1, 2, 3):
        project.night(day, [last(f"A{day}", 0, day * 24 - 9)])
    for day in (1, 2):
        shutil.rmtree(tmp_path / f"steps/ds={ds(day)}")
    before, (gone, _) = project.files(), rlprep.why(project.dataset, "A3").notices
    assert gone.startswith(f"for 2 days of {ds(1)}..{ds(2)}, a log has moved")
    assert project.files() == before


def test_one_day_whose_log_is_gone(tmp_path):
    project = Project(tmp_path, checks=NO_CHECKS)
    project.night(1, [days.step("A", 0, 23), days.step("A", 0, 23), last("B", 0, 1)])
    project.night(2, [last("A", 1, 25)])
    shutil.rmtree(tmp_path / f"steps/ds={ds(2)}")
    found = rlprep.why(project.dataset, "A")
    assert told(found.steps, "position", "outcome") == [(1, "published"), (2, "duplicate"), (None, "published")]
    assert found.notices[0].startswith(f"for {ds(2)}, a log has moved")


def test_a_dataset_of_the_first_release(tmp_path):
    dataset = build(tmp_path, ROWS)
    manifest = support.Built(dataset, None).manifest
    (dataset / "_versions/00000001.json").write_bytes(
        replace(manifest, runs=[replace(manifest.latest, basis={})]).to_json()
    )
    found = rlprep.why(dataset, "A")
    assert (counts(found.rows), found.notices) == ({"published": 1, "closing": 1}, [])


def test_only_a_spec_that_is_passed_runs_a_transform(tmp_path):
    (tmp_path / "renames.py").write_text(
        "def ids(table):\n    return table.rename_columns({'mdp_id': 'old', 'visit': 'mdp_id'})\n"
    )
    write_lines(tmp_path / "log.jsonl", [step("x", 0, visit="A")])
    spec = {"input": {"path": "log.jsonl", "transform": "renames:ids"}, "output": {"path": "out"}, "checks": NO_CHECKS}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    rlprep.build(tmp_path / "spec.json")
    sys.modules.pop("renames", None)
    with refused("runs no code that a stored spec names.*--spec"):
        rlprep.why(tmp_path / "out", "A")
    assert "renames" not in sys.modules
    assert counts(rlprep.why(tmp_path / "out", "A", spec=tmp_path / "spec.json").rows) == {"published": 1}


def test_an_erasure_that_censors_the_notices_keeps_a_table_s_version(tmp_path):
    from deltalake import write_deltalake

    rows = pa.Table.from_pylist([step("A", 0, user="ann"), step("B", 0, user="version")])
    write_deltalake(tmp_path / "table", rows)
    spec = {"input": {"path": tmp_path / "table"}, "columns": {"keep": ["user"]}, "checks": NO_CHECKS}
    dataset = support.build(tmp_path / "dataset", **spec).path
    write_deltalake(tmp_path / "table", rows, mode="append")
    rlprep.forget(dataset, ["version"], "user")
    found = rlprep.why(dataset, "A")
    assert (found.complete, counts(found.rows)) == (True, {"published": 1})


def test_a_dataset_is_read_at_the_version_that_was_built_from(tmp_path):
    both = {"output": {"tables": ["transitions", "episodes"]}, "checks": NO_CHECKS}
    support.build(tmp_path / "first", [step("A", 0)], **both)
    second = support.build(tmp_path / "second", input={"path": tmp_path / "first"}, checks=NO_CHECKS).path
    support.build(tmp_path / "first", [step("B", 0)], **both)
    found = rlprep.why(second, "A")
    assert (found.complete, counts(found.rows)) == (True, {"published": 1})
