"""Pages that give files to save, commands and their output."""

import re

import pytest

from tests.test_docs import ROOT, blocks, shell


@pytest.mark.parametrize("page", ["docs/episodes.md", "docs/rewards.md"])
def test_the_opening_example(tmp_path, page):
    for name, text in re.findall(r"(?s) as `([\w.]+)`:\n\n```\w+\n(.*?)```", (ROOT / page).read_text()):
        (tmp_path / name).write_text(text + "checks: {enabled: false}\n" * name.endswith(".yaml"))
    assert blocks(page, "text")[0] in shell(blocks(page, "sh")[0], tmp_path)
