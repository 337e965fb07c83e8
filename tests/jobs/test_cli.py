import json
import re

import pytest

from rlprep import InputError
from tests.support import build, cli, step, write_lines

QUICK = ("--set", "checks.enabled=false")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    log = [step("A", 0, "up", 1), step("A", 1, "down", 4), step("\x1b[2J", 0, reward=None), step("A", 1, "down", 4)]
    write_lines(folder / "log.jsonl", log)
    (folder / "spec.toml").write_text('input.path = "log.jsonl"\noutput.path = "out"\nchecks.max_quarantined = 1')
    run = cli("build", folder / "spec.toml", "--set", "returns.gamma=0.5", *QUICK)
    assert (run.returncode, run.stdout) == (0, "")
    assert "4 read = 2 published + 1 duplicate + 1 quarantined" in run.stderr
    assert "1 had no end flag and counts as terminated" in run.stderr
    return folder / "out"


def test_inspect_gives_json(dataset):
    facts = json.loads(cli("inspect", dataset, "--json").stdout)
    assert (facts["features"], facts["actions"], facts["warnings"]) == (["x"], ["down", "up"], [])
    assert (facts["quarantine"], facts["ledger"]["published"]) == ({"bad_reward": 1}, 2)


def test_inspect_says_where_quarantined_rows_are(dataset):
    text = cli("inspect", dataset).stdout
    assert re.search(r"bad_reward: \S*log.jsonl, line 3", text)
    assert "\x1b" not in text


def test_inspect_prints_an_episode(dataset):
    lines = [line.split() for line in cli("inspect", dataset, "--episode", "A").stdout.splitlines()]
    assert ["0", "up", "1", "0.5", "3", "x:0"] in lines
    assert ["1", "down", "4", "0", "4", "x:1"] in lines


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["inspect", "out", "--episode", "Z"], 2, "no episode 'Z'"),
        (["build", "spec.toml", "--set", "returns.gama=1"], 2, "Did you mean gamma"),
        (["build", "spec.toml", "--set", "checks.max_quarantined=0", *QUICK], 1, "max_quarantined"),
        (["build", "spec.toml", "--output", "."], 2, "not an rlprep dataset"),
        (["demo", "."], 2, "holds other files"),
    ],
)
def test_failures_have_a_status_and_no_traceback(dataset, arguments, status, message):
    run = cli(*arguments, cwd=dataset.parent)
    assert (run.returncode, "Traceback" in run.stderr) == (status, False)
    assert message in run.stderr


def test_an_output_inside_the_input_is_not_read_back(tmp_path):
    write_lines(tmp_path / "log.jsonl", [step("A", 0)])
    assert [build(tmp_path / "out", input={"path": tmp_path}).result.ledger["read"] for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("pattern", ["", "*/*.jsonl"])
def test_a_broken_link_among_the_logs_is_not_passed_over(tmp_path, pattern):
    write_lines(tmp_path / "logs/day/here.jsonl", [step("A", 0)])
    (tmp_path / "logs/day/gone.jsonl").symlink_to(tmp_path / "nowhere")
    with pytest.raises(InputError, match=r"gone\.jsonl is a broken link"):
        build(tmp_path / "out", input={"path": tmp_path / "logs" / pattern})


def test_a_backfill_says_which_days_it_skipped(tmp_path):
    for day in (1, 2):
        write_lines(tmp_path / f"logs/ds=2026-03-0{day}/log.jsonl", [step(day, 0)])
    flags = ("--input", "logs", "--output", "out", "--set", "columns.sequence_number=null", *QUICK)
    cli("build", *flags, "--date", "2026-03-01..2026-03-02", cwd=tmp_path)
    write_lines(tmp_path / "logs/ds=2026-03-03/log.jsonl", [step(3, 0)])
    printed = cli("build", *flags, "--date", "2026-03-02..2026-03-03", cwd=tmp_path).stderr
    assert "day 2026-03-02: built already" in printed
    assert "Published out, version 3, day 2026-03-03" in printed
