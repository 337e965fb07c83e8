import shlex

import yaml
from typer.testing import CliRunner

import rlprep
from rlprep.jobs.cli import app
from tests.lerobot.helpers import copied
from tests.test_docs import blocks

PAGE = "docs/robots.md"


def test_the_examples_run(pick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copied(pick, tmp_path / "pick_cube")
    for line in blocks(PAGE, "sh")[0].splitlines():
        quick = ["--set", "checks.enabled=false"] * (" build " in line)
        result = CliRunner().invoke(app, [*shlex.split(line)[1:], *quick])
        assert result.exit_code == 0, result.output
    assert "train: 4 episodes, 64 steps" in result.output
    exec(*blocks(PAGE, "python"), found := {})
    assert (found["frames"].shape, found["actions"].shape) == ((32, 4, 64, 64, 3), (32, 16, 6))
    rlprep.build(yaml.safe_load(*blocks(PAGE, "yaml")) | {"checks": {"enabled": False}}, workers=1)
    assert next(rlprep.load("front_only").batches(2))["observation.images.front"].shape == (2, 64, 64, 3)
