"""Builds through a real Spark Connect server, which runs in a process of its own on loopback."""

import os
import socket
import sys
import time
from dataclasses import replace

import psutil
import pytest
from pyspark.sql.connect.session import SparkSession

from rlprep import InputError, RunError
from rlprep.pipelines.engines.spark_connect import ConnectEngine
from rlprep.pipelines.stages.read import Task
from tests.engines.helpers import SPEC, Broken, build_on, contents, quarantined
from tests.engines.test_spark import COLUMNS, FailsOnce, steps
from tests.support import cli, write_lines

pytestmark = pytest.mark.engine
QUICK = {"checks": {"enabled": False}}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "spark.master": "local[2,2]",
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.python.daemon.module": "rlprep.pipelines.engines.spark_daemon",
    }
    home = tmp_path_factory.mktemp("connect")
    command = [f"{sys.prefix}/bin/spark-submit", "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    command += [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]
    paths = {"PYSPARK_PYTHON": sys.executable, "PYTHONPATH": os.getcwd()}  # noqa: PTH109
    with (home / "log").open("w") as log:
        server = psutil.Popen([*command, "spark-internal"], cwd=home, env=os.environ | paths, stdout=log, stderr=log)
    try:
        while True:
            assert server.poll() is None, (home / "log").read_text()
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.2)
        yield f"sc://127.0.0.1:{port}"
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()


@pytest.fixture(scope="module")
def remote(address):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")  # pyspark would set it for good
        session = SparkSession.builder.remote(address).getOrCreate()
        yield session
        session.stop()


class Altered(ConnectEngine):
    def __init__(self, alter):
        super().__init__()
        self.alter = alter

    def run(self, work, progress):
        return super().run(self.alter(work), progress)


@pytest.mark.usefixtures("remote", "small_buckets")
def test_files_give_the_local_engine_s_dataset_even_if_every_task_is_retried(tmp_path, logs):
    engine = Altered(lambda work: replace(work, job=FailsOnce(**vars(work.job), marks=tmp_path)))
    spec = SPEC | {"output": SPEC["output"] | {"shard_rows": 3000}}
    built, local = (
        build_on(engine, tmp_path / "remote", logs, **spec),
        build_on("local", tmp_path / "local", logs, **spec),
    )
    assert all((tmp_path / stage).exists() for stage in ("read", "assemble", "write"))
    assert contents(built) == contents(local)
    assert quarantined(built) == quarantined(local)
    assert not list((tmp_path / "remote/_staging").iterdir())


def test_a_frame_keeps_its_order_and_its_times_through_a_pass(tmp_path, remote):
    rows = steps(600)
    rows[2700]["reward"] = float("inf")
    remote.conf.set("spark.sql.session.timeZone", "Europe/Paris")
    frame = remote.createDataFrame(rows, COLUMNS).selectExpr("*", "timestamp_seconds(60) at")
    rewards = write_lines(tmp_path / "clicks.jsonl", [{"mdp_id": "e3", "reward": 7.0, "event": 1}] * 2)
    spec = QUICK | {"rewards": {"path": rewards, "scope": "episode", "columns": {"event_id": "event"}}}
    spec["columns"] = {"sequence_number": "_row", "keep": ["at"]}
    built = build_on("local", tmp_path / "frame", data=frame, **spec)
    assert contents(built) == contents(build_on("local", tmp_path / "rows", data=frame.toArrow(), **spec))
    assert {row["at"].timestamp() for row in built.table()} == {60}
    assert sorted(row["position"] for row in quarantined(built)) == [2701, 2702, 2703, 2704, 2705]


def test_errors_are_one_line(tmp_path, remote):
    engine = Altered(lambda work: replace(work, tasks=[Task("steps", [(0, Broken("x", 1))])]))
    with pytest.raises(RunError, match=r"^Spark failed: ZeroDivisionError: nothing to divide by\n[^\n]*$"):
        build_on(engine, tmp_path, data=steps(2), **QUICK)
    with pytest.raises(InputError, match=r"cannot read the table stops: .*cannot be found"):
        engine.table("stops")
    with pytest.raises(InputError, match="holds no rows"):
        build_on("spark", tmp_path, data=remote.range(0), **QUICK)


def test_the_command_line_finds_the_server_in_the_environment(tmp_path, address, monkeypatch):
    monkeypatch.setenv("SPARK_REMOTE", address)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))  # so that no Spark of its own can start
    log = write_lines(tmp_path / "log.jsonl", steps(3))
    done = cli("build", "--engine=spark", "--input", log, "--output", tmp_path / "data", "--set=checks.enabled=false")
    assert "15 read = 15 published" in done.stderr
