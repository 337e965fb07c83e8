import json
import threading

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import rlprep
from rlprep.pipelines.planning.preparation import plan_preparation
from rlprep.pipelines.sources.base import Source
from rlprep.schemas.spec import Spec
from tests.logs import refused
from tests.preparation.helpers import FORMATS, built, saved, small_chunks, steps
from tests.support import cli

MODULE = """
import pathlib
import pyarrow.compute as pc

pathlib.Path(__file__).with_name("imported").touch()

def prepare(table):
    return table.append_column("gain", pc.multiply(table["n"], {factor}))
"""


@pytest.mark.parametrize("suffix", FORMATS)
def test_it_gets_typed_columns_and_comes_before_expressions(tmp_path, monkeypatch, suffix):
    small_chunks(monkeypatch)
    rows = steps([{"n": at, "code": "007", "cart": {"total": 0.5}, "leak": 1} for at in range(60)])

    def prepare(table):
        gain = pc.add(table["n"], pc.struct_field(table["cart"], "total"))
        return table.drop_columns(["leak", "cart", "n"]).append_column("gain", gain)

    spec = {"transform": prepare, "derive": {"reward": "gain * 2"}, "filter": "gain > 1"}
    result = built(tmp_path, saved(tmp_path / f"log.{suffix}", rows), input=spec, columns={"state_features": "*"})
    assert result.column("reward") == [2 * at + 1 for at in range(1, 60)]
    assert result.manifest.features == ["code=007", "gain", "x"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda table: table.slice(1), "returns 1 rows for 2"),
        (lambda table: table.sort_by([("mdp_id", "descending")]), "the order of the rows"),
        (lambda table: None, "returns None"),
        (lambda table: table["nothing"], "raises KeyError in test_transform.py"),
        (lambda table: table.append_column("x", table["x"]), "two columns of one name"),
        ("no_such_module:prepare", "No module named"),
        ("json", "names no function"),
        ("json:nothing", "has no attribute"),
    ],
)
def test_what_is_refused(tmp_path, function, message):
    with refused(f"input.transform.*{message}"):
        built(tmp_path, steps([{}, {}]), input={"transform": function})


def project(folder, factor, log="log.csv"):
    saved(folder / log, steps([{"n": 2}]))
    (folder / "prep.py").write_text(MODULE.format(factor=factor))
    spec = {
        "input": {"path": log.partition("/")[0], "transform": "prep:prepare"},
        "output": {"path": "out"},
        "columns": {"state_features": ["x"], "reward": "gain", "sequence_number": None},
        "checks": {"enabled": False},
    }
    (folder / "spec.json").write_text(json.dumps(spec))
    return folder / "spec.json"


def rewards(folder):
    return [reward for batch in rlprep.load(folder / "out").batches(9) for reward in batch.reward]


def test_a_module_comes_from_the_specs_folder_and_then_the_working_one(tmp_path, monkeypatch):
    specs = [project(tmp_path / str(factor), factor) for factor in (3, 4, 5)]
    specs[2].with_name("prep.py").unlink()
    monkeypatch.chdir(specs[0].parent)
    for spec in specs:
        rlprep.build(spec)
    assert [rewards(spec.parent) for spec in specs] == [[6], [8], [6]]


def test_a_stored_spec_imports_nothing(tmp_path, monkeypatch):
    result = built(tmp_path, steps([{}]), input={"transform": lambda table: table})
    project(tmp_path, 3)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    stored = result.manifest.spec
    assert stored["input"]["transform"].endswith("<lambda>")
    stored["input"]["transform"] = "prep:prepare"
    with refused("no code that a stored spec names"):
        plan_preparation(Spec.model_validate(stored), Source("csv"))
    assert not (tmp_path / "imported").exists()


def test_a_backfill_builds_again_once_the_module_is_edited(tmp_path):
    saved(tmp_path / "logs/ds=2026-03-02/log.csv", steps([{"n": 2, "mdp_id": "z"}]))
    spec = project(tmp_path, 3, "logs/ds=2026-03-01/log.csv")
    versions = [rlprep.build(spec, date="2026-03-01..2026-03-02").version for _ in range(2)]
    (tmp_path / "prep.py").write_text(MODULE.format(factor=10))
    assert [*versions, rlprep.build(spec, date="2026-03-01..2026-03-02").version] == [2, 2, 4]
    assert rewards(tmp_path) == [20, 20]


@pytest.mark.engine
def test_worker_processes(tmp_path):
    rlprep.build(project(tmp_path, 3), workers=2)
    assert rewards(tmp_path) == [6]
    lock = threading.Lock()
    with refused("input.transform cannot be sent to the workers"):
        built(tmp_path, tmp_path / "log.csv", workers=2, input={"transform": lambda table: lock and table})


def test_a_pandas_frame_may_come_back(tmp_path):
    table = pa.Table.from_pylist(steps([{"n": 2}]))
    assert built(tmp_path, table, input={"transform": lambda table: table.to_pandas().assign(reward=7)}).column(
        "reward"
    ) == [7]


@pytest.mark.engine
def test_no_command_on_a_dataset_imports_its_transform(tmp_path):
    rlprep.build(project(tmp_path, 3))
    (tmp_path / "imported").unlink()
    for command in (["inspect", "out"], ["report", "out"]):
        assert cli(*command, cwd=tmp_path).returncode == 0
    assert not (tmp_path / "imported").exists()
