"""The DAGs in real Airflow, a run at a time."""

import json
import subprocess
import sys

import pytest

import rlprep
from tests.airflow_dags.conftest import environment_at
from tests.airflow_dags.records import announced, returned, states

pytestmark = pytest.mark.engine

DAYS = ["2026-03-01", "2026-03-02", "2026-03-03"]
PASSED = dict.fromkeys(["wait_for_logs", "build", "check", "announce"], ("success", 1))
REFUSED = PASSED | {"build": ("failed", 1), "check": ("upstream_failed", 0), "announce": ("upstream_failed", 0)}
DAG_FILE = """
from datetime import timedelta
from rlprep.airflow_dags import nightly

made = nightly({spec!r}, start="2026-03-01", default_args={{"retries": 1, "retry_delay": timedelta(0)}}, **{settings!r})
"""
RUN = """
import sys, pendulum
sys.path.insert(0, sys.argv[1])
from mine import made
for day in sys.argv[2:]:
    made.daily.test(logical_date=pendulum.parse(day))
"""


class Project:
    """Each day has an episode that ends at noon, and one that ends after midnight."""

    def __init__(self, home):
        self.home, self.folder = home, home.parent / "a {{ 1 + 1 }} $(b); 'c'"
        self.spec, self.out = self.folder / "spec.json", self.folder / "data"
        for day in DAYS:
            self.write_log(day)
        keys = {"input": {"path": "logs"}, "output": {"path": "data"}, "episodes": {"idle_timeout": "6h"}}
        self.spec.write_text(json.dumps(keys | {"returns": {"gamma": 0.5}}))

    def write_log(self, day, reward=1, late_reward=1):
        n = DAYS.index(day)
        steps = [(f"noon{n}", 0, "12:00", reward, True), (f"night{n}", 0, "23:50", late_reward, False)]
        steps += [(f"night{n - 1}", 1, "00:10", 4, True)] if n else []
        rows = [
            {"mdp_id": name, "sequence_number": number, "timestamp": f"{day}T{at}:00Z", "reward": paid}
            | {"terminated": ends, "action": "go", "state_features": {"x": number}}
            for name, number, at, paid, ends in steps
        ]
        (self.folder / f"logs/ds={day}").mkdir(parents=True, exist_ok=True)
        (self.folder / f"logs/ds={day}/log.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def python(self, code, *arguments, environment=None, **settings):
        (self.home / "dags/mine.py").write_text(DAG_FILE.format(spec=str(self.spec), settings=settings))
        command = [sys.executable, "-c", code, self.home / "dags", *arguments]
        done = subprocess.run(command, env=environment_at(self.home) | (environment or {}), capture_output=True)
        said = (done.stdout + done.stderr).decode()
        assert done.returncode == 0, said
        return said

    def values(self):
        rows = rlprep.load(self.out).to_arrow().to_pylist()
        return {(row["mdp_id"], row["sequence_number"]): row["episode_value"] for row in rows}


@pytest.fixture
def project(home):
    return Project(home)


def spark_at(master):
    connection = json.dumps({"conn_type": "spark", "host": master})
    conf = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
    return {"environment": {"AIRFLOW_CONN_SPARK_DEFAULT": connection}, "spark": {"conf": conf}}


@pytest.mark.parametrize("engine", ["local", "spark"])
def test_three_days_of_which_the_last_is_bad(project, engine):
    project.write_log(DAYS[2], reward=None)
    said = project.python(RUN, *DAYS, engine=engine, **(spark_at("local[1]") if engine == "spark" else {}))

    assert states(project.home, "rlprep_daily") == dict(zip(DAYS, [PASSED, PASSED, REFUSED], strict=True))
    assert project.values() == {("noon0", 0): 1, ("noon1", 0): 1, ("night0", 0): 1 + 0.5 * 4, ("night0", 1): 4}
    assert announced(project.home) == [{"path": str(project.out), "version": n + 1, "day": DAYS[n]} for n in (0, 1)]
    ledger = returned(project.home, "build")[1]["ledger"]
    assert {key: n for key, n in ledger.items() if n} == {"read": 3, "carried_in": 1, "published": 3, "carried_out": 1}
    assert f"Ledger of {DAYS[1]}: {ledger}" in said
    assert "bad_reward" in said
    of_spark = ("spark-submit --master", f"spark.pyspark.driver.python={sys.executable}", "quality gate failed: ")
    assert [words in said for words in of_spark] == [engine == "spark"] * 3


FAR_AWAY = """#!{python}
# Stands for Kubernetes: the driver cannot see the spec, its output is lost, and the exit status is always 0.
import os, subprocess, sys
words = sys.argv[1:]
assert words[words.index("--deploy-mode") + 1] == "cluster"
main = next(at for at, word in enumerate(words) if word.endswith("spark_main.py"))
os.rename({spec!r}, {spec!r} + ".hidden")
if not os.path.exists({dies!r}):
    subprocess.run([sys.executable, *words[main:]], cwd="/", capture_output=True)
os.rename({spec!r} + ".hidden", {spec!r})
"""


def test_in_cluster_mode_the_result_comes_from_the_dataset(project, tmp_path):
    (submit := tmp_path / "bin/spark3-submit").parent.mkdir()
    submit.write_text(FAR_AWAY.format(python=sys.executable, spec=str(project.spec), dies=str(tmp_path / "dies")))
    submit.chmod(0o755)
    extra = {"deploy-mode": "cluster", "spark-binary": submit.name}
    environment = {
        "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": "yarn", "extra": extra}),
        "PATH": f"{submit.parent}:{environment_at(project.home)['PATH']}",
    }
    project.write_log(DAYS[1], reward=None)
    said = project.python(RUN, *DAYS[:2], engine="spark", environment=environment)
    assert states(project.home, "rlprep_daily") == {DAYS[0]: PASSED, DAYS[1]: REFUSED}
    assert project.values() == {("noon0", 0): 1}
    assert "quality gate failed: " in said and "bad_reward" in said
    assert not list((project.out / "_staging").iterdir())

    (tmp_path / "dies").touch()  # the day is there from before, which is no success
    project.python(RUN, DAYS[0], engine="spark", environment=environment)
    assert states(project.home, "rlprep_daily")[DAYS[0]] == REFUSED | {"build": ("failed", 2)}


