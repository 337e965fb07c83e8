"""Runs the examples of docs/expressions.md and docs/lookups.md."""

import shlex

import pytest

from tests.support import Built, cli
from tests.test_docs import blocks

pytestmark = pytest.mark.engine


def run(page, folder, *names):
    for name, text in zip(
        names, [text for kind in ("csv", "yaml", "python") for text in blocks(page, kind)], strict=True
    ):
        (folder / name).write_text(text)
    for line in blocks(page, "sh"):
        done = cli(*shlex.split(line)[1:], "--set=checks.enabled=false", cwd=folder)
        assert done.returncode == 0, done.stderr
        assert blocks(page, "text")[0].strip() in " ".join(done.stderr.split())
    return Built(folder / "dataset", None)


def test_expressions(tmp_path):
    dataset = run("docs/expressions.md", tmp_path, "views.csv", "spec.yaml", "prep.py")
    assert (dataset.column("reward"), dataset.manifest.features) == ([-0.5, 239.5], ["price", "browser=firefox"])


def test_lookups(tmp_path):
    dataset = run("docs/lookups.md", tmp_path, "views.csv", "prices.csv", "spec.yaml")
    assert (dataset.column("reward"), dataset.column("action_id")) == ([0, 120, 99], ["lamp", "desk", "desk"])
