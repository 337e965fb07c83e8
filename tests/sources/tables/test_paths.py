"""However a path reaches a table, it gives live rows alone."""

import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from deltalake import DeltaTable, write_deltalake

import rlprep
from rlprep.pipelines.incremental.days import parse_days
from rlprep.pipelines.sources.files import Search
from rlprep.pipelines.suggest import suggest_spec
from tests.logs import refused
from tests.sources.tables.helpers import (
    BANDIT,
    DAYS,
    decisions,
    delete_from_delta,
    delete_keys,
    delta_actions,
    iceberg,
    rewards_of,
    rows_of,
    source_of,
)  # fmt: skip
from tests.support import Built
from tests.test_docs import blocks

ROWS = pa.concat_tables([decisions([1, 2], DAYS[0]), decisions([3, 4], DAYS[1])])


def make(kind, folder):
    """A table whose rewards are 1 on the first day, and 3 and 4 on the second. Gives a function that deletes the 3."""
    if kind == "iceberg":
        table = iceberg(folder, ROWS.schema, "ds")
        table.append(ROWS)
        table.delete("reward = 2")
        return lambda: delete_keys(table, ["mdp_id"], [{"mdp_id": "u3"}], DAYS[1])
    write_deltalake(folder, ROWS, partition_by="ds")
    DeltaTable(folder).delete("reward = 2")
    (add,) = (add for add in delta_actions(folder, "add") if DAYS[1] in add["path"])
    return lambda: delete_from_delta(folder, add, [0])


@pytest.fixture(scope="module", params=["delta", "iceberg"])
def table(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lake") / "region=eu" / "log"
    make(request.param, folder)
    return folder


def test_paths_above_and_within_a_table(table, tmp_path):
    lake = table.parents[1]
    (tmp_path / "link").symlink_to(next(table.rglob(f"ds={DAYS[0]}")))
    whole = [table, lake, lake / "*" / "log", lake / "**" / "*.parquet", table / "*", table / "ds=*", [table, lake]]
    for path in [*whole, table / "**" / "*.parquet", list(table.rglob("*.parquet"))]:
        assert rewards_of(path) == [1, 3, 4], path
    day = f"ds={DAYS[0]}"
    for path in (table / day, table / day / "*.parquet", lake / "*" / "*" / day, tmp_path / "link"):
        assert rows_of(path) == decisions([1]).to_pylist(), path
    assert rewards_of(table, format="parquet") == [1, 3, 4]
    assert [source_of(path).input_splits[0].constants.get("region") for path in (lake, table)] == ["eu", None]


def test_a_dead_file_is_not_read(table):
    dead = next(path for path in table.rglob("*.parquet") if 2 in pq.read_table(path)["reward"].to_pylist())
    with refused("holds no live log file"):
        rows_of(dead)
    assert source_of([dead, table / f"ds={DAYS[1]}"]).notices[-1].endswith("are not read: 1")


def test_several_tables_beside_plain_logs(tmp_path, write):
    for kind in ("delta", "iceberg"):
        make(kind, tmp_path / kind)
    make("delta", tmp_path / "_old" / "delta")
    pq.write_table(decisions([9]), write("metadata/plain.parquet", ""))
    write("metadata/run.metadata.json", "")
    assert rewards_of(tmp_path) == [1, 1, 3, 3, 4, 4, 9]
    assert rows_of(write("delta/export/a.csv", "x,y\n1,2\n")) == [{"x": "1", "y": "2"}]
    with refused("input.version .* holds 2 tables"):
        rows_of([tmp_path / "delta", tmp_path / "_old"], version=0)


def test_a_version_needs_a_table(build, write):
    for source in (write("log.csv", "a,b\n"), ROWS):
        with refused("input.version"):
            build(source, input={"version": 0})


def test_a_table_of_rewards_is_read_at_its_newest_version(build, tmp_path):
    write_deltalake(tmp_path / "log", decisions([1, 2]).drop_columns("reward"))
    write_deltalake(tmp_path / "log", decisions([3]).drop_columns("reward"), mode="append")
    make("delta", tmp_path / "paid")
    built = build(
        tmp_path / "log",
        columns=BANDIT,
        input={"version": 0},
        rewards={"path": tmp_path / "paid"},
        checks={"max_unmatched": 1},
    )
    assert (built["reward"], built.manifest.latest.reward_ledger["read"]) == ([1, 0], 3)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_backfill_builds_the_days_whose_rows_changed(tmp_path, kind):
    delete = make(kind, tmp_path / "log")
    spec = {"input": {"path": tmp_path / "log"}, "output": {"path": tmp_path / "out"}, "checks": {"enabled": False}}
    spec |= {"columns": BANDIT | {"mdp_id": None}, "actions": {"names": ["a", "b"]}}

    def backfill(days="2026-03-01..2026-03-02"):
        built = Built(tmp_path / "out", rlprep.build(spec, date=days, workers=1))
        return built.result.version, sorted(built.column("reward"))

    assert backfill() == backfill() == (2, [1, 3, 4])
    delete()
    assert backfill() == (3, [1, 4])
    assert Search(day=parse_days(DAYS[1])[0]).find([str(tmp_path / "log")]).files  # which Airflow's sensor asks
    with refused("there is no input for 2026-03-03"):
        backfill("2026-03-03")


def test_init_fits_a_table(table):
    suggestion = suggest_spec([str(table)])
    assert (suggestion.problem, yaml.safe_load(suggestion.text)["columns"]["state_features"]) == (None, None)
    assert "a sample of 3 rows" in suggestion.text


def test_a_missing_extra_is_named(table, monkeypatch):
    for module in ("deltalake", "pyiceberg"):
        monkeypatch.setitem(sys.modules, module, None)
    with refused('needs the "(delta|iceberg)" extra'):
        rows_of(table)


@pytest.mark.parametrize(("name", "mark"), [("Hudi", ".hoodie/hoodie.properties"), ("Paimon", "schema/schema-0")])
def test_other_tables_are_refused_by_name(tmp_path, write, name, mark):
    write(f"log/{mark}", "1")
    pq.write_table(ROWS, file := write("log/ds=1/a.parquet", ""))
    for path in (tmp_path, tmp_path / "log", file.parent, file, tmp_path / "**" / "*.parquet"):
        with refused(f"is a {name} table"):
            rows_of(path)


def test_the_example_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(*blocks("docs/tables.md", "python"), {})
    assert len(rlprep.load("dataset")) == 3