def test_a_day_on_beam(project):
    assert "beam_main" in project.python(RUN, DAYS[0], engine="beam", arguments=["--job_name=nightly"])
    assert states(project.home, "rlprep_daily") == {DAYS[0]: PASSED}
    assert project.values() == {("noon0", 0): 1}


def test_a_failure_of_spark_itself_is_retried(project):
    project.python(RUN, DAYS[0], engine="spark", **spark_at("no-such-kind-of-master"))
    assert states(project.home, "rlprep_daily") == {DAYS[0]: REFUSED | {"build": ("failed", 2)}}


def test_a_broken_run_is_retried_and_the_next_day_does_not_take_its_place(project):
    project.out.mkdir()
    (project.out / "_staging").write_text("a file where the build needs a folder")
    said = project.python(RUN, *DAYS[:2])
    assert states(project.home, "rlprep_daily") == {DAYS[0]: REFUSED | {"build": ("failed", 2)}, DAYS[1]: REFUSED}
    assert f"{DAYS[0]} has not been built" in said
    assert announced(project.home) == []


def test_nothing_trains_while_a_later_day_needs_rebuilding(project):
    rlprep.build(project.spec, date=f"{DAYS[0]}..{DAYS[1]}")
    project.write_log(DAYS[0], late_reward=2)
    assert f"Rebuild with --date {DAYS[1]}" in project.python(RUN, DAYS[0])
    assert states(project.home, "rlprep_daily") == {DAYS[0]: PASSED | {"announce": ("skipped", 1)}}
    assert announced(project.home) == []


def test_parsing_is_light_and_the_sensor_waits(project):
    code = """
import sys, pathlib, pendulum
sys.path.insert(0, sys.argv[1])
from mine import made, nightly
heavy = {"pyspark", "apache_beam", "great_expectations", "loky", "rlprep.pipelines"} & set(sys.modules)
assert not heavy, heavy

def is_there(day):
    return made.daily.get_task("wait_for_logs").poke({"logical_date": pendulum.parse(day)})

logs = pathlib.Path(sys.argv[2])
assert not is_there("2026-03-01")
for day in ("2026-03-01", "2026-03-04", "2999-01-01"):
    (logs / f"{day}.done").touch()
(logs / "ds=2999-01-01").mkdir()
assert is_there("2026-03-01")
assert not is_there("2026-03-04")
assert not is_there("2999-01-01")

for spec, wrong in [("spec.yaml", {}), ("/s", {"engine": "flink"}), ("/s", {"arguments": ["--output=elsewhere"]})]:
    try:
        nightly(spec, start="2026-03-01", **wrong)
    except ValueError:
        continue
    raise AssertionError(wrong)
"""
    logs = project.folder / "logs"
    project.python(code, logs, engine="spark", ready=f"{logs}/{{ds}}.done")
