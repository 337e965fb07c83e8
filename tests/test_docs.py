import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import rlprep
from rlprep.pipelines import sources
from rlprep.pipelines.actions import ACTION_SPACES
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.quality.judging import warnings
from rlprep.schemas import limits
from tests import spec_page
from tests.support import build, step

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def shell(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run.stderr + run.stdout


def lasting(text):
    """Without what differs from run to run."""
    return re.sub(r"in [\d.]+ s|_versions/\S+", "", text)


@pytest.mark.engine
def test_the_readme_runs_and_shows_real_output(tmp_path, monkeypatch):
    commands = [line for block in blocks("README.md", "sh") for line in block.splitlines()]
    script = "\n".join(line.removeprefix("pip install . && ") for line in commands if "rlprep " in line)
    printed = lasting(shell(script, tmp_path))
    shown = [line for block in blocks("README.md", "text") for line in lasting(block).splitlines() if line != "..."]
    assert len(shown) > 10
    assert [line for line in shown if line not in printed] == []
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("README.md", "python")), {})


def test_the_episode_worked_by_hand(tmp_path):
    (tmp_path / "trip.jsonl").write_text(*blocks("docs/rules.md", "json"))
    printed = shell(*blocks("docs/rules.md", "sh"), tmp_path)
    assert blocks("docs/rules.md", "text")[0] in printed
    assert "5 read = 3 published + 1 closing + 1 duplicate" in printed


@pytest.mark.parametrize("page", ["docs/features.md", "docs/actions.md"])
def test_the_examples_of_features_and_actions(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})


@pytest.mark.parametrize("name", ["InputSplit", "Piece"])  # the first release's manual had the second
def test_the_example_of_a_new_source(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sources, "READERS", dict(sources.READERS))
    exec(blocks("docs/architecture.md", "python")[0].replace("InputSplit", name), {})
    table = pa.Table.from_pylist([step("A", 0), step("A", 1)])
    with pa.ipc.new_file(tmp_path / "log.feather", table.schema) as file:
        file.write_table(table)
    built = build(tmp_path / "out", input={"path": tmp_path / "log.feather", "format": "feather"})
    assert built.result.ledger["published"] == 2


def test_the_example_of_a_new_action_space(tmp_path, monkeypatch):
    (tmp_path / "headings.py").write_text(blocks("docs/architecture.md", "python")[1])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(ACTION_SPACES, "heading", "headings:Headings")
    rows = [step("A", 0, 90), step("A", 1, -180.0), step("A", 2, None), step("B", 0, 270)]
    built = build(tmp_path / "out", rows, actions={"kind": "heading"}, checks={"max_quarantined": 1})
    assert built.result.quarantine == {"unknown_action": 1}
    (batch,) = rlprep.load(built.path).batches(9)
    assert sorted(batch.action) == [-math.pi, math.pi / 2]


class Pairs(ActionSpace):
    def decode(self, values, name, untyped, features):
        return pa.array([[each, -each] for each in values], pa.list_(pa.int64(), 2))

    def columns(self, choices, fitted):
        first = pa.array([each and each[0] for each in choices.action.to_pylist()], pa.int64())
        return super().columns(choices, fitted) | {f"{choices.prefix}action_first": first}


def test_a_new_action_space_may_give_fixed_size_lists_and_columns_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setitem(ACTION_SPACES, "pair", f"{__name__}:Pairs")
    built = build(tmp_path, [step("A", 0, 1), step("A", 1, 2)], actions={"kind": "pair"})
    assert built.column("action") == [[1, -1], [2, -2]]
    assert (built.column("next_action"), built.column("next_action_first")) == ([[2, -2], None], [2, None])


def test_the_example_of_a_new_check(tmp_path, monkeypatch):
    monkeypatch.setattr(warnings, "WARNINGS", dict(warnings.WARNINGS))
    exec(blocks("docs/architecture.md", "python")[2], {})
    assert "few_episodes" in [each["check"] for each in build(tmp_path, [step("A", 0)]).result.warnings]


def test_the_upgrade_page_tells_a_released_dataset_from_a_new_one(tmp_path):
    build(tmp_path / "new" / "dataset", [step("A", 0)])
    (tmp_path / "dataset").symlink_to(next((ROOT / "tests/released/format-1").rglob("_versions")).parent)
    script = blocks("docs/upgrading.md", "bash")[0]
    assert [shell(script, folder).strip() for folder in (tmp_path, tmp_path / "new")] == ["False", "True"]


def test_the_spec_reference_is_that_of_the_model():
    assert spec_page.PAGE.read_text() == spec_page.page(), "run: python -m tests.spec_page"


def test_each_limit_is_stated():
    text = (ROOT / "docs/limits.md").read_text()
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            size = f"{value >> 30} GB" if value >> 30 else f"{value >> 20} MB"
            assert f"| {size if name.endswith('BYTES') else format(value, ',')} " in text, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
