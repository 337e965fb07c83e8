import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DEMO = """
import sys
from rlprep.jobs.cli import app
app(["demo", "--days", "1"], standalone_mode=False)
import rlprep
assert len(rlprep.load("rlprep-demo/dataset")) > 1000
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith("rlprep")))
"""


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), "--quiet", "--no-deps"], check=True)


@pytest.mark.engine
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_outside_the_checkout(tmp_path, source):
    if source == "wheel":
        shutil.copytree(
            ROOT, tmp_path / "tree", symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "build")
        )
        pip("wheel", tmp_path / "tree", "--wheel-dir", tmp_path)
    site = tmp_path / "site"
    pip("install", next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}", "--target", site)

    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "rlprep"}
    environment = os.environ | {"PYTHONPATH": str(site)}
    files = subprocess.check_output([sys.executable, "-c", DEMO], cwd=tmp_path, env=environment, text=True).split()
    assert len(files) > 50
    assert all(file.startswith(str(site)) for file in files)
