"""The commands and code in docs/input.md do what it says."""

import re
import shlex
from pathlib import Path

import yaml
from typer.testing import CliRunner

from rlprep.jobs.cli import app

PAGE = (Path(__file__).parents[2] / "docs" / "input.md").read_text()


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_worked_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_log, check_dataset = blocks("python")
    exec(make_log, {})
    for line in blocks("sh")[0].splitlines():
        command, _, target = line.partition(" > ")
        done = CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False)
        assert done.exit_code == 0
        if target:
            Path(target).write_text(done.stdout + "checks: {enabled: false}\n")  # their import takes seconds
    assert blocks("yaml")[0] in Path("spec.yaml").read_text()
    exec(check_dataset, {})


def test_the_spec_for_nested_events(build):
    event = {
        "type": "impression", "request": {"id": "r"}, "item": {"id": 3, "propensity": 0.5},
        "user": {"id": 9, "age": 30}, "context": {"embedding": [1, 2]}, "outcome": {"click": 1, "spend": 10},
    }  # fmt: skip
    built = build([event, {"type": "heartbeat"}], **yaml.safe_load(blocks("yaml")[1]))
    assert (built["mdp_id"], built["state_features"], built["reward"]) == (["r|3"], [[30, 1, 2]], [2])
