"""Finding the Spark that the caller has, or starting one on this machine."""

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
    """The caller has started Spark, or spark-submit has started the caller."""
    return SparkContext._active_spark_context is not None or "PYSPARK_GATEWAY_PORT" in os.environ


@contextmanager
def given_context() -> Iterator[SparkContext]:
    if SparkContext._active_spark_context:
        yield SparkContext._active_spark_context
        return
    with _new_context() as context:
        yield context


@contextmanager
def local_context(workers: int, attempts: int = 1) -> Iterator[SparkContext]:
    """On loopback only, and with the JVM's log kept off the terminal."""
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
    """It ends with the build, or else these settings would reach a session that the caller starts later."""
    if SparkContext._gateway:  # left by a session that the caller stopped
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
    SparkContext._gateway, SparkContext._jvm = gateway, gateway.jvm
    try:
        yield
    finally:
        SparkContext._gateway = SparkContext._jvm = None
        gateway.close()
        gateway.proc.communicate()  # closes its stdin, which tells it to end


def _new_context(conf: SparkConf | None = None) -> SparkContext:
    """A new context takes over Ctrl-C for good, and warns about pandas, which the tasks do not use."""
    handler = signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        context = SparkContext(conf=conf)
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return context
