"""Datasets that earlier releases wrote can begin to grow, and one that has grown goes on."""

import json
import shutil
from contextlib import chdir

import pytest

import rlprep
from tests.growth.projects import EXTEND, by_id, one, transform
from tests.incremental.project import Project, ds, merged
from tests.released.make import KINDS
from tests.released.make_grown import HOME


@pytest.mark.parametrize("name", [f"format-{version}/{kind}" for version in (1, 2) for kind in KINDS])
def test_the_keys_can_be_set_on_its_next_day(tmp_path, name):
    project = Project(shutil.copytree(HOME.parents[1] / name, tmp_path / "released"))
    version, before = project.manifest.version, project.transitions()
    states = [{"x": 1, "colour": "amber", "age": 20.5 + at} for at in range(8)]
    with (project.home / f"steps/ds={ds(2)}/log.jsonl").open("a") as log:
        for at, state in enumerate(states):
            log.write(json.dumps(one(f"new{at}", 2, state, "c", possible_actions=["c"], note="")) + "\n")
    with chdir(project.home):
        result = rlprep.build(merged(json.loads((project.home / "spec.json").read_text()), EXTEND), date=ds(2))

    assert (result.ledger["duplicate"], result.ledger["quarantined"]) == (4, 2)  # as without the keys
    assert project.manifest.features == ["colour=blue", "colour=red", "x", "age", "colour=amber"]
    for key, row in project.transitions(1).items():
        assert row["state_features"] == [*before[key]["state_features"], 0, 0]
        assert row["possible_actions_mask"] == [True, True, False]
    assert by_id(project, "state_features")["new0"] == transform(project)(states)[0].tolist()
    assert rlprep.load(project.dataset, version=version).to_arrow()["state_features"].type.list_size == 3


def test_one_that_has_grown_keeps_its_columns_and_the_days_of_its_launches(tmp_path):
    project = Project(shutil.copytree(HOME, tmp_path / "released"))
    assert transform(project).names == ["device=web", "x", "device=tv", "y"]
    for day in (3, 1, 2):
        rlprep.build(project.home / "spec.json", date=ds(day))
    assert by_id(project, "state_features") == {"A": [1, 1, 0, 0, 0], "B": [0, 0, 1, 2, 0], "C": [0, 0, 1, 0, 0]}
    assert by_id(project, "possible_actions_mask") == {"A": [1, 0, 0], "B": [1, 1, 0], "C": [1, 1, 1]}
    assert project.stale == []
