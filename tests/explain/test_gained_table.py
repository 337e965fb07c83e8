"""A dataset that is built by the day can gain the episodes table."""

import re

import pytest
from typer.testing import CliRunner

import rlprep
from rlprep.jobs.cli import app
from rlprep.pipelines.exports import NARROW_TARGETS, TARGETS, export
from rlprep.pipelines.quality.findings import Findings
from rlprep.pipelines.quality.judging.verdicts import _against_the_ledger
from tests.incremental.project import Project, closing, ds, last, step
from tests.logs import refused

BOTH = {"tables": ["transitions", "episodes"]}
KINDS = {
    "episodes": {},
    "continuing": {"episodes": {"continuing": True}, "returns": {"horizon": 2}},
}


def nightly(home, **spec):
    project = Project(home, checks={"enabled": False}, **spec)
    project.night(1, [last("A", 0, 1), *(step("U", number, 20 + number, number) for number in range(4))])
    project.night(2, [step("U", 4, 24, 4), step("U", 5, 25, 5), closing("U", 6, 26)])
    project.log(3, [last("B", 0, 49)])
    return project


@pytest.mark.parametrize("kind", KINDS)
def test_the_advice_of_the_error_can_be_followed(tmp_path, kind):
    project, fresh = nightly(tmp_path / "a", **KINDS[kind]), nightly(tmp_path / "b", output=BOTH, **KINDS[kind])
    with refused("no episodes table for .*output.tables") as error:
        rlprep.load(project.dataset).episodes()
    project.spec["output"] |= BOTH
    result = rlprep.build(project.spec, date=re.search(r"--date (\S+)", str(error.value))[1])

    assert (project.stale, [each for each in result.notices if "lacks" in each]) == ([], [])
    assert project.table("episodes") == fresh.table("episodes")
    assert rlprep.diff(f"{project.dataset}@2", project.dataset).unchanged == len(project.transitions()) == 7
    rewards = [reward for each in rlprep.load(project.dataset).episodes() for reward in each.rews]
    assert sorted(rewards) == [0, 1, 1, 2, 3, 4, 5]
    for to in (*TARGETS, *NARROW_TARGETS):
        assert export(project.dataset, tmp_path / f"{to}-v0", to).steps == {"train": 7}


def test_until_then_only_the_new_days_can_be_read(tmp_path):
    project = nightly(tmp_path)
    assert f"Rebuild with --date {ds(1)}..{ds(2)}" in project.build(3, output=BOTH).notices[-1]
    data = rlprep.load(project.dataset)
    assert (len(data.episodes(days=ds(3))), len(data.to_arrow())) == (1, 8)
    for read in (data.episodes, lambda: export(project.dataset, tmp_path / "out", "imitation")):
        with refused(f"no episodes table for {ds(1)}..{ds(2)}"):
            read()
    refusal = CliRunner().invoke(app, words := ["export", str(project.dataset), str(tmp_path / "out"), "--to", "rlds"])
    advice = str(refusal.exception).rpartition("only the days after those, with: ")[2].split()
    assert "train: 1 episodes, 1 steps" in CliRunner().invoke(app, [*words, *advice]).output
    expected = _against_the_ledger(Findings(), project.manifest.schemas, project.manifest.runs)
    assert [measure.low for measure in expected] == [8, 1]
    assert rlprep.why(project.dataset, "U").rows["published"] == 6
    with refused("output.tables is .*Set it back"):
        project.build(3)
