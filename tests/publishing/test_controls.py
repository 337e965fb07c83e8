"""Control characters in a log, a spec or a path reach no terminal and no page."""

import json
import sys
import unicodedata

import pytest
import yaml

import rlprep
from rlprep.jobs import cli
from rlprep.pipelines.publishing.card import dataset_card, hub_card
from rlprep.schemas.manifest import read_manifest
from rlprep.storage import Folder
from rlprep.text import escape_controls
from tests.support import step, write_lines

BAD = "\x1b[2J\x07\x9b\x7f\u202e"


def controls_in(text):
    return {char for char in text if char in "\u202e\u2028" or unicodedata.category(char) == "Cc"} - {"\n", "\t"}


def log():
    episode = [step(f"e{BAD}", k, f"go{BAD}{k % 2}", state={f"x{BAD}": k, "c": f"v{BAD}"}) for k in range(4)]
    return [row | {f"kept{BAD}": BAD} for row in (*episode, step(f"bad{BAD}", 0, f"go{BAD}0", reward=None))]


def spec(**more):
    about = dict.fromkeys(["description", "homepage", "citation", "license"], f"a{BAD}\0\rb\u2028c")
    return {"about": about, "columns": {"keep": [f"kept{BAD}"]}, "checks": {"max_quarantined": 1, **more}}


def test_only_controls_are_spelled_out():
    assert not controls_in(escape_controls("".join(map(chr, range(0x11000)))).encode().decode())
    assert escape_controls("a\x1b[0m\rb\r\n") == "a\\x1b[0m\\rb\n"
    prose = "می\u200cبینم\u00a0日本\u3000👩\u200d💻\n\tnext"
    assert escape_controls(prose) == prose


def test_the_cards_header_and_body(tmp_path):
    rlprep.build({**spec(enabled=False), "output": {"path": tmp_path}}, log())
    manifest = read_manifest(Folder(tmp_path))
    assert (tmp_path / "README.md").read_bytes() == dataset_card(manifest).encode()
    for card in (dataset_card(manifest), hub_card(manifest, "me/trips")):
        assert not controls_in(card + yaml.safe_load(card.split("---\n")[1])["license"])
        assert r"go\\x1b\[2J" in card


@pytest.fixture
def command(monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(cli, "skip_backends", lambda: None)
    monkeypatch.setattr("rlprep.tuning.defer_pandas", lambda: None)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["rlprep", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        said = "".join(capsys.readouterr())
        assert ended.value.code == status, said
        assert not controls_in(said), said
        return said

    return run


@pytest.mark.parametrize("checks", [False, pytest.param(True, marks=pytest.mark.engine)])
def test_every_command_and_the_report(tmp_path, command, checks):
    logs, out, page = (
        write_lines(tmp_path / f"log{BAD}.jsonl", log()),
        tmp_path / "out\x1b\x07",
        tmp_path / f"{BAD}.html",
    )
    (tmp_path / "spec.json").write_text(json.dumps(spec(enabled=checks)))
    tables = "--set=output.tables=[transitions,episodes]"
    assert r"out\x1b\x07" in command("build", tmp_path / "spec.json", "--input", logs, "--output", out, tables)
    command("init", logs)
    command("inspect", out)
    assert json.loads(command("inspect", out, "--json"))["actions"] == [f"go{BAD}0", f"go{BAD}1"]
    command("inspect", out, "--episode", f"e{BAD}")
    command("inspect", out, "--episode", f"bad{BAD}")
    command("report", out, "--output", page)
    assert not controls_in(page.read_bytes().decode())
    if checks:
        command("check", out)
        command("export", out, tmp_path / f"export{BAD}", "--to", "imitation")


def test_errors(tmp_path, command, monkeypatch):
    logs = write_lines(tmp_path / "log.jsonl", log())
    command("build", "--input", logs, "--output", tmp_path / "out", "--set=columns.reward=absent", status=2)
    assert r"\x1b[2J" in command("inspect", tmp_path / BAD, status=2)
    command("inspect", tmp_path, "extra\x1b[2J", status=2)
    command("inspect", "--option\x1b[2J", status=2)
    monkeypatch.setattr("rlprep.schemas.manifest.read_manifest", lambda _: getattr(object, BAD))
    assert "Traceback" in command("inspect", tmp_path, status=3)
