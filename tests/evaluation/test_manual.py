import re
import subprocess
import sys

import pytest

from tests.test_docs import ROOT, blocks, shell

PAGE = "docs/evaluation.md"
pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    home = tmp_path_factory.mktemp("manual")
    return home, shell(*blocks(PAGE, "bash"), home)


def test_the_page_shows_real_output_and_its_code_runs(demo, monkeypatch):
    home, printed = demo
    assert blocks(PAGE, "text")[0] in printed
    monkeypatch.chdir(home)
    exec(*blocks(PAGE, "python"), {})


def test_the_examples_estimates_cover_the_simulators_value(demo):
    command = [sys.executable, ROOT / "examples" / "evaluate_policy.py", demo[0] / "rlprep-demo" / "dataset"]
    greedy, cautious = subprocess.check_output(command, text=True).split("\ncautious: ")
    assert "cannot judge" in greedy
    truth = float(re.search(r"simulator is (\S+)", cautious)[1])
    low, high = map(float, re.search(r"wdr +\S+ +(\S+) to (\S+)", cautious).groups())
    assert low < truth < high
