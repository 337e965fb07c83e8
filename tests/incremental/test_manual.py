"""docs/days.md, and what the command line says about days."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

from tests.incremental.project import Project, at, counts, ds, last, step
from tests.support import cli

PAGE = (Path(__file__).parents[2] / "docs/days.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.engine
def test_its_commands(tmp_path):
    for line in "".join(blocks("sh")).splitlines():
        words = shlex.split(line)[1:]
        # The expectation suite takes seconds to import, so it runs only where the page asks for it.
        done = cli(*words, *["--set", "checks.enabled=false"] * (words[0] == "build"), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    fitted, refitted = (tmp_path / f"nightly/{name}/features.json" for name in ("fitted", "refitted"))
    assert fitted.read_text() == refitted.read_text()


def test_its_reward_log(tmp_path):
    rewards = yaml.safe_load(blocks("yaml")[0])["rewards"]
    project = Project(tmp_path, rewards=rewards | {"path": tmp_path / "rewards"})
    project.night(1, [last("A", 0, 1, reward=None)], [{"impression": "A", "clicked_at": at(7)}])
    assert project.column("reward") == {("A", 0): 1}


def test_its_continuing_episodes(new):
    result = new(**yaml.safe_load(blocks("yaml")[1])).night(1, [step("U", number, number) for number in range(20)])
    assert counts(result.ledger) == {"read": 20, "published": 7, "carried_out": 13}


@pytest.mark.engine
def test_check_fails_until_the_stale_days_are_rebuilt(new):
    project = new()
    spec = project.home / "spec.json"
    spec.write_text(json.dumps(project.spec, default=str))
    project.night(1, [step("A", 0, 23)])
    project.night(2, [last("A", 1, 25)])
    project.log(1, [step("A", 0, 23, reward=2)])
    rerun = cli("build", spec, "--date", ds(1))
    assert (rerun.returncode, "--date 2026-03-02" in " ".join(rerun.stderr.split())) == (0, True)
    check = cli("check", project.dataset)
    assert (check.returncode, "--date 2026-03-02" in " ".join(check.stderr.split())) == (1, True)
    project.build(2)
    assert cli("check", project.dataset).returncode == 0
