"""The commands and code in docs/init.md, and the spec for nested events in docs/input.md, do what the pages say."""

import re
import shlex
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from rlprep.jobs.cli import app


def blocks(page, heading, language):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.findall(f"```{language}\n(.*?)```", text.split(f"## {heading}\n")[1].split("\n## ")[0], re.DOTALL)


@pytest.mark.parametrize("heading", ["Rollouts with no ids", "A log of decisions"])
def test_the_worked_examples(tmp_path, monkeypatch, heading):
    monkeypatch.chdir(tmp_path)
    make_log, *checks = blocks("init.md", heading, "python")
    exec(make_log, {})
    for line in blocks("init.md", heading, "sh")[0].splitlines():
        command, _, target = line.partition(" > ")
        done = CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False)
        assert done.exit_code == 0
        if target:
            Path(target).write_text(done.stdout + "checks: {enabled: false}\n")  # their import takes seconds
    assert set(blocks("init.md", heading, "yaml")[0].splitlines()) <= set(Path("spec.yaml").read_text().splitlines())
    for check in checks:
        exec(check, {})


def test_the_spec_for_nested_events(build):
    event = {
        "type": "impression", "request": {"id": "r"}, "item": {"id": 3, "propensity": 0.5},
        "user": {"id": 9, "age": 30}, "context": {"embedding": [1, 2]}, "outcome": {"click": 1, "spend": 10},
    }  # fmt: skip
    built = build([event, {"type": "heartbeat"}], **yaml.safe_load(blocks("input.md", "Naming columns", "yaml")[0]))
    assert (built["mdp_id"], built["state_features"], built["reward"]) == (["r|3"], [[30, 1, 2]], [2])
