import re
import shlex
from pathlib import Path
from typing import get_args

import pytest
import yaml

from rlprep.schemas.spec import Spec, WarningName
from rlprep.schemas.suite import INVARIANTS
from tests.quality.logs import measures_of
from tests.support import Built, cli

PAGE = (Path(__file__).parents[2] / "docs" / "quality.md").read_text()


def block(language):
    (text,) = re.findall(rf"(?s)```{language}\n(.*?)```", PAGE)
    return text


def test_the_page_names_every_check_and_its_spec_is_valid():
    assert [name for name in (*INVARIANTS, *get_args(WarningName)) if f"`{name}`" not in PAGE] == []
    assert Spec.model_validate(yaml.safe_load(block("yaml"))).checks.promote


@pytest.mark.engine
def test_the_commands_and_the_code_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in block("bash").splitlines():
        run = cli(*shlex.split(line)[1:])
        assert (run.returncode, "arning" in run.stdout + run.stderr) == (0, False), run.stderr
    assert "<h1>Passed</h1>" in Path("report.html").read_text()
    exec(block("python"), {})
    assert sum(each.check == "suite" for each in measures_of(Built(tmp_path / "checked", None)).verdicts) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checked", "report.html", "rlprep-demo", "suite.json"]
