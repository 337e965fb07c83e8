"""The examples of docs/input.md and docs/named-logs.md for logs of other shapes do what the pages say."""

import re
import shlex
from pathlib import Path

import yaml
from typer.testing import CliRunner

from rlprep.jobs.cli import app


def blocks(page, heading, language):
    text = (Path(__file__).parents[2] / "docs" / page).read_text().partition(f"# {heading}\n")[2]
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def spec(page, heading):
    return yaml.safe_load(blocks(page, heading, "yaml")[0])


def test_csv_with_no_header(build, write):
    assert build(write("log.csv", "a,0,0.5,up,7\n"), **spec("input.md", "CSV with no header"))["reward"] == [7]


def test_one_record_for_each_episode(build, write):
    for heading, states in (("Parallel lists", [[0], [0.5]]), ("Nested steps", [[3, 0.5], [3, 1]])):
        built = build(write("log.json", blocks("input.md", heading, "json")[0]), **spec("input.md", heading))
        assert (built["state_features"], built["reward"], built["terminated"]) == (states, [1, 2], [False, True])


def test_dsjson(build, write, tmp_path, monkeypatch):
    page, heading = "named-logs.md", "Logs of Vowpal Wabbit and RLlib"
    log = write("logs/0.json", blocks(page, heading, "json")[0])
    monkeypatch.chdir(tmp_path)
    command = [*shlex.split(blocks(page, heading, "sh")[0])[1:], "--set=checks.enabled=false"]
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    exec(blocks(page, heading, "python")[0], {})
    built = build(log, **spec(page, "Features"))
    assert (built["i.id"], built["action"]) == (["juice"], [[3]])


def test_records_with_no_id(build, write):
    record = blocks("input.md", "Parallel lists", "json")[0].replace('"id": "a", ', "")
    log = write("log.json", record + record.replace("true", "false"))
    built = build(log, **spec("input.md", "What a record may hold"))
    assert built["mdp_id"] == ["log.json#0"] * 2 + ["log.json#3"] * 2
    assert (built["terminated"], built["truncated"]) == ([False, True, False, False], [False, False, False, True])
