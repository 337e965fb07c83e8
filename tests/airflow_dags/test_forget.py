"""The task that erases, in real Airflow."""

import pytest

from tests.airflow_dags.records import announced, states
from tests.airflow_dags.test_dags import DAYS, PASSED, REFUSED, RUN, Project
from tests.erasure.traces import traces

pytestmark = pytest.mark.engine


def test_it_runs_between_the_build_and_the_check_even_if_the_day_fails(home):
    project = Project(home)
    project.write_log(DAYS[2], reward=None)
    (project.folder / f"erase-{DAYS[1]}.txt").write_text("noon0\nnight1\n")
    (project.folder / f"erase-{DAYS[2]}.txt").write_text("noon1\n")
    said = project.python(RUN, *DAYS, forget=f"{project.folder}/erase-{{ds}}.txt")

    expected = [tasks | {"forget": ("success", 1)} for tasks in (PASSED, PASSED, REFUSED)]
    assert states(project.home, "rlprep_daily") == dict(zip(DAYS, expected, strict=True))
    assert [event["version"] for event in announced(project.home)] == [1, 3]
    assert project.values() == {("night0", 0): 1 + 0.5 * 4, ("night0", 1): 4}
    assert traces(project.out, "noon0", "noon1", "night1") == []
    assert "2 given, 2 matched, 0 unmatched" in said
