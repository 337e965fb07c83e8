import shutil

import pytest

import rlprep
from rlprep.pipelines.why.causes import FORGOTTEN
from tests.incremental.project import Project, click, counts, last, step


def nightly(home, **spec):
    project = Project(home, checks={"enabled": False}, columns={"keep": ["user"]}, **spec)
    first = [step("trip-one", 0, 23, user="someone", request="r0"), last("other", 0, 1, user="else", request="r1")]
    project.night(1, first, [click("trip-one", 23, request="r0")])
    project.night(2, [last("trip-one", 1, 25, user="someone", request="r2")])
    return project


@pytest.mark.parametrize(
    ("column", "value", "spec"),
    [
        ("mdp_id", "trip-one", {"rewards": {"window": "1h"}}),
        ("user", "someone", {"rewards": {"window": "1h", "key": "request"}}),
        ("mdp_id", "trip-one", {"episodes": {"cut": {"flags": True}}}),
    ],
)
def test_the_rows_of_a_forgotten_id_are_filtered(tmp_path, column, value, spec):
    by_day = nightly(tmp_path, **spec)
    for project in (by_day, by_day.in_full()):
        rlprep.forget(project.dataset, [value], column=column)
        found = rlprep.why(project.dataset, "trip-one")
        assert (counts(found.rows), found.forgotten, found.complete) == ({"filtered": 2}, True, True)
        assert {row["cause"] for row in (*found.steps, *found.reward_rows)} == {FORGOTTEN.cause}
        other = rlprep.why(project.dataset, "other")
        assert (counts(other.rows), other.forgotten, other.notices) == ({"published": 1}, False, [])
    shutil.rmtree(tmp_path / "steps")
    found = rlprep.why(by_day.dataset, "trip-one")
    assert (found.steps, found.forgotten, found.complete) == ([], True, False)


def test_an_earlier_day_s_own_spec_and_tables_are_erased_too(tmp_path):
    project = Project(tmp_path, checks={"enabled": False})
    project.night(1, [last("trip-one", 0, 1), last("other", 0, 1)], input={"where": {"mdp_id": ["trip-one", "other"]}})
    project.night(2, [last("third", 0, 25)], output={"tables": ["transitions", "episodes"]})
    rlprep.forget(project.dataset, ["trip-one"])
    assert b"trip-one" not in project.manifest.to_json()
    assert counts(project.manifest.runs[0].ledger) == {"read": 2, "published": 1, "filtered": 1}
