"""The examples in docs/arrays.md and docs/rebuilding.md run."""

import shlex

import pytest
import yaml
from typer.testing import CliRunner

import rlprep
from rlprep.jobs.cli import app
from tests.support import step, write_lines
from tests.test_docs import blocks


def test_the_page_on_arrays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(*blocks("docs/arrays.md", "python"), {})
    ledger = rlprep.build(yaml.safe_load(blocks("docs/arrays.md", "yaml")[0]) | {"checks": {"enabled": False}}).ledger
    assert (ledger["published"], ledger["closing"]) == (400, 4)
    assert rlprep.load("data").to_arrow()["mdp_id"].unique().to_pylist().count("rollout.npz|3#90") == 1


def test_the_page_on_building_from_a_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "log.jsonl", [step(f"e{name}", at) for name in range(8) for at in range(2 + name % 2)])
    (tmp_path / "spec.yaml").write_text("input: {path: log.jsonl}")
    for line in filter(None, "".join(blocks("docs/rebuilding.md", "sh")).splitlines()):
        result = CliRunner().invoke(app, [*shlex.split(line)[1:], "--set", "checks.enabled=false"])
        assert result.exit_code == 0, result.output
    assert [len(rlprep.load(name)) for name in ("data", "far_sighted", "best")] == [20, 20, 12]
    assert 0 < len(rlprep.load("resplit", split="valid")) < 20
    assert max(rlprep.load("again").to_arrow()["episode_value"].to_pylist()) == pytest.approx(2.71)
