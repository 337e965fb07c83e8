"""Spark in processes of its own: a standalone cluster, and the one that the command starts."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pyspark
import pytest

from tests.engines.helpers import build_on, contents
from tests.support import Built, cli, step, write_lines
from tests.test_docs import ROOT, blocks, shell

pytestmark = pytest.mark.engine
SPARK = Path(pyspark.__file__).parent
LIGHT_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def until(condition, what):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def start(stack, command, log, env):
    with log.open("w") as file:
        process = psutil.Popen(list(map(str, command)), stdout=file, stderr=file, env=env, cwd=log.parent)

    @stack.callback
    def end():
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()

    return process


def python_without_rlprep(folder):
    """It finds the installed dependencies. An editable rlprep it cannot find, as that takes a .pth file."""
    venv.create(folder, symlinks=True)
    paths = [path for path in sys.path if path.endswith("site-packages")]
    Path(sysconfig.get_path("purelib", vars={"base": folder}), "shared.pth").write_text("\n".join(paths))
    return folder / "bin" / "python"


def test_a_standalone_cluster_that_loses_an_executor(tmp_path, logs):
    checkout, out = tmp_path / "checkout", tmp_path / "dataset"
    for name in ("rlprep", "jobs", "pipelines", "schemas"):
        shutil.copytree(ROOT / name, checkout / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, checkout)
    package, submit = (block for block in blocks("docs/clusters.md", "sh") if "rlprep.zip" in block)
    shell(package, checkout)
    for name in ("rlprep.zip", "spark_main.py"):
        shutil.move(checkout / "dist" / name, tmp_path)
    shutil.rmtree(checkout)
    (tmp_path / "spec.yaml").write_text(
        f"{{input: {{path: {logs}}}, output: {{path: dataset, shard_rows: 500}}, checks: {{enabled: false}}}}"
    )

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "MASTER": f"spark://127.0.0.1:{port}",
        "PATH": f"{SPARK / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYSPARK_PYTHON": str(python_without_rlprep(tmp_path / "python")),
        "SPARK_HOME": str(SPARK),
        "SPARK_CONF_DIR": str(tmp_path),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(tmp_path / "spill"),
        "JAVA_TOOL_OPTIONS": LIGHT_JVM,
    }
    (tmp_path / "spark-defaults.conf").write_text(
        "spark.master.rest.enabled false\nspark.ui.enabled false\nspark.executor.memory 512m\n"
        "spark.shuffle.io.maxRetries 0\n"
    )

    with ExitStack() as stack:

        def daemon(name, kind, *flags):
            command = ["spark-class", f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1", "--webui-port", 0]
            return start(stack, [*command, *flags], tmp_path / f"{name}.log", env)

        daemon("master", "master.Master", "--port", port)
        until(lambda: "ALIVE" in (tmp_path / "master.log").read_text(), "the master")
        workers = [
            daemon(name, "worker.Worker", "--cores", 1, "--memory", "512m", "-d", tmp_path / name, env["MASTER"])
            for name in ("one", "two")
        ]
        driver = start(stack, ["bash", "-ec", submit], tmp_path / "driver.log", env)

        # By the first shard, the executors hold blocks that the other shards need.
        until(lambda: any(out.rglob("*.parquet")) or driver.poll() is not None, "the first shard")
        assert driver.poll() is None, (tmp_path / "driver.log").read_text()[-3000:]
        processes = [each for root in (driver, *workers) for each in (root, *root.children(recursive=True))]
        listening = {link.laddr.ip for each in processes for link in each.net_connections() if link.status == "LISTEN"}
        executor = max(
            (each for worker in workers for each in worker.children()), key=lambda each: len(each.children())
        )
        executor.kill()
        status, log = driver.wait(300), (tmp_path / "driver.log").read_text()

    assert status == 0, log[-3000:]
    assert "Lost executor" in log
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    local = build_on("local", tmp_path / "local", logs)
    assert contents(Built(out, None)) == contents(local)


def test_ctrl_c_ends_the_spark_that_the_command_started(tmp_path, logs):
    flags = ["--engine", "spark", "--input", logs, "--output", tmp_path / "out", "--set", "output.shard_rows=5"]
    with ExitStack() as stack:
        command = [Path(sys.executable).with_name("rlprep"), "build", *flags]
        build = start(stack, command, tmp_path / "log", os.environ)
        until(lambda: any(tmp_path.rglob("*.parquet")) or build.poll() is not None, "the first shard")
        (jvm,) = [child for child in build.children() if child.name() == "java"]
        listening = {link.laddr.ip for link in jvm.net_connections() if link.status == "LISTEN"}
        build.send_signal(signal.SIGINT)
        assert build.wait(120) == 3
        assert not jvm.is_running()
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    said = [line for line in (tmp_path / "log").read_text().splitlines() if " tasks" not in line]
    assert said[0] == "error: stopped by SIGINT." and len(said) == 2


def test_missing_java_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    log = write_lines(tmp_path / "log.jsonl", [step("e", 0), step("e", 1)])
    run = cli("build", "--engine", "spark", "--input", log, "--output", tmp_path / "out")
    assert run.returncode == 2
    assert "Spark needs Java" in run.stderr and "Traceback" not in run.stderr


@pytest.mark.parametrize(("engine", "package"), [("spark", "pyspark"), ("beam", "apache_beam")])
def test_a_missing_extra_is_named(tmp_path, engine, package):
    code = f"import sys; sys.modules['{package}'] = None; from rlprep.jobs.cli import main; main()"
    flags = ["build", "--engine", engine, "--input", tmp_path, "--output", tmp_path / "out"]
    run = subprocess.run([sys.executable, "-c", code, *flags], capture_output=True, text=True)
    assert run.returncode == 2
    assert f'pip install ".[{engine}]"' in run.stderr
