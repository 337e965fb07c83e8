import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests import support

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


def test_a_plain_build_imports_no_capability_that_it_does_not_use(tmp_path):
    log = support.write_lines(tmp_path / "log.jsonl", [support.step("A", 0), support.step("A", 1)])
    # A path that looks like a column's name asks for nothing.
    spec = {"input": {"path": str(log)}, "output": {"path": str(tmp_path / "_row")}, "checks": {"enabled": False}}
    code = f"import rlprep, sys; rlprep.build({spec}, workers=1); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    unused = (
        "actions.slates", "decode.sql", "erasure", "incremental.dated", "incremental.growth.extension",
        "planning.expressions", "planning.lookups", "stages.assemble.streams", "stages.read.spreading",
        "stages.read.transform", "stages.read.unnest", "stages.reward_passes", "stages.row_counts",
        "stages.write.images", "why",
    )  # fmt: skip
    assert all(find_spec(f"rlprep.pipelines.{name}") for name in unused)
    assert "rlprep.pipelines.stages.write" in modules
    assert [name for name in unused if f"rlprep.pipelines.{name}" in modules] == []
