"""After `forget`, no file holds the value, and no later build brings it back."""

import json

import pytest

import rlprep
from rlprep.pipelines.quality.audit import audit
from rlprep.schemas.manifest import list_versions
from rlprep.storage import Folder
from tests.erasure.traces import assert_whole, kinds, traces
from tests.incremental.project import Project, click, counts, ds, last, step

USER = "zoë_secret"


def rows_of(name, user, hour, length=2, ends=True, **more):
    more = {"user": user, "state_features": {"x": hour, "user": user}} | more
    return [(last if ends and at == length - 1 else step)(name, at, hour, **more) for at in range(length)]


def busy_days(project, name):
    """The user is in every kind of file. `name` gives the ids of their episodes."""
    others = [row for at in range(4) for row in rows_of(f"other{at}", f"user{at}", 2 + at)]
    mine = [*rows_of(name(0), USER, 3), *rows_of("open", "user1", 23, ends=False)]
    project.log(1, others + mine, [click(name(0), 3.5), click("other0", 2.5), click(name(0), 3.5, None)])
    with (project.home / f"steps/ds={ds(1)}/log.jsonl").open("a") as file:
        file.write(json.dumps({"mdp_id": name(0), "user": USER})[:-1] + '\n{"mdp_id": "other9", \n')
    late = [step(name(0), 7, 25, user=USER), *rows_of("next", "user2", 26)]
    project.log(2, [*late, *rows_of(name(1), USER, 47, ends=False)], [click(name(1), 47.5)])


@pytest.mark.parametrize("column", [None, "user"])
def test_no_file_holds_the_value_and_no_build_brings_it_back(tmp_path, column):
    project = Project(
        tmp_path,
        input={"where": {"user": [USER, *(f"user{at}" for at in range(4))]}},
        output={"tables": ["transitions", "episodes"]},
        columns={"keep": ["user"]},
        rewards={"window": "2h"},
        features={"ids": {"user": {}}},
    )
    names = ["visit_one", "visit_two"] if column else [USER, "second_secret"]
    secrets = [USER, json.dumps(USER)[1:-1], *names]
    busy_days(project, names.__getitem__)
    project.build(1, 2)
    with pytest.raises(rlprep.GateError):
        project.build(2, checks={"max_quarantined": 0})
    assert kinds(traces(project.dataset, *secrets)) == {
        *("00000001.json", "00000002.json", "README.md", "features.json", "measures.json", "report.html"),
        *("transitions", "transitions/train", "episodes", "episodes/train", "quarantine/steps", "quarantine/rewards"),
        *("carry/steps", "carry/rewards", "memory/steps"),
    }
    others = {key: row for key, row in project.transitions().items() if key[0] not in names}

    result = rlprep.forget(project.dataset, [USER, "nobody"] if column else [*names, "nobody"], column)
    assert traces(project.dataset, *secrets, "nobody") == []
    assert (result.episodes, len(result.unmatched), result.dropped_versions) == (2, 1, [1, 2])
    assert result.rows == {"transitions": 2, "episodes": 1, "quarantined": 2, "carried": 3}
    assert list_versions(Folder(project.dataset)) == [3]
    assert project.transitions() == others
    assert [row["text"] for row in project.table("quarantine")] == ["(forgotten)", '{"mdp_id": "other9",']
    assert_whole(project.dataset)
    manifest = project.manifest
    assert [each.failure for each in audit(Folder(project.dataset), manifest, manifest.runs) if each.failure] == []

    # The row that ends the open episode lacks the user, and so does its reward.
    rows = [last(names[1], 2, 48.5, user="user1"), *rows_of("new", "user3", 50)]
    third = project.night(3, rows, [click(names[1], 49), click("new", 50)])
    assert counts(third.ledger) == {"read": 3, "published": 2, "filtered": 1}
    assert counts(third.reward_ledger) == {"read": 2, "joined": 1, "filtered": 1}
    assert traces(project.dataset, *secrets) == []

    for day, filtered in ((2, 3), (1, 2)):
        assert project.build(day).ledger["filtered"] == filtered
        assert_whole(project.dataset)
        assert traces(project.dataset, *secrets) == []
    assert project.transitions().items() >= others.items()

    assert rlprep.build(project.spec).ledger["filtered"] == 6
    assert traces(project.dataset, *secrets) == []
    assert (project.manifest.format_version, len(project.manifest.runs)) == (2, 1)
