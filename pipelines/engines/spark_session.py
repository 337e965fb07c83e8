"""This module finds the Spark that the caller has started, or starts one on this machine."""

import os
import shutil
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.java_gateway import launch_gateway

from rlprep.errors import InputError, RunError
from rlprep.pipelines.engines.spark_internals import has_jvm, running_context, using_jvm
from rlprep.pipelines.engines.worker import SETTINGS

_JAVA_REMEDY = "Install Java 17 or later (on Debian: apt install default-jre-headless), or set JAVA_HOME."
_LOCAL = {
    "spark.app.name": "rlprep",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    # The JVM only moves bytes, so its optimizing compiler costs more than it gains.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmn256m",
    "spark.shuffle.compress": "false",
    "spark.shuffle.checksum.enabled": "false",
    "spark.shuffle.file.buffer": "256k",
    "spark.buffer.size": str(1 << 20),
    "spark.python.daemon.module": "rlprep.pipelines.engines.spark_daemon",
    **{f"spark.executorEnv.{name}": value for name, value in SETTINGS.items()},
}


def is_given() -> bool:
    """Return whether the caller has started Spark, or spark-submit has started the caller."""
    return running_context() is not None or "PYSPARK_GATEWAY_PORT" in os.environ


@contextmanager
def given_context() -> Iterator[SparkContext]:
    """Yield the caller's context, or a new one with spark-submit's settings, which is stopped afterwards."""
    if running := running_context():
        yield running
        return
    with _new_context() as context:
        yield context


@contextmanager
def local_context(workers: int, attempts: int = 1) -> Iterator[SparkContext]:
    """Yield a local Spark that listens on loopback only, and keeps the JVM's log off the terminal."""
    settings = _LOCAL | {
        "spark.master": f"local[{workers},{attempts}]",
        "spark.driver.memory": f"{768 + 256 * workers}m",
    }
    conf = SparkConf(loadDefaults=False).setAll(settings.items())
    with _jvm(conf), _new_context(conf) as context:
        context.pythonExec = sys.executable
        yield context


@contextmanager
def _jvm(conf: SparkConf) -> Iterator[None]:
    """Start a JVM that ends with the build, so that its settings cannot reach the caller's later sessions."""
    if has_jvm():  # A session that the caller has stopped leaves its JVM behind.
        yield
        return
    java = Path(os.environ["JAVA_HOME"], "bin", "java") if os.environ.get("JAVA_HOME") else "java"
    if not shutil.which(java):
        raise InputError(f"Spark needs Java, and {java} was not found.\n{_JAVA_REMEDY}")
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            gateway = launch_gateway(conf, {"stdout": log, "stderr": log})
        except PySparkRuntimeError:
            log.seek(0)
            raise RunError(f"Spark did not start: {' '.join(log.read(400).split())}\n{_JAVA_REMEDY}") from None
    with using_jvm(gateway):
        yield


def _new_context(conf: SparkConf | None = None) -> SparkContext:
    """Create a context, without letting it take over Ctrl-C or warn about pandas, which the tasks do not use."""
    handler = signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        context = SparkContext(conf=conf)
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return context
