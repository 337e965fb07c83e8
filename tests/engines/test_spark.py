"""The engines agree, and Spark runs on a session of the caller's."""

from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from pyspark import TaskContext

from rlprep import GateError, InputError, RunError
from rlprep.pipelines.engines.spark import SparkEngine
from rlprep.pipelines.stages.job import Job
from rlprep.pipelines.stages.read import Task
from tests.engines.helpers import SPEC, Broken, build_on, contents, quarantined
from tests.nested_types import assert_stored_as_logged, nested_log
from tests.support import step, write_lines
from tests.test_docs import blocks

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("spark")]
COLUMNS = "mdp_id string, sequence_number long, state_features map<string,double>, action string, reward double"


def steps(episodes):
    return [step(f"e{each}", number, "ab"[number % 2], float(each)) for each in range(episodes) for number in range(5)]


def test_three_engines_give_one_dataset(tmp_path, logs, small_buckets):
    local, spark, beam = (build_on(name, tmp_path / name, logs, **SPEC) for name in ("local", "spark", "beam"))
    assert local.result.ledger["duplicate"] and local.result.ledger["quarantined"] and local.table(split="valid")
    assert contents(spark) == contents(local) == contents(beam)
    assert quarantined(spark) == quarantined(local) == quarantined(beam)


