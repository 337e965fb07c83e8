"""The examples and the manual's code."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    home = tmp_path_factory.mktemp("demo")
    subprocess.run([Path(sys.executable).with_name("rlprep"), "demo", home], check=True)
    return home / "dataset"


@pytest.mark.engine
@pytest.mark.parametrize("example", ["q_learning.py", "behaviour_cloning.py"])
def test_an_example_clearly_beats_the_logging_policy(demo, example):
    printed = subprocess.check_output([sys.executable, ROOT / "examples" / example, demo], text=True)
    returns = {name: float(value) for name, value in re.findall(r"(\w+) policy: (\S+)", printed)}
    assert returns["learned"] > returns["logging"] + 6  # arriving pays 10, and a flat battery costs 5


def test_the_manual(folder, parametric, games):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/loader.md").read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {"DIR": folder, "CANDIDATES_DIR": parametric, "GAMES_DIR": games})
