"""Pages that give files to save, commands and their output."""

import contextlib
import io
import re
from pathlib import Path

import pytest

from tests import test_docs
from tests.test_docs import ROOT, blocks, lasting, shell

RECIPES = sorted((ROOT / "docs/recipes").glob("*.md"))
BLOCK = re.compile(r"(?: as `([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def follow(page):
    """Do as the page says, in the working folder. Gives each output that it shows, with what was last printed."""
    printed, names = "", {}
    for name, language, text in BLOCK.findall(page.read_text()):
        if name:
            Path(name).write_text(text)
        elif language == "sh":
            printed = shell(f"exec >&2\n{text}", ".")
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(text, names)
            printed = output.getvalue()
        else:
            assert language == "text", f"a block of {language} is neither saved nor run"
            yield text, printed


def shows(shown, printed):
    """Whether these are whole lines of the output, in order. A line of three dots stands for any lines."""
    lines = [r"(?:.*\n)*" if line == "..." else re.escape(line) + r" *\n" for line in lasting(shown).splitlines()]
    return bool(re.search("^" + "".join(lines), lasting(printed), re.MULTILINE))


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.stem, marks=[pytest.mark.engine] * (page.stem == "cluster")) for page in RECIPES],
)
def test_a_recipe_prints_what_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHECKOUT", str(ROOT))
    outputs = list(follow(page))
    assert outputs
    for shown, printed in outputs:
        assert shows(shown, printed), f"The page shows:\n{shown}\nThe command printed:\n{printed}"


def test_output_that_differs_is_noticed():
    printed = "12 read\n3 late\n9 joined\n"
    assert shows("12 read\n...\n9 joined\n", printed)
    for shown in ("2 read\n", "12\n", "12 read\n9 joined\n", "9 joined\n...\n12 read\n"):
        assert not shows(shown, printed)


@pytest.mark.parametrize("page", RECIPES, ids=lambda page: page.stem)
def test_a_recipes_links_lead_somewhere(page):
    test_docs.test_links_lead_somewhere(page)


def test_the_shops_recipe_shows_the_examples_spec():
    assert blocks("docs/recipes/shop.md", "yaml") == [(ROOT / "examples/shop/spec.yaml").read_text()]


def test_the_readme_lists_every_page_and_extra():
    readme = (ROOT / "README.md").read_text()
    pages = [f"]({page.relative_to(ROOT)})" for page in (ROOT / "docs").rglob("*.md")]
    extras = re.findall(r'^(?:    "|EXTRAS\[")(\w+)"(?::|\] =) ', (ROOT / "setup.py").read_text(), re.MULTILINE)
    assert {"spark", "all"} < set(extras)
    assert [each for each in (*pages, *(f"`{extra}`" for extra in extras)) if each not in readme] == []


@pytest.mark.parametrize("page", ["docs/episodes.md", "docs/rewards.md"])
def test_the_opening_example(tmp_path, page):
    for name, text in re.findall(r"(?s) as `([\w.]+)`:\n\n```\w+\n(.*?)```", (ROOT / page).read_text()):
        (tmp_path / name).write_text(text + "checks: {enabled: false}\n" * name.endswith(".yaml"))
    assert blocks(page, "text")[0] in shell(blocks(page, "sh")[0], tmp_path)