def test_three_engines_agree_on_slates_lists_ids_and_scaling(tmp_path, small_buckets):
    def row(at):
        state = {"x": 1e6 + 1.01 ** (at % 977), "tags": list("abc"[: at % 4])}
        return step(at // 4, at % 4, [at % 7, 8][: at % 3], [0.1 * at, 1][: at % 3], state, seen=[at % 611, at * at])

    log = write_lines(tmp_path / "log.jsonl", map(row, range(2000)))
    spec = SPEC | {"features": {"method": "standard", "ids": {"seen": {"length": 2}}}, "actions": {"slate": True}}
    local, spark, beam = (build_on(name, tmp_path / name, log, **spec) for name in ("local", "spark", "beam"))
    assert local.result.ledger["published"] == 2000
    assert contents(spark) == contents(local) == contents(beam)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("engine", ["spark", "beam"])
def test_nested_values_stay_with_their_rows(tmp_path, small_buckets, engine, seed):
    log, spec, values = nested_log(seed, rows=2400)
    assert_stored_as_logged(build_on(engine, tmp_path, data=log, **spec), values)


def test_three_engines_carry_the_same_rows_into_the_next_day(tmp_path, logs):
    def days(engine):
        spec = {"episodes": {"idle_timeout": "2h"}, "date": "2026-03-01..2026-03-02"}
        return build_on(engine, tmp_path / engine, f"{logs}/ds={{ds}}", **spec)

    local = days("local")
    assert local.result.ledger["carried_in"]
    assert contents(days("spark")) == contents(local) == contents(days("beam"))


@dataclass(frozen=True)
class FailsOnce(Job):
    """The first attempt of each task does all of its work, and then fails."""

    marks: Path

    def read(self, task):
        yield from super().read(task)
        self._fail("read")

    def assemble(self, bucket, blocks):
        yield from super().assemble(bucket, blocks)
        self._fail("assemble")

    def write(self, fitted, shard, blocks):
        written = super().write(fitted, shard, blocks)
        self._fail("write")
        return written

    def _fail(self, stage):
        if not TaskContext.get().attemptNumber():
            (self.marks / stage).touch()
            raise OSError("the disk blinked")


class Altered(SparkEngine):
    def __init__(self, alter):
        super().__init__()
        self.alter, self.shown = alter, {}

    def run(self, work, progress):
        return super().run(self.alter(work), lambda stage, *counts: self.shown.update({stage: counts}))


def test_retried_tasks_change_nothing(tmp_path, logs):
    def flaky(work):
        return replace(work, job=FailsOnce(**vars(work.job), marks=tmp_path))

    engine = Altered(flaky)
    built = build_on(engine, tmp_path / "spark", logs, **SPEC)
    assert all((tmp_path / stage).exists() for stage in ("read", "assemble", "write"))
    assert contents(built) == contents(build_on("local", tmp_path / "local", logs, **SPEC))
    assert all(done == total for done, total, _ in engine.shown.values())
    assert engine.shown["read"][2] == built.result.ledger["read"]
    assert engine.shown["write"][2] == built.result.ledger["published"]


def test_a_task_s_error_comes_back_as_it_is(tmp_path):
    for number in range(200):  # so many that the sample passes over the second
        write_lines(tmp_path / "logs" / f"{number:03}.jsonl", [step(f"e{number}", 0), step(f"e{number}", 1)])
    cut = tmp_path / "logs" / "000z.jsonl.gz"
    cut.write_bytes(b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xab")
    errors = []
    for engine in ("local", "spark", "beam"):
        with pytest.raises(InputError, match=cut.name) as raised:
            build_on(engine, tmp_path / engine, tmp_path / "logs")
        assert "plan_work" not in [entry.name for entry in raised.traceback]
        errors.append(str(raised.value))
    assert len(set(errors)) == 1


def test_another_failure_is_one_line(tmp_path):
    engine = Altered(lambda work: replace(work, tasks=[Task("steps", [(0, Broken("x", 1))])]))
    with pytest.raises(RunError, match=r"^Spark failed: ZeroDivisionError: nothing to divide by\n[^\n]*$"):
        build_on(engine, tmp_path, data=steps(2))


def test_a_failed_gate_publishes_nothing(tmp_path, logs):
    with pytest.raises(GateError):
        build_on("spark", tmp_path, logs, checks={"max_quarantined": 0})
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_frame_beyond_its_sample(tmp_path, spark):
    rows = steps(600)
    rows[2700]["reward"] = float("inf")
    rows[2900]["state_features"]["late"] = 1.0
    rewards = write_lines(tmp_path / "clicks.jsonl", [{"mdp_id": "e3", "sequence_number": 1, "reward": 7.0}])
    frame = spark.createDataFrame(spark.sparkContext.parallelize(rows, 3), COLUMNS).selectExpr("*", "1 as `un.used`")
    spec = {"rewards": {"path": rewards}}
    built = build_on("local", tmp_path / "frame", data=frame, **spec)
    assert contents(built) == contents(build_on("local", tmp_path / "rows", data=rows, **spec))
    assert built.result.reward_ledger["read"] == 1
    assert sorted(row["position"] for row in quarantined(built)) == [2701, 2702, 2703, 2704, 2705]


def test_a_frame_whose_first_rows_are_all_filtered(tmp_path, spark):
    rows = [row | {"site": 1 + (at >= 2500)} for at, row in enumerate(steps(520))]
    frame = spark.createDataFrame(spark.sparkContext.parallelize(rows, 2), COLUMNS + ", site int")
    built, local = (
        build_on("local", tmp_path / name, data=data, input={"where": {"site": [2]}})
        for name, data in (("frame", frame), ("rows", rows))
    )
    assert built.result.ledger["filtered"] == 2500
    assert contents(built) == contents(local)


def test_a_frame_s_times_are_kept_and_its_jobs_stay_in_the_caller_s_group(tmp_path, spark):
    spark.conf.set("spark.sql.session.timeZone", "Europe/Paris")
    spark.sparkContext.setJobGroup("mine", "")
    frame = spark.createDataFrame(steps(2), COLUMNS).selectExpr("*", "timestamp_seconds(60) at", "array(at) ats")
    ungrouped = spark.sparkContext.statusTracker().getJobIdsForGroup()
    built = build_on("spark", tmp_path, data=frame, columns={"keep": ["at", "ats"]})
    assert {(row["at"].timestamp(), row["ats"][0].timestamp()) for row in built.table()} == {(60, 60)}
    assert set(spark.sparkContext.statusTracker().getJobIdsForGroup()) <= set(ungrouped)


def test_a_frame_without_rows(tmp_path, spark):
    with pytest.raises(InputError, match="holds no rows"):
        build_on("spark", tmp_path, data=spark.range(0))


def test_a_catalog_table(tmp_path, spark):
    spark.createDataFrame(steps(4), COLUMNS).createOrReplaceTempView("steps")
    engine = SparkEngine()
    built = build_on(engine, tmp_path, data=engine.table("steps", "mdp_id < 'e2'"))
    assert built.result.ledger["read"] == 10
    with pytest.raises(InputError, match=r"cannot read the table stops: .*cannot be found"):
        engine.table("stops")
    engine.close()
    assert spark.range(3).count() == 3


def test_the_manual(tmp_path, spark, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.yaml").write_text("{output: {path: dataset}, checks: {enabled: false}}")
    spark.createDataFrame(steps(4), COLUMNS).createOrReplaceTempView("decisions")
    (code,) = (block for block in blocks("docs/clusters.md", "python") if "spark.table" in block)
    exec(code, names := {"spark": spark})
    assert names["result"].ledger["read"] == 20
